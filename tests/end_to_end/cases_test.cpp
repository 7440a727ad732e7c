#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "hone/base/shell.hpp"
#include "hone/base/text.hpp"
#include "hone/data/arrays.hpp"
#include "support/simulated_model.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

std::vector<std::string> case_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(tests_folder() / "cases")) {
    if (entry.is_directory()) names.push_back(entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

class HardCase : public CliTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    std::filesystem::create_directory_symlink(tests_folder() / "cases" / GetParam(), path("case"));
    spec_ = Json::parse(contents(path("case/case.json")));
    flags_ = "case/model.onnx --precision " + spec_["precision"].get<std::string>();
    if (exists(path("case/calibration.npz"))) flags_ += " --data case/calibration.npz";
    for (const Json& word : spec_.value("flags", Json::array()))
      ranges_ += " " + shell_quoted(word.get<std::string>());
  }

  bool refuses() const { return spec_["outcome"] == "refuse"; }

  std::string shape_flags() const {
    if (!ranges_.empty()) return ranges_;
    std::string flags;
    for (const auto& [name, tensor] : read_arrays(path("case/inputs.npz")))
      flags += fmt::format(" --shape '{}:{}'", name, to_string(tensor.shape()));
    return flags;
  }

  void expect_match(const TensorMap& outputs) const {
    const auto axis = spec_.contains("split_axis")
                          ? std::optional(spec_["split_axis"].get<int64_t>())
                          : std::nullopt;
    EXPECT_LE(max_error(read_arrays(path("case/expected.npz")), outputs, axis),
              spec_["tolerance"].get<double>());
  }

  void expect_match(const std::string& subject) const {
    report("run " + subject + " --inputs case/inputs.npz -o out.npz");
    expect_match(read_arrays(path("out.npz")));
  }

  void expect_narrow_product(const Json& result) const {
    if (spec_["precision"] == "fp32") return;
    EXPECT_GT(result["conversion"]["convolutions_in_precision"].get<int>() +
                  result["conversion"]["matrix_products_in_precision"].get<int>(),
              0);
  }

  void expect_refusal(const std::string& backend) const {
    const std::string message = lowercase(refusal(
        fmt::format("run {} --backend {} --inputs case/inputs.npz -o out.npz", flags_, backend)));
    for (const Json& word : spec_["mentions"])
      EXPECT_THAT(message, HasSubstr(lowercase(word.get<std::string>())));
    EXPECT_FALSE(exists(path("out.npz")));
  }

  // A back end that lacks an operator has to name the node.
  std::optional<Json> build_for(const std::string& backend) const {
    const Outcome outcome = hone(
        fmt::format("build {}{} -o m.engine --json --backend {}", flags_, shape_flags(), backend));
    if (outcome.status == 0) return outcome.json();
    EXPECT_FALSE(exists(path("m.engine")));
    // TensorRT for RTX compiles as it first runs, and may only then find that it has no kernel.
    if (contains_any(outcome.err, {"No valid engine configs", "cuDNN graph compilation failed",
                                   "Unexpected call to stub"}))
      return std::nullopt;
    EXPECT_EQ(outcome.json()["error"]["code"], "unsupported") << outcome.err;
    EXPECT_TRUE(outcome.json()["error"]["node"].is_string()) << outcome.err;
    return std::nullopt;
  }

  void expect_to_hold_on(const std::string& backend, const std::string& options) const {
    if (const auto reason = missing(backend)) GTEST_SKIP() << *reason;
    if (refuses()) return expect_refusal(backend);
    const auto result = build_for(backend + options);
    ASSERT_TRUE(result || backend != "cuda");
    if (!result) GTEST_SKIP() << backend << " has no kernel for a node of the model, and said so";
    expect_narrow_product(*result);
    expect_match("m.engine");
  }

  Json spec_;
  std::string flags_;
  std::string ranges_;
};

}  // namespace

TEST_P(HardCase, HoldsWhenConverted) {
  if (refuses()) return expect_refusal("ort");
  expect_narrow_product(report("convert " + flags_ + ranges_ + " --backend ort -o converted.onnx"));
  const Model model = load_model(path("converted.onnx"));
  EXPECT_EQ(checker_complaint(model), std::nullopt);
  for (const Node* node : model.graph->all_nodes()) {
    if (!node->is_any({"QuantizeLinear", "DequantizeLinear"})) continue;
    for (const float scale : to_floats(*node->constant(1)))
      EXPECT_TRUE(scale > 0 && std::isfinite(scale));
  }
  expect_match("converted.onnx --backend ort");
  if (exists(path("case/calibration.npz"))) return;
  expect_narrow_product(
      report("convert " + flags_ + ranges_ + " --data case/inputs.npz -o informed.onnx"));
  expect_match("informed.onnx --backend ort");
}

TEST_P(HardCase, HoldsOnOrt) {
  if (refuses()) return expect_refusal("ort");
  expect_narrow_product(report("build " + flags_ + shape_flags() + " --backend ort -o m.engine"));
  expect_match("m.engine");
}

TEST_P(HardCase, HoldsOnTensorRt) { expect_to_hold_on("tensorrt", ""); }

TEST_P(HardCase, HoldsOnCuda) { expect_to_hold_on("cuda", " --effort 1 --gpu-only"); }

TEST_P(HardCase, HoldsInTheSimulator) {
  if (refuses()) GTEST_SKIP() << "it is refused before any back end sees it";
  report("convert " + flags_ + ranges_ + " --backend ort --no-verify -o converted.onnx");
  SimulatedModel simulated(load_model(path("converted.onnx")));
  const TensorMap inputs = read_arrays(path("case/inputs.npz"));
  expect_match(simulated.run(inputs));
  simulated.way = Simulator::Way::Candidates;
  if (spec_["precision"] == "int8") expect_match(simulated.run(inputs));
}

TEST_P(HardCase, BuildsOnTensorRtForRtx) {
  if (hone("devices").out.find("for RTX") == std::string::npos)
    GTEST_SKIP() << "needs TensorRT for RTX";
  if (refuses()) return expect_refusal("ort");
  const auto result = build_for("tensorrt --target-arch sm120");
  if (!result) GTEST_SKIP() << "this TensorRT lacks a node of the model, and named it";
  EXPECT_THAT(report("inspect m.engine")["engine"]["targets"], ElementsAre(120));
}

INSTANTIATE_TEST_SUITE_P(Cases, HardCase, testing::ValuesIn(case_names()), [](const auto& info) {
  std::string name = info.param;
  std::ranges::replace(name, '-', '_');
  return name;
});

}  // namespace hone::test
