#include "hone/report/files.hpp"

#include <fmt/format.h>

#include "hone/base/file.hpp"
#include "hone/base/names.hpp"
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

void check_report_path(const Path& path) {
  view_for(path);
  check_writable(path);
  if (!is_regular_file(path) || lowercase_extension(path) != ".json") return;
  // Such as a plan's manifest or a name map, whose loss could not be made good.
  const Json old = Json::parse(map_file(path).view(), nullptr, /*allow_exceptions=*/false);
  if (old.is_object() && old.contains("format") && old["format"] != "hone-report") {
    throw bad_input(fmt::format("the report would write over '{}', which is a {} document",
                                path.string(), to_text(old["format"], -1)),
                    "choose another name");
  }
}

void save_report(const Report& report, const Path& path) {
  write_file(path, view_for(path)(report));
}

void save_all_views(const Report& report, const Path& stem) {
  for (const auto& [ending, view] : kViews) write_file(with_suffix(stem, ending), view(report));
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
