#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "hone/report/report.hpp"

namespace hone {
namespace {

std::string plain_text(const Json& value) {
  if (value.is_string()) return value;
  if (!value.is_array())
    return value.is_null() || to_text(value) == "null" ? "" : to_text(value, -1);
  std::vector<std::string> parts;
  for (const Json& item : value) parts.push_back(plain_text(item));
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string field(const Json& value) {
  std::string text = plain_text(value);
  // A spreadsheet would run it as a formula.
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (!value.is_number() && first != std::string::npos &&
      std::string_view("=+-@").find(text[first]) != std::string_view::npos)
    text = fmt::format("'{}", text);
  if (text.find_first_of("\",;\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::string line(const std::vector<Json>& values) {
  std::vector<std::string> fields;
  std::ranges::transform(values, std::back_inserter(fields), field);
  return fmt::format("{}\r\n", fmt::join(fields, ","));
}

std::string one_table(const Json& records) {
  std::vector<Json> keys;
  for (const auto& [key, value] : records[0].items()) keys.emplace_back(key);
  std::string text = line(keys);
  for (const Json& record : records) {
    std::vector<Json> values;
    for (const Json& key : keys) values.push_back(record.value(key.get<std::string>(), Json()));
    text += line(values);
  }
  return text;
}

}  // namespace

std::string to_csv(const Report& report) {
  if (const Json results = report.sections.value("results", Json()); !results.empty())
    return one_table(results);
  Json sections = report.sections;
  if (report.miss) sections["error"] = to_json(*report.miss);
  std::string text = line({"section", "row", "key", "value"});
  for (const auto& [name, section] : sections.items()) {
    const Json records = section.is_array() ? section : Json::array({section});
    for (size_t row = 0; row < records.size(); ++row) {
      for (const auto& [key, value] : records[row].items()) {
        if (!key.ends_with("_jpeg")) text += line({name, row, key, value});
      }
    }
  }
  return text;
}

}  // namespace hone
