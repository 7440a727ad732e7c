#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <set>

#include "hone/base/json.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/data/labels/labels.hpp"

namespace hone {

namespace {

bool is_numeric(std::string_view text) {
  return without_bom(text).find_first_not_of("0123456789.,+-eE \t\r\n") == std::string_view::npos;
}

}  // namespace

bool holds_boxes(const LabelSource& labels) {
  if (labels.memory) return false;
  if (!std::filesystem::is_directory(labels.path))
    return lowercase_extension(labels.path) == ".json";
  size_t texts = 0;
  size_t others = 0;
  for (std::filesystem::recursive_directory_iterator entry(labels.path), end; entry != end;
       ++entry) {
    if (!entry->is_regular_file()) continue;
    // Prose in a class folder is a sample itself.
    const bool lists_boxes = lowercase_extension(entry->path()) == ".txt" &&
                             (entry.depth() == 0 || is_numeric(map_file(entry->path()).view()));
    ++(lists_boxes ? texts : others);
  }
  // They may lie beside the images, and class folders may have a note or two.
  return 2 * texts > others;
}

BoxLabels::BoxLabels(const LabelSource& source) : path_(source.path), images_(path_) {
  if (source.memory)
    throw bad_input("a detector is judged on boxes, and the labels are one number for each sample",
                    "give COCO JSON or a folder of YOLO files");
  std::filesystem::is_directory(path_) ? list_yolo_files() : read_coco();
}

void BoxLabels::list_yolo_files() {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
    if (lowercase_extension(entry.path()) != ".txt") continue;
    const Path image = entry.path().lexically_relative(path_).replace_extension();
    if (images_.add(image.string()) == yolo_.size()) yolo_.push_back(entry.path());
  }
  if (yolo_.empty()) {
    throw bad_input(fmt::format("the folder '{}' holds no YOLO label files", path_.string()),
                    "give a folder with one .txt per image, or a COCO JSON file");
  }
}

void BoxLabels::read_coco() {
  const auto whole = [&](const nlohmann::json& value) {
    if (value.is_boolean() || (value.is_number() && std::abs(value.get<double>()) < 1e15 &&
                               value.get<double>() == std::floor(value.get<double>())))
      return value.is_boolean() ? int64_t{value.get<bool>()} : value.get<int64_t>();
    throw bad_input(
        fmt::format("'{}' has {} where a whole number belongs", path_.string(), value.dump()),
        "give each category a whole number as its id");
  };
  try {
    const auto coco = nlohmann::json::parse(read_file(path_, "labels file").view());
    std::map<nlohmann::json, size_t> entries;
    for (const auto& image : coco.at("images")) {
      const std::string name = image.at("file_name").get<std::string>();
      const size_t entry = entries[image.at("id")] = images_.add(name);
      if (entry < coco_.size()) {
        throw bad_input(fmt::format("'{}' lists the image '{}' twice", path_.string(), name),
                        "name each image by its whole path within the data folder");
      }
      coco_.emplace_back();
    }
    for (const auto& category : coco.at("categories"))
      categories_.push_back(whole(category.at("id")));
    std::ranges::sort(categories_);
    std::set<int64_t> used;
    for (const auto& item : coco.at("annotations")) {
      const auto box = item.at("bbox").get<std::array<float, 4>>();
      const int64_t category = *used.insert(whole(item.at("category_id"))).first;
      const auto image = entries.find(item.at("image_id"));
      if (image == entries.end()) continue;
      coco_[image->second].push_back({box[0], box[1], box[0] + box[2], box[1] + box[3], category, 1,
                                      whole(item.value("iscrowd", nlohmann::json(0))) != 0});
    }
    if (!categories_.empty() && categories_[0] == 0 && !used.contains(0))
      leaves_.assign(categories_.begin() + 1, categories_.end());
  } catch (const nlohmann::json::exception& error) {
    throw bad_input(
        fmt::format("'{}' is not a COCO annotation file: {}", path_.string(), error.what()),
        "give COCO JSON with images, annotations and categories, or a folder of YOLO .txt files");
  }
}

std::vector<Box> BoxLabels::read_yolo(const Path& file, const Row& row) const {
  std::ifstream text(file);
  std::vector<Box> boxes;
  for (std::string line; std::getline(text, line);) {
    std::vector<float> v;
    for (const auto piece : split(without_bom(line), " \t\r"))
      v.push_back(static_cast<float>(parse_real(piece).value_or(-1)));
    if (v.empty()) continue;
    const auto is_share = [](float value) { return value >= 0 && value <= 1.01F; };
    const bool is_class = v[0] >= 0 && v[0] < 1e9F && v[0] == std::floor(v[0]);
    if (v.size() != 5 || !is_class || !std::all_of(v.begin() + 1, v.end(), is_share)) {
      throw bad_input(
          fmt::format("the line '{}' of '{}' is not a box", line, file.string()),
          "write 'class x y width height', with the centre and size as shares of the image");
    }
    const float width = row.placement.original_width;
    const float height = row.placement.original_height;
    boxes.push_back({(v[1] - v[3] / 2) * width, (v[2] - v[4] / 2) * height,
                     (v[1] + v[3] / 2) * width, (v[2] + v[4] / 2) * height,
                     static_cast<int64_t>(v[0])});
  }
  return boxes;
}

// As in YOLO's own tools, an image with no file has no objects.
std::optional<size_t> BoxLabels::find(const Row& row) const {
  const auto entry = images_.find(row.name);
  if (row.placement.of_image && (entry || !yolo_.empty())) return entry;
  throw bad_input(fmt::format("'{}' has no boxes for the sample '{}'", path_.string(), row.name),
                  fmt::format("give the images that it describes as {}", "data"_option));
}

void BoxLabels::check(const std::vector<Row>& rows) const {
  const auto paired =
      std::ranges::count_if(rows, [&](const Row& row) { return find(row).has_value(); });
  // Images with no objects have no file, and other images' files are spare. Both at once, and
  // for most of each, means that the names do not agree.
  if (2 * paired >= std::min(std::ssize(rows), std::ssize(yolo_))) return;
  throw bad_input(fmt::format("only {} of the {} images have one of the {} label files in '{}'",
                              paired, rows.size(), yolo_.size(), path_.string()),
                  "name each .txt after its image");
}

int64_t BoxLabels::class_of(int64_t category, int64_t classes) const {
  for (const auto* listed : {&categories_, &leaves_}) {
    if (classes > 0 && classes == std::ssize(*listed))
      return std::ranges::find(*listed, category) - listed->begin();
  }
  if (classes == 0 || category < classes) return category;
  throw bad_input(fmt::format("'{}' has a box of class {}, and the model has {} classes",
                              path_.string(), category, classes),
                  "count classes from 0, or in COCO JSON list just the model's categories");
}

std::vector<Box> BoxLabels::of(const Row& row, int64_t classes) const {
  const auto entry = find(row);
  if (!entry) return {};
  std::vector<Box> boxes = yolo_.empty() ? coco_[*entry] : read_yolo(yolo_[*entry], row);
  const Placement& at = row.placement;
  for (Box& box : boxes) {
    box.left = box.left * at.scale_x + at.offset_x;
    box.right = box.right * at.scale_x + at.offset_x;
    box.top = box.top * at.scale_y + at.offset_y;
    box.bottom = box.bottom * at.scale_y + at.offset_y;
    box.label = class_of(box.label, classes);
  }
  return boxes;
}

}  // namespace hone
