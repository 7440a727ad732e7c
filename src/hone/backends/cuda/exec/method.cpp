#include "hone/backends/cuda/exec/method.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/backends/cuda/libraries/cublas.hpp"
#include "hone/backends/cuda/libraries/cudnn.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"

namespace hone::cuda {
namespace {

constexpr int64_t kLargeFlops = 10'000'000'000;
constexpr std::string_view kGenerated = "generated ";

std::optional<Method> candidate_named(Kernels& kernels, const Step& step, const Shape& rung,
                                      std::string_view label) {
  const auto candidates = step.problem.value().candidates(rung);
  const auto found = std::ranges::find(candidates, label, &compiler::Candidate::label);
  return found != candidates.end() ? std::optional(Method::generated(kernels, *found))
                                   : std::nullopt;
}

}  // namespace

bool may_be_quick(const Step& step, const Search& search) {
  return search.effort < 3 && step.call && step.call->kind == Call::Kind::Convolution &&
         step.call->is_uniform() && step.flops.hint() <= kLargeFlops;
}

Method::Method(Kernels& kernels, const Step& step, Route route, bool bare, Routine routine)
    : route_(route),
      label_(routine.label + (bare ? " + pointwise" : "")),
      library_(std::make_shared<Library>(std::move(routine))),
      function_(bare ? kernels.load(step.finish.value()) : nullptr) {}

Method Method::plain(Kernels& kernels, const Step& step) {
  Method method;
  method.route_ = step.custom ? Route::Plugin : Route::Kernel;
  if (step.custom) return method;
  method.label_ = std::string(kGenerated) + step.kernel.label;
  method.function_ = kernels.load(step.kernel);
  return method;
}

Method Method::generated(Kernels& kernels, const compiler::Candidate& candidate) {
  Kernel kernel = candidate.emit();
  Method method;
  method.route_ = Route::Candidate;
  method.label_ = std::string(kGenerated) + candidate.label;
  method.function_ = kernels.load(kernel);
  kernel.source = std::string();  // an engine holds thousands
  method.kernel_ = std::make_shared<const Kernel>(std::move(kernel));
  return method;
}

std::vector<std::function<Method()>> Method::from_library(Kernels& kernels, const Step& step,
                                                          const Search& search, Route route,
                                                          bool bare) {
  std::vector<std::function<Method()>> makers;
  if (!step.call || (bare && !step.finish)) return makers;
  const Call call = bare ? step.call->bare() : *step.call;
  for (const RoutineBuilder& candidate :
       (route == Route::Cublas ? cublas_candidates : cudnn_candidates)(call, search))
    makers.emplace_back([&kernels, &step, route, bare, candidate] {
      return Method(kernels, step, route, bare, candidate());
    });
  return makers;
}

std::vector<std::function<Method()>> Method::from_libraries(Kernels& kernels, const Step& step,
                                                            const Search& search, Rival rival) {
  std::vector<std::function<Method()>> makers;
  const auto add = [&](Route route, bool bare, int effort) {
    if (route == Route::Cudnn && rival == Rival::QuickPipeline) return;
    Search narrowed = search;
    narrowed.effort = std::min(effort, search.effort);
    std::ranges::move(from_library(kernels, step, narrowed, route, bare),
                      std::back_inserter(makers));
  };
  // cuDNN compiles for seconds, and seldom beats gemm_sm90.cuh: in 8 bits hardly ever, and in 16
  // mostly where the layer is large.
  const bool pipelined = rival != Rival::Other && search.effort < 3;
  const bool large = step.flops.hint() > kLargeFlops;
  if (pipelined && step.call && !step.call->is_uniform()) {
    if (search.effort == 2 && large && !step.call->as_matmul()) add(Route::Cudnn, false, 1);
    return makers;
  }
  add(Route::Cublas, false, 3);
  const bool has_blas = !makers.empty();
  // cuDNN compiles each of its matmuls, and seldom wins.
  if (!has_blas || search.effort >= 2) add(Route::Cudnn, false, pipelined && !large ? 1 : 3);
  // A pass of its own over the result rarely pays, but these exist where fused kernels do not. For
  // a depthwise convolution they lose to the plain kernel, and take milliseconds to say so.
  if (has_blas || (step.call && step.call->is_depthwise())) return makers;
  add(Route::Cublas, true, 1);
  add(Route::Cudnn, true, 0);
  return makers;
}

Method Method::at_once(Kernels& kernels, const Step& step, const Shape& rung,
                       const std::optional<Search>& search) {
  const auto candidates =
      step.problem ? step.problem->candidates(rung) : std::vector<compiler::Candidate>();
  const bool wants_library = search && step.call && !step.call->is_depthwise() &&
                             (candidates.empty() || candidates[0].reserve);
  for (const Route route : {Route::Cublas, Route::Cudnn}) {
    for (const bool bare : {false, true}) {
      if (!wants_library) continue;
      for (const auto& make :
           from_library(kernels, step, {0, search->tf32, search->workspace}, route, bare)) {
        try {
          Method method = make();
          method.record(kernels, step, /*strict=*/true);
          return method;
        } catch (const Error& error) {
          log_message(LogLevel::Trace, error.summary());
        }
      }
    }
  }
  return candidates.empty() ? plain(kernels, step) : generated(kernels, candidates[0]);
}

// The route, whether the call is bare, and what the route needs.
std::string Method::save() const {
  return fmt::format("{}{}{}", static_cast<char>(route_), library_ && function_ ? 'b' : 'w',
                     library_ ? library_->routine.save() : label_.substr(kGenerated.size()));
}

std::optional<Method> Method::restore(Kernels& kernels, const Step& step, const Shape& rung,
                                      const Search& search, const std::string& saved) {
  const auto route = static_cast<Route>(saved.at(0));
  const std::string rest = saved.substr(2);
  if (route == Route::Kernel) return plain(kernels, step);
  if (route == Route::Candidate) return candidate_named(kernels, step, rung, rest);
  const bool bare = saved[1] == 'b';
  const Call call = bare ? step.call.value().bare() : step.call.value();
  return Method(kernels, step, route, bare,
                (route == Route::Cublas ? restore_cublas : restore_cudnn)(call, search, rest));
}

Method Method::for_step(Kernels& kernels, const Step& step, const Shape& rung) const {
  if (route_ == Route::Kernel) return plain(kernels, step);
  if (route_ == Route::Candidate)
    return candidate_named(kernels, step, rung, label_.substr(kGenerated.size())).value();
  Method method = *this;
  if (function_) method.function_ = kernels.load(step.finish.value());
  return method;
}

void Method::record(Kernels& kernels, const Step& step, bool strict) const {
  if (library_ && !library_->recording)
    library_->recording.emplace(kernels, library_->routine,
                                function_ ? step.call.value().bare() : step.call.value(), strict);
}

compiler::Size Method::workspace(const Step& step) const {
  if (step.custom) return step.custom->workspace;
  return library_ ? static_cast<int64_t>(library_->routine.workspace) : 0;
}

BoundStep Method::bind(const Step& step, const Binding& binding) const {
  BoundStep bound{&step.name};
  if (const auto& work = step.custom) {
    bound.plugin = [&call = work->call,
                    inputs = work->tensors(work->inputs, binding.point, binding.buffers),
                    outputs = work->tensors(work->outputs, binding.point, binding.buffers),
                    workspace = binding.workspace](cudaStream_t stream) {
      call.launch(inputs, outputs, workspace, stream);
    };
  } else if (!library_) {
    bound.launches = {function_->bind(kernel_ ? *kernel_ : step.kernel, binding)};
  } else {
    library_->recording.value().bind(function_ ? step.call.value().bare() : step.call.value(),
                                     binding, bound.launches);
    // Under programmatic dependent launch, some of cuDNN's kernels load all but their first operand
    // before they wait for the kernel before them.
    if (route_ == Route::Cudnn && step.call.value().has_more_activations)
      bound.launches[0].dependent = false;
    if (function_) bound.launches.push_back(function_->bind(step.finish.value(), binding));
  }
  return bound;
}

std::string key_of(const Step& step, const Shape& rung, const Search& search) {
  const compiler::Problem& problem = step.problem.value();
  std::string varying;
  for (const compiler::Size& extent : problem.extents) varying += extent.constant() ? '=' : '~';
  return hash_bytes(fmt::format("{} {}{} {} {} {} {}", problem.kind, varying, rung,
                                step.call ? step.call->signature() : "", search.effort, search.tf32,
                                search.workspace));
}

}  // namespace hone::cuda
