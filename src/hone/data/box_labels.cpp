#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>

#include "hone/base/file.hpp"
#include "hone/base/json.hpp"
#include "hone/base/text.hpp"
#include "hone/data/labels.hpp"

namespace hone {

BoxLabels::BoxLabels(Path path) : path_(std::move(path)) {
  if (!std::filesystem::is_directory(path_)) {
    read_coco();
    return;
  }
  const std::filesystem::recursive_directory_iterator entries(path_);
  if (std::none_of(begin(entries), end(entries),
                   [](const auto& entry) { return entry.path().extension() == ".txt"; })) {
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
    std::map<nlohmann::json, std::string> files;
    for (const auto& image : coco.at("images")) {
      const std::string name = Path(image.at("file_name").get<std::string>()).filename().string();
      coco_[files[image.at("id")] = name];
    }
    for (const auto& category : coco.at("categories"))
      categories_.push_back(whole(category.at("id")));
    std::ranges::sort(categories_);
    for (const auto& item : coco.at("annotations")) {
      const auto box = item.at("bbox").get<std::array<float, 4>>();
      coco_[files[item.at("image_id")]].push_back(
          {box[0], box[1], box[0] + box[2], box[1] + box[3], whole(item.at("category_id")), 1,
           whole(item.value("iscrowd", nlohmann::json(0))) != 0});
    }
  } catch (const nlohmann::json::exception& error) {
    throw bad_input(
        fmt::format("'{}' is not a COCO annotation file: {}", path_.string(), error.what()),
        "give COCO JSON with images, annotations and categories, or a folder of YOLO .txt files");
  }
}

// As in YOLO's own tools, an image with no file has no objects.
std::vector<Box> BoxLabels::read_yolo(const Row& row) const {
  const Path path = (path_ / row.name).replace_extension(".txt");
  std::ifstream file(path);
  std::vector<Box> boxes;
  for (std::string line; std::getline(file, line);) {
    std::vector<float> v;
    for (const auto piece : split(without_bom(line), " \t\r"))
      v.push_back(static_cast<float>(parse_real(piece).value_or(-1)));
    if (v.empty()) continue;
    const auto is_share = [](float value) { return value >= 0 && value <= 1.01F; };
    const bool is_class = v[0] >= 0 && v[0] < 1e9F && v[0] == std::floor(v[0]);
    if (v.size() != 5 || !is_class || !std::all_of(v.begin() + 1, v.end(), is_share)) {
      throw bad_input(
          fmt::format("the line '{}' of '{}' is not a box", line, path.string()),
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

std::vector<Box> BoxLabels::of(const Row& row, int64_t classes) const {
  const auto listed = coco_.find(Path(row.name).filename().string());
  if (!is_image_name(row.name) || (!coco_.empty() && listed == coco_.end())) {
    throw bad_input(fmt::format("'{}' has no boxes for the sample '{}'", path_.string(), row.name),
                    "give the images that it describes as --data");
  }
  std::vector<Box> boxes = coco_.empty() ? read_yolo(row) : listed->second;
  const Placement& at = row.placement;
  for (Box& box : boxes) {
    box.left = box.left * at.scale_x + at.offset_x;
    box.right = box.right * at.scale_x + at.offset_x;
    box.top = box.top * at.scale_y + at.offset_y;
    box.bottom = box.bottom * at.scale_y + at.offset_y;
    if (classes == std::ssize(categories_))
      box.label = std::ranges::find(categories_, box.label) - categories_.begin();
  }
  return boxes;
}

}  // namespace hone
