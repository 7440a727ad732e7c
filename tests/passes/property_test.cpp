// Every pass, on seeded random graphs, gives a valid model with the same results.

#include <fmt/format.h>

#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/backends/tensorrt/reorder.hpp"
#include "hone/base/random.hpp"
#include "hone/passes/legalize.hpp"
#include "hone/passes/pass.hpp"
#include "hone/precision/recipe.hpp"
#include "hone/verify/reference.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// Each step keeps the shape [N, 4, 4, 4]. {0} is its result; {1} and {2} are earlier ones.
// NOLINTBEGIN(bugprone-suspicious-missing-comma): the formatter splits the long ones.
constexpr const char* kSteps[] = {
    "{0} = Conv<pads=[1,1,1,1]>({1}, w_dense, w_a)",
    "{0} = Conv<pads=[1,1,1,1], group=4>({1}, w_depthwise)",
    "{0} = ConvTranspose<pads=[1,1,1,1]>({1}, w_dense)",
    "{0}p = MatMul({1}, w_matrix) {0} = Add(w_b, {0}p)",
    "{0} = BatchNormalization({1}, gain, w_a, w_b, gain)",
    "{0} = Mul({1}, channels)",
    "{0} = Add({1}, channels)",
    "{0} = Add({1}, {2})",
    "{0}m = Conv<pads=[1,1,1,1]>({1}, w_dense) {0}s = Conv<pads=[1,1,1,1], group=4>({2}, "
    "w_depthwise) {0} = Add({0}m, {0}s)",
    "{0} = Max({1}, {2})",
    "{0} = Relu({1})",
    "{0} = LeakyRelu({1})",
    "{0}s = Sigmoid({1}) {0} = Mul({1}, {0}s)",
    "{0} = Softmax({1})",
    "{0} = Identity({1})",
    "{0} = Dropout({1})",
    "{0}d = Cast<to=11>({1}) {0} = CastLike({0}d, {2})",
    "{0} = Transpose<perm=[0,2,3,1]>({1})",
    "{0} = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({1})",
    "{0}g = GlobalAveragePool({1}) {0} = Add({2}, {0}g)",
    "{0}a, {0}b = Split<axis=1>({1}, halves) {0} = Concat<axis=1>({0}b, {0}a)",
    "{0}s = Shape({1}) {0}f = Flatten({1}) {0} = Reshape({0}f, {0}s)",
    "{0}c = Tanh(channels) {0}d = Add({0}c, {0}c) {0} = Sub({1}, {0}d)",
    "{0}q = Mul({1}, {1}) {0}m = ReduceMean<axes=[1]>({0}q) {0}e = Add({0}m, one) {0}r = "
    "Sqrt({0}e) {0} = Div({1}, {0}r)",
    "{0} = If(flag) <then_branch = t () => (float {0}t) {{ {0}t = MatMul({1}, w_matrix) }}, "
    "else_branch = e () => (float {0}e) {{ {0}e = Neg({2}) }}>",
    "{0} = If(yes) <then_branch = t () => (float {0}t) {{ {0}t = Abs({1}) }}, else_branch = e () "
    "=> (float {0}e) {{ {0}e = Neg({2}) }}>",
    "{0} = Loop(two, yes, {1}) <body = b (int64 {0}i, bool {0}c, float[N,4,4,4] {0}v) => (bool "
    "{0}c, float {0}w) {{ {0}m = MatMul({0}v, w_matrix) {0}w = Add({0}m, {2}) }}>",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

Model random_model(const std::vector<uint32_t>& choices) {
  std::string body = "t0 = Conv<pads=[1,1,1,1]>(x, w_dense)\n";
  std::string outputs;
  for (size_t i = 0; i < choices.size(); ++i) {
    Random random(choices[i]);
    const char* step = kSteps[random.below(std::size(kSteps))];
    const size_t first = random.below(4) > 0 ? i : random.below(i + 1);
    body += fmt::format(fmt::runtime(step), fmt::format("t{}", i + 1), fmt::format("t{}", first),
                        fmt::format("t{}", random.below(i + 1))) +
            "\n";
    if (random.below(8) == 0) outputs += fmt::format("float[N,4,4,4] t{}, ", i);
  }
  std::string graph = fmt::format(
      R"((float[N,4,4,4] x, bool flag, float[4,4,3,3] w_dense, float[4,1,3,3] w_depthwise, float[4,4] w_matrix,
      float[4] w_a, float[4] w_b) => ({}float[N,4,4,4] t{})
      <float[4] gain = {{0.5,1,1.5,2}}, float[4,1,1] channels = {{0.7,-1,1.2,0.4}}, float one = {{1}}, int64[2] halves = {{1,3}},
       bool yes = {{1}}, int64 two = {{2}}> {{ {} }})",
      outputs, choices.size(), body);
  for (size_t at = 0; (at = graph.find("float t", at)) != std::string::npos;)
    graph.replace(at, 5, "float[N,4,4,4]");
  return model_of(graph);
}

void check_pass(const std::function<void(Model&)>& pass, double tolerance) {
  rc::detail::TestParams parameters;
  parameters.seed = 2026;
  parameters.maxSuccess = 150;
  parameters.maxSize = 14;
  rc::detail::TestListenerAdapter listener;
  const auto property = [&] {
    const Model before = random_model(*rc::gen::container<std::vector<uint32_t>>(
        rc::gen::resize(100, rc::gen::arbitrary<uint32_t>())));
    RC_LOG() << to_text(before);
    Model after = before.clone();
    pass(after);
    RC_ASSERT(checker_complaint(after).value_or("").empty());
    const TensorMap inputs = inputs_for(before, before.graph->nodes().size());
    RC_ASSERT(max_error(evaluate(before, inputs), evaluate(after, inputs)) < tolerance);
  };
  const auto result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters, listener);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << message.str();
}

void check_exact(const std::function<bool(Model&)>& pass) {
  check_pass([&](Model& model) { run_pass(model, {"the pass", pass}); }, 1e-4);
}

// Scales come from the peaks of the very inputs that check_pass() uses, so nothing is clipped.
void convert_to(Model& model, Recipe recipe) {
  const TensorMap inputs = inputs_for(model, model.graph->nodes().size());
  const Model prepared = prepare(model, recipe, constant_evaluator());
  std::vector<std::string> names;
  for (const Node* node : prepared.graph->nodes()) {
    if (node->output()->type == DType::Float32) names.push_back(node->output()->name());
  }
  TensorMap values = evaluate(expose(prepared, names), inputs);
  values["x"] = inputs.at("x");
  for (const auto& [name, tensor] : values) recipe.scales[name] = max_magnitude(tensor) / 127;
  model = apply_recipe(prepared, recipe).model;
}

}  // namespace

TEST(RandomGraphs, SurviveStorage) {
  check_pass([](Model& model) { model = unpack_model(pack_model(model)); }, 1e-9);
}
TEST(RandomGraphs, SurviveARaisedOpset) {
  check_pass([](Model& model) { raise_opset(model, 22); }, 1e-4);
}
TEST(RandomGraphs, SurviveRemovingNoOps) { check_exact(remove_no_ops); }
TEST(RandomGraphs, SurviveFoldingShapes) {
  check_pass(
      [](Model& model) {
        model = specialize(model, {exact_profile(shapes_of(inputs_for(model)))});
      },
      1e-4);
}
TEST(RandomGraphs, SurviveFoldingConstants) {
  check_exact([](Model& model) { return fold_constants(model, constant_evaluator()); });
}
TEST(RandomGraphs, SurviveInliningBranches) { check_exact(inline_decided_branches); }
TEST(RandomGraphs, SurviveFoldingAffineNodes) { check_exact(fold_channel_affine); }
TEST(RandomGraphs, SurviveLegalizing) { check_exact(legalize); }
TEST(RandomGraphs, SurviveHoistingShortcuts) { check_exact(hoist_shortcuts); }
TEST(RandomGraphs, SurviveSimplifying) {
  check_pass([](Model& model) { simplify(model, constant_evaluator()); }, 1e-4);
}

TEST(RandomGraphs, SurviveLoweringForCuda) {
  std::vector<Model> models;
  std::list<compiler::Program> programs;
  std::vector<const compiler::Program*> all;
  for (Random random(7); models.size() < 60;) {
    std::vector<uint32_t> choices(12);
    for (uint32_t& choice : choices) choice = random.below(1 << 30);
    Model model = random_model(choices);
    const Model prepared = compiler::prepare_for_lowering(model, false).model;
    if (!compiler::find_gaps(prepared).empty()) continue;
    all.push_back(&programs.emplace_back(compiler::compile(
        prepared, shapes_of(inputs_for(model)), {.effort = 0, .generic = models.size() % 2 == 0})));
    models.push_back(std::move(model));
  }
  const Simulator simulator(all);
  for (size_t i = 0; i < models.size(); ++i) {
    const TensorMap inputs = inputs_for(models[i], i);
    for (const auto way :
         {Simulator::Way::OwnKernels, Simulator::Way::Candidates, Simulator::Way::Libraries})
      EXPECT_LT(max_error(evaluate(models[i], inputs), simulator.run(*all[i], inputs, way)), 1e-4)
          << to_text(models[i]);
  }
}

TEST(RandomGraphs, SurviveEqualizing) {
  check_exact([](Model& model) {
    ChannelFactors factors;
    for (const Region& region : find_regions(model))
      factors[region.tensors[0]->name()] = {0.1F, 3, 0.5F, 7};
    equalize(model, factors, [](const Node&) { return true; });
    return true;
  });
}

TEST(RandomGraphs, SurviveFp16) {
  check_pass([](Model& model) { convert_to(model, {.precision = Precision::Fp16}); }, 0.01);
}
TEST(RandomGraphs, SurviveBf16) {
  check_pass([](Model& model) { convert_to(model, {.precision = Precision::Bf16}); }, 0.06);
}
TEST(RandomGraphs, SurviveInt8) {
  check_pass([](Model& model) { convert_to(model, {Precision::Int8, true, true}); }, 0.12);
}
TEST(RandomGraphs, SurviveFp8) {
  check_pass([](Model& model) { convert_to(model, {Precision::Fp8, true, true}); }, 0.35);
}

}  // namespace hone::test
