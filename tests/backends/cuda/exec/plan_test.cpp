// Steps overlap in a plan's graph. Whatever tuning chooses, none may read what is not written yet.

#include <regex>

#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/backends/cuda/tune/autotune.hpp"
#include "hone/backends/cuda/tune/graph_tuner.hpp"
#include "support/quantized.hpp"

namespace hone::test {
namespace {

using cuda::Method;
using cuda::Plan;
using cuda::Step;

// Long sums on a few processors make the operands of the tested step. A GPU that they filled would
// have no room to start it early.
constexpr const char* kConvolution =
    R"((float[1,1024,7,7] x, float[64,1024,3,3] w1, float[64,64,3,3] w2, float[64] wb) => (float[] y) {
  a = Conv<pads=[1,1,1,1]>(x, w1, wb) b = Relu(a) c = Conv<pads=[1,1,1,1]>(b, w2, wb) [tested] d = Relu(c)
  y = Conv(d, w2) })";
constexpr const char* kResidualConvolution =
    R"((float[1,256,14,14] x, float[512,256,3,3] w1, float[512,256,1,1] w2, float[512,512,3,3] w3, float[512] wb,
        float[32,512,1,1] w4) => (float[] y) {
  r = Conv<strides=[2,2]>(x, w2, wb) a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w1, wb) b = Relu(a)
  c = Conv<pads=[1,1,1,1]>(b, w3, wb) d = Add(r, c) [tested] e = Relu(d) y = Conv(e, w4) })";
constexpr const char* kResidualProduct =
    R"((float[32,8192] x, float[32,8192] z, float[8192,128] w1, float[8192,128] w2, float[128,128] w3, float[128] wb)
    => (float[] y) {
  a = MatMul(x, w1) b = Relu(a) c = MatMul(z, w2) r = Tanh(c) d = MatMul(b, w3) e = Add(d, wb) [tested] y = Add(e, r) })";
constexpr const char* kProductOfResults =
    R"((float[64,8192] x, float[64,8192] z, float[8192,64] w1, float[8192,64] w2) => (float[] y) {
  a = MatMul(x, w1) b = MatMul(z, w2) [tested] y = MatMul(a, b) })";
constexpr const char* kAttention =
    R"((float[1,1,64,4096] x, float[4096,64] wq, float[4096,64] wk, float[4096,64] wv) => (float[] y) {
  q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv) t = Transpose<perm=[0,1,3,2]>(k)
  a = MatMul(q, t) p = Softmax(a) [tested] y = MatMul(p, v) })";

// cuDNN splits so many keys over its CTAs.
constexpr const char* kDecodingStep =
    R"((float[1,4,1,64] q, float[1,4,1500,512] x, float[512,64] wk, float[512,64] wv) => (float[] y) {
  k = MatMul(x, wk) v = MatMul(x, wv) t = Transpose<perm=[0,1,3,2]>(k)
  a = MatMul(q, t) p = Softmax(a) [tested] y = MatMul(p, v) })";

struct Subject {
  const char* name;
  const char* graph;
  Precision precision = Precision::Fp16;
};

// NOLINTNEXTLINE(readability-identifier-naming)
void PrintTo(const Subject& given, std::ostream* out) { *out << given.name; }

const Subject kLayers[] = {{"Convolution", kConvolution},
                           {"ResidualConvolution", kResidualConvolution},
                           {"ResidualConvolutionInInt8", kResidualConvolution, Precision::Int8},
                           {"ResidualConvolutionInFp8", kResidualConvolution, Precision::Fp8},
                           {"ResidualProduct", kResidualProduct},
                           {"ProductOfResults", kProductOfResults},
                           {"Attention", kAttention},
                           {"DecodingStep", kDecodingStep}};

size_t tested_step(const compiler::Program& program) {
  return std::ranges::find(program.steps, "tested", &Step::name) - program.steps.begin();
}

class PlanOnTheGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
    resources_ = std::make_unique<cuda::EngineResources>(
        open_gpu(0), cuda::Search{.effort = 2, .workspace = 32 << 20});
    if (!resources_->is_hopper_or_newer()) GTEST_SKIP() << "this GPU starts no kernel early";
    resources_->device->activate();
    bench_ = std::make_unique<cuda::Bench>(*resources_);
  }

  std::unique_ptr<Plan> plan_of(compiler::Program program) const {
    auto plan = std::make_unique<Plan>(*resources_, std::move(program));
    std::vector<cuda::Ladder> ladders;
    for (const Method& method :
         cuda::methods_at_once(*resources_, plan->program(), plan->program().steps))
      ladders.push_back({{Shape(), method}});
    plan->set_ladders(*resources_, std::move(ladders));
    return plan;
  }

  // As two problems, since the libraries offer fewer candidates where Hone has its own.
  std::vector<Method> all_methods(const Plan& plan, const Step& step) const {
    const Shape rung = pinned(step.problem.value().extents);
    Step theirs = step;
    theirs.problem.value().candidates = [](const Shape&) {
      return std::vector<compiler::Candidate>();
    };
    auto candidates = cuda::build_candidates(
        *resources_, {{&plan, &step, rung, {}, true}, {&plan, &theirs, rung}});
    std::ranges::copy_if(candidates[1], std::back_inserter(candidates[0]),
                         [&](const Method& method) {
                           try {
                             method.record(resources_->kernels, step, /*strict=*/true);
                             return !method.is_generated();
                           } catch (const Error&) {
                             return false;
                           }
                         });
    return candidates[0];
  }

  std::unique_ptr<cuda::EngineResources> resources_;
  std::unique_ptr<cuda::Bench> bench_;
};

class Layers : public testing::TestWithParam<Subject> {};
class LayersOnTheGpu : public PlanOnTheGpu, public testing::WithParamInterface<Subject> {};

}  // namespace

// cuDNN's kernels for such a call wait for all work before them.
TEST_P(Layers, TellWhetherARunWritesMoreThanTheirFirstOperand) {
  const compiler::Program program =
      lowered(quantized(GetParam().graph, GetParam().precision), false, kHopper);
  const std::string_view name = GetParam().name;
  EXPECT_EQ(program.steps.at(tested_step(program)).call.value().has_more_activations,
            name != "Convolution");
}

TEST_P(LayersOnTheGpu, WaitForTheirOperandsWithEveryMethodUnderEveryLaunchOption) {
  const auto plan = plan_of(
      lowered(quantized(GetParam().graph, GetParam().precision), false, resources_->target));
  const size_t step = tested_step(plan->program());
  const std::vector<Method> methods = all_methods(*plan, plan->program().steps.at(step));
  ASSERT_FALSE(std::ranges::all_of(methods, &Method::is_generated));
  cuda::GraphTuner graph_tuner(*resources_, *bench_, *plan);
  for (const Method& method : methods) {
    std::vector<cuda::Ladder> chosen = plan->ladders();
    chosen[step] = {{Shape(), method}};
    plan->set_ladders(*resources_, std::move(chosen));
    for (int launch_options = 0; launch_options < 16; ++launch_options) {
      plan->launch_options = {(launch_options & 1) != 0, (launch_options & 2) != 0,
                              (launch_options & 4) != 0, (launch_options & 8) != 0};
      EXPECT_FALSE(graph_tuner.has_race(*plan)) << method.label() << " in style " << launch_options;
    }
  }
}

TEST_F(PlanOnTheGpu, AKernelThatDoesNotWaitIsFoundOutAndNotStartedEarly) {
  compiler::Program program =
      lowered(quantized(kResidualProduct, Precision::Fp16), false, resources_->target);
  Step& hasty = program.steps.at(tested_step(program));
  hasty.problem.reset();
  hasty.kernel.source = std::regex_replace(hasty.kernel.source, std::regex(R"(follow\(\);)"), "");
  const auto plan = plan_of(std::move(program));
  cuda::GraphTuner graph_tuner(*resources_, *bench_, *plan);
  EXPECT_FALSE(graph_tuner.has_race(*plan));
  plan->launch_options.dependent_launch = true;
  EXPECT_TRUE(graph_tuner.has_race(*plan));
  EXPECT_FALSE(graph_tuner.improved(*plan, "early"));
}

TEST_F(PlanOnTheGpu, AGraphStaysRightAsAStepGoesFromOneSizeOfClusterToAnother) {
  const auto plan = plan_of(
      lowered(quantized("(float[70,3072] x, float[3072,40] w) => (float[] y) { y = MatMul(x, w) }",
                        Precision::Fp16),
              false, resources_->target));
  const Step& step = plan->program().steps.at(0);
  const cuda::Elements results{DType::Float16, int64_t{70} * 40};
  const Buffer x = bench_->noise({DType::Float16, int64_t{70} * 3072});
  const Buffer actual = bench_->noise(results);
  const Buffer expected = bench_->noise(results);
  const auto bound = [&](const Method& method, const Buffer& y) {
    cuda::Placement placement =
        plan->place({}, nullptr, [&](const compiler::Buffer& buffer, compiler::Point&) {
          return (buffer.role == compiler::Buffer::Role::Input ? x : y).data();
        });
    return method.bind(step, {placement.point, placement.buffers});
  };
  const Method plain = Method::plain(resources_->kernels, step);
  bound(plain, expected).run(bench_->native());
  std::vector<Method> methods;
  for (const compiler::Candidate& candidate : step.problem.value().candidates({70}))
    methods.push_back(Method::generated(resources_->kernels, candidate));
  ASSERT_THAT(methods.back().label(), testing::HasSubstr("K split"));

  for (const Method* first : {&methods.front(), &methods.back()}) {
    cuda::StepGraph graph({bound(*first, actual)});
    graph.prepare(bench_->native());
    for (const Method& method : methods) {
      graph.update(0, bound(method, actual));
      bench_->poison(actual);
      graph.launch(bench_->native());
      EXPECT_LT(bench_->error(results, actual.data(), expected.data()), 2e-3) << method.label();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Plan, Layers, testing::ValuesIn(kLayers),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Plan, LayersOnTheGpu, testing::ValuesIn(kLayers),
                         testing::PrintToStringParamName());

}  // namespace hone::test
