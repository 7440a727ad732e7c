// Steps overlap in a plan's graph. Whatever tuning chooses, none may read what is not written yet.

#include <regex>

#include "hone/backends/cuda/fence.hpp"
#include "hone/backends/cuda/nvrtc.hpp"
#include "hone/backends/cuda/rehearsal.hpp"
#include "hone/base/log.hpp"
#include "hone/base/parallel.hpp"
#include "hone/compiler/lower.hpp"
#include "support/quantized.hpp"

namespace hone::test {
namespace {

using cuda::Method;
using cuda::Plan;
using cuda::Step;

// Plain kernels make both operands of the last product, slowly, and leave most of the GPU free.
constexpr const char* kConvolutions =
    R"((float[1,256,14,14] x, float[256,256,3,3] w1, float[256,256,3,3] w2, float[256,256,3,3] w3, float[256] wb)
    => (float[] y) {
  a = Conv<pads=[1,1,1,1]>(x, w1, wb) b = Relu(a) c = Conv<pads=[1,1,1,1]>(x, w2, wb) r = Relu(c)
  d = Conv<pads=[1,1,1,1]>(b, w3, wb) e = Add(d, r) f = Relu(e) y = Conv<pads=[1,1,1,1]>(f, w1) })";
constexpr const char* kMatrices =
    R"((float[64,2048] x, float[64,2048] z, float[2048,256] w1, float[2048,256] w2, float[256,256] w3, float[256] wb)
    => (float[] y) {
  a = MatMul(x, w1) b = Relu(a) c = MatMul(z, w2) r = Tanh(c) d = MatMul(b, w3) e = Add(d, wb) y = Add(e, r) })";

struct Residual {
  const char* name;
  const char* graph;
  Precision precision;
};

// NOLINTNEXTLINE(readability-identifier-naming)
void PrintTo(const Residual& given, std::ostream* out) { *out << given.name; }

compiler::Program lowered(const char* graph, Precision precision, const compiler::Target& target) {
  const Model model = quantized(graph, precision);
  return compiler::lower(compiler::prepare_for_lowering(model, false).model,
                         shapes_of(inputs_for(model)), false, target);
}

size_t step_with_residual(const compiler::Program& program) {
  const auto has_residual = [](const Step& step) { return step.call && step.call->residual; };
  return std::ranges::find_if(program.steps, has_residual) - program.steps.begin();
}

class PlanOnTheGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
    workshop_ = std::make_unique<cuda::Workshop>(open_gpu(0),
                                                 cuda::Search{.effort = 2, .workspace = 32 << 20});
    if (!workshop_->is_hopper_or_newer()) GTEST_SKIP() << "this GPU starts no kernel early";
    workshop_->device->activate();
    bench_ = std::make_unique<cuda::Bench>(*workshop_);
  }

  std::unique_ptr<Plan> plain_plan(compiler::Program program) const {
    auto plan = std::make_unique<Plan>(*workshop_, std::move(program));
    plan->set_methods(cuda::methods_for(*workshop_, plan->program().steps, [&](const Step& step) {
      return Method::generated(workshop_->kernels, step);
    }));
    return plan;
  }

  std::vector<Method> all_methods(const Step& step) const {
    Step alone = step;
    alone.rivals.clear();  // or the libraries would stand back
    auto makers = Method::from_libraries(workshop_->kernels, alone, workshop_->search);
    for (size_t rival = 0; rival < step.rivals.size(); ++rival)
      makers.emplace_back(
          [&, rival] { return Method::generated(workshop_->kernels, step, rival); });
    std::vector<Method> methods;
    std::mutex mutex;
    parallel_for(makers.size(), [&](size_t i) {
      workshop_->device->activate();
      try {
        const Method method = makers[i]();
        const std::scoped_lock lock(mutex);
        methods.push_back(method);
      } catch (const Error& refusal) {
        log_message(LogLevel::Trace, refusal.summary());
      }
    });
    return methods;
  }

  std::unique_ptr<cuda::Workshop> workshop_;
  std::unique_ptr<cuda::Bench> bench_;
};

class Residuals : public testing::TestWithParam<Residual> {};
class ResidualsOnTheGpu : public PlanOnTheGpu, public testing::WithParamInterface<Residual> {};

const Residual kResiduals[] = {{"ConvolutionInFp16", kConvolutions, Precision::Fp16},
                               {"ConvolutionInInt8", kConvolutions, Precision::Int8},
                               {"ConvolutionInFp8", kConvolutions, Precision::Fp8},
                               {"MatricesInFp16", kMatrices, Precision::Fp16}};

}  // namespace

TEST(Fence, CompilesForEveryGpu) {
  for (const int capability : {80, 90})
    EXPECT_THAT(cuda::compile_kernel(cuda::fence_kernel().source, capability),
                testing::StartsWith("\177ELF"));
}

// So the fence, which goes with a residual, stands wherever an epilogue could read too soon.
TEST_P(Residuals, AreTheOnlyPartOfAnEpilogueThatARunMakes) {
  using Role = compiler::Buffer::Role;
  const compiler::Program program =
      lowered(GetParam().graph, GetParam().precision, {90, 132, 227 << 10});
  const compiler::Call& call = program.steps.at(step_with_residual(program)).call.value();
  EXPECT_EQ(program.buffers[call.residual.value().buffer].role, Role::Scratch);
  for (const auto& operand : {call.channel_scale, call.bias, call.residual_scale, call.gain}) {
    if (!operand) continue;
    EXPECT_THAT(program.buffers[operand->buffer].role,
                testing::AnyOf(Role::Weight, Role::Prepared));
  }
}

TEST_P(ResidualsOnTheGpu, AreAwaitedByEveryMethodInEveryStyle) {
  const auto plan = plain_plan(lowered(GetParam().graph, GetParam().precision, workshop_->target));
  const size_t step = step_with_residual(plan->program());
  const std::vector<Method> methods = all_methods(plan->program().steps.at(step));
  ASSERT_FALSE(std::ranges::all_of(methods, &Method::is_generated));
  cuda::Rehearsal rehearsal(*workshop_, *bench_, *plan);
  for (const Method& method : methods) {
    std::vector<Method> chosen = plan->methods();
    chosen[step] = method;
    plan->set_methods(std::move(chosen));
    for (int style = 0; style < 8; ++style) {
      plan->style = {(style & 1) != 0, (style & 2) != 0, (style & 4) != 0};
      EXPECT_FALSE(rehearsal.has_race(*plan)) << method.label() << " in style " << style;
    }
  }
}

TEST_F(PlanOnTheGpu, AKernelThatDoesNotWaitIsFoundOutAndNotStartedEarly) {
  compiler::Program program = lowered(kMatrices, Precision::Fp16, workshop_->target);
  std::string& source = program.steps.at(step_with_residual(program)).kernel.source;
  source = std::regex_replace(source, std::regex(R"(follow\(\);)"), "");
  const auto plan = plain_plan(std::move(program));
  cuda::Rehearsal rehearsal(*workshop_, *bench_, *plan);
  EXPECT_FALSE(rehearsal.has_race(*plan));
  plan->style.early = true;
  EXPECT_TRUE(rehearsal.has_race(*plan));
  EXPECT_FALSE(rehearsal.improved(*plan, "early"));
}

INSTANTIATE_TEST_SUITE_P(Plan, Residuals, testing::ValuesIn(kResiduals),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Plan, ResidualsOnTheGpu, testing::ValuesIn(kResiduals),
                         testing::PrintToStringParamName());

}  // namespace hone::test
