#include "hone/report/cells.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "hone/base/text.hpp"

namespace hone {
namespace {

std::string label_of(std::string key) {
  for (const std::string_view unit : {"_ms", "_seconds", "_bytes", "_percent"}) {
    if (key.ends_with(unit)) key.erase(key.size() - unit.size());
  }
  std::ranges::replace(key, '_', ' ');
  return key;
}

std::string number_text(std::string_view key, double value) {
  if (key.ends_with("_ms")) return fmt::format("{:.3f} ms", value);
  if (key.ends_with("_seconds")) return fmt::format("{:.1f} s", value);
  if (key.ends_with("_bytes")) return format_bytes(static_cast<uint64_t>(value));
  if (key.ends_with("_percent")) return fmt::format("{:.1f}%", value);
  if (key == "cosine") return fmt::format("{:.6f}", value);
  if (key == "flops" && value >= 1e6)
    return value >= 1e9 ? fmt::format("{:.2f} G", value / 1e9)
                        : fmt::format("{:.2f} M", value / 1e6);
  return value == std::floor(value) || std::abs(value) >= 1e4 ? fmt::format("{:.0f}", value)
                                                              : fmt::format("{:.4g}", value);
}

// Names come from models, and must not be able to steer a terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return text;
}

std::string cell_text(std::string_view key, const Json& value) {
  if (value.is_null()) return "";
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_number()) return number_text(key, value.get<double>());
  if (value.is_string()) return printable(value.get<std::string>());
  if (value.is_object()) return printable(to_text(value, -1));
  const bool shape = key.ends_with("shape");
  std::vector<std::string> parts;
  for (const Json& item : value) parts.push_back(shape && item == -1 ? "?" : cell_text(key, item));
  if (!shape) return fmt::format("{}", fmt::join(parts, key.ends_with("interval") ? " to " : ", "));
  const bool named = std::ranges::any_of(value, &Json::is_string);
  return parts.empty() ? "scalar" : fmt::format("{}", fmt::join(parts, named ? " x " : "x"));
}

void fill_table(const Json& records, TextSection& section) {
  std::vector<std::string> keys;
  for (const Json& record : records) {
    for (const auto& [key, value] : record.items()) {
      if (std::ranges::count(keys, key) == 0) keys.push_back(key);
    }
  }
  section.rows.resize(records.size());
  for (const std::string& key : keys) {
    const auto at = [&](const Json& record) { return record.value(key, Json()); };
    if (std::ranges::all_of(records,
                            [&](const Json& record) { return cell_text(key, at(record)).empty(); }))
      continue;
    section.header.push_back(label_of(key));
    section.numeric.push_back(
        std::ranges::any_of(records, [&](const Json& record) { return at(record).is_number(); }));
    for (size_t i = 0; i < records.size(); ++i)
      section.rows[i].push_back(cell_text(key, at(records[i])));
  }
}

}  // namespace

std::vector<TextSection> to_text_sections(const Report& report) {
  std::vector<TextSection> sections;
  for (const auto& [key, content] : report.sections.items()) {
    TextSection section{.title = label_of(key)};
    section.title[0] = static_cast<char>(std::toupper(section.title[0]));
    if (content.is_array()) fill_table(content, section);
    for (auto field = content.begin(); content.is_object() && field != content.end(); ++field) {
      if (std::string text = cell_text(field.key(), *field); !text.empty())
        section.rows.push_back({label_of(field.key()), std::move(text)});
    }
    if (!section.rows.empty()) sections.push_back(std::move(section));
  }
  return sections;
}

}  // namespace hone
