// Rankings, the gate and the views, on figures that are given rather than timed.

#include <fmt/format.h>

#include "hone/report/files.hpp"
#include "hone/report/gate.hpp"
#include "hone/report/ranking.hpp"
#include "hone/timing/noise.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

Result cell(const std::string& precision, int64_t batch, double ms,
            Status status = Status::Verified) {
  return {.name = fmt::format("cuda {} b{}", precision, batch),
          .backend = "cuda",
          .device = "H100",
          .precision = precision,
          .batch = batch,
          .shapes = fmt::format("{}x3", batch),
          .status = status,
          .p50_ms = ms,
          .p99_ms = 1.1 * ms,
          .noise_percent = 0.5,
          .samples_per_second = 1000 * static_cast<double>(batch) / ms,
          .memory_bytes = batch << 30,
          .max_error = 0.002,
          .percentiles_ms = {0.9 * ms, ms, 1.2 * ms}};
}

Report report_of(const Results& results) {
  Report report("benchmark");
  report["results"] = to_json(results);
  return report;
}

std::string winner_of(Results results, const Limits& limits) {
  const Result* winner = rank(results, limits);
  return winner != nullptr ? winner->name : "none";
}

// What the gate says of one result after a change to it.
std::string complaint(const std::function<void(Result&)>& change, GateOptions options = {},
                      const Result& then = cell("fp16", 1, 2)) {
  const TemporaryFolder folder;
  options.baseline = folder.path() / "old.json";
  save_report(report_of({then}), options.baseline);
  Result now = then;
  change(now);
  const GateOutcome report = Gate(options).judge({now});
  return report.miss
             ? to_json(*report.miss)["code"].get<std::string>() + ": " + report.miss->summary()
             : "";
}

}  // namespace

TEST(Noise, IsStudentsIntervalAndCancelsWhatDrifts) {
  EXPECT_EQ(noise_of({2}), std::nullopt);
  EXPECT_EQ(noise_of({2, 0}), std::nullopt);
  EXPECT_NEAR(*noise_of({1, std::exp(0.02)}), std::expm1(0.12706), 1e-6);
  EXPECT_NEAR(*paired_noise({1, 2, 4}, {3, 6, 12}), 0, 1e-12);
  EXPECT_TRUE((Ratio{1.05, 0.04}.is_clear()));
  EXPECT_FALSE((Ratio{0.97, 0.04}.is_clear()));
  EXPECT_FALSE(Ratio{9}.is_clear());
}

TEST(Ranking, PicksTheMostThroughputWithinTheLimits) {
  Results results = {cell("fp32", 1, 2),
                     cell("fp16", 1, 1),
                     cell("fp16", 4, 2),
                     cell("fp16", 8, 3),
                     cell("int8", 8, 1, Status::TimingOnly),
                     cell("fp8", 8, 1, Status::Inaccurate)};
  EXPECT_EQ(winner_of(results, {}), "cuda fp16 b8");
  EXPECT_EQ(winner_of(results, {.latency = 3.2}), "cuda fp16 b4");
  EXPECT_EQ(winner_of(results, {.memory = int64_t{2} << 30}), "cuda fp16 b1");
  EXPECT_EQ(winner_of(results, {.latency = 1}), "none");
  mark_front(results);
  std::vector<bool> front;
  for (const Result& result : results) front.push_back(result.pareto);
  EXPECT_THAT(front, ElementsAre(false, true, true, true, false, false));
}

TEST(Ranking, PrefersTheWiderOfEqualsAndNeedsMemoryToHoldItToALimit) {
  EXPECT_EQ(winner_of({cell("int8", 1, 0.99), cell("fp16", 1, 1)}, {}), "cuda fp16 b1");
  Result unknown = cell("fp16", 1, 1);
  unknown.memory_bytes.reset();
  EXPECT_EQ(winner_of({unknown}, {.memory = int64_t{1} << 50}), "none");
}

TEST(Gate, CatchesASlowdownBeyondItsLimit) {
  EXPECT_EQ(complaint([](Result& r) { r.p50_ms = 2.08; }), "");
  EXPECT_EQ(complaint([](Result& r) { r.p50_ms = 1; }), "");
  EXPECT_EQ(complaint([](Result& r) { r.p50_ms = 2.2; }),
            "over_limit: the p50 of 'cuda fp16 b1' went from 2.000 ms to 2.200 ms");
  EXPECT_EQ(complaint([](Result& r) { r.p50_ms = 2.2; }, {.max_slowdown = 15}), "");
}

TEST(Gate, DoesNotPassWhatItCannotTell) {
  EXPECT_THAT(
      complaint([](Result& r) { std::tie(r.p50_ms, r.noise_percent) = std::pair(2.2, 12); }),
      HasSubstr("too noisy to tell"));
  EXPECT_THAT(
      complaint([](Result& r) { std::tie(r.p50_ms, r.noise_percent) = std::pair(2.02, 40); }),
      HasSubstr("too noisy to tell"));
  EXPECT_THAT(complaint([](Result& r) { r.memory_bytes.reset(); }), HasSubstr("was not measured"));
}

TEST(Gate, CatchesMoreMemoryAndLessAccuracy) {
  EXPECT_THAT(complaint([](Result& r) { *r.memory_bytes *= 2; }),
              HasSubstr("from 1.0 GiB to 2.0 GiB"));
  EXPECT_EQ(complaint([](Result& r) { r.max_error = 0.003; }), "");
  EXPECT_THAT(complaint([](Result& r) { r.max_error = 0.005; }), HasSubstr("max error"));
  EXPECT_THAT(complaint([](Result& r) { r.status = Status::Unverified; }),
              HasSubstr("from verified to unverified"));
  EXPECT_THAT(complaint([](Result& r) { r = {.name = r.name, .status = Status::Killed}; }),
              HasSubstr("to killed"));
  Result scored = cell("fp16", 1, 2);
  std::tie(scored.metric, scored.score) = std::pair("top-1", 80);
  EXPECT_EQ(complaint([](Result& r) { r.score = 79.6; }, {}, scored), "");
  EXPECT_THAT(complaint([](Result& r) { r.score = 79.4; }, {}, scored),
              HasSubstr("from 80 to 79.4"));
}

TEST(Gate, FailsIfACellOfTheBaselineIsGone) {
  const TemporaryFolder folder;
  const Path baseline = folder.path() / "old.json";
  save_report(report_of({cell("fp16", 1, 2), cell("fp16", 8, 4)}), baseline);
  const GateOutcome report = Gate({.baseline = baseline}).judge({cell("fp16", 1, 2)});
  EXPECT_THAT(report.miss.value().summary(), HasSubstr("the baseline has 'cuda fp16 b8'"));
}

TEST(Gate, ComparesOnlyLikeWithLike) {
  const auto moved = [](Result& r) { r.device = "H200"; };
  EXPECT_THAT(complaint(moved),
              HasSubstr("bad_input: 'cuda fp16 b1' ran on H200, and its baseline on H100"));
  EXPECT_EQ(complaint(moved, {.other_device = true}), "");
  EXPECT_THAT(complaint([](Result& r) { r.shapes = "1x4"; }), HasSubstr("bad_input"));
  EXPECT_THAT(complaint([](Result& r) { std::tie(r.name, r.p50_ms) = std::pair("renamed", 3); }),
              HasSubstr("over_limit"));
}

TEST(Views, KeepAModelsNamesAsText) {
  const std::string name = "=1+<b>\"x\"</b>,|[a](http://b) @c";
  Result odd = cell("fp16", 1, 2);
  odd.name = odd.metric = odd.reason = name;
  odd.score = 1;
  odd.winner = true;
  Report report = report_of({odd, cell("fp32", 1, 3)});
  report["sweep"]["model"] = name;
  report["layers"].push_back({{"name", name}, {"time_ms", 1}});
  report["layer_errors"].push_back({{"node", name}, {"precision", name}, {"rms_error", 0.1}});
  report.miss = failure(name, name);

  const std::string page = to_html(report);
  EXPECT_THAT(page, AllOf(Not(HasSubstr("<b>")), Not(HasSubstr("\"x\"")), HasSubstr("&#60;b&#62;"),
                          Not(HasSubstr("nan"))));
  for (const char* chart : {"Latency against throughput", "Speed against accuracy",
                            "Latency distributions", "Time per layer", "Error per layer"})
    EXPECT_THAT(page, HasSubstr(chart));
  for (const char* outside : {"<script", "<link", "src=", "url("})
    EXPECT_THAT(page, Not(HasSubstr(outside)));
  EXPECT_THAT(to_markdown(report), HasSubstr(R"(=1+\<b\>"x"\</b\>,\|\[a\](http\://b) \@c)"));
  EXPECT_THAT(to_csv(report), HasSubstr("\r\n\"'=1+<b>\"\"x\"\"</b>,|[a](http://b) @c\",cuda,"));
}

TEST(Views, ShowAMissingFigureAsMissing) {
  Result result = cell("fp16", 1, 2);
  result.drop = -0.25;
  const Report report = report_of({result});
  EXPECT_THAT(to_terminal(report), Not(HasSubstr("n/a")));
  Result metered = cell("int8", 1, 2);
  metered.power_watts = 80;
  EXPECT_THAT(to_terminal(report_of({result, metered})), testing::ContainsRegex("1.0 GiB +n/a"));
  EXPECT_THAT(to_csv(report), HasSubstr(",1073741824,,,,,,,-0.25,"));
  EXPECT_TRUE(to_json(report)["results"][0]["power_watts"].is_null());
}

TEST_F(CliTest, SavesAnyReportInEveryViewAndReadsItBack) {
  save("m.onnx", small_classifier());
  const Json shown =
      report("inspect m.onnx --report a.json --report a.csv --report a.HTML --report a.md");
  EXPECT_EQ(report("report a.json"), shown);
  EXPECT_THAT(contents(path("a.csv")), HasSubstr("inputs,0,name,image\r\n"));
  EXPECT_THAT(contents(path("a.HTML")), HasSubstr("<h1>m.onnx</h1>"));
  EXPECT_THAT(refusal("inspect m.onnx --report a.pdf"), HasSubstr(".html"));
  EXPECT_THAT(refusal("benchmark m.onnx --baseline a.json"), HasSubstr("holds no timings"));
  EXPECT_THAT(refusal("benchmark m.onnx --baseline a.json --report ./a.json"),
              HasSubstr("is an input"));
  write_file(path("m.plan.json"), R"({"format": "hone-manifest"})");
  EXPECT_THAT(refusal("benchmark m.onnx --report m.plan.json"),
              HasSubstr("would replace 'm.plan.json'"));
  EXPECT_THAT(refusal("report a.json a.json"), HasSubstr("no report of a sweep"));
  for (const char* sections : {R"("results": [{"name": "a", "p50_ms": "fast"}])",
                               R"("results": [{"name": "a", "p50_ms": 0}])", R"("layers": [1])"}) {
    write_file(path("bad.json"),
               fmt::format(R"({{"format": "hone-report", "version": 1, "command": "sweep", {}}})",
                           sections));
    EXPECT_THAT(refusal("report bad.json"), HasSubstr("damaged"));
  }
}

TEST_F(CliTest, ComparesSubjectsOnOneInputAndGoesOnWithoutThoseThatFail) {
  save("m.onnx", small_classifier());
  report("build m.onnx --backend ort --batch 3 -o m.engine");
  write_file(path("empty.engine"), "");
  const Json found =
      report("benchmark --backend ort ort:absent m.onnx m.engine empty.engine -p fp16 -i 23 -w 0");
  std::map<std::string, Json> rows;
  for (const Json& row : found["results"]) rows[row["name"]] = row;
  for (const char* name : {"m.onnx on ort", "m.engine on ort"}) {
    EXPECT_EQ(rows[name]["shapes"], "3x3x8x8") << name;
    EXPECT_EQ(rows[name]["runs"], 23) << name;
  }
  EXPECT_EQ(rows["m.onnx on ort"]["precision"], "fp16");
  EXPECT_THAT(rows["m.onnx on ort:absent"]["reason"].dump(), HasSubstr("absent"));
  EXPECT_THAT(rows["empty.engine"]["reason"].dump(), HasSubstr("is empty"));
  const Json& median = found["ratios"][1];
  EXPECT_DOUBLE_EQ(median["ratio"], rows[median["name"]]["p50_ms"].get<double>() /
                                        rows[median["against"]]["p50_ms"].get<double>());
  EXPECT_LT(median["ratio_95_interval"][0], median["ratio"]);
  EXPECT_EQ(found["verdict"]["winner"].is_null(), median["verdict"] == "too close to call");

  // One run each cannot show how sure a ratio is.
  EXPECT_THAT(report("benchmark m.engine m.engine -i 1 -w 0")["verdict"]["summary"].dump(),
              HasSubstr("too close to call"));
  EXPECT_THAT(refusal("benchmark empty.engine absent.onnx"), HasSubstr("is empty"));
  EXPECT_THAT(refusal("benchmark m.onnx --backend ort tensorflow"), HasSubstr("no back end named"));
}

}  // namespace hone::test
