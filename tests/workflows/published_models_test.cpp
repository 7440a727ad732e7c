// Forms that published models have, through the real program.

#include <fmt/format.h>

#include "hone/data/arrays.hpp"
#include "hone/graph/onnx/schema.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

class Published : public CliTest {
 protected:
  // The branch for another rate draws on an operator that no GPU back end has.
  void save_voice_detector() const {
    save("m.onnx",
         model_of(
             R"((float[2,4] x, int64 sr, float[4,4] w) => (float[2,4] y) <int64 rate = {16000}> {
      usual = Equal(sr, rate)
      y = If(usual) <then_branch = t () => (float[2,4] a) { a = MatMul(x, w) },
                     else_branch = e () => (float[2,4] b) { d = Det(w)  b = Mul(x, d) }> })"));
  }
};

}  // namespace

TEST_F(Published, APinnedInputBecomesAConstantAndDecidesItsBranch) {
  save_voice_detector();
  report("convert m.onnx --pin sr=16000 -o pinned.onnx");
  const Model pinned = load_model(path("pinned.onnx"));
  EXPECT_EQ(ops_of(pinned), "MatMul");
  EXPECT_THAT(names_of(pinned.inputs()), ElementsAre("x"));

  const TensorMap inputs{{"x", random_tensor({2, 4}, 1)}};
  write_arrays(path("in.npz"), inputs);
  for (const int64_t rate : {16000, 8000}) {
    report(fmt::format("build m.onnx --backend ort --pin sr={} -o m.engine", rate));
    report("run m.engine --inputs in.npz -o out.npz");
    TensorMap all = inputs;
    all["sr"] = Tensor::integers({}, {rate});
    EXPECT_LT(max_error(evaluate(load_model(path("m.onnx")), all), read_arrays(path("out.npz"))),
              1e-6);
  }
  report("accuracy m.onnx m.engine --pin sr=8000 --max-error 1e-6");
  report("accuracy m.onnx pinned.onnx --backend ort --pin sr=16000 --max-error 1e-6");
}

TEST_F(Published, APinThatCannotHoldIsRefused) {
  save_voice_detector();
  report("convert m.onnx --pin sr=16000 -o pinned.onnx");
  report("build pinned.onnx --backend ort -o m.engine");
  for (const auto& [words, message] : {std::pair{"m.onnx --pin rate=1", "'x', 'sr'"},
                                       {"m.onnx --pin sr", "NAME=VALUE"},
                                       {"m.onnx --pin sr=0.5", "its type holds"},
                                       {"m.onnx --pin x=1e39", "its type holds"},
                                       {"m.onnx --pin x=1,2", "one for each element"},
                                       {"pinned.onnx --pin sr=8000", "pinned to '16000' already"},
                                       {"m.engine --pin sr=8000", "inputs are settled"}})
    EXPECT_THAT(refusal(fmt::format("run {} --backend ort", words)), HasSubstr(message));
}

TEST_F(Published, OutputsCanBeZeroAtPaddedTokens) {
  save("m.onnx", model_of(R"((float[n,s,2] x, int64[n,s] mask) => (float[n,s,2] y, float[n,2] z) {
      y = Neg(x) z = ReduceMax<axes=[1], keepdims=0>(y) })"));
  write_arrays(path("in.npz"), {{"x", Tensor::floats({1, 2, 2}, {3, 4, 1, 2})},
                                {"mask", Tensor::integers({1, 2}, {1, 0})}});
  report("build m.onnx --backend ort --zero-padding mask --data in.npz -o m.engine");
  report("run m.engine --inputs in.npz -o out.npz");
  const TensorMap outputs = read_arrays(path("out.npz"));
  EXPECT_THAT(to_floats(outputs.at("y")), ElementsAre(-3, -4, 0, 0));
  EXPECT_THAT(to_floats(outputs.at("z")), ElementsAre(-1, -2));
  report("accuracy m.onnx m.engine --zero-padding mask --data in.npz --max-error 1e-6");

  save("pooled.onnx",
       model_of("(float[n,s] mask) => (float[n,1] y) { y = ReduceMax<axes=[1]>(mask) }"));
  for (const auto& [words, message] : {std::pair{"m.onnx --zero-padding x", "is no mask"},
                                       {"m.onnx --zero-padding masks", "'x', 'mask'"},
                                       {"pooled.onnx --zero-padding mask", "no output declares"},
                                       {"m.engine --zero-padding mask", "outputs are settled"}})
    EXPECT_THAT(refusal(fmt::format("run {} --backend ort", words)), HasSubstr(message));
}

TEST_F(Published, InspectFailsAndGroupsTheBlockers) {
  save("m.onnx", model_of(R"((float[2] x) => (float[2] y) {
      [one] a = custom.Odd(x)  b = custom.Strange(a)  y = custom.Odd(b) })"));
  const Outcome outcome = hone("inspect m.onnx --backend ort --json");
  EXPECT_EQ(outcome.status, 2);
  const Json result = outcome.json();
  EXPECT_EQ(result["error"]["code"], "unsupported");
  EXPECT_EQ(result["unsupported"].size(), 3);
  ASSERT_EQ(result["blockers"].size(), 2);
  EXPECT_EQ(result["blockers"][0]["first"], "one");
  EXPECT_EQ(result["blockers"][0]["nodes"], 2);
  EXPECT_EQ(result["blockers"][1]["op"], "Strange");
}

TEST_F(Published, AFusedOperatorIsKeptWideByItsOwnName) {
  save("m.onnx", model_of(R"((float[4,8] x, float[8,8] w) => (float[4,8] y) {
      a = com.microsoft.FusedMatMul(x, w)  y = MatMul(a, w) })"));
  const std::string convert = "convert m.onnx -p fp16 -o c.onnx";
  EXPECT_EQ(report(convert)["conversion"]["matrix_products_in_precision"], 2);
  EXPECT_EQ(
      report(convert + " --keep-fp32 FusedMatMul")["conversion"]["matrix_products_in_precision"],
      1);
}

TEST_F(Published, Bf16KeepsOperatorsThatTheReferenceLacksInItsOpset) {
  save("m.onnx", model_of(R"((float[1,4,8,8] x, float[4,4,3,3] w) => (float[1,4,2,2] y)
      <float[1,4] box = {1, 1, 4, 5}, int64[1] image = {0}> {
      a = Conv(x, w)  noise = RandomUniformLike<low=0.0, high=1e-9>(a)  b = Add(a, noise)
      y = RoiAlign<output_height=2, output_width=2>(b, box, image) })",
                          16));
  const Json result = report("build m.onnx -p bf16 --backend ort -o m.engine");
  EXPECT_EQ(result["verification"]["status"], "verified");
  EXPECT_EQ(result["conversion"]["convolutions_in_precision"], 1);
}

TEST_F(Published, AnOpsetFromTheFutureIsRefused) {
  Model model = model_of("(float[2] x) => (float[2] y) { y = Relu(x) }");
  model.opsets[""] = newest_opset() + 1;
  save("m.onnx", model);
  EXPECT_THAT(refusal("convert m.onnx --no-verify -o c.onnx"),
              HasSubstr(fmt::format("knows those up to {}", newest_opset())));
}

TEST_F(Published, TrtexecsFlagsAreAnsweredWithOurs) {
  for (const char* command : {"", "build"}) {
    EXPECT_THAT(
        refusal(fmt::format("{} --onnx=m.onnx --fp16 --saveEngine=m.engine", command)),
        AllOf(HasSubstr("for --fp16, write --precision fp16"), HasSubstr("--output ENGINE")));
  }
}

}  // namespace hone::test
