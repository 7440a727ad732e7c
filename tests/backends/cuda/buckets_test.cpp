// Programs for ranges of shapes, against ONNX Runtime at random shapes and at the edges of their
// buckets: in the simulator, and on the GPU.

#include "hone/backends/cuda/buckets/cover.hpp"
#include "hone/backends/cuda/ir/print.hpp"
#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/base/random.hpp"
#include "hone/data/seeded.hpp"
#include "hone/runtime/session.hpp"
#include "hone/verify/reference.hpp"
#include "support/nvrtc.hpp"
#include "support/quantized.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

using compiler::Cover;

struct Case {
  const char* name;
  /// Its ranges for the simulator, then those for the GPU.
  std::vector<std::string> small, large;
  std::string graph;
  Precision precision = Precision::Fp16;
};

// NOLINTNEXTLINE(readability-identifier-naming)
void PrintTo(const Case& given, std::ostream* out) { *out << given.name; }

constexpr const char* kEncoder =
    R"((int64[n,s] ids, int64[n,s] mask, float[50,64] wt, float[300,64] wp, float[64] wg,
    float[64,64] wq, float[64,64] wk, float[64,64] wv) => (float[] y)
  <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[2] heads = {2,32}, int64[2] axes = {1,2},
   float open = {0}, float shut = {-10000}, float scale = {0.17}> {
  d = Shape(ids) length = Slice(d, one, two) p = Slice(wp, zero, length, zero) t = Gather(wt, ids) e = Add(t, p)
  x = LayerNormalization(e, wg) split = Concat<axis=0>(d, heads)
  q0 = MatMul(x, wq) q1 = Reshape(q0, split) q = Transpose<perm=[0,2,1,3]>(q1)
  k0 = MatMul(x, wk) k1 = Reshape(k0, split) k = Transpose<perm=[0,2,3,1]>(k1)
  v0 = MatMul(x, wv) v1 = Reshape(v0, split) v = Transpose<perm=[0,2,1,3]>(v1)
  b = Cast<to=9>(mask) u = Unsqueeze(b, axes) m = Where(u, open, shut)
  a0 = MatMul(q, k) a1 = Mul(a0, scale) a = Add(a1, m) r = Softmax(a) o = MatMul(r, v)
  j = Transpose<perm=[0,2,1,3]>(o) whole = Shape(x) f = Reshape(j, whole) y = Add(f, x) })";

// Positions and the causal mask come from the shapes, and the mask's length is tied to two others.
constexpr const char* kDecoder =
    R"((float[1,s,32] x, float[1,1,past,32] keys, bool[1,total] mask, float[32,32] wq,
    float[32,32] wk, float[2100,32] wp) => (float[] y, float[] present)
  <int64 first = {1}, int64 second = {2}, int64[1] a = {1}, int64 zero = {0}, float open = {0}, float shut = {-10000}> {
  dx = Shape(x) dk = Shape(keys) fresh = Gather(dx, first) old = Gather(dk, second) all = Add(old, fresh)
  places = Range(old, all, first) p = Gather(wp, places) e = Add(x, p)
  q0 = MatMul(e, wq) q = Unsqueeze(q0, a) k0 = MatMul(e, wk) k = Unsqueeze(k0, a) present = Concat<axis=2>(keys, k)
  columns = Range(zero, all, first) rows = Unsqueeze(places, a) seen = LessOrEqual(columns, rows) both = And(seen, mask)
  m = Where(both, open, shut) t = Transpose<perm=[0,1,3,2]>(present) scores = MatMul(q, t) l = Add(scores, m)
  r = Softmax(l) y = MatMul(r, present) })";

constexpr const char* kPyramid =
    R"((float[n,3,h,w] x, float[16,3,3,3] w1, float[16,16,3,3] w2, float[16,1,3,3] w3,
    float[16,16,1,1] w4, float[16,8,2,2] w5, float[16] wb) => (float[] y) <float[4] twice = {1,1,2,2}> {
  a0 = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w1, wb) a = Relu(a0) b = Conv<pads=[1,1,1,1], strides=[2,2]>(a, w2, wb)
  c = Conv<pads=[1,1,1,1], group=16>(b, w3) g = GlobalAveragePool(c) e = Conv(g, w4, wb) s = Sigmoid(e) d = Mul(c, s)
  up = Resize(d, , twice) sum = Add(up, a) y = ConvTranspose<strides=[2,2]>(sum, w5) })";

constexpr const char* kResidual =
    R"((float[n,3,h,w] x, float[16,3,7,7] w1, float[16,16,3,3] w2, float[16] wb,
    float[10,16] w3) => (float[] y) {
  a = Conv<pads=[3,3,3,3], strides=[2,2]>(x, w1, wb) b = Relu(a)
  p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(b) c = Conv<pads=[1,1,1,1]>(p, w2, wb) d = Add(c, p)
  e = Relu(d) s = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(e, w2) g = GlobalAveragePool(s) f = Flatten(g)
  y = Gemm<transB=1>(f, w3) })";

const Case kCases[] = {
    {"Encoder", {"n=1:2:3", "s=1:9:70"}, {"n=1:4:40", "s=1:64:300"}, kEncoder},
    {"EncoderInFp32",
     {"n=1:1:2", "s=1:9:20"},
     {"n=1:4:9", "s=1:64:300"},
     kEncoder,
     Precision::Fp32},
    {"Decoder",
     {"s=1:1:9", "past=0:8:70", "total=1:9:79"},
     {"s=1:1:80", "past=0:64:320", "total=1:65:400"},
     kDecoder},
    {"DecodingStep",
     {"s=1", "past=0:8:70", "total=1:9:71"},
     {"s=1", "past=0:700:2000", "total=1:701:2001"},
     kDecoder},
    {"Pyramid",
     {"n=1:1:2", "h=4:8:16", "w=4:8:20"},
     {"n=1:1:4", "h=4:64:200", "w=4:64:260"},
     kPyramid},
    {"Residual",
     {"n=1:1:2", "h=1:9:20", "w=1:9:22"},
     {"n=1:2:9", "h=1:64:200", "w=1:64:260"},
     kResidual},
    {"ResidualInInt8",
     {"n=1:1:2", "h=1:9:14", "w=9"},
     {"n=1:2:9", "h=1:64:99", "w=64"},
     kResidual,
     Precision::Int8},
    {"LongRows",
     {"n=1:1:2", "s=1:50:60000"},
     {"n=1:2:70", "s=1:50:70000"},
     R"((float[n,s] x) => (float[] y, float[] z) {
      y = Softmax(x) m = ReduceMax(x) z = Sub(x, m) })",
     Precision::Fp32},
    {"Sorted",
     {"s=3:9:40"},
     {"s=3:9:700"},
     R"((float[2,s] x) => (float[] y, float[] z) <int64[1] k = {3}, int64 a = {1}> {
      y, places = TopK(x, k) z = CumSum(x, a) })",
     Precision::Fp32},
    {"Interpolated",
     {"h=2:6:14", "w=2:6:9"},
     {"h=2:6:90", "w=2:6:90"},
     R"((float[1,8,h,w] x) => (float[] y, float[] z)
      <float[4] by = {1,1,0.7,1.5}> {
      y = Resize<mode="cubic">(x, , by) d = Shape(x) z = Resize<mode="linear", coordinate_transformation_mode="align_corners">(y, , , d) })",
     Precision::Fp32},
    {"BranchOnALength",
     {"s=1:4:20"},
     {"s=1:4:200"},
     R"((float[s,8] x) => (float[] y) <int64 first = {0}, float limit = {3}> {
      d = Shape(x) g = Gather(d, first) f = Cast<to=1>(g) r = Sqrt(f) c = Greater(r, limit)
      y = If(c) <then_branch = t () => (float[?,?] a) { a = Div(x, r) }, else_branch = o () => (float[?,?] b) { b = Transpose(x) }> })",
     Precision::Fp32},
};

// Each takes [N, 8, H, W] to the same with any H and W. {0} is its result and {1} the one before.
// NOLINTBEGIN(bugprone-suspicious-missing-comma): the formatter splits the long ones.
constexpr const char* kSteps[] = {
    "{0} = Conv<pads=[1,1,1,1]>({1}, w_dense, w_bias)",
    "{0}c = Conv<pads=[1,0,1,2], strides=[2,1]>({1}, w_dense) {0} = Relu({0}c)",
    "{0} = Conv<auto_pad=\"SAME_LOWER\", strides=[2,2], group=2>({1}, w_grouped)",
    "{0} = Conv<auto_pad=\"SAME_UPPER\", strides=[1,2], group=8>({1}, w_depthwise)",
    "{0} = ConvTranspose<pads=[1,1,1,1], strides=[2,1]>({1}, w_dense, w_bias)",
    "{0} = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[0,0,1,1]>({1})",
    "{0} = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2], ceil_mode=1>({1})",
    "{0}g = GlobalAveragePool({1}) {0} = Sub({1}, {0}g)",
    "{0} = InstanceNormalization({1}, w_bias, w_bias)",
    "{0}c = Conv<pads=[1,1,1,1]>({1}, w_dense) {0} = InstanceNormalization({0}c, w_bias, w_bias)",
    "{0} = Softmax({1})",
    "{0} = Softmax<axis=1>({1})",
    "{0} = Transpose<perm=[0,1,3,2]>({1})",
    "{0}t = Tanh({1}) {0} = Concat<axis=3>({1}, {0}t)",
    "{0} = Concat<axis=2>({1}, {1})",
    "{0} = Pad({1}, pads)",
    "{0} = Pad<mode=\"edge\">({1}, pads)",
    "{0} = Slice({1}, last, before_all, width, back_two)",
    "{0} = Slice({1}, minus_three, past_all, height)",
    "{0} = Resize({1}, , twice)",
    "{0}s = Shape(x) {0} = Resize<mode=\"linear\">({1}, , , {0}s)",
    "{0}s = Shape(x) {0}r = Resize({1}, , , {0}s) {0} = Add({0}r, x)",
    "{0}s = Shape({1}) {0}f = Reshape({1}, tokens) {0}t = Transpose<perm=[0,2,1]>({0}f) {0}m = "
    "MatMul({0}t, w_matrix) "
    "{0}u = Transpose<perm=[0,2,1]>({0}m) {0} = Reshape({0}u, {0}s)",
    "{0}t = Transpose<perm=[0,1,3,2]>({1}) {0}m = MatMul({1}, {0}t) {0}p = Softmax({0}m) {0} = "
    "MatMul({0}p, {1})",
    "{0} = Reshape({1}, one_row)",
    "{0} = Trilu({1})",
    "{0} = CumSum({1}, three)",
    "{0}s = Shape({1}) {0}w = Gather({0}s, three) {0}r = Range(zero, {0}w, one) {0}f = "
    "Cast<to=1>({0}r) {0}c = Cos({0}f) "
    "{0} = Mul({1}, {0}c)",
    "{0}t = Transpose<perm=[0,1,3,2]>({1}) {0} = Add({1}, {0}t)",  // only where H is W, or one of
                                                                   // them is 1
};
// NOLINTEND(bugprone-suspicious-missing-comma)

Case random_case(uint64_t seed) {
  Random random(seed);
  std::string body = "t0 = Identity(x)\n";
  for (int i = 0; i < 4; ++i) {
    // The first steps of the seeds go through all kinds.
    const char* step =
        kSteps[i == 0 ? seed % std::size(kSteps) : random.below(std::size(kSteps) - 1)];
    body +=
        fmt::format(fmt::runtime(step), fmt::format("t{}", i + 1), fmt::format("t{}", i)) + "\n";
  }
  return {
      "random",
      {"n=1:1:2", "h=1:4:7", "w=1:4:9"},
      {"n=1:2:5", "h=1:9:24", "w=1:9:40"},
      R"((float[n,8,h,w] x, float[8,8,3,3] w_dense, float[8,4,3,3] w_grouped, float[8,1,3,3] w_depthwise,
              float[8,8] w_matrix, float[8] w_bias) => (float[] t4)
            <int64[8] pads = {0,0,1,0,0,0,0,2}, int64[1] last = {-1}, int64[1] before_all = {-9223372036854775807},
             int64[1] past_all = {9223372036854775807}, int64[1] width = {3}, int64[1] height = {2}, int64[1] back_two = {-2},
             int64[1] minus_three = {-3}, float[4] twice = {1,1,1,2}, int64[3] tokens = {0,8,-1}, int64[4] one_row = {0,8,1,-1},
             int64 zero = {0}, int64 one = {1}, int64 three = {3}> {)" +
          body + "}",
      Precision::Fp32};
}

Cover cover_of(const Model& prepared, const Profile& profile, const compiler::Target& target) {
  return compiler::cover(prepared, profile, compiler::dimensions_within(prepared, profile), target);
}

class Subject {
 public:
  Subject(const Case& given, const std::vector<std::string>& dims, const compiler::Target& target)
      : model(converted(given)),
        profile(resolve_profiles(model.inputs(), {.dims = dims}).at(0)),
        cover(cover_of(compiler::prepare_for_lowering(model, false).model, profile, target)),
        reference_(runner(open_emulator(1)->compile(model, {}))),
        tolerance_(given.precision == Precision::Fp32
                       ? 2e-4
                       : (given.precision == Precision::Fp16 ? 1e-2 : 5e-2)) {}

  // The part's hints, up to `count` of its samples that lie next to a shape outside its bucket, and
  // as many others.
  static std::vector<Shape> points_of(const Cover::Part& part, size_t count, Random& random) {
    std::vector<Shape> edges;
    std::ranges::copy_if(part.samples, std::back_inserter(edges), [&](const Shape& sample) {
      for (size_t i = 0; i < 2 * sample.size(); ++i) {
        Shape next = sample;
        next[i / 2] += i % 2 == 0 ? 1 : -1;
        if (compiler::Point point(next); !part.program.bucket->holds(point)) return true;
      }
      return false;
    });
    std::set<Shape> points{part.samples[0]};
    for (size_t i = 0; i < count; ++i)
      points.insert(
          {edges.at(random.below(edges.size())), part.samples[random.below(part.samples.size())]});
    return {points.begin(), points.end()};
  }

  void expect_right(const Shape& values, const RunFunction& run) const {
    const ShapeMap shapes = cover.dimensions.shapes(values);
    const TensorMap inputs = seeded_inputs(model.inputs(), shapes, infer_domains(model), 1);
    EXPECT_LT(max_error(reference_(inputs), run(inputs)), tolerance_) << shapes_text(shapes) << "\n"
                                                                      << to_text(model);
  }

  // Shapes that no bucket holds are those that the model does not take.
  void expect_no_gap(Random& random) const {
    EXPECT_FALSE(cover.gap.has_value()) << to_text(model);
    for (int i = 0; i < 200; ++i) {
      Shape values = cover.dimensions.values(shapes_at(profile, &ShapeRange::min));
      const Shape most = cover.dimensions.values(shapes_at(profile, &ShapeRange::max));
      for (size_t k = 0; k < values.size(); ++k)
        values[k] += static_cast<int64_t>(random.below(most[k] - values[k] + 1));
      compiler::Point point(values);
      if (std::ranges::any_of(cover.parts, [&](const Cover::Part& part) {
            return part.program.bucket->holds(point);
          }))
        continue;
      const TensorMap inputs =
          seeded_inputs(model.inputs(), cover.dimensions.shapes(values), infer_domains(model), 1);
      EXPECT_THROW(reference_(inputs), Error) << shapes_text(shapes_of(inputs)) << "\n"
                                              << to_text(model);
    }
  }

  Model model;
  Profile profile;
  Cover cover;

 private:
  static Model converted(const Case& given) {
    if (given.precision == Precision::Int8) return quantized(given.graph.c_str(), given.precision);
    const Recipe recipe{.precision = given.precision};
    return apply_recipe(prepare(model_of(given.graph, 20), recipe, constant_evaluator()), recipe)
        .model;
  }

  RunFunction reference_;
  double tolerance_;
};

void expect_right_in_the_simulator(const Case& given, size_t count) {
  const Subject subject(given, given.small, {.effort = 0});
  Random random(1);
  subject.expect_no_gap(random);
  std::vector<const compiler::Program*> programs;
  for (const Cover::Part& part : subject.cover.parts) programs.push_back(&part.program);
  ASSERT_FALSE(programs.empty());
  const Simulator simulator(programs);
  for (const Cover::Part& part : subject.cover.parts) {
    for (const Shape& values : Subject::points_of(part, count, random)) {
      // Tensor cores are slow to simulate, so they get the smaller shapes.
      const bool small = &part == &subject.cover.parts.back();
      const auto way =
          small && random.below(2) == 0 ? Simulator::Way::Candidates : Simulator::Way::OwnKernels;
      subject.expect_right(values, [&](const TensorMap& inputs) {
        return simulator.run(part.program, inputs, way, 0, values);
      });
    }
  }
}

void expect_right_on_the_gpu(const Case& given, int effort) {
  const Subject subject(given, given.large, kHopper);
  const auto backend = open_backend({.name = "cuda"});
  const BuildOptions options{.profiles = {subject.profile}, .effort = effort};
  Tally rejected(Counter::KernelsRejected);
  const Blob bytes = backend->build(subject.model, options);
  Tally compiled(Counter::KernelsCompiled);
  Tally lowered(Counter::ProgramsCompiledInRuns);
  Session session(backend->load(bytes, options));
  Random random(1);
  for (int round = 0; round < 2; ++round) {
    for (const Cover::Part& part : subject.cover.parts) {
      for (const Shape& values : Subject::points_of(part, 3, random))
        subject.expect_right(values, [&](const TensorMap& inputs) { return session.run(inputs); });
    }
  }
  EXPECT_EQ(rejected.take(), 0);
  EXPECT_EQ(compiled.take() + lowered.take(), 0);
}

class Buckets : public testing::TestWithParam<Case> {};
class RandomBuckets : public testing::TestWithParam<uint64_t> {};

}  // namespace

TEST_P(Buckets, AreRightInTheSimulator) { expect_right_in_the_simulator(GetParam(), 2); }

TEST_P(Buckets, AreRightOnTheGpu) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  expect_right_on_the_gpu(GetParam(), 1);
}

TEST_P(Buckets, CompileWithNvrtcForHopper) {
  compiler::Target target = kHopper;
  target.effort = 1;
  const Subject subject(GetParam(), GetParam().large, target);
  const compiler::Program& program = subject.cover.parts.at(0).program;
  std::vector<compiler::Kernel> kernels;
  for (const compiler::Step& step : program.steps) {
    const std::vector<compiler::Kernel> candidates = candidates_of(program, step);
    kernels.push_back(candidates.empty() ? step.kernel : candidates.back());
  }
  expect_to_compile(kernels, 90);
}

TEST_P(RandomBuckets, AreRightInTheSimulator) {
  expect_right_in_the_simulator(random_case(GetParam()), 4);
}

TEST_P(RandomBuckets, AreRightOnTheGpu) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  expect_right_on_the_gpu(random_case(GetParam()), 0);
}

INSTANTIATE_TEST_SUITE_P(Cuda, Buckets, testing::ValuesIn(kCases),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cuda, RandomBuckets, testing::Range<uint64_t>(0, std::size(kSteps)));

TEST(Cover, KeepsPositionsInIntsUntilTheyDoNotFit) {
  const Model model =
      model_of("(float[n,s,8] x) => (float[] y) { y = Transpose<perm=[1,0,2]>(x) }");
  const Cover cover = cover_of(
      model, resolve_profiles(model.inputs(), {.dims = {"n=1:9:70000", "s=1:9:70000"}}).at(0), {});
  const auto source_at = [&](const Shape& values) {
    compiler::Point point(values);
    const auto holds = [&](const Cover::Part& part) { return part.program.bucket->holds(point); };
    return std::ranges::find_if(cover.parts, holds)->program.steps.at(0).kernel.source;
  };
  EXPECT_THAT(source_at({4000, 4000}), Not(HasSubstr("i64")));
  EXPECT_THAT(source_at({30000, 30000}), HasSubstr("i64("));
}

TEST(Cover, CastsAWidePositionThatFitsAnInt) {
  // The last block's threads count past 2^31, though no element does.
  const compiler::Program program = compiler::compile(
      model_of("(bool[s,3] x) => (bool[] y) { y = Transpose(x) }"), {{"x", {715827881, 3}}}, {});
  EXPECT_THAT(program.steps.at(0).kernel.source,
              AllOf(HasSubstr("i64 slot"), HasSubstr("quotient(int(slot), ")));
}

TEST(Cover, TakesSoManyOpenAxesThatTheirProductOverflows) {
  const Model model = model_of(
      "(float[a,b,c] x, float[d,e,f] u, float[g,h,i] v) => (float[] y, float[] z, float[] t) { y = "
      "Neg(x) z = Neg(u) t = Neg(v) }");
  std::vector<std::string> dims;
  for (const char name : std::string("abcdefghi"))
    dims.push_back(fmt::format("{}=2:200:1000", name));
  const Cover cover = cover_of(model, resolve_profiles(model.inputs(), {.dims = dims}).at(0), {});
  compiler::Point point(Shape(9, 999));
  EXPECT_TRUE(std::ranges::any_of(
      cover.parts, [&](const Cover::Part& part) { return part.program.bucket->holds(point); }));
}

TEST(Cover, WorksOutWhatFollowsFromShapesOncePerShape) {
  const Subject subject(kCases[2], kCases[2].small, {});
  EXPECT_THAT(print(subject.cover.parts.at(0).program),
              AllOf(HasSubstr("per-shape"), HasSubstr("output float32[1, 1, past+s, 32]")));
}

TEST(Cover, NamesShapesThatItCannotServe) {
  // The number of taps follows from the length, and is fixed in a kernel.
  const Model model = model_of(R"((float[1,s] x) => (float[] y) <int64[2] to = {1,2}> {
    y = Resize<mode="linear", antialias=1>(x, , , to) })",
                               20);
  EXPECT_TRUE(cover_of(model, resolve_profiles(model.inputs(), {.dims = {"s=2:9:900"}}).at(0), {})
                  .gap.has_value());
}

}  // namespace hone::test
