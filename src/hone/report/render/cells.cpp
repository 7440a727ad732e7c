#include "hone/report/render/cells.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "hone/base/text.hpp"
#include "hone/report/results.hpp"

namespace hone {
namespace {

constexpr const char* kMissing = "n/a";

std::string number_text(std::string_view key, double value) {
  if (key.ends_with("_ms")) return fmt::format("{:.3f} ms", value);
  if (key.ends_with("_seconds")) return fmt::format("{:.1f} s", value);
  if (key.ends_with("_bytes"))
    return format_bytes(static_cast<uint64_t>(std::clamp(value, 0.0, 0x1p62)));
  if (key.ends_with("_percent")) return fmt::format("{:.1f}%", value);
  if (key.ends_with("_watts")) return fmt::format("{:.1f} W", value);
  if (key.ends_with("_joules"))
    return value < 0.9995 ? fmt::format("{:.3g} mJ", 1000 * value) : fmt::format("{:.2f} J", value);
  if (key.starts_with("ratio")) return fmt::format("{:.3f}", value);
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

// In a table with a row for each measure, that column gives the unit.
std::string table_cell(const Json& record, const std::string& key) {
  const Json value = record.value(key, Json());
  const Json measure = record.value("measure", Json());
  if (measure.is_string() && key == "measure") return label_of(measure);
  const bool borrows = measure.is_string() && is_one_of(key, {"value", "baseline", "bound"});
  return cell_text(borrows ? measure.get<std::string>() : key, value);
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
    const auto is_blank = [&](const Json& record) {
      return table_cell(record, key).empty() || record[key] == kMissing;
    };
    if (std::ranges::all_of(records, is_blank)) continue;
    section.header.push_back(label_of(key));
    section.numeric.push_back(std::ranges::any_of(records, [&](const Json& record) {
      return record.value(key, Json()).is_number() || record.value(key, Json()) == kMissing;
    }));
    for (size_t i = 0; i < records.size(); ++i)
      section.rows[i].push_back(table_cell(records[i], key));
  }
}

TextSection text_section(const std::string& key, const Json& content) {
  TextSection section{key, label_of(key)};
  if (!section.title.empty()) section.title[0] = static_cast<char>(std::toupper(section.title[0]));
  if (content.is_array()) fill_table(content, section);
  if (section.header.empty()) section.rows.clear();
  for (auto field = content.begin(); content.is_object() && field != content.end(); ++field) {
    if (std::string text = cell_text(field.key(), *field); !text.empty())
      section.rows.push_back({label_of(field.key()), std::move(text)});
  }
  return section;
}

// The columns that people read, and apart from them what is said in words.
std::pair<Json, Json> abridge(const Results& results) {
  Json table = Json::array();
  Json notes = Json::array();
  for (const Result& r : results) {
    const auto shown = [&](const auto& figure) {
      return r.timed() && !figure ? Json(kMissing) : or_null(figure);
    };
    const char* place = r.pareto ? "Pareto" : "";
    table.push_back({{"name", r.name},
                     {"status", to_string(r.status)},
                     {"mean_ms", or_null(r.mean_ms)},
                     {"p50_ms", or_null(r.p50_ms)},
                     {"p99_ms", or_null(r.p99_ms)},
                     {"samples/s", or_null(r.samples_per_second)},
                     {"drop", or_null(r.drop)},
                     {"max_error", shown(r.max_error)},
                     {"memory_bytes", shown(r.memory_bytes)},
                     {"power_watts", shown(r.power_watts)},
                     {"energy/sample_joules", shown(r.energy_per_sample_joules)},
                     {"build_seconds", or_null(r.build_seconds)},
                     {"rank", r.winner ? "winner" : place}});
    std::vector<std::string> remarks = r.warnings;
    remarks.insert(remarks.begin(), {r.reason, r.over_limit});
    for (const std::string& remark : remarks) {
      if (!remark.empty()) notes.push_back({{"name", r.name}, {"note", remark}});
    }
  }
  return {table, notes};
}

}  // namespace

std::string label_of(std::string key) {
  for (const std::string_view unit :
       {"_ms", "_seconds", "_bytes", "_percent", "_watts", "_joules"}) {
    if (key.ends_with(unit)) key.erase(key.size() - unit.size());
  }
  std::ranges::replace(key, '_', ' ');
  return printable(std::move(key));
}

std::string cell_text(std::string_view key, const Json& value) {
  if (value.is_null() || key.ends_with("_jpeg")) return "";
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

std::vector<TextSection> to_text_sections(const Report& report) {
  std::vector<TextSection> sections;
  for (const auto& [key, content] : report.sections.items()) {
    if (key != "results") {
      sections.push_back(text_section(key, content));
      continue;
    }
    const auto [table, notes] = abridge(results_of(report));
    sections.push_back(text_section(key, table));
    sections.push_back(text_section("notes", notes));
  }
  std::erase_if(sections, [](const TextSection& section) { return section.rows.empty(); });
  return sections;
}

}  // namespace hone
