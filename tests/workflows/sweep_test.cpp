#include <fmt/format.h>

#include "hone/data/arrays.hpp"
#include "hone/report/files.hpp"
#include "hone/report/results.hpp"
#include "hone/runtime/engine_file.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kQuick = " --backend ort --threads 1 -i 5 -w 0";

std::vector<std::string> column(const Json& report, const char* key) {
  std::vector<std::string> values;
  for (const Json& row : report["results"])
    values.push_back(row[key].is_null() ? "" : row[key].get<std::string>());
  return values;
}

class Sweep : public CliTest {
 protected:
  void SetUp() override { save("m.onnx", small_classifier()); }

  Json sweep(const std::string& flags) const { return report("sweep " + flags + kQuick); }
  std::string only_log() const { return contents(fs::directory_iterator(path("logs"))->path()); }
};

// Three cells, the second of which waits in its build for a lock that the test holds.
class StuckSweep : public Sweep {
 protected:
  static constexpr const char* kFlags = "m.onnx -p fp32 -b 1 2 3";

  // The action has the sweep's process in $sweep, and the build's in $build.
  Outcome disturb(const std::string& action) const {
    sweep("m.onnx -p fp32 -b 2 -o first --log-dir first");
    const std::string key =
        read_engine(path("first/engines/ort-fp32-b2.engine")).manifest->cache_key;
    const FileLock lock(path("cache/hone-engines/" + key + ".engine.lock"));
    return shell(fmt::format(R"(hone sweep {}{} --json & sweep=$!
      until grep -qs Waiting logs/*; do sleep 0.02; kill -0 $sweep || exit 99; done
      build=$(grep -ls "^PPid:.$sweep$" /proc/[0-9]*/status | cut -d/ -f3)
      {}; wait $sweep)",
                             kFlags, kQuick, action));
  }
  Json first_cell() const {
    return Json::parse(contents(path("m.sweep/cells/ort-fp32-b1.json")))["result"];
  }
};

}  // namespace

TEST_F(Sweep, TimesEveryCellAndLetsNoTimingOnlyOneWin) {
  const Json found = report("sweep -m m.onnx --backend ort --threads 1");
  ASSERT_EQ(found["results"].size(), 9);
  for (const Result& cell : results_of(read_report(path("m.sweep/report.json")))) {
    EXPECT_EQ(cell.runs, 500);
    EXPECT_EQ(cell.shapes, fmt::format("{}x3x8x8", *cell.batch));
    EXPECT_EQ(cell.status, cell.precision == "int8" ? Status::TimingOnly : Status::Verified);
    EXPECT_FALSE(cell.precision == "int8" && (cell.winner || cell.pareto || !cell.engine.empty()));
    EXPECT_LE(*cell.samples_per_second, 1000 * static_cast<double>(*cell.batch) / *cell.mean_ms);
    EXPECT_GT(cell.memory_bytes, 0);
    EXPECT_GT(cell.build_seconds, 0);
    EXPECT_EQ(cell.power_watts, std::nullopt);
  }
  const EngineFile winner = read_engine(path(found["verdict"]["engine"]));
  EXPECT_EQ(winner.manifest->options.workspace, uint64_t{2048} << 20);
  EXPECT_FALSE(found["layers"].empty());
  EXPECT_EQ(found["layer_errors"].back()["node"], "head");
  EXPECT_THAT(contents(path("m.sweep/report.md")), Not(HasSubstr("power")));
  EXPECT_THAT(fs::directory_iterator(path("logs"))->path().filename().string(),
              testing::MatchesRegex("benchmark_[0-9]{8}_[0-9]{6}\\.log"));
  EXPECT_THAT(only_log(), AllOf(HasSubstr("os: "), HasSubstr("ONNX Runtime"),
                                HasSubstr("sweep-step"), HasSubstr("p99_ms")));
}

TEST_F(Sweep, JudgesEightBitsOnData) {
  write_arrays(path("data.npy"), {{"", random_tensor({64, 3, 8, 8}, 1)}});
  const Json found = sweep("m.onnx -p int8 -b 2 --data data.npy --max-error 0.2");
  EXPECT_EQ(found["verdict"]["winner"], "ort int8 b2");
  const Outcome strict = hone(std::string("sweep m.onnx -p int8 -b 2 --data data.npy --max-error "
                                          "1e-9 --no-widen --json -o strict") +
                              kQuick);
  EXPECT_EQ(strict.status, 3);
  EXPECT_THAT(column(strict.json(), "status"), ElementsAre("inaccurate"));
  EXPECT_GT(strict.json()["results"][0]["p50_ms"], 0);
  EXPECT_FALSE(exists(path("strict/engines")));
}

TEST_F(Sweep, EndsWithThreeIfNoCellIsWithinTheLimits) {
  EXPECT_THAT(refusal(std::string("sweep m.onnx -p fp32 -b 1 --max-latency 1e-9") + kQuick, 3),
              HasSubstr("p99"));
  EXPECT_THAT(refusal("report m.sweep/report.json --max-latency 1e6 --max-memory 1b", 3),
              HasSubstr("1 B"));
  EXPECT_EQ(report("report m.sweep/report.json --max-latency 1e6")["verdict"]["winner"],
            "ort fp32 b1");
}

TEST_F(Sweep, FindsTheShapeOfASample) {
  save("free.onnx",
       model_of("(float[N,3,H,W] x) => (float[N,3,1,1] y) { y = GlobalAveragePool(x) }"));
  const auto shapes = [&](const std::string& flags) {
    return column(sweep("-p fp32 -b 2 free.onnx " + flags), "shapes");
  };
  EXPECT_THAT(shapes(""), ElementsAre("2x3x640x640"));
  EXPECT_THAT(shapes("-s 3x4x5 --input-name x"), ElementsAre("2x3x4x5"));
  EXPECT_THAT(shapes("--input-shape 1,3,4,6"), ElementsAre("2x3x4x6"));
  EXPECT_THAT(shapes("--dim H=7 --dim W=9"), ElementsAre("2x3x7x9"));
  EXPECT_THAT(refusal("sweep free.onnx -s 8x3x4x4"), HasSubstr("not one sample"));
  EXPECT_THAT(refusal("sweep free.onnx --input-name images"), HasSubstr("'x'"));
  EXPECT_THAT(refusal("sweep free.onnx --dim N=4"), HasSubstr("--batch-sizes"));
  EXPECT_THAT(refusal("sweep free.onnx --dim H=4"), HasSubstr("--input-shape"));
  EXPECT_THAT(refusal("sweep free.onnx -b 0"), HasSubstr("--batch-sizes cannot be '0'"));
}

TEST_F(Sweep, SkipsTheBatchesThatAModelCannotTake) {
  save("fixed.onnx", model_of("(float[4,8] x) => (float[4,8] y) { y = Relu(x) }"));
  EXPECT_THAT(column(sweep("fixed.onnx -p fp32"), "status"),
              ElementsAre("skipped", "verified", "skipped"));
  EXPECT_THAT(refusal("sweep fixed.onnx -b 1"), HasSubstr("--batch-sizes 4"));
}

TEST_F(Sweep, RecordsACellThatRunsOutOfMemoryAndGoesOn) {
  const Outcome outcome = shell(
      std::string(
          "ulimit -v 8000000; hone sweep m.onnx -p fp32 -b 16777216 1 --workspace 999T --json") +
      kQuick);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(column(outcome.json(), "status"), ElementsAre("out of memory", "verified"));
  EXPECT_THAT(outcome.err, HasSubstr("free memory and swap come to"));
}

TEST_F(Sweep, RebuildsEmptyEnginesAndOnesForSmallerBatches) {
  sweep("m.onnx -p fp32 -b 1");
  for (const char* folder : {"cache/hone-engines", "m.sweep/engines"}) {
    for (const auto& file : fs::directory_iterator(path(folder))) resize_file(file, 0);
  }
  EXPECT_THAT(column(sweep("m.onnx -p fp32 -b 1 8"), "status"),
              ElementsAre("verified", "verified"));
  EXPECT_EQ(report("run m.sweep/engines/ort-fp32-b1.engine")["inputs"][0]["shape"][0], 1);
  EXPECT_EQ(report("run m.sweep/engines/ort-fp32-b8.engine")["inputs"][0]["shape"][0], 8);
}

TEST_F(Sweep, KeepsSecretsOutOfItsLog) {
  shell(std::string("MY_TOKEN=hunter2 OMP_NUM_THREADS=1 hone sweep m.onnx -p fp32 -b 1 "
                    "--provider-option \"api_key=open'sesame\"") +
        kQuick);
  EXPECT_THAT(only_log(), AllOf(HasSubstr("OMP_NUM_THREADS=1"), HasSubstr("api_key=***"),
                                Not(HasSubstr("hunter2")), Not(HasSubstr("sesame"))));
}

TEST_F(Sweep, ShardsMergeIntoTheWholeTable) {
  const std::string flags = "m.onnx -p fp32 fp16 -b 1 2 --shard ";
  EXPECT_THAT(column(sweep(flags + "1/3"), "name"), ElementsAre("ort fp32 b1", "ort fp16 b2"));
  sweep(flags + "3/3");
  EXPECT_THAT(report("report m.sweep/report.*-of-3.json")["sweep"]["missing_cells"],
              ElementsAre("ort fp32 b2"));
  EXPECT_THAT(refusal("report m.sweep/report.*-of-3.json --baseline m.sweep/report.1-of-3.json"),
              HasSubstr("all shards"));
  sweep(flags + "2/3");
  const Json all = report("report m.sweep/report.*-of-3.json -o all.json -o all.html");
  EXPECT_THAT(column(all, "name"),
              ElementsAre("ort fp32 b1", "ort fp32 b2", "ort fp16 b1", "ort fp16 b2"));
  EXPECT_EQ(std::ranges::count(results_of(read_report(path("all.json"))), true, &Result::winner),
            1);

  save("other.onnx", model_of("(float[N,8] x) => (float[N,8] y) { y = Relu(x) }"));
  sweep("other.onnx -p fp32 -b 1");
  EXPECT_THAT(refusal("report all.json other.sweep/report.json"), HasSubstr("different models"));
  EXPECT_THAT(refusal("sweep m.onnx --shard 0/3"), HasSubstr("from 1 to N"));
}

TEST_F(Sweep, GatesWithoutSpoilingItsBaseline) {
  Json old = sweep("m.onnx -p fp32 -b 1");
  EXPECT_THAT(refusal("sweep m.onnx --baseline m.sweep/report.json"),
              HasSubstr("write over its baseline"));
  old["results"][0].update(Json{{"p50_ms", 1e-12}, {"noise_percent", 0}});
  write_file(path("old.json"), old.dump());
  const std::string again = std::string("sweep m.onnx -p fp32 -b 1 --baseline old.json") + kQuick;
  EXPECT_THAT(refusal(again, 3), HasSubstr("the p50 of 'ort fp32 b1'"));
  old["results"][0]["device"] = "Another GPU";
  write_file(path("old.json"), old.dump());
  EXPECT_THAT(refusal(again), HasSubstr("--allow-other-device"));
}

TEST_F(StuckSweep, GoesOnAfterABuildIsKilledAndRetriesOnlyThatCell) {
  const Outcome outcome = disturb("kill -9 $build");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json before = outcome.json();
  EXPECT_THAT(column(before, "status"), ElementsAre("verified", "killed", "verified"));
  EXPECT_THAT(column(before, "reason")[1], HasSubstr("signal 9"));

  const Json after = sweep(kFlags);
  EXPECT_THAT(column(after, "status"), testing::Each("verified"));
  for (const int cell : {0, 2})
    EXPECT_EQ(after["results"][cell]["percentiles_ms"], before["results"][cell]["percentiles_ms"]);
  // A finished sweep is measured anew.
  EXPECT_NE(sweep(kFlags)["results"][0]["percentiles_ms"], before["results"][0]["percentiles_ms"]);
}

TEST_F(StuckSweep, ResumesAfterItIsKilledItself) {
  EXPECT_EQ(disturb("kill -9 $sweep").status, 137);
  const Json finished = first_cell();
  const Json after = sweep(kFlags);
  EXPECT_THAT(column(after, "status"), ElementsAre("verified", "verified", "verified"));
  EXPECT_EQ(after["results"][0]["percentiles_ms"], finished["percentiles_ms"]);
  EXPECT_FALSE(exists(path("m.sweep/.work.report")));
}

TEST_F(StuckSweep, ReportsWhatIsFinishedOnCtrlC) {
  const Outcome outcome = disturb("kill -INT $sweep");
  EXPECT_EQ(outcome.status, 130);
  EXPECT_THAT(outcome.json()["sweep"]["missing_cells"], ElementsAre("ort fp32 b2", "ort fp32 b3"));
  EXPECT_EQ(sweep(kFlags)["results"][0]["percentiles_ms"],
            outcome.json()["results"][0]["percentiles_ms"]);
}

TEST_F(StuckSweep, DoesACellAgainWhoseEngineIsEmpty) {
  disturb("kill $sweep");
  fs::resize_file(path("m.sweep/engines/ort-fp32-b1.engine"), 0);
  EXPECT_THAT(column(sweep(kFlags), "status"), testing::Each("verified"));
  EXPECT_EQ(report("inspect m.sweep/engines/ort-fp32-b1.engine")["engine"]["status"], "verified");
}

TEST_F(StuckSweep, TakesNoCellOfAChangedModel) {
  disturb("kill $sweep");
  save("m.onnx", model_of("(float[N,8] x) => (float[N,8] y) { y = Relu(x) }"));
  EXPECT_EQ(sweep(kFlags)["results"][0]["shapes"], "1x8");
}

TEST_F(Sweep, StopsAStepAtItsTimeout) {
  const Outcome outcome =
      hone("sweep m.onnx -p fp32 -b 1 --backend ort --duration 1000 --timeout 5 --json");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("--timeout"));
}

}  // namespace hone::test
