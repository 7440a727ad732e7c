#include "hone/data/labels/labels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "hone/base/convert.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/data/arrays.hpp"
#include "hone/data/labels/label_table.hpp"

namespace hone {
namespace {

// A name's runs of digits as numbers, and what stands between them.
std::pair<std::vector<double>, std::string> numbers_and_rest(const std::string& name) {
  std::vector<double> numbers;
  std::string rest;
  for (size_t at = 0; at < name.size();) {
    const size_t end = std::min(name.find_first_not_of("0123456789", at), name.size());
    if (end > at) numbers.push_back(parse_real(name.substr(at, end - at)).value_or(0));
    rest += (end > at ? "#" : "") + name.substr(end, 1);
    at = end + 1;
  }
  return {numbers, rest};
}

// Of names that are sorted as text, two that counting puts the other way round: "a10" and "a9".
std::optional<std::string> disputed_order(const std::vector<std::string>& names) {
  const auto pair = std::ranges::adjacent_find(
      names, [](const auto& a, const auto& b) { return a.second == b.second && a.first > b.first; },
      numbers_and_rest);
  if (pair == names.end()) return std::nullopt;
  return fmt::format("'{}' comes before '{}' as text, and after it by number", pair[0], pair[1]);
}

}  // namespace

bool is_array_row(const Row& row) { return row.name.ends_with(']') || row.name.starts_with('#'); }

void check_order(const Path& labels, size_t count, const std::vector<Row>& rows) {
  if (count != rows.size()) {
    throw bad_input(
        fmt::format("'{}' lists {} labels for {} samples", labels.string(), count, rows.size()),
        "give one per sample, or labels that name their files");
  }
  std::vector<std::string> names;
  for (const Row& row : rows) names.push_back(row.name);
  if (const auto dispute = disputed_order(names)) {
    throw bad_input(
        fmt::format("'{}' lists labels in order, and the samples have no one order: {}",
                    labels.string(), *dispute),
        "give labels that name their files, as in a table with the columns 'file' and 'label'");
  }
}

Labels::Labels(const LabelSource& source) : path_(source.path), names_(source.path) {
  const Path& path = source.path;
  if (source.memory) {
    in_order_ = *source.memory;
  } else if (std::filesystem::is_directory(path)) {
    read_class_folders();
  } else if (lowercase_extension(path) == ".npy") {
    const Tensor values = cast(read_arrays(path).begin()->second, DType::Float64);
    in_order_.assign(values.values<double>().begin(), values.values<double>().end());
  } else {
    read_table();
  }
  if (names_.empty() && folders_.empty() && in_order_.empty()) {
    throw bad_input(fmt::format("'{}' holds no labels", path.string()),
                    "write lines like 'cat.jpg,281' in UTF-8, with classes counted from 0");
  }
}

void Labels::read_table() {
  const LabelTable table = read_label_table(path_);
  std::vector<int64_t> ids;
  for (size_t i = 0; i < table.keys.size(); ++i) {
    const size_t entry = names_.add(table.keys[i]);
    if (entry == by_name_.size()) by_name_.push_back(table.labels[i]);
    if (by_name_[entry] != table.labels[i]) {
      throw bad_input(
          fmt::format("'{}' gives '{}' a second, different label", path_.string(), table.keys[i]),
          "keep one label per sample");
    }
    if (const auto id = parse_integer(table.keys[i])) ids.push_back(*id);
  }
  // Ids that rise say the same as the order of the lines.
  if (ids.size() == table.keys.size() && std::ranges::is_sorted(ids)) in_order_ = table.labels;
}

void Labels::read_class_folders() {
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    const std::string name = entry.path().filename().string();
    if (entry.is_directory() && !name.starts_with('.') && name != "__MACOSX")
      folders_.push_back(name);
  }
  std::ranges::sort(folders_);
  numbered_ = std::ranges::all_of(folders_,
                                  [](const auto& name) { return parse_integer(name).has_value(); });
  if (const auto dispute = numbered_ ? std::nullopt : disputed_order(folders_)) {
    throw bad_input(
        fmt::format("the class folders in '{}' have no one order: {}", path_.string(), *dispute),
        "name each folder by its class number alone, or give a table of files and labels");
  }
}

std::optional<double> Labels::folder_place(const Row& row) const {
  const std::string folder = row.name.substr(0, row.name.find('/'));
  const auto found = std::ranges::lower_bound(folders_, folder);
  if (found == folders_.end() || *found != folder) return std::nullopt;
  return static_cast<double>(found - folders_.begin());
}

bool Labels::goes_by_position(const Row& row) const {
  return !in_order_.empty() && (names_.empty() || is_array_row(row));
}

double Labels::of(const Row& row) const {
  if (goes_by_position(row) && row.index < in_order_.size()) return in_order_[row.index];
  if (const auto place = folder_place(row))
    return numbered_ ? parse_real(folders_[static_cast<size_t>(*place)]).value() : *place;
  if (const auto entry = names_.find(row.name)) return by_name_[*entry];
  throw bad_input(fmt::format("'{}' has no label for the sample '{}'", path_.string(), row.name),
                  is_array_row(row) ? "list the labels alone, in the order of the array's rows"
                                    : "name it in a column 'file', or remove the sample");
}

void Labels::check(const std::vector<Row>& rows) const {
  if (!rows.empty() && goes_by_position(rows[0])) check_order(path_, in_order_.size(), rows);
  for (const Row& row : rows) of(row);
}

void Labels::check_classes(size_t classes) const {
  if (folders_.empty() || numbered_ || folders_.size() == classes) return;
  throw bad_input(fmt::format("'{}' has {} class folders, and the model {} classes, so their order "
                              "does not tell which is which",
                              path_.string(), folders_.size(), classes),
                  "add an empty folder for each missing class, or name each by its class number");
}

}  // namespace hone
