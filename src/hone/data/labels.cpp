#include "hone/data/labels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "hone/base/convert.hpp"
#include "hone/base/file.hpp"
#include "hone/base/text.hpp"
#include "hone/data/arrays.hpp"

namespace hone {
namespace {

using Cells = std::vector<std::string>;

// The separator that most lines share. Without one, a name and its label are parted by a space.
char guess_separator(const std::vector<std::string_view>& lines) {
  for (const char candidate : {'\t', ';', ',', '|'}) {
    const auto with = std::ranges::count_if(
        lines, [&](auto line) { return line.find(candidate) != std::string_view::npos; });
    if (2 * with > std::ssize(lines)) return candidate;
  }
  return ' ';
}

Cells split_cells(std::string_view line, char separator) {
  line = trim(line);
  const size_t last_space = line.rfind(' ');
  Cells cells(1);
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') {
      if (!quoted && i > 0 && line[i - 1] == '"') cells.back() += '"';
      quoted = !quoted;
    } else if (line[i] == separator && !quoted && (separator != ' ' || i == last_space)) {
      cells.emplace_back();
    } else {
      cells.back() += line[i];
    }
  }
  for (std::string& cell : cells) cell = std::string(trim(cell));
  return cells;
}

std::optional<double> number_in(std::string cell) {
  // A decimal comma, unless it could as well part thousands.
  if (const size_t comma = cell.find(','); comma != std::string::npos && cell.size() - comma != 4)
    cell[comma] = '.';
  const auto number = parse_real(cell);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

struct Columns {
  std::optional<size_t> name;
  std::optional<size_t> label;
};

Columns header_columns(const Cells& cells) {
  Columns columns;
  for (size_t i = 0; i < cells.size(); ++i) {
    std::string title = lowercase(cells[i]);
    std::erase_if(title, [](char c) { return c == ' ' || c == '_' || c == '-'; });
    if (is_one_of(title, {"label", "labels", "class", "classid", "target", "truelabel", "score"})) {
      if (!columns.label) columns.label = i;
    } else if (is_one_of(title, {"file", "filename", "image", "imageid", "name", "path"})) {
      if (!columns.name) columns.name = i;
    }
  }
  return columns;
}

}  // namespace

Labels::Labels(const Path& path) : path_(path) {
  if (std::filesystem::is_directory(path)) {
    read_class_folders();
  } else if (lowercase_extension(path) == ".npy") {
    const Tensor values = cast(read_arrays(path).begin()->second, DType::Float64);
    by_position_.assign(values.values<double>().begin(), values.values<double>().end());
  } else {
    read_table(without_bom(read_file(path, "labels file").view()));
  }
  if (by_name_.empty() && by_folder_.empty() && by_position_.empty()) {
    throw bad_input(fmt::format("'{}' holds no labels", path.string()),
                    "write lines like 'cat.jpg,281' in UTF-8, with classes counted from 0");
  }
}

void Labels::read_table(std::string_view text) {
  const std::vector<std::string_view> lines = split(text, "\r\n");
  const char separator = guess_separator(lines);
  Columns header;
  for (const std::string_view line : lines) {
    Cells cells = split_cells(line, separator);
    if (std::ranges::all_of(cells, &std::string::empty) || cells[0].starts_with('#')) continue;
    const auto refuse = [&](std::string_view problem, const char* fix) {
      return bad_input(fmt::format("the line '{}' of '{}' {}", line, path_.string(), problem), fix);
    };
    if (const Columns titles = header_columns(cells); titles.label) {
      header = titles;
      continue;
    }
    if (!header.label) std::erase(cells, "");
    const size_t column = header.label.value_or(cells.size() - 1);
    const auto label = column < cells.size() ? number_in(cells[column]) : std::nullopt;
    if (!label && !header.label && by_name_.empty() && by_position_.empty()) continue;  // a title
    if (!label)
      throw refuse("has no numeric label", "give each sample a class number, counted from 0");
    if (!header.label && cells.size() > 2)
      throw refuse("has several columns", "add a header that names them 'file' and 'label'");
    if (!header.name && (column == 0 || number_in(cells[0]) || contains_any(cells[0], {" "})) &&
        !is_image_name(cells[0])) {
      by_position_.push_back(*label);
      continue;
    }
    std::string name = cells[std::min(header.name.value_or(0), cells.size() - 1)];
    std::ranges::replace(name, '\\', '/');
    if (by_name_.emplace(name, *label).first->second != *label) {
      throw refuse("gives a second, different label", "keep one label per sample");
    }
  }
  // A table may hold longer paths than the data folder does. A name that is not unique stays out.
  std::map<std::string, std::set<double>> by_file;
  for (const auto& [name, label] : by_name_) by_file[Path(name).filename().string()].insert(label);
  for (const auto& [name, labels] : by_file) {
    if (labels.size() == 1) by_name_.emplace(name, *labels.begin());
  }
}

void Labels::read_class_folders() {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    const std::string name = entry.path().filename().string();
    if (entry.is_directory() && !name.starts_with('.') && name != "__MACOSX") names.insert(name);
  }
  const bool numbered =
      std::ranges::all_of(names, [](const auto& name) { return parse_integer(name).has_value(); });
  for (const std::string& name : names) {
    const auto position = static_cast<double>(by_folder_.size());
    by_folder_[name] = numbered ? parse_real(name).value_or(0) : position;
  }
}

double Labels::of(const Row& row) const {
  if (row.index < by_position_.size()) return by_position_[row.index];
  const Path path(row.name);
  if (const auto found = by_folder_.find(path.begin()->string()); found != by_folder_.end())
    return found->second;
  for (const Path& name : {path, path.filename(), path.stem()}) {
    if (const auto found = by_name_.find(name.generic_string()); found != by_name_.end())
      return found->second;
  }
  throw bad_input(fmt::format("'{}' has no label for the sample '{}'", path_.string(), row.name),
                  "add it, or remove the sample");
}

void Labels::check_count(size_t rows) const {
  if (by_position_.empty() || by_position_.size() == rows) return;
  throw bad_input(
      fmt::format("'{}' lists {} labels for {} samples", path_.string(), by_position_.size(), rows),
      "give one per sample, or a table with the columns 'file' and 'label'");
}

}  // namespace hone
