// One page that needs no other file and runs no script.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "hone/base/text.hpp"
#include "hone/report/render/cells.hpp"
#include "hone/report/render/charts.hpp"
#include "hone/report/render/svg.hpp"

namespace hone {
namespace {

constexpr std::string_view kStyle =
#include "hone/report/render/page.css.inc"
    ;

// A longer table starts folded.
constexpr size_t kOpenRows = 16;
constexpr size_t kShortCell = 28;

const char* tone_of(const std::string& cell) {
  if (is_one_of(cell, {"verified", "ok", "better"})) return " good";
  if (is_one_of(cell, {"inaccurate", "failed", "killed", "out of memory", "regressed"}))
    return " bad";
  return is_one_of(cell,
                   {"unverified", "timing only", "skipped", "too close to call", "within noise"})
             ? " warn"
             : "";
}

std::string table_of(const TextSection& section) {
  const bool record = section.header.empty();
  const auto row_of = [&](const std::vector<std::string>& cells, bool head) {
    std::string row = !record && !head && std::ranges::count(cells, "winner") > 0
                          ? "<tr class=\"winner\">"
                          : "<tr>";
    for (size_t i = 0; i < cells.size(); ++i) {
      const char* kind = cells[i].size() <= kShortCell ? "short" : "long";
      row +=
          fmt::format("<{0} class=\"{1}{2}\">{3}</{0}>", head || (record && i == 0) ? "th" : "td",
                      !record && section.numeric[i] ? "number" : kind, tone_of(cells[i]),
                      escape_markup(cells[i]));
    }
    return row + "</tr>\n";
  };
  std::string rows = record ? "" : row_of(section.header, true);
  for (const auto& cells : section.rows) rows += row_of(cells, false);
  return fmt::format("<div class=\"scroll\"><table{}>\n{}</table></div>",
                     record ? " class=\"record\"" : "", rows);
}

std::string card_of(const TextSection& section, bool may_fold) {
  return fmt::format(fmt::runtime(may_fold && section.rows.size() > kOpenRows
                                      ? "<details><summary>{}</summary>{}</details>\n"
                                      : "<section><h2>{}</h2>{}</section>\n"),
                     escape_markup(section.title), table_of(section));
}

// The first of these fields that the report has.
std::string first_of(const Report& report, std::initializer_list<const char*> pointers) {
  for (const char* text : pointers) {
    const Json::json_pointer pointer(text);
    if (!report.sections.contains(pointer)) continue;
    if (std::string found = cell_text("", report.sections[pointer]); !found.empty()) return found;
  }
  return "";
}

// Each sample's two answers side by side. A picture that both share is shown once.
std::string worst_samples_of(const Json& samples) {
  std::string cards;
  for (const Json& sample : samples) {
    if (!sample.is_object()) continue;
    const auto text = [&](const std::string& key) {
      return escape_markup(cell_text("", sample.value(key, Json())));
    };
    const auto picture = [&](const std::string& side) {
      const std::string bytes = text(side + "_jpeg");
      return bytes.empty() ? ""
                           : fmt::format(R"(<img alt="" src="data:image/jpeg;base64,{}">)", bytes);
    };
    const bool shared = picture("candidate").empty();
    const std::string drop = text("drop").empty() ? "" : " · loses " + text("drop") + " points";
    cards += fmt::format("<h3>{}{}</h3>{}<div class=\"pair\">", text("sample"), drop,
                         shared ? picture("reference") : "");
    for (const std::string side : {"reference", "candidate"}) {
      const std::string answer = (shared ? "" : picture(side)) + text(side);
      if (!answer.empty()) cards += fmt::format("<p><b>{}</b>{}</p>", side, answer);
    }
    cards += "</div>\n";
  }
  return fmt::format("<section class=\"samples\"><h2>Worst samples</h2>\n{}</section>\n", cards);
}

// Against the fastest FP32 engine of the same back end and shapes.
std::optional<double> speed_up_of(const Result& result, const Results& results) {
  std::optional<double> least;
  for (const Result& other : results) {
    if (result.precision != "fp32" && other.precision == "fp32" && other.p50_ms && result.p50_ms &&
        other.backend == result.backend && other.device == result.device &&
        other.shapes == result.shapes)
      least = std::min(*other.p50_ms / *result.p50_ms, least.value_or(INFINITY));
  }
  return least;
}

// What a figure holds for.
std::string conditions_of(const Result& result) {
  std::vector<std::string> parts;
  if (result.batch) parts.push_back(fmt::format("Batch {}", *result.batch));
  parts.push_back(cell_text("", result.shapes));
  if (!result.limits.empty()) parts.push_back("budget: " + cell_text("", result.limits));
  std::erase(parts, "");
  return fmt::format("<p>{}</p>", escape_markup(fmt::format("{}", fmt::join(parts, " · "))));
}

std::string figures_of(const Result& result, const Results& results) {
  const Json row = to_json(result);
  const std::pair<const char*, std::string> figures[] = {
      {"p50_ms", "Median latency"},
      {"samples_per_second", "Samples per second"},
      {result.score ? "score" : "max_error", result.score ? result.metric : "Max error"},
      {"memory_bytes", "Peak memory"},
      {"power_watts", "Power"},
      {"energy_per_sample_joules", "Energy per sample"}};
  std::string markup;
  for (const auto& [key, title] : figures) {
    if (!row[key].is_null())
      markup += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", escape_markup(title),
                            cell_text(key, row[key]));
  }
  if (const auto ratio = speed_up_of(result, results))
    markup += fmt::format("<div><dt>Speed-up over FP32</dt><dd>{:.2f}×</dd></div>", *ratio);
  return conditions_of(result) + "<dl>" + markup + "</dl>";
}

std::string verdict_of(const Report& report) {
  const auto banner = [](const char* style, const std::string& title, const std::string& text,
                         const std::string& more) {
    return fmt::format("<section class=\"{}\"><h2>{}</h2><p>{}</p>{}</section>\n", style,
                       escape_markup(title), escape_markup(text), more);
  };
  const std::string miss =
      report.miss ? banner("verdict miss", report.miss->summary(), report.miss->detail().fix, "")
                  : "";
  const Results results = results_of(report);
  const std::string summary = first_of(report, {"/verdict/summary"});
  if (const auto winner = std::ranges::find_if(results, &Result::winner); winner != results.end())
    return miss +
           banner("verdict", "Winner: " + winner->name, summary, figures_of(*winner, results));
  if (results.size() == 1 && results[0].timed())
    return miss + banner("verdict", results[0].name, summary, figures_of(results[0], results));
  return miss + (summary.empty() ? "" : banner("verdict", "No winner", summary, ""));
}

}  // namespace

std::string to_html(const Report& report) {
  std::string title = first_of(report, {"/sweep/model", "/conversion/model", "/subject/path",
                                        "/model/path", "/engine/path", "/candidate/path"});
  std::set<std::string> paths;
  for (const Json& subject : report.sections.value("subjects", Json::array()))
    paths.insert(cell_text("path", subject.value("path", Json())));
  if (title.empty()) title = fmt::format("{}", fmt::join(paths, " and "));
  if (title.empty()) title = "hone " + report.command;
  std::vector<std::string> facts = {"Hone " + report.command,
                                    first_of(report, {"/system/devices", "/engine/device"}),
                                    first_of(report, {"/system/date"})};
  std::erase(facts, "");
  std::string charts;
  for (const Chart& chart : draw_charts(report)) {
    charts +=
        fmt::format("<figure{}><figcaption><h2>{}</h2><p>{}</p></figcaption>\n{}</figure>\n",
                    chart.wide ? " class=\"wide\"" : "", chart.title, chart.caption, chart.markup);
  }
  std::string above;
  std::string below;
  for (const TextSection& section : to_text_sections(report)) {
    const bool leads = is_one_of(section.key, {"results", "gate"});
    if (section.key == "worst_samples") {
      below += worst_samples_of(report.sections[section.key]);
    } else if (section.key != "verdict") {
      (leads ? above : below) += card_of(section, !leads);
    }
  }
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{0}</title>
<style>
{1}</style>
</head>
<body>
<main>
<header><h1>{0}</h1><p>{2}</p></header>
{3}{4}<div class="charts">
{5}</div>
{6}</main>
</body>
</html>
)",
                     escape_markup(title), kStyle,
                     escape_markup(fmt::format("{}", fmt::join(facts, " · "))), verdict_of(report),
                     above, charts, below);
}

}  // namespace hone
