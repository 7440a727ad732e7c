#include <fmt/format.h>

#include <cmath>

#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/base/text.hpp"
#include "hone/data/arrays.hpp"
#include "hone/graph/custom_call.hpp"
#include "hone/runtime/session.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

Path library(const std::string& name) { return library_folder() / ("lib" + name + ".so"); }

// Its custom nodes read a slice at an odd offset and a tensor whose channels are last, and one has
// an output that nothing reads.
Model sandwich() {
  return model_of(R"((float[N,16,6,9] x, float[16,16,3,3] w1, float[16,16,1,1] w2)
      => (float[N,16,6,4] y, float[N,16,6,4] z, float[M] v)
    <int64[1] flat = {-1}, int64[1] one = {1}, int64[1] end = {9999}> {
    a = Conv<pads=[1,1,1,1]>(x, w1)
    [same] b = custom.Same(a)
    [halves] p, z = custom.Halves<swap=1>(b)
    y = Conv(p, w2)
    f = Reshape(x, flat) s = Slice(f, one, end)
    unread, v = custom.Halves(s)
  })");
}

Model gelu(const std::string& type, const std::string& form) {
  return parse_model(fmt::format(R"(<ir_version: 8, opset_import: ["": 17, "example": 1]>
    g ({0}[N] x) => ({0}[N] y) {{ y = example.Gelu<approximate="{1}">(x) }})",
                                 type, form));
}

class Plugins : public CliTest {
 protected:
  void SetUp() override {
    load_plugin(library("test_plugin"));
    std::filesystem::copy_file(library("test_plugin"), path("ops.so"));
    save("m.onnx", sandwich());
  }
};

class GeluPlugin : public Plugins {
 protected:
  void SetUp() override {
    if (!exists(library("gelu_plugin"))) GTEST_SKIP() << "it was not compiled, for want of nvcc";
    Plugins::SetUp();
    load_plugin(library("gelu_plugin"));
  }
};

}  // namespace

TEST_F(Plugins, TheShapeRuleServesInference) {
  const Model model = sandwich();
  EXPECT_EQ(to_string(node_named(model, "halves").output(0)->dims), "[N, 16, 6, 4]");
  EXPECT_EQ(node_named(model, "same").output()->type, DType::Float32);
}

TEST_F(Plugins, TheReferenceGetsEveryKindOfAttribute) {
  const Model model = model_of(R"((float[2] x) => (float[2] y) {
    y = custom.Mix<gain=2.0, count=9007199254740993, mode="abc", wholes=[10, 20], reals=[0.25, 0.5]>(x) })");
  const Tensor x = Tensor::floats({2}, {1, -3});
  const Tensor wanted = Tensor::floats({2}, {35.75, 27.75});
  EXPECT_EQ(evaluate(model, {{"x", x}}).at("y"), wanted);

  const Node& node = *model.graph->nodes()[0];
  const std::string text = CustomCall(*find_operator(node), node.attributes).encode();
  EXPECT_THAT(text, HasSubstr("9007199254740993"));
  EXPECT_EQ(CustomCall::decode(*find_operator(node), text).reference({x})[0], wanted);
}

TEST_F(Plugins, ANodeThatDoesNotFitIsNamed) {
  const auto problem = [](const std::string& node, const char* type = "float") {
    return error_of([&] {
      const Model model =
          model_of(fmt::format("({0}[4] x) => ({0}[4] y) {{ [odd] {1} }}", type, node));
      evaluate(model, inputs_for(model));
    });
  };
  EXPECT_THAT(problem("y = custom.Mix(x)"),
              AllOf(HasSubstr("odd"), HasSubstr("needs the attribute gain")));
  EXPECT_THAT(problem("y = custom.Mix<gain=1>(x)"),
              HasSubstr("another type for its attribute gain"));
  EXPECT_THAT(problem("y = custom.Same<gian=1.0>(x)"), HasSubstr("has no attribute gian"));
  EXPECT_THAT(problem("y = custom.Halves(x)"), HasSubstr("has 1 inputs and 2 outputs"));
  EXPECT_THAT(problem("y = custom.Same(x)", "double"), HasSubstr("does not take float64"));
  EXPECT_THAT(problem(R"(y = custom.Mix<gain=1.0, mode="refuse">(x))"),
              AllOf(HasSubstr("odd"), HasSubstr("refuses: it was told to")));
}

TEST_F(Plugins, AFunctionThatAPluginDescribesStaysOneNode) {
  const Model model = parse_model(R"(<ir_version: 8, opset_import: ["": 17, "custom": 1]>
    g (float[4] x) => (float[4] y) { a = custom.Same(x) y = custom.Other(a) }
    <domain: "custom", opset_import: ["": 17]> Same (u) => (v) { v = Identity(u) }
    <domain: "custom", opset_import: ["": 17]> Other (u) => (v) { v = Neg(u) })");
  EXPECT_EQ(ops_of(model), "Same Neg");
}

TEST_F(Plugins, ItIsAStepOfTheCudaBackEnd) {
  const Model model = sandwich();
  const TensorMap inputs = inputs_for(model);
  const compiler::Program program =
      compiler::compile(compiler::prepare_for_lowering(model, false).model, shapes_of(inputs));
  EXPECT_LT(max_error(evaluate(model, inputs), Simulator({&program}).run(program, inputs)), 1e-5);
  // An elementwise operator reads the convolution's result as it lies.
  const auto same = std::ranges::find(program.steps, "same", &compiler::Step::name);
  const auto writer = std::ranges::find(program.steps, same->reads.at(0), &compiler::Step::writes);
  EXPECT_EQ(writer->kind, "convolution");

  const Model on_cpu = model_of("(float[2] x) => (float[2] y) { y = custom.Mix<gain=1.0>(x) }");
  EXPECT_EQ(compiler::find_gaps(on_cpu).at(0).reason, "its plugin has no CUDA launch");
}

TEST_F(Plugins, AModelWithOneIsCalibratedAndVerified) {
  write_arrays(path("data.npz"), {{"x", random_tensor({32, 16, 6, 9}, 3)}});
  for (const std::string precision : {"fp16", "bf16", "int8"}) {
    const Json built = report(
        "build m.onnx --plugin ops.so --backend ort --data data.npz -o e.engine -p " + precision);
    EXPECT_EQ(built["verification"]["status"], "verified");
    EXPECT_EQ(built["conversion"]["convolutions_in_precision"], 2);
  }
  report("convert m.onnx --plugin ops.so -p fp16 -o half.onnx");
  EXPECT_EQ(node_named(load_model(path("half.onnx")), "halves").output()->type, DType::Float16);
  report("convert m.onnx --plugin ops.so -p bf16 -o brain.onnx");
  EXPECT_EQ(node_named(load_model(path("brain.onnx")), "halves").output()->type, DType::Float32);
}

TEST_F(Plugins, AnEngineNamesItsPluginAndNeverLoadsIt) {
  const std::string build = "build m.onnx --backend ort -o e.engine --plugin ";
  report(build + "ops.so --plugin ./ops.so");
  EXPECT_THAT(refusal("run e.engine"), HasSubstr("custom.Halves of the plugin 'ops.so'"));
  EXPECT_EQ(shell("HONE_PLUGINS=ops.so hone run e.engine").status, 0);
  EXPECT_THAT(refusal("export e.engine --plugin ops.so --triton r"),
              HasSubstr("cannot load the plugin"));

  write_file(path("new.so"), contents(path("ops.so")) + "changed");
  EXPECT_THAT(hone("run e.engine --plugin new.so").err, HasSubstr("that very file is not loaded"));
  EXPECT_EQ(report(build + "ops.so")["engine"]["cached"], true);
  EXPECT_EQ(report(build + "new.so")["engine"]["cached"], false);
  EXPECT_THAT(refusal(build + "ops.so --plugin new.so"), HasSubstr("described already"));
}

TEST_F(Plugins, AFileThatIsNoPluginIsRefused) {
  EXPECT_THAT(refusal("inspect m.onnx --plugin absent.so"), HasSubstr("absent.so"));
  EXPECT_THAT(refusal("inspect m.onnx --plugin m.onnx"), HasSubstr("not a shared library"));
}

TEST_F(Plugins, OnTheGpuItIsLaunchedAndChecked) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  write_arrays(path("data.npz"), {{"x", random_tensor({32, 16, 6, 9}, 3)}});
  const std::string flags = " --plugin ops.so --backend cuda --effort 1 -o e.engine";
  for (const std::string precision : {"fp32", "fp16", "int8 --data data.npz"}) {
    const Json built = report("build m.onnx --dim N=1:2:5 -p " + precision + flags);
    EXPECT_EQ(built["verification"]["status"], "verified");
  }
  EXPECT_THAT(hone("benchmark e.engine --plugin ops.so --profile --iterations 3").out,
              HasSubstr("halves"));
  save("wrong.onnx", model_of(R"((float[64] x) => (float[64] y) {
    a = Abs(x) [unfaithful] b = custom.Same<gain=2.0>(a) y = Neg(b) })"));
  EXPECT_THAT(refusal("build wrong.onnx" + flags, 3), HasSubstr("unfaithful"));
}

TEST_F(GeluPlugin, ItsReferenceIsOnnxsGelu) {
  for (const std::string form : {"none", "tanh"}) {
    const Model standard = model_of(
        fmt::format(R"((float[N] x) => (float[N] y) {{ y = Gelu<approximate="{}">(x) }})", form),
        20);
    const TensorMap inputs{{"x", random_tensor({999}, 1, 3)}};
    EXPECT_LT(max_error(evaluate(standard, inputs), evaluate(gelu("float", form), inputs)), 1e-6);
  }
}

TEST_F(GeluPlugin, ItsKernelIsRightToTheLastDigits) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  for (const auto& [type, step] :
       {std::pair{"float", 2e-6}, {"float16", 1e-3}, {"bfloat16", 8e-3}}) {
    for (const std::string form : {"none", "tanh"}) {
      const Model model = gelu(type, form);
      Session session(open_backend({.name = "cuda"})->compile(model, {}));
      for (const int64_t size : {1, 7, 2048, 100003}) {
        const TensorMap inputs{{"x", cast(random_tensor({size}, size, 4), model.inputs()[0].type)}};
        const std::vector<float> wanted = to_floats(evaluate(model, inputs).at("y"));
        const std::vector<float> got = to_floats(session.run(inputs).at("y"));
        for (int64_t i = 0; i < size; ++i)
          ASSERT_NEAR(got[i], wanted[i], step * std::abs(wanted[i]) + 1e-6) << type << " " << form;
      }
    }
  }
}

TEST_F(GeluPlugin, ItBuildsIntoATensorRtPlan) {
  std::string version;
  try {
    version = open_backend({.name = "tensorrt", .build_only = true})->info().version;
  } catch (const Error& error) {
    GTEST_SKIP() << error.summary();
  }
  save("gelu.onnx", gelu("float16", "tanh"));
  const std::string flags = fmt::format(
      " --backend tensorrt --plugin ops.so --plugin '{}' --dim N=1:2:8 -o e.plan{}",
      library("gelu_plugin").string(), missing("tensorrt") ? " --target-arch sm89" : "");
  if (contains_any(version, {"RTX 1.4", "RTX 1.5", "RTX 1.6", "TensorRT 8"})) {
    EXPECT_THAT(refusal("build gelu.onnx" + flags),
                testing::ContainsRegex("need (release|TensorRT)"));
    return;
  }
  const Outcome outcome = hone("build gelu.onnx" + flags);
  if (outcome.status == 2 && contains_any(outcome.err, {"ln -s"})) GTEST_SKIP() << outcome.err;
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(contents(path("e.plan")), HasSubstr("Hone.example.Gelu"));
  report("build m.onnx -p fp16" + flags);
  EXPECT_THAT(contents(path("e.plan")), HasSubstr("Hone.custom.Halves"));

  save("own.onnx", model_of("(float[N] x) => (float[N] y) { a = Abs(x) y = custom.Passage(a) }"));
  EXPECT_THAT(refusal("build own.onnx" + flags), HasSubstr("Passage"));
  const std::string own = fmt::format(" --plugin '{}'", library("tensorrt_plugin").string());
  EXPECT_EQ(report("build own.onnx" + flags + own + own)["verification"]["status"], "unverified");
  EXPECT_THAT(contents(path("e.plan.json")), HasSubstr("libtensorrt_plugin.so"));
}

}  // namespace hone::test
