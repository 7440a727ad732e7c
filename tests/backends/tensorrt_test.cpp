// What the TensorRT module does for releases that cannot run here.

#include "hone/backends/tensorrt/resources.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/legalize.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

std::vector<std::string> operators_of(const Model& model) {
  std::vector<std::string> ops;
  for (const Node* node : model.graph->nodes()) ops.push_back(node->op);
  return ops;
}

void expect_alike(const Model& before, const Model& after) {
  const TensorMap inputs = inputs_for(before, 1, 2);
  EXPECT_LT(max_error(evaluate(before, inputs), evaluate(after, inputs)), 1e-5);
}

}  // namespace

TEST(TensorRtModule, TheBuilderFindsItsResourceInAnUnpackedSdk) {
  const Path folder = HONE_FAKE_SDK;
  const auto finds = SharedLibrary(folder / "libfake_builder.so").symbol<bool()>("finds_resource");
  EXPECT_FALSE(finds());
  tensorrt::open_builder_resources(folder);
  EXPECT_TRUE(finds());
}

TEST(TensorRtModule, GroupNormsKeepTheirMeaningInANewerOpsetAndSpelledOut) {
  const auto norm = [](int scales, int opset) {
    return model_of(
        fmt::format(R"((float[N,6,3,2] x, float[{0}] ws, float[{0}] wb) => (float[N,6,3,2] y) {{
      y = GroupNormalization<num_groups=2, epsilon=0.1>(x, ws, wb) }})",
                    scales),
        opset);
  };
  Model raised = norm(2, 18);
  raise_opset(raised, 22);
  expect_alike(norm(2, 18), raised);
  Model spelled = norm(6, 21);
  spell_out_group_norms(spelled);
  EXPECT_THAT(operators_of(spelled), Not(testing::Contains("GroupNormalization")));
  expect_alike(norm(6, 21), spelled);
}

TEST(TensorRtModule, RecurrentLayersGetInitialStatesOfTheirOwnType) {
  const Model before =
      model_of(R"((float[N,3,4] x, float[2,8,4] w, float[2,8,2] wr, float[1,6,4] wg,
    float[1,6,2] wh) => (float[] a, float[] b) {
    a = LSTM<hidden_size=2, direction="bidirectional">(x, w, wr)  b = GRU<hidden_size=2>(x, wg, wh) })");
  Model after = before.clone();
  EXPECT_TRUE(add_initial_states(after));
  EXPECT_FALSE(add_initial_states(after));
  for (const Node* node : after.graph->nodes()) {
    if (node->is_any({"LSTM", "GRU"})) {
      EXPECT_EQ(node->inputs().size(), node->is("LSTM") ? 7 : 6);
    }
  }
  expect_alike(before, after);
}

class RtxBuilds : public CliTest {
 protected:
  void SetUp() override {
    if (hone("devices").out.find("for RTX") == std::string::npos)
      GTEST_SKIP() << "needs TensorRT for RTX";
  }
};

TEST_F(RtxBuilds, TakesAttentionThatItHasNoFusedKernelFor) {
  for (const char* operands : {"q, k, v", "q, q, q"}) {
    save("m.onnx", model_of(fmt::format("(float[1,2,3,4] q, float[1,2,3,4] k, float[1,2,3,4] v) => "
                                        "(float[1,2,3,4] y) {{ y = Attention({}) }}",
                                        operands),
                            23));
    EXPECT_EQ(hone("build m.onnx --backend tensorrt --target-arch sm120 -o m.engine").status, 0)
        << operands;
  }
}

TEST_F(RtxBuilds, KeepsWideWhatItsParserOrBuilderRefuses) {
  save_model(model_of(R"((float[1,4,8,8] x, float[4,4,1,1] w, float[4,4,2,2] wt) => (float[] y) {
    a = Conv(x, w)  b = HardSwish(a)  c = Conv(b, w)  d = Mish(c)  e = Conv(d, w)
    f = LpNormalization(e)  g = Conv(f, w)  y = ConvTranspose<strides=[2,2]>(g, wt) })",
                      18),
             path("m.onnx"));
  const Json found =
      report("build m.onnx -p bf16 --backend tensorrt --target-arch sm120 -o m.engine");
  std::vector<std::string> refused;
  for (const Json& kept : found["kept_wide"]) {
    if (kept["reason"].get<std::string>().ends_with("refuses it in BF16"))
      refused.push_back(kept["op"]);
  }
  EXPECT_THAT(refused, ElementsAre("HardSwish", "Mish", "LpNormalization", "ConvTranspose"));
  EXPECT_EQ(found["conversion"]["convolutions_in_precision"], 4);
}

}  // namespace hone::test
