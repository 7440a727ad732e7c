#include "hone/report/files.hpp"

#include <fmt/format.h>

#include "hone/base/names.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/report/results.hpp"

namespace hone {
namespace {

using View = std::string (*)(const Report&);

constexpr Named<View> kViews[] = {
    {".json", [](const Report& report) { return to_text(to_json(report)) + "\n"; }},
    {".md", to_markdown},
    {".csv", to_csv},
    {".html", to_html}};

View view_for(const Path& path) {
  return parse_name(kViews, path.extension().string(), "ending of a report");
}

}  // namespace

void check_report_ending(const Path& path) { view_for(path); }

bool is_report_file(const Path& path) {
  const Blob bytes = map_file(path);
  const std::string_view text = without_bom(bytes.view());
  if (text.starts_with("{")) {
    const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    return json.contains("format") && json["format"] == "hone-report";
  }
  const std::string_view first = text.substr(0, text.find_first_of("\r\n"));
  if (first == "<!DOCTYPE html>")
    return contains_any(
        text.substr(0, 400),
        {"content=\"default-src 'none'; style-src 'unsafe-inline'\">\n<title>",
         "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n<title>"});
  return (first.starts_with("# hone ") && split(first, " ").size() == 3) ||
         first == "section,row,key,value" || first.starts_with("name,backend,backend_version,");
}

std::vector<Path> view_paths(const Path& stem) {
  std::vector<Path> paths;
  for (const auto& [ending, view] : kViews) paths.push_back(with_suffix(stem, ending));
  return paths;
}

void save_report(const Report& report, const Path& path) {
  write_file(path, view_for(path)(report));
}

void save_all_views(const Report& report, const Path& stem) {
  for (const Path& path : view_paths(stem)) save_report(report, path);
}

Report read_report(const Path& path) {
  Report report = parse_report(read_file(path, "report").view(), path.string());
  try {
    results_of(report);
  } catch (const Error& error) {
    throw bad_input(fmt::format("in '{}', {}", path.string(), error.summary()), error.detail().fix);
  }
  return report;
}

}  // namespace hone
