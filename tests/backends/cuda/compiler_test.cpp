// The parts of the cuda back end that need neither a GPU nor a kernel to run.

#include <fmt/format.h>

#include "hone/backends/cuda/buckets/cover.hpp"
#include "hone/backends/cuda/buckets/tuned_shapes.hpp"
#include "hone/backends/cuda/ir/index.hpp"
#include "hone/backends/cuda/ir/print.hpp"
#include "hone/backends/cuda/passes/memory.hpp"
#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/backends/cuda/rewrite/rewrites.hpp"
#include "hone/backends/cuda/tuning_cache.hpp"
#include "hone/base/random.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/pass.hpp"
#include "hone/runtime/cuda_package.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

using compiler::Atom;
using compiler::Index;

int64_t value_of(const Index& index, const Shape& variables) {
  int64_t sum = index.offset().pinned();
  for (const auto& [atom, factor] : index.terms()) {
    const int64_t x = atom->kind == Atom::Kind::Variable ? variables[std::stoi(atom->key)]
                                                         : value_of(atom->dividend, variables);
    EXPECT_GE(x, 0);
    const int64_t divisor = atom->divisor.pinned();
    sum += factor.pinned() * (atom->kind == Atom::Kind::Remainder ? x % divisor : x / divisor);
  }
  return sum;
}

std::string after(const std::function<bool(Model&)>& pass, const std::string& graph) {
  Model model = model_of(graph);
  run_pass(model, {"the pass", pass});
  return ops_of(model);
}

compiler::Program lowered(const Model& model, int64_t size = 3, bool generic = false) {
  return compiler::compile(compiler::prepare_for_lowering(model, false).model,
                           shapes_of(inputs_for(model, 1, size)), {.generic = generic});
}

}  // namespace

TEST(Index, KeepsItsValueAndItsBoundsThroughRandomArithmetic) {
  Random random(3);
  const auto pick = [&](const Shape& choices) { return choices[random.below(choices.size())]; };
  for (int trial = 0; trial < 3000; ++trial) {
    Shape variables;
    std::vector<std::pair<Index, int64_t>> pool;
    for (int i = 0; i < 3; ++i) {
      const int64_t size = pick({2, 4, 7, 8, 24, 96});
      variables.push_back(static_cast<int64_t>(random.below(size)));
      pool.emplace_back(Index::variable(std::to_string(i), size), variables.back());
    }
    for (int step = 0; step < 8; ++step) {
      const auto [a, x] = pool[pool.size() - 1 - random.below(3)];
      const auto [b, y] = pool[random.below(pool.size())];
      const int64_t n = pick({2, 3, 4, 6, 8, 12, 16});
      const int64_t rest = (x % n + n) % n;
      const std::pair<Index, int64_t> choices[] = {
          {a * n + b, x * n + y}, {a - b - n, x - y - n}, {a / n, (x - rest) / n}, {a % n, rest}};
      const auto [index, wanted] = pool.emplace_back(choices[random.below(4)]);
      ASSERT_EQ(value_of(index, variables), wanted);
      ASSERT_EQ(value_of(index.joined(), variables), wanted);
      ASSERT_TRUE(index.low() <= wanted && wanted <= index.high());
    }
  }
}

TEST(Lowering, FindsEveryBlockerAndNotJustTheFirstKind) {
  const Model model = model_of(
      R"((float[1,2,4,4] x, int64 n, float[2,2] m) => (int64[?] r, int64[?,?] z, float8e4m3fn[1,2,4,4] a, float8e4m3fn b)
    <int64 one = {1}> { [gap] z = NonZero(x)  [range] r = Range(one, n, one)  [first] a = Cast<to=17, saturate=0>(x)
    [det] d = Det(m)  [second] b = Cast<to=17, saturate=0>(d) })",
      19);
  std::vector<std::string> names;
  for (const UnsupportedNode& node : compiler::find_unsupported(model)) names.push_back(node.name);
  EXPECT_THAT(names, ElementsAre("first", "det", "second"));
}

TEST(Lowering, FindsACroppingResizeThoughItsSizesAreData) {
  const Model model =
      model_of(R"((float[1,1,4,4] x, float[8] roi, int64[4] sizes) => (float[?,?,?,?] y) {
    y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, roi, "", sizes) })");
  EXPECT_EQ(compiler::find_unsupported(model).at(0).reason, "it crops");
}

TEST(Index, JoinsTheDigitsOfAPosition) {
  const Index position = Index::variable("t", 105) * 8 + Index::variable("l", 8);
  EXPECT_EQ(compiler::flatten(compiler::unflatten(position, {3, 7, 5, 8}), {3, 7, 5, 8}).key(),
            position.key());
}

TEST(FuseActivations, TakesGeluHoweverItsFactorsNest) {
  const std::string start =
      "(float[4] x) => (float[4] y) <float r = {0.70710678}, float one = {1}, float h = {0.5}, "
      "float o = {0.4}> "
      "{ a = Mul(r, x) b = Erf(a) c = Add(one, b) ";
  EXPECT_EQ(after(compiler::fuse_activations, start + "d = Mul(h, c) y = Mul(x, d) }"), "Gelu");
  EXPECT_EQ(after(compiler::fuse_activations, start + "d = Mul(x, h) y = Mul(c, d) }"), "Gelu");
  EXPECT_EQ(after(compiler::fuse_activations, start + "d = Mul(x, o) y = Mul(c, d) }"), "Gelu Mul");
  EXPECT_EQ(after(compiler::fuse_activations, start + "d = Add(o, b) y = Mul(x, d) }"),
            "Mul Erf Add Mul");
}

TEST(FuseActivations, LeavesTheGateOfAnotherTensor) {
  const std::string start = "(float[4] x, float[4] z) => (float[4] y) { s = Sigmoid(x) ";
  EXPECT_EQ(after(compiler::fuse_activations, start + "y = Mul(s, x) }"), "Swish");
  EXPECT_EQ(after(compiler::fuse_activations, start + "y = Mul(s, z) }"), "Sigmoid Mul");
}

TEST(MergeProjections, LeavesAProductThatHasAnActivationToFuse) {
  const std::string start =
      "(float[2,8] x, float[8,8] w1, float[8,8] w2) => (float[2,8] y) { a = MatMul(x, w1) b = "
      "MatMul(x, w2) ";
  EXPECT_EQ(after(compiler::merge_projections, start + "y = Mul(a, b) }"), "MatMul Add Split Mul");
  EXPECT_EQ(after(compiler::merge_projections, start + "r = Relu(a) y = Mul(r, b) }"),
            "MatMul MatMul Relu Mul");
}

TEST(SkipUnreadRows, StopsWhereAllRowsAreNeeded) {
  const std::string start =
      "(float[2,5,8] x, float[8,8] w) => (float[2,8] y) <int64 first = {0}> { a = MatMul(x, w) ";
  EXPECT_EQ(after(compiler::skip_unread_rows, start + "y = Gather<axis=1>(a, first) }"),
            "Gather MatMul Gather");
  EXPECT_EQ(after(compiler::skip_unread_rows,
                  start + "s = Softmax<axis=1>(a) y = Gather<axis=1>(s, first) }"),
            "MatMul Softmax Gather");
}

TEST(Approximation, IsOnlyFor16BitsAndOnlyWhenAllowed) {
  const auto approximations = [](const char* type, bool allowed) {
    const Model model =
        model_of(fmt::format("({0}[4] x) => ({0}[4] y) {{ y = Gelu(x) }}", type), 20);
    return compiler::prepare_for_lowering(model, allowed).approximations;
  };
  EXPECT_THAT(approximations("float16", true), ElementsAre(HasSubstr("tanh")));
  EXPECT_THAT(approximations("float16", false), ElementsAre());
  EXPECT_THAT(approximations("float", true), ElementsAre());
}

TEST(Lowering, NamesTheNodeWhoseShapesDoNotFit) {
  const Model model = model_of("(float[n] x, float[4] z) => (float[4] y) { [sum] y = Add(x, z) }");
  EXPECT_THAT(error_of([&] { lowered(model); }),
              AllOf(HasSubstr("'sum'"), HasSubstr("3 and 4 do not broadcast")));
}

TEST(Lowering, AShapeThatDependsOnDataTakesAProgramInStages) {
  const Model model =
      model_of("(float[n,6] x, int64[1] s) => (float[?] y) { [flat] y = Reshape(x, s) }");
  EXPECT_THAT(compiler::find_unsupported(model), testing::IsEmpty());
  EXPECT_TRUE(compiler::runs_in_stages(model));
  EXPECT_THAT(error_of([&] { lowered(model); }),
              AllOf(HasSubstr("'flat'"), HasSubstr("does not follow from shapes")));
}

TEST(Lowering, TakesOnlyTheBranchThatTheShapesDecide) {
  const Model model =
      model_of(R"((float[n,4] x) => (float[?,?] y) <int64 first = {0}, int64[2] s = {3,9}> {
    d = Shape(x) e = Equal(d, s) c = Gather(e, first)
    y = If(c) <then_branch = t () => (float[?,?] a) { a = Relu(x) }, else_branch = o () => (float[?,?] b) { b = Transpose(x) }> })");
  EXPECT_THAT(pinned(lowered(model, 3).output_shapes.at("y")), ElementsAre(3, 4));
  EXPECT_THAT(pinned(lowered(model, 5).output_shapes.at("y")), ElementsAre(4, 5));
}

TEST(Lowering, CutsAVeryLongChainIntoKernels) {
  Model model = model_of("(float[8] x) => (float[8] y) { y = Sin(x) }");
  Node& last = *model.graph->nodes()[0];
  for (int i = 0; i < 40000; ++i)
    last.set_input(0, Cursor::before(last).emit("link", "Sin", {last.input(0)}));
  EXPECT_THAT(compiler::compile(model, {{"x", {8}}}).steps.size(),
              AllOf(testing::Gt(100), testing::Lt(1000)));
}

TEST(Lowering, GivesOtherSizesTheSameGenericKernels) {
  const Model model =
      model_of("(float[n,64] x, float[64] w) => (float[n,64] y) { y = LayerNormalization(x, w) }");
  const auto source = [&](int64_t rows, bool generic) {
    return lowered(model, rows, generic).steps.at(0).kernel.source;
  };
  EXPECT_EQ(source(11, true), source(90, true));
  EXPECT_NE(source(11, false), source(90, false));
}

TEST(Passes, EachShowsItsWork) {
  const Model model = model_of(R"((float[2,8,5,5] x, float[8,8,1,1] w) => (float[2,8,5,5] y) {
    [conv] c = Conv(x, w) [relu] y = Relu(c) })");
  std::map<std::string, std::string> texts;
  std::vector<std::string> passes;
  compiler::compile(model, ShapeMap{{"x", {2, 8, 5, 5}}}, {},
                    [&](const std::string& pass, const std::string& text) {
                      texts[passes.emplace_back(pass)] = text;
                    });
  EXPECT_THAT(passes, ElementsAre("lower", "fuse_excitations", "claim_outputs", "choose_layouts",
                                  "fuse_matvecs", "materialize", "pair_quantized_copies",
                                  "schedule", "alias_buffers"));
  EXPECT_EQ(texts["lower"], R"(%0 = input() float32[2, 8, 5, 5] "x"
%1 = constant() float32[8, 8, 1, 1] "w"
%2 = convolution+activation(%0, %1) float32[2, 8, 5, 5] stored as [0, 2, 3, 1] "relu"
)");
  EXPECT_THAT(texts["choose_layouts"],
              HasSubstr(R"(%1 = copy(%0) float32[2, 8, 5, 5] stored as [0, 2, 3, 1] "x")"));
  EXPECT_THAT(texts["schedule"], testing::EndsWith(R"(%2 = pointwise(%1) "x"
%3 = convolution(%0, %2) "relu"
%4 = pointwise(%3) "relu"
)"));
}

TEST(Aliases, MakeAConcatFreeAndAScatterWorkInPlace) {
  const Model model = model_of(
      R"((float[3,8] x, float[5,8] z, float[1,8] u, float[8,8] w) => (float[8,8] y) <int64[1,1] i = {6}> {
    a = MatMul(x, w) b = MatMul(z, w) c = Concat<axis=0>(a, b) d = MatMul(c, w) y = ScatterND(d, i, u) })");
  const compiler::Program program = lowered(model);
  std::vector<std::string> kinds;
  for (const compiler::Step& step : program.steps) kinds.push_back(step.kind);
  EXPECT_THAT(kinds, ElementsAre("matrix product", "matrix product", "matrix product", "scatter"));
  EXPECT_THAT(print(program),
              testing::ContainsRegex(R"(scratch float32\[5, 8\] at %[0-9]+ \+ 96)"));
  EXPECT_THAT(compiler::plan_memory(program, compiler::Sizes(4)).waits,
              ElementsAre(ElementsAre(), ElementsAre(), ElementsAre(1, 0), ElementsAre(2)));
  const TensorMap inputs = inputs_for(model);
  EXPECT_LT(max_error(evaluate(model, inputs), Simulator({&program}).run(program, inputs)), 1e-5);
}

TEST(Aliases, LeaveACopyWhereAScatterWouldSpoilWhatIsStillRead) {
  const Model model = model_of(
      R"((float[4,8] x, float[1,8] u, float[8,8] w) => (float[4,8] y) <int64[1,1] i = {2}> {
    a = MatMul(x, w) s = ScatterND(a, i, u) y = Sub(s, a) })");
  const compiler::Program program = lowered(model);
  EXPECT_THAT(print(program), Not(HasSubstr(" at %")));
  const TensorMap inputs = inputs_for(model);
  EXPECT_LT(max_error(evaluate(model, inputs), Simulator({&program}).run(program, inputs)), 1e-5);
}

TEST(MemoryPlan, LetsAnOutputOverwriteOnlyAnInputThatIsDoneWith) {
  const compiler::Program program =
      lowered(model_of(R"((float[8,8] x, float[8,8] z, float[8,8] w) => (float[8,8] y) {
    a = MatMul(x, w) b = MatMul(a, w) y = Mul(b, z) })"));
  const compiler::MemoryPlan plan =
      compiler::plan_memory(program, compiler::Sizes(program.steps.size()));
  EXPECT_TRUE(may_overwrite(program, plan, "x", "y"));
  EXPECT_FALSE(may_overwrite(program, plan, "z", "y"));
}

TEST(MemoryPlan, ReusesMemoryAndLetsAShortcutRunBesideItsBlock) {
  const compiler::Program program =
      lowered(model_of(R"((float[8,64] x, float[64,64] w) => (float[8,64] y) {
    a = MatMul(x, w) b = Relu(a) [main] c = MatMul(b, w) [shortcut] s = Gemm<transB=1>(b, w) d = MatMul(c, w) e = Add(d, s)
    f = MatMul(e, w) g = MatMul(f, w) y = MatMul(g, w) })"));
  const compiler::MemoryPlan plan =
      compiler::plan_memory(program, compiler::Sizes(program.steps.size()));
  EXPECT_EQ(plan.size.pinned(), 3 * 8 * 64 * 4);
  EXPECT_EQ(plan.peak, plan.size.pinned());
  EXPECT_THAT(plan.waits,
              ElementsAre(ElementsAre(), ElementsAre(0), ElementsAre(0), ElementsAre(2, 1),
                          ElementsAre(3), ElementsAre(4), ElementsAre(5)));
}

TEST(TunedShapes, AreTheOptShapeAtThreeBatchSizesWhereverTheBatchIs) {
  const Model model = model_of(
      "(float[batch,time] x, float[1,batch,1] state) => (float[1,batch,time] y) { y = Add(x, "
      "state) }");
  const auto tuned = [&](const std::string& batch) {
    const Profile profile =
        resolve_profiles(model.inputs(), {.dims = {batch, "time=4:128:512"}}).at(0);
    std::vector<std::string> texts;
    for (const ShapeMap& shapes :
         compiler::tuned_shapes(profile, compiler::dimensions_within(model, profile)))
      texts.push_back(to_string(shapes.at("x")) + " " + to_string(shapes.at("state")));
    return texts;
  };
  EXPECT_THAT(tuned("batch=1:8:32"), ElementsAre("8x128 1x8x1", "1x128 1x1x1", "32x128 1x32x1"));
  EXPECT_THAT(tuned("batch=1:1:256"), ElementsAre("1x128 1x1x1"));
}

TEST(TuningStore, KeepsWhatOtherMachinesAndProcessesWrote) {
  const TemporaryFolder folder;
  const Path path = folder.path() / "tuning";
  for (const auto& [machine, key] :
       {std::pair("here", "a"), std::pair("there", "b"), std::pair("here", "c")}) {
    compiler::TuningCache store(machine);
    store.put(key, std::string(3, '\0') + key);
    store.write_cache(path);
  }
  compiler::TuningCache store("here");
  store.read_cache(path);
  EXPECT_EQ(store.find("a"), std::string(3, '\0') + "a");
  EXPECT_EQ(store.find("b"), std::nullopt);

  compiler::TuningCache engine("here");
  engine.merge(store.used_entries());
  EXPECT_TRUE(engine.find("a"));
  EXPECT_FALSE(engine.find("c"));
}

TEST(TuningStore, ReadsTheFileOnlyOnceAnEnginesOwnEntriesFallShort) {
  const TemporaryFolder folder;
  compiler::TuningCache file("here");
  file.put("own", "the file's");
  file.put("other", "the file's");
  file.write_cache(folder.path() / "tuning");
  compiler::TuningCache store("here");
  store.put("own", "the engine's");
  store.fall_back_on(folder.path() / "tuning");
  EXPECT_EQ(store.find("own"), "the engine's");
  EXPECT_FALSE(store.has_missed());
  EXPECT_EQ(store.find("other"), "the file's");
  EXPECT_TRUE(store.has_missed());
  EXPECT_EQ(store.find("own"), "the engine's");
}

TEST(TuningStore, RefusesDamageAndLeavesAForeignFileAlone) {
  compiler::TuningCache store("here");
  store.put("key", "value");
  const std::string bytes = store.used_entries();
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(store.merge(bytes.substr(0, size)), Error);
  const TemporaryFolder folder;
  write_file(folder.path() / "notes", "precious");
  store.write_cache(folder.path() / "notes");
  EXPECT_EQ(contents(folder.path() / "notes"), "precious");
}

TEST(Package, HoldsTheModelAndRefusesToBeCutShort) {
  const Model model = small_classifier();
  const Blob bytes = compiler::write_package({model.clone(), "a GPU", Blob("results")});
  const compiler::Package read = compiler::read_package(bytes);
  EXPECT_EQ(evaluate(read.model, inputs_for(model)), evaluate(model, inputs_for(model)));
  EXPECT_EQ(read.machine, "a GPU");
  EXPECT_EQ(read.tuning.view(), "results");
  for (const size_t size : {0, 20, 500})
    EXPECT_THROW(compiler::read_package(bytes.slice(0, size)), Error);
}

}  // namespace hone::test
