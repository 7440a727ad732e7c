#include "hone/data/labels/dense_labels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/data/arrays.hpp"
#include "hone/data/formats/image.hpp"
#include "hone/data/formats/table.hpp"
#include "hone/data/labels/labels.hpp"

namespace hone {
namespace {

Error unlabelled(const Path& labels, const Row& row, const char* fix) {
  return bad_input(fmt::format("'{}' has no label for the sample '{}'", labels.string(), row.name),
                   fix);
}

// The tab is PaddleOCR's form, and the space LibriSpeech's.
Record name_and_text(std::string_view line) {
  const size_t tab = line.find('\t');
  const size_t end = std::min(tab != std::string_view::npos ? tab : line.find(' '), line.size());
  return {std::string(line.substr(0, end)), std::string(trim(line.substr(end)))};
}

}  // namespace

Transcripts::Transcripts(const LabelSource& source) : path_(source.path), names_(path_) {
  if (source.memory)
    throw bad_input("the labels are numbers, and the model reads texts", "give a file of texts");
  const Blob bytes = read_file(path_, "labels file");
  const std::string_view text = without_bom(bytes.view());
  const bool is_csv = lowercase_extension(path_) == ".csv";
  std::vector<Record> records = is_csv ? read_records(text) : std::vector<Record>();
  for (const std::string_view line : split(is_csv ? "" : text, "\r\n")) {
    in_order_.emplace_back(trim(line));
    records.push_back(name_and_text(line));
  }
  for (const Record& cells : records) {
    if (cells.size() != 2) {
      throw bad_input(fmt::format("the line of '{}' in '{}' has {} cells", cells[0], path_.string(),
                                  cells.size()),
                      "give a file's name and its text, in quotes if it holds a comma");
    }
    // Lines that are just texts may well start alike, so a clash counts only when it is looked up.
    const size_t entry = names_.add(cells[0]);
    if (entry == by_name_.size()) by_name_.emplace_back(cells[1]);
    if (by_name_[entry] != cells[1]) by_name_[entry].reset();
  }
}

const std::string& Transcripts::of(const Row& row) const {
  if (is_array_row(row) && row.index < in_order_.size()) return in_order_[row.index];
  const auto entry = names_.find(row.name);
  if (!entry) throw unlabelled(path_, row, "add a line with its name, a tab and its text");
  if (const auto& text = by_name_[*entry]) return *text;
  throw bad_input(fmt::format("'{}' gives '{}' a second, different text", path_.string(), row.name),
                  "keep one label per sample");
}

void Transcripts::check(const std::vector<Row>& rows) const {
  if (!rows.empty() && is_array_row(rows[0])) check_order(path_, in_order_.size(), rows);
  for (const Row& row : rows) of(row);
}

LabelArrays::LabelArrays(const LabelSource& source) : path_(source.path), names_(path_) {
  if (source.memory) {
    stacked_ = Tensor::from(DType::Float64, {std::ssize(*source.memory)}, *source.memory);
  } else if (!is_directory(path_)) {
    stacked_ = read_arrays(path_).begin()->second;
    if (stacked_->rank() == 0) stacked_ = stacked_->reshaped({1});
  } else {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
      if (!is_one_of(lowercase_extension(entry.path()), {".png", ".npy"})) continue;
      Path name = entry.path().lexically_relative(path_);
      if (names_.add(name.replace_extension().generic_string()) < files_.size())
        throw bad_input(fmt::format("'{}' has two labels for '{}'", path_.string(), name.string()),
                        "keep one label per sample");
      files_.push_back(entry.path());
    }
  }
}

const Path& LabelArrays::file_of(const Row& row) const {
  if (const auto entry = names_.find(row.name)) return files_[*entry];
  throw unlabelled(path_, row, "give it an .npy of its own name, or for a mask a PNG");
}

Tensor LabelArrays::of(const Row& row) const {
  if (stacked_) {
    if (std::cmp_greater_equal(row.index, stacked_->shape()[0]))
      throw unlabelled(path_, row, "give one row for each sample");
    return stacked_->rows(static_cast<int64_t>(row.index), 1);
  }
  const Path& file = file_of(row);
  if (!is_image_name(file)) return read_arrays(file).begin()->second;
  const Image image = read_image(file, Palette::Indices);
  std::vector<int64_t> levels;
  for (auto pixel = image.pixels.begin(); pixel != image.pixels.end(); pixel += 3) {
    if (pixel[0] != pixel[1] || pixel[0] != pixel[2])
      throw bad_input(fmt::format("the label '{}' is in colour", file.string()),
                      "save a mask's classes as grey levels or with a palette, and else an .npy");
    levels.push_back(pixel[0]);
  }
  return Tensor::integers({static_cast<int64_t>(image.height), static_cast<int64_t>(image.width)},
                          levels);
}

void LabelArrays::check(const std::vector<Row>& rows) const {
  if (stacked_) return check_order(path_, stacked_->shape()[0], rows);
  for (const Row& row : rows) file_of(row);
}

}  // namespace hone
