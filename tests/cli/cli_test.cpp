// Building, running, inspecting and timing, through the real program.

#include "hone/data/arrays.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

class Cli : public CliTest {
 protected:
  void SetUp() override { save("m.onnx", small_classifier()); }

  Path cached_engine() const {
    return path("cache/hone-engines") /
           (report("cache")["entries"][0]["key"].get<std::string>() + ".engine");
  }
};

class CliOn : public Cli, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (const auto reason = missing(GetParam())) GTEST_SKIP() << *reason;
    Cli::SetUp();
  }
  std::string backend() const { return " --backend " + GetParam(); }
};

constexpr const char* kBuild = "build m.onnx -o m.engine -p fp16 --backend ort";

}  // namespace

TEST_P(CliOn, BuildsInspectsTimesAndChecksAnEngine) {
  const Json built = report(
      "build --onnx m.onnx --output m.engine --precision fp16 --input image --min-shape 1x3x8x8 "
      "--opt-shape 8x3x8x8 --max-shape 16x3x8x8 --workspace 512 --optimization-level 3" +
      backend());
  EXPECT_EQ(built["verification"]["status"], "verified");

  const Json seen = report("inspect m.engine");
  EXPECT_EQ(seen["inputs"][0],
            (Json{{"name", "image"}, {"type", "float32"}, {"shape", {"batch", 3, 8, 8}}}));
  EXPECT_THAT(seen["profiles"][0]["max_shape"], ElementsAre(16, 3, 8, 8));
  EXPECT_THAT(seen["layers"].dump(), HasSubstr("fp16"));

  const Json timed = report(
      "benchmark --engine m.engine --batch 4 --iterations 21 --warmup-iterations 2 --streams 2 "
      "--profile");
  const Json& compute = timed["timing"][0];
  EXPECT_EQ(compute["runs"], 21);
  EXPECT_LE(compute["p50_ms"], compute["p99_ms"]);
  EXPECT_DOUBLE_EQ(compute["samples_per_second"], 4 * compute["batches_per_second"].get<double>());
  EXPECT_FALSE(timed["layers"].empty());
  const Json mixed = report("benchmark m.engine --iterations 2 --mixed-shapes 40")["mixed_shapes"];
  EXPECT_THAT(mixed[0]["runs"].get<int>(), AllOf(testing::Gt(8), testing::Le(16)));
  EXPECT_EQ(mixed[0]["runs"].get<int>() + mixed[1]["runs"].get<int>(), 40);
  EXPECT_THAT(refusal("benchmark m.engine --batch 17"), HasSubstr("1x3x8x8 to 16x3x8x8"));

  write_arrays(path("data.npy"), {{"", random_tensor({19, 3, 8, 8}, 1)}});
  const Json compared = report("accuracy --reference m.onnx --candidate m.engine --data data.npy");
  EXPECT_EQ(compared["data"]["samples"], 19);
  EXPECT_THAT(compared["differences"][0]["max_error"].get<double>(),
              AllOf(testing::Gt(1e-5), testing::Lt(5e-3)));
}

TEST_P(CliOn, TakesAndGivesFp16WhenAsked) {
  report("build m.onnx -o m.engine -p fp16 --io-type fp16" + backend());
  report("run m.engine -o out.npz");
  EXPECT_EQ(read_arrays(path("out.npz")).at("logits").type(), DType::Float16);
}

TEST_P(CliOn, NamesTheNodeThatOverflowsAndTheFlagThatMendsIt) {
  save("hot.onnx",
       model_of(R"((float[N,16] x, float[16,16] w) => (float[N,16] y) <float k = {900}> {
    a = MatMul(x, w)  [culprit] b = Mul(a, k)  c = MatMul(b, w)  y = Div(c, k) })"));
  report("build hot.onnx -o hot.engine -p fp16" + backend());
  write_arrays(path("hot.npy"), {{"", random_tensor({8, 16}, 1, 200)}});

  const Outcome outcome = hone("accuracy hot.onnx hot.engine --data hot.npy --bisect --json");
  const Json blame = outcome.json()["first_wrong_node"];

  EXPECT_EQ(outcome.status, 3);
  EXPECT_EQ(blame["node"], "culprit");
  EXPECT_EQ(blame["backend"], GetParam());
  EXPECT_THAT(blame["cause"].get<std::string>(), HasSubstr("FP16 ends at 65504"));
  report("build hot.onnx -o mended.engine -p fp16 " + blame["fix"].get<std::string>() + backend());
  EXPECT_EQ(hone("accuracy hot.onnx hot.engine --data hot.npy --max-error 0.01").status, 3);
  EXPECT_EQ(hone("accuracy hot.onnx mended.engine --data hot.npy --max-error 0.01").status, 0);
}

TEST_F(Cli, ChecksAModelThatTossesCoinsOnlyWhereTheyDoNotCount) {
  save("noisy.onnx",
       model_of(R"((float[1,16] x, float[1] level, float[16,16] w) => (float[1,16] y) {
    a = MatMul(x, w)  p = Sigmoid(a)  [dice] r = Bernoulli(p)  n = Mul(r, level)  y = Add(a, n) })"));
  write_arrays(path("calm.npz"),
               {{"x", random_tensor({1, 16}, 1)}, {"level", Tensor::floats({1}, {1e-5F})}});

  const Json seeded = report("convert noisy.onnx -p fp16 -o half.onnx");
  const Json calm = report("convert noisy.onnx -p fp16 -o half.onnx --data calm.npz");

  EXPECT_EQ(seeded["verification"]["status"], "unverified");
  EXPECT_THAT(seeded["verification"]["reason"].get<std::string>(), HasSubstr("'dice'"));
  EXPECT_EQ(seeded["conversion"]["matrix_products_in_precision"], 1);
  EXPECT_EQ(calm["verification"]["status"], "verified");
}

TEST_F(Cli, BisectSeesTheErrorBehindANodeThatIsGoneAndItsFixWorks) {
  // In opset 11 this Softmax gets helper nodes, and the Identity disappears.
  save("sharp.onnx",
       model_of(R"((float[N,4,16] x, float[16,16] w) => (float[N,4,16] y) <float k = {10}> {
    [product] a = MatMul(x, w)  [scale] b = Mul(a, k)  c = Identity(b)  [soft] y = Softmax(c) })",
                11));
  const std::string command = "accuracy sharp.onnx -p fp16 --backend ort --no-widen ";
  const Json blame = report(command + "--bisect")["first_wrong_node"];
  EXPECT_EQ(blame["node"], "soft");
  EXPECT_GT(blame["input_error"], 1e-4);
  EXPECT_THAT(blame["fix"].get<std::string>(),
              AllOf(HasSubstr("'product'"), Not(HasSubstr("soft/"))));
  report(command + blame["fix"].get<std::string>() + " --max-error 1e-4");
}

TEST_F(Cli, MendsAWideNodeByNamingTheNarrowOneThatFeedsIt) {
  save("wave.onnx",
       model_of(R"((float[N,16] x, float[16,16] w) => (float[N,16] y) <float k = {300}> {
    [product] a = MatMul(x, w)  [scale] b = Mul(a, k)  [wave] y = Sin(b) })"));
  report("build wave.onnx -o wave.engine -p fp16 --backend ort --no-widen --no-verify");

  const Json blame = report("accuracy wave.onnx wave.engine --bisect")["first_wrong_node"];

  EXPECT_EQ(blame["node"], "wave");
  EXPECT_EQ(blame["precision"], "fp32");
  EXPECT_THAT(blame["fix"].get<std::string>(), HasSubstr("--keep-fp32 'product'"));
}

TEST_P(CliOn, OptimizeKeepsTheFastestAndExplainsTheRest) {
  write_arrays(path("data.npy"), {{"", random_tensor({64, 3, 8, 8}, 1)}});
  const Json result =
      report("optimize m.onnx --data data.npy --min-cosine 0.99 -o out --iterations 20 --warmup 0" +
             backend());
  const Json& winner = result["winner"];
  ASSERT_EQ(result["candidates"].size(), 5);
  for (const Json& entry : result["candidates"]) {
    EXPECT_EQ(entry["result"] == "winner", entry["precision"] == winner["precision"]);
    EXPECT_EQ(entry["reason"].get<std::string>().empty(), entry["result"] == "winner");
    EXPECT_TRUE(entry["result"] != "slower" ||
                entry["p50_ms"].get<double>() * 1.07 >= winner["p50_ms"].get<double>());
  }
  EXPECT_EQ(Json::parse(contents(path("out/report.json"))), result);
  EXPECT_THAT(contents(path("out/report.md")), HasSubstr("## Candidates"));
  for (const char* file : {"engine", "onnx"})
    report("accuracy m.onnx " + winner[file].get<std::string>() +
           " --data data.npy --min-cosine 0.99" + backend());
}

INSTANTIATE_TEST_SUITE_P(Backends, CliOn, testing::Values("ort", "ort:cuda", "tensorrt", "cuda"),
                         [](const auto& info) {
                           return info.param == "ort:cuda" ? "ort_cuda" : info.param;
                         });

TEST_F(Cli, InspectsAModel) {
  const Json result = report("inspect m.onnx --backend ort");
  EXPECT_EQ(result["model"]["parameters"], 432 + 16 + 2304 + 10240);
  EXPECT_EQ(result["model"]["flops"], 2 * (64 * (432 + 2304) + 10240));
  EXPECT_EQ(result["operators"][0], (Json{{"op", "Conv"}, {"count", 2}}));
  EXPECT_EQ(result["support"]["unsupported_nodes"], 0);
}

TEST_F(Cli, SaysWhichBackEndItPicksAndWhy) {
  const Outcome outcome = shell("mkdir few && cp '" + (library_folder() / "hone/ort.so").string() +
                                "' '" + (library_folder() / "hone/shapes.so").string() +
                                "' few && HONE_MODULE_DIR=few hone run m.onnx");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("Back end: ort"), HasSubstr("built without the tensorrt module")));
  EXPECT_EQ(report("devices")["backends"].back()["available"], true);
}

TEST_F(Cli, ProfilesANodeWithAQuoteInItsName) {
  const Model model = model_of("(float[4] x) => (float[4] y) { [\"say \\\"a\\\"\"] y = Exp(x) }");
  save("quote.onnx", model);
  EXPECT_EQ(report("benchmark quote.onnx --backend ort --profile -i 3")["layers"][0]["name"],
            model.graph->nodes()[0]->name());
}

TEST_F(Cli, TakesVerboseOnEitherSide) {
  for (const char* line : {"-v inspect m.onnx", "inspect m.onnx -v"})
    EXPECT_THAT(hone(line).err, HasSubstr("read node 'first' (Conv)"));
  EXPECT_EQ(hone("inspect m.onnx").err, "");
}

TEST_F(Cli, RefusesBadInputAndKeepsTheOldOutput) {
  write_file(path("m.engine"), "precious");
  write_file(path("cut.onnx"), contents(path("m.onnx")).substr(0, 5000));
  std::filesystem::copy(tests_folder() / "cases/external-data/model.onnx", path("alone.onnx"));
  const std::vector<std::pair<std::string, std::string>> refusals = {
      {"nowhere.onnx", "does not exist"},
      {"cut.onnx", "cut short"},
      {"alone.onnx", "'weights.bin'"},
      {"m.onnx --input data --shape 1x3x8x8", "use one of: 'image'"},
      {"m.onnx --min-shape 4x3x8x8 --max-shape 2x3x8x8", "out of order"},
      {"m.onnx --precision fp12", "fp32, fp16, bf16, int8, fp8"},
      {"m.onnx --backend ort:nonesuch", "no provider"},
      {"m.onnx -p fp16 --keep-fp32 typo", "matches no node"},
      {"m.onnx --backend ort --hardware-compatible", "are for TensorRT"},
      {"m.onnx --frobnicate", "--frobnicate"},
  };
  for (const auto& [arguments, words] : refusals)
    EXPECT_THAT(refusal("build --overwrite -o m.engine " + arguments), HasSubstr(words));
  EXPECT_THAT(refusal("build m.onnx -o m.engine --overwrite -p fp16 --max-error 1e-7", 3),
              HasSubstr("node '"));
  EXPECT_EQ(contents(path("m.engine")), "precious");
  EXPECT_THAT(refusal("convert m.onnx -o m.onnx"), HasSubstr("the model itself"));
  EXPECT_EQ(hone("build nowhere.onnx -o m.engine --json").json()["error"]["code"], "bad_input");
}

TEST_F(Cli, RefusesADamagedEngine) {
  report(kBuild);
  std::string bytes = contents(path("m.engine"));
  write_file(path("cut.engine"), bytes.substr(0, bytes.size() - 1));
  bytes[bytes.size() - 100] ^= 1;
  write_file(path("flipped.engine"), bytes);
  EXPECT_THAT(refusal("run cut.engine"), HasSubstr("cut short"));
  EXPECT_THAT(refusal("run flipped.engine"), HasSubstr("checksum"));
}

TEST_F(Cli, SaysUnverifiedWhereNoCheckRan) {
  EXPECT_THAT(hone(std::string(kBuild) + " --no-verify").out, HasSubstr("unverified"));
  EXPECT_EQ(report("inspect m.engine")["engine"]["status"], "unverified");
  save("odd.onnx", model_of("(float[2,4] x, float[4,4] w) => (float[2,4] y) { a = MatMul(x, w) "
                            "[odd] y = custom.Odd(a) }"));
  const Json result = report("convert odd.onnx -p fp16 -o half.onnx");
  EXPECT_EQ(result["verification"]["status"], "unverified");
  EXPECT_THAT(result["verification"]["reason"].get<std::string>(), HasSubstr("'odd'"));
}

TEST_F(Cli, CachesByContentAndOptions) {
  EXPECT_EQ(report(kBuild)["engine"]["cached"], false);
  std::filesystem::rename(path("m.onnx"), path("renamed.onnx"));
  EXPECT_EQ(report("build renamed.onnx -o m.engine -p fp16 --backend ort")["engine"]["cached"],
            true);
  EXPECT_EQ(
      report("build renamed.onnx -o m.engine -p fp16 --backend ort --batch 2")["engine"]["cached"],
      false);
  const Model changed = small_classifier();
  node_named(changed, "head").input(1)->constant = random_tensor({1024, 10}, 9, 0.03F);
  save("m.onnx", changed);
  EXPECT_EQ(report(kBuild)["engine"]["cached"], false);
  EXPECT_EQ(report("cache prune --all")["removed"].size(), 3);
}

TEST_F(Cli, RebuildsAnEmptyCutOrStaleEntry) {
  report("build m.onnx -o other.engine --backend ort --no-cache");
  report(kBuild);
  const Path entry = cached_engine();
  for (const std::string& bytes :
       {std::string(), contents(entry).substr(0, 3000), contents(path("other.engine"))}) {
    write_file(entry, bytes);
    EXPECT_EQ(hone("cache verify").status, 1);
    EXPECT_EQ(report(kBuild)["engine"]["cached"], false);
    EXPECT_EQ(hone("cache verify").status, 0);
  }
}

TEST_F(Cli, BuildsOnceForSeveralProcesses) {
  EXPECT_EQ(shell("for i in 1 2 3 4; do hone build m.onnx -p fp16 --backend ort -o $i.engine "
                  "--json >$i.json & done; wait")
                .status,
            0);
  int built = 0;
  for (const std::string name : {"1", "2", "3", "4"}) {
    built += Json::parse(contents(path(name + ".json")))["engine"]["cached"] == false ? 1 : 0;
    EXPECT_EQ(contents(path(name + ".engine")), contents(path("1.engine")));
  }
  EXPECT_EQ(built, 1);
}

TEST_F(Cli, BuildsDespiteAnUnusableCache) {
  const Outcome outcome = hone(std::string(kBuild) + " --cache m.onnx/cache");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("was not cached"));
}

using SeededInputs = CliTest;

TEST_F(SeededInputs, SuitAnEmptyBatchAndTheSizesOfCol2Im) {
  save("empty.onnx", model_of("(float[0,4] x) => (float[0,4] y) { y = Relu(x) }"));
  EXPECT_EQ(report("build empty.onnx --backend ort -o e")["verification"]["status"], "verified");
  save("columns.onnx", model_of(R"((float[1,5,5] x, int64[2] image, int64[2] block)
    => (float[1,1,A,B] y) { y = Col2Im(x, image, block) })",
                                18));
  EXPECT_EQ(report("build columns.onnx --backend ort -o e")["verification"]["status"], "verified");
}

}  // namespace hone::test
