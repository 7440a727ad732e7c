#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "hone/base/text.hpp"
#include "hone/report/render/cells.hpp"

namespace hone {
namespace {

// A longer cell overflows its column instead of widening it for every row.
constexpr size_t kWidestColumn = 56;

size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

std::string terminal_section(TextSection section, size_t most_rows) {
  const size_t hidden =
      section.header.empty() ? 0 : section.rows.size() - std::min(section.rows.size(), most_rows);
  section.rows.resize(section.rows.size() - hidden);
  if (!section.header.empty()) section.rows.insert(section.rows.begin(), section.header);
  std::vector<size_t> widths(section.rows[0].size());
  for (const auto& row : section.rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], std::min(width_of(row[i]), kWidestColumn));
  }
  std::string text = section.title + "\n";
  for (const auto& row : section.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], width_of(row[i])), ' ');
      text += "  " + (i < section.numeric.size() && section.numeric[i] ? padding + row[i]
                                                                       : row[i] + padding);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  if (hidden > 0) text += fmt::format("  ... and {} more; the JSON report has all\n", hidden);
  return text;
}

// Markup, and what GitHub would turn into a link or a mention.
std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    if (std::string_view("\\`*_[]<>|&~$@#").find(text[i]) != std::string_view::npos ||
        text.substr(i).starts_with("://") || (text[i] == '.' && escaped.ends_with("www")))
      escaped += '\\';
    escaped += text[i];
  }
  return escaped;
}

std::string markdown_row(const std::vector<std::string>& cells) {
  std::string line = "|";
  for (const std::string& cell : cells) line += " " + markdown_text(cell) + " |";
  return line + "\n";
}

}  // namespace

std::string to_terminal(const Report& report, size_t most_rows) {
  std::vector<std::string> parts;
  for (const TextSection& section : to_text_sections(report)) {
    const bool whole = is_one_of(section.key, {"results", "gate", "ratios", "texts"});
    if (most_rows == SIZE_MAX || !report.appendix.contains(section.key))
      parts.push_back(terminal_section(section, whole ? SIZE_MAX : most_rows));
  }
  return fmt::format("{}", fmt::join(parts, "\n"));
}

std::string to_markdown(const Report& report) {
  std::string text = fmt::format("# hone {}\n", markdown_text(cell_text("", report.command)));
  if (report.miss)
    text += fmt::format("\n**Error:** {}\n", markdown_text(cell_text("", report.miss->summary())));
  for (TextSection& section : to_text_sections(report)) {
    section.header.resize(section.rows[0].size());
    section.numeric.resize(section.header.size());
    text +=
        fmt::format("\n## {}\n\n{}|", markdown_text(section.title), markdown_row(section.header));
    for (const bool numeric : section.numeric) text += numeric ? "--:|" : "---|";
    text += '\n';
    for (const auto& row : section.rows) text += markdown_row(row);
  }
  return text;
}

}  // namespace hone
