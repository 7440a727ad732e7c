// Squeeze-and-excitation as one kernel, against ONNX Runtime: in the simulator, and on the GPU.

#include <fmt/format.h>

#include "hone/backends/cuda/ir/print.hpp"
#include "support/hopper.hpp"
#include "support/nvrtc.hpp"
#include "support/quantized.hpp"
#include "support/simulated_model.hpp"

namespace hone::test {
namespace {

struct Case {
  const char* name;
  int64_t fused_blocks;
  std::string graph;
  Precision precision = Precision::Fp16;
};

// NOLINTNEXTLINE(readability-identifier-naming)
void PrintTo(const Case& given, std::ostream* out) { *out << given.name; }

// `block` makes z of the image c. Its convolutions have the weights w1 and w2, and its matmuls wm1
// and wm2.
std::string around(const char* input, int channels, int units, const std::string& block) {
  return fmt::format(
      R"((float[{0}] x, float[{1},16,1,1] w0, float[{2},{1},1,1] w1, float[{2}] wb1, float[{1},{2},1,1] w2,
          float[{1}] wb2, float[{1},{2}] wm1, float[{2},{1}] wm2, float[16,{1},1,1] w3) => (float[] y)
      <int64[2] sides = {{2, 3}}> {{ a = Conv(x, w0) c = Relu(a) {3} y = Conv(z, w3) }})",
      input, channels, units, block);
}

const std::string kGates =
    "p = GlobalAveragePool(c) d = Conv(p, w1, wb1) e = Relu(d) f = Conv(e, w2, wb2) g = "
    "Sigmoid(f) ";
const std::string kBlock = kGates + "z = Mul(c, g)";

const Case kCases[] = {
    {"WithAShortLastSlice", 1, around("2,16,5,7", 88, 22, kBlock)},
    {"InOneCta", 1, around("3,16,3,3", 8, 3, kBlock)},
    {"OfManyPixels", 1, around("1,16,47,49", 24, 6, kBlock)},
    {"OfManyUnits", 1, around("1,16,2,3", 264, 300, kBlock)},
    {"InInt8", 1, around("2,16,5,7", 96, 24, kBlock), Precision::Int8},
    {"InFp8", 1, around("2,16,5,7", 40, 10, kBlock), Precision::Fp8},
    {"InFp32", 1, around("2,16,5,7", 72, 18, kBlock), Precision::Fp32},
    {"WithMatmulsAndAResidual", 1,
     around("2,16,4,5", 48, 12,
            "p = ReduceMean<keepdims=0>(c, sides) d = MatMul(p, wm1) e = HardSwish(d) "
            "f = Gemm(e, wm2, wb2) h = HardSigmoid(f) g = Unsqueeze(h, sides) i = Mul(g, a) "
            "j = Add(i, c) z = Relu(j)")},
    {"OnATransposedImage", 1,
     around("2,16,5,5", 32, 8,
            kGates + "t = Transpose<perm=[0,1,3,2]>(c) i = Mul(t, g) z = Add(i, c)")},
    {"TwoThatAreAdded", 2,
     around("2,16,3,5", 32, 8,
            kGates + "q = GlobalAveragePool(a) r = Conv(q, w1) s = Conv(r, w2) i = Mul(c, g) "
                     "j = Mul(a, s) z = Add(i, j)")},
    {"WhoseGatesAreReadTwice", 0,
     around("2,16,3,5", 32, 8, kGates + "i = Mul(c, g) h = Tanh(g) z = Add(i, h)")},
    {"OfMaxima", 0,
     around("2,16,3,5", 32, 8,
            "p = GlobalMaxPool(c) d = Conv(p, w1) g = Conv(d, w2) z = Mul(c, g)")},
    {"ThatSeesOnlyPadding", 0,
     around("2,16,3,5", 32, 8,
            "p = GlobalAveragePool(c) d = Conv<pads=[1,1,0,0], strides=[2,2]>(p, w1, wb1) "
            "g = Conv(d, w2) z = Mul(c, g)")},
    {"OfOddChannels", 0, around("2,16,3,5", 20, 5, kBlock)},
};

bool is_fused(const compiler::Step& step) { return step.kind == "squeeze-and-excitation"; }

class Excitations : public testing::TestWithParam<Case> {
 protected:
  static double tolerance() {
    const Precision precision = GetParam().precision;
    if (precision == Precision::Fp8) return 7e-2;  // a value may round the other way
    return tolerance_in(precision);
  }

  Model model_ = GetParam().precision == Precision::Fp32
                     ? model_of(GetParam().graph, 20)
                     : quantized(GetParam().graph.c_str(), GetParam().precision);
  TensorMap inputs_ = inputs_for(model_);
  compiler::Program program_ = lowered(model_, false, {90, 132, kHopper.shared_bytes, 0});
};

class ExcitationsOfAnyShape : public testing::Test {
 protected:
  void expect_right(const std::function<TensorMap(const TensorMap&)>& run) const {
    for (const int64_t size : {3, 14}) {
      const TensorMap inputs = inputs_for(model_, 1, size);
      EXPECT_LT(max_error(evaluate(model_, inputs), run(inputs)), 4e-3) << size;
    }
  }

  Model model_ = quantized(around("n,16,h,5", 40, 10, kBlock).c_str(), Precision::Fp16);
  std::vector<Profile> profiles_ =
      resolve_profiles(model_.inputs(), {.dims = {"n=1:2:20", "h=2:4:40"}});
};

}  // namespace

TEST_P(Excitations, AreRightInTheSimulator) {
  EXPECT_EQ(std::ranges::count_if(program_.steps, is_fused), GetParam().fused_blocks)
      << print(program_);
  EXPECT_LT(max_error(evaluate(model_, inputs_), Simulator({&program_}).run(program_, inputs_)),
            tolerance());
  EXPECT_THAT(compiler::contractions_in_floats(compiler::prepare_for_lowering(model_, false).model,
                                               program_),
              testing::IsEmpty());
}

TEST_P(Excitations, CompileWithNvrtc) {
  std::vector<compiler::Kernel> kernels;
  std::ranges::transform(program_.steps, std::back_inserter(kernels), &compiler::Step::kernel);
  expect_to_compile(kernels, 90);
}

TEST_P(Excitations, AreRightOnTheGpu) {
  if (const auto reason = missing_hopper()) GTEST_SKIP() << *reason;
  const auto backend = open_backend({.name = "cuda"});
  const BuildOptions options{.profiles = {exact_profile(shapes_of(inputs_))}, .effort = 1};
  Session session(backend->load(backend->build(model_, options), options));
  EXPECT_LT(max_error(evaluate(model_, inputs_), session.run(inputs_)), tolerance());
}

INSTANTIATE_TEST_SUITE_P(Cuda, Excitations, testing::ValuesIn(kCases),
                         testing::PrintToStringParamName());

TEST_F(ExcitationsOfAnyShape, AreRightInTheSimulator) {
  SimulatedModel simulated(model_, profiles_[0], {90, 132, kHopper.shared_bytes, 0});
  expect_right([&](const TensorMap& inputs) { return simulated.run(inputs); });
  EXPECT_EQ(std::ranges::count_if(simulated.program().steps, is_fused), 1);
}

TEST_F(ExcitationsOfAnyShape, AreRightOnTheGpu) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  const auto backend = open_backend({.name = "cuda"});
  const BuildOptions options{.profiles = profiles_, .effort = 1};
  Session session(backend->load(backend->build(model_, options), options));
  expect_right([&](const TensorMap& inputs) { return session.run(inputs); });
}

}  // namespace hone::test
