// Models that skip their padded tokens give what ONNX Runtime gives, whatever the mask.

#include <gmock/gmock.h>

#include "hone/backends/cuda/buckets/cover.hpp"
#include "hone/backends/cuda/buckets/packed_model.hpp"
#include "hone/backends/cuda/lower/lower.hpp"
#include "hone/passes/zero_padding.hpp"
#include "hone/runtime/session.hpp"
#include "support/simulated_model.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// From the scores `a0` to `a`, and from the hidden states `h` to `y`.
struct Encoder {
  const char* name;
  const char* masking;
  const char* head;
};

// NOLINTNEXTLINE(readability-identifier-naming)
void PrintTo(const Encoder& given, std::ostream* out) { *out << given.name; }

constexpr const char* kBias = "m = Where(u, open, shut) a = Add(a0, m)";
constexpr const char* kFirst = "c = Gather<axis=1>(h, first) y = MatMul(c, wo)";

const Encoder kSkipping[] = {
    {"ClassToken", kBias, kFirst},
    {"LastToken", kBias, "y = Gather<axis=1>(h, last)"},
    {"FilledScores", "all = Shape(a0) m = Expand(u, all) a = Where(m, a0, shut)", kFirst},
    {"MeanOfRealTokens", kBias,
     "t1 = Unsqueeze(b, two) t2 = Cast<to=1>(t1) t3 = Mul(h, t2) y = ReduceSum<keepdims=0>(t3, "
     "one)"},
    {"LargestOfRealTokens", kBias,
     "t1 = Unsqueeze(b, two) t2 = Not(t1) t3 = Where(t2, shut, h) y = ReduceMax(t3, one)"},
};

const Encoder kNotSkipping[] = {
    {"MeanOfAllTokens", kBias, "y = ReduceMean(h, one)"},
    {"AllTokens", kBias, "y = Identity(h)"},
    {"NoMask", "a = Identity(a0)", kFirst},
    {"MaskThatIsSquashed", "m = Where(u, open, shut) t1 = Add(a0, m) a = Tanh(t1)", kFirst},
    {"SumAlongTheTokens", kBias, "t1 = CumSum(h, second) y = Gather<axis=1>(t1, last)"},
    {"LastStateOfARecurrence", kBias,
     "t1 = Unsqueeze(wo, batch) \"\", y = RNN<hidden_size=16>(h, t1, t1)"},
    {"TokensIntoFeatures", kBias, "t1 = Flatten(h) y = Gather<axis=1>(t1, last)"},
};

Model model_for(const Encoder& given, int width = 16) {
  std::string layers;
  for (const std::string i : {"1", "2"}) {
    layers += fmt::format(
        R"(q{0} = MatMul({1}, wq) q{0}r = Reshape(q{0}, split) q{0}t = Transpose<perm=[0,2,1,3]>(q{0}r)
           k{0} = MatMul({1}, wk) k{0}r = Reshape(k{0}, split) k{0}t = Transpose<perm=[0,2,3,1]>(k{0}r)
           v{0} = MatMul({1}, wv) v{0}r = Reshape(v{0}, split) v{0}t = Transpose<perm=[0,2,1,3]>(v{0}r)
           s{0} = MatMul(q{0}t, k{0}t) {2} p{0} = Softmax({3}) o{0} = MatMul(p{0}, v{0}t)
           j{0} = Transpose<perm=[0,2,1,3]>(o{0}) whole{0} = Shape({1}) f{0} = Reshape(j{0}, whole{0})
           g{0} = MatMul(f{0}, wo) r{0} = Add(g{0}, {1}) {4} = LayerNormalization(r{0}, wg) )",
        i, i == "1" ? "x" : "middle",
        i == "1" ? std::string("a0 = Mul(s1, scale) ") + given.masking
                 : "m2 = Where(u, open, shut) a2 = Add(s2, m2)",
        i == "1" ? "a" : "a2", i == "1" ? "middle" : "h");
  }
  return model_of(
      fmt::format(
          R"((int64[n,s] ids, int64[n,s] mask, float[50,{0}] wt, float[{0}] wg, float[{0},{0}] wq,
              float[{0},{0}] wk, float[{0},{0}] wv, float[{0},{0}] wo) => (float[] y)
            <int64[1] one = {{1}}, int64[1] two = {{2}}, int64[2] heads = {{8,-1}}, int64[2] axes = {{1,2}},
             int64[1] batch = {{0}}, int64 first = {{0}}, int64 second = {{1}}, int64 last = {{-1}}, float open = {{0}},
             float shut = {{-10000}}, float scale = {{0.7}}> {{
            e = Gather(wt, ids) x = LayerNormalization(e, wg) d = Shape(ids) split = Concat<axis=0>(d, heads)
            b = Cast<to=9>(mask) u = Unsqueeze(b, axes) {1} {2} }})",
          width, layers, given.head),
      20);
}

// In turn: padded behind, in front, with holes, and once wholly.
TensorMap padded_inputs(int64_t batch, int64_t length, int64_t real) {
  Shape ids;
  Shape mask;
  for (int64_t row = 0; row < batch; ++row) {
    for (int64_t i = 0; i < length; ++i) {
      const bool kinds[] = {i < real, i >= length - real,
                            (i % 2 == 0 && i < 2 * real) || real == length};
      ids.push_back((7 * i + 13 * row) % 50);
      mask.push_back(row != 3 && kinds[row % 3] ? 1 : 0);
    }
  }
  return {{"ids", Tensor::integers({batch, length}, ids)},
          {"mask", Tensor::integers({batch, length}, mask)}};
}

Profile profile_of(const Model& model,
                   const std::vector<std::string>& dims = {"n=1:4:8", "s=2:16:64"}) {
  return resolve_profiles(model.inputs(), {.dims = dims}).at(0);
}

std::optional<compiler::PackedModel> packed(const Model& model, int64_t least_flops = 0) {
  const Model prepared = compiler::prepare_for_lowering(model, false).model;
  return compiler::without_padding(
      prepared, compiler::dimensions_within(prepared, profile_of(model)), least_flops);
}

// Returns how many tokens it has computed.
int64_t expect_right_without_padding(const Model& model) {
  const compiler::PackedModel made = packed(model).value();
  SimulatedModel simulated(made, profile_of(model));
  for (const TensorMap& inputs : {padded_inputs(7, 21, 3), padded_inputs(5, 16, 4)})
    EXPECT_LT(max_error(evaluate(model, inputs), simulated.run(inputs)), 2e-3);
  EXPECT_EQ(simulated.whole_programs(), 1);
  return simulated.trace().measured.at(made.key).at(0);
}

class Skipping : public testing::TestWithParam<Encoder> {};
class NotSkipping : public testing::TestWithParam<Encoder> {};

}  // namespace

TEST_P(Skipping, IsRightInTheSimulator) {
  // Four rows of 4 tokens, and one whose mask hides none more than another.
  EXPECT_THAT(expect_right_without_padding(model_for(GetParam())),
              testing::AllOf(testing::Ge(4 * 4 + 16), testing::Le(4 * 5 + 16)));
}

TEST_P(NotSkipping, KeepsAllTokens) { EXPECT_FALSE(packed(model_for(GetParam()))); }

INSTANTIATE_TEST_SUITE_P(Padding, Skipping, testing::ValuesIn(kSkipping),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Padding, NotSkipping, testing::ValuesIn(kNotSkipping),
                         testing::PrintToStringParamName());

TEST(Padding, IsSkippedOnceItsOutputsAreZeroed) {
  Model model = model_for(kNotSkipping[1]);
  model.graph->outputs()[0]->dims = {{Dim{.name = "n"}, Dim{.name = "s"}, Dim{16}}};
  zero_padding(model, "mask");
  EXPECT_EQ(expect_right_without_padding(model), 4 * 4 + 16);
}

TEST(Padding, IsSkippedInTheStandardAttention) {
  const Model model = model_of(
      R"((int64[n,s] ids, int64[n,s] mask, float[50,16] wt, float[16,16] wq, float[16,16] wv) => (float[] y)
           <int64[2] axes = {1,2}, int64[1] one = {1}, int64[1] two = {2}, int64 first = {0}> {
         x = Gather(wt, ids) b = Cast<to=9>(mask) u = Unsqueeze(b, axes) d = Shape(ids) l = Slice(d, one, two)
         square = Concat<axis=0>(l, l) m = Expand(u, square) q = MatMul(x, wq) v = MatMul(x, wv)
         h = Attention<q_num_heads=2, kv_num_heads=2>(q, q, v, m) y = Gather<axis=1>(h, first) })",
      23);
  const compiler::PackedModel made = packed(model).value();
  const TensorMap inputs = padded_inputs(3, 16, 4);
  EXPECT_LT(max_error(evaluate(model, inputs), SimulatedModel(made, profile_of(model)).run(inputs)),
            1e-5);
}

TEST(Padding, ABuildCoversLargeRunsWithMuchPaddingAndNoOthers) {
  const Model model = model_for(kSkipping[0]);
  const compiler::PackedModel made = packed(model, 200'000).value();
  const Profile profile = profile_of(model);
  const compiler::Staging staging(made.model, profile);
  const auto programs =
      staging.cover(made.typical_runs(profile, compiler::dimensions_within(model, profile)), {});
  const auto serves = [&](int64_t batch, int64_t length, int64_t real) {
    const compiler::Trace run{shapes_of(padded_inputs(batch, length, 1)), {{made.key, {real}}}};
    return std::ranges::any_of(programs, [&](const compiler::SampledProgram& one) {
      return staging.match(one.program, run).has_value();
    });
  };
  EXPECT_TRUE(serves(8, 64, 100));
  EXPECT_TRUE(serves(7, 33, 150));
  EXPECT_FALSE(serves(8, 64, 500));
  EXPECT_FALSE(serves(2, 16, 8));
}

TEST(Padding, ABatchThatMayBeEmptyAddsNoRunsToTune) {
  const Model model = model_for(kSkipping[0]);
  const compiler::PackedModel made = packed(model).value();
  const Profile profile = profile_of(model);
  Dimensions dimensions = compiler::dimensions_within(model, profile);
  const size_t from_one = made.typical_runs(profile, dimensions).size();
  ASSERT_TRUE(dimensions.free.at(0).is_batch);
  dimensions.free[0].least = 0;
  EXPECT_EQ(made.typical_runs(profile, dimensions).size(), from_one);
}

TEST(Padding, IsSkippedOnTheGpuWhereThatPays) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  Model model = model_for(kSkipping[3], 1024);
  const auto backend = open_backend({.name = "cuda"});
  const BuildOptions options{.profiles = {profile_of(model, {"n=1:200:256", "s=128"})},
                             .effort = 0};
  Session session(backend->load(backend->build(model, options), options));
  Tally skipped(Counter::RunsWithoutPadding);
  Tally compiled(Counter::ProgramsCompiledInRuns);
  for (const auto& [batch, real, skips] :
       {std::tuple(200, 20, 1), {200, 128, 0}, {200, 30, 1}, {4, 20, 0}}) {
    const TensorMap inputs = padded_inputs(batch, 128, real);
    const TensorMap expected = evaluate(model, inputs);
    for (int run = 0; run < 2; ++run) EXPECT_LT(max_error(expected, session.run(inputs)), 5e-3);
    EXPECT_EQ(skipped.take(), 2 * skips) << batch << " " << real;
  }
  EXPECT_EQ(compiled.take(), 0);
}

}  // namespace hone::test
