#include "hone/data/labels/label_table.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "hone/base/error.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/data/formats/image.hpp"
#include "hone/data/formats/sound.hpp"
#include "hone/data/formats/table.hpp"

namespace hone {
namespace {

std::optional<double> number_in(std::string cell) {
  // A decimal comma, unless it could as well part thousands.
  if (const size_t comma = cell.find(','); comma != std::string::npos && cell.size() - comma != 4)
    cell[comma] = '.';
  const auto number = parse_real(cell);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

bool is_file_name(const std::string& cell) {
  const std::string ending = lowercase_extension(cell.substr(0, cell.rfind('[')));
  return is_image_name(cell) || is_sound_name(cell) ||
         is_one_of(ending, {".npy", ".npz", ".bin", ".raw", ".txt"});
}

struct Column {
  size_t place;
  /// In lower case and without separators. Absent if the table has no header.
  std::optional<std::string> title;
  /// The cell of the first sample.
  std::string example;

  bool is(std::initializer_list<std::string_view> titles) const {
    return title && is_one_of(*title, titles);
  }
  bool is_numeric() const { return number_in(example).has_value(); }
  // pandas leaves its index untitled, and calls it so when it has read the file again.
  bool is_index() const { return is({"", "unnamed:0", "index", "idx"}); }
  bool is_key() const {
    return is({"file", "filename", "filepath", "path", "name", "image", "imageid", "imagename",
               "imagepath", "img", "imgid", "id", "sample", "sampleid"});
  }
};

using Test = std::function<bool(const Column&)>;

class TableReader {
 public:
  explicit TableReader(const Path& path)
      : path_(path), records_(read_records(without_bom(read_file(path, "labels file").view()))) {
    const auto first = std::ranges::find_if(records_, [](const Record& cells) {
      return !cells[0].empty() && std::ranges::any_of(cells, [](const auto& cell) {
        return number_in(cell).has_value();
      });
    });
    if (first == records_.end()) {
      records_.clear();
      return;
    }
    // The line above the first sample is a header if it is as wide, and else a title.
    const bool headed = first != records_.begin() && first[-1].size() == first->size();
    for (size_t i = 0; i < first->size(); ++i) {
      Column column{.place = i, .example = (*first)[i]};
      if (headed) {
        column.title = lowercase(first[-1][i]);
        std::erase_if(*column.title, [](char c) { return c == ' ' || c == '_' || c == '-'; });
      }
      if (!column.example.empty()) columns_.push_back(column);
    }
    records_.erase(records_.begin(), first);
  }

  LabelTable read() {
    if (records_.empty()) return {};
    const size_t label = label_column();
    std::erase_if(columns_, [&](const Column& column) { return column.place == label; });
    const std::optional<size_t> key = key_column();
    LabelTable table;
    for (Record& cells : records_) {
      cells.resize(std::max({cells.size(), label + 1, key.value_or(0) + 1}));
      const auto number = number_in(cells[label]);
      if (!number) {
        throw bad_input(fmt::format("the line '{}' of '{}' has no numeric label",
                                    fmt::join(cells, ","), path_.string()),
                        "give each sample a class number, counted from 0");
      }
      table.labels.push_back(*number);
      if (key) table.keys.push_back(cells[*key]);
    }
    return table;
  }

 private:
  // The column that passes the first test which any passes.
  std::optional<size_t> choose(const char* role, const std::vector<Test>& tests) const {
    for (const Test& test : tests) {
      std::vector<std::string> names;
      for (const Column& column : columns_) {
        if (test(column)) names.push_back(column.title.value_or(column.example));
      }
      if (names.size() == 1) return std::ranges::find_if(columns_, test)->place;
      if (names.empty()) continue;
      throw bad_input(fmt::format("'{}' has several columns that could {}: {}", path_.string(),
                                  role, quoted_list(names)),
                      "keep two columns, under a header that names them 'file' and 'label'");
    }
    return std::nullopt;
  }

  size_t label_column() const {
    const auto place = choose(
        "hold the labels",
        {[](const Column& c) {
           return c.is_numeric() && c.is({"label", "labels", "class", "classid", "classindex",
                                          "target", "truelabel", "category", "categoryid"});
         },
         [](const Column& c) { return c.is_numeric() && c.is({"score"}); },
         [&](const Column& c) {
           return c.is_numeric() && !c.title && columns_.size() == 2 && &c == &columns_.back();
         },
         [](const Column& c) { return c.is_numeric() && !c.is_index() && !c.is_key(); }});
    if (place) return *place;
    throw bad_input(fmt::format("'{}' has no column of numeric labels", path_.string()),
                    "give each sample a class number, counted from 0, in a column 'label'");
  }

  std::optional<size_t> key_column() const {
    // Sentences are what the samples were made from, and name none of them.
    const auto is_prose = [](const Column& c) { return contains_any(c.example, {" "}); };
    return choose("name the samples", {[](const Column& c) { return is_file_name(c.example); },
                                       [](const Column& c) { return c.is_key(); },
                                       [&](const Column& c) {
                                         return columns_.size() == 1 && !is_prose(c) &&
                                                !c.is({"sentence", "text"});
                                       },
                                       [](const Column& c) { return c.is_index(); }});
  }

  Path path_;
  std::vector<Record> records_;
  std::vector<Column> columns_;
};

}  // namespace

LabelTable read_label_table(const Path& path) { return TableReader(path).read(); }

}  // namespace hone
