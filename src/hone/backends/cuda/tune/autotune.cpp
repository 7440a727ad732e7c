#include "hone/backends/cuda/tune/autotune.hpp"

#include <algorithm>

#include <numeric>
#include "hone/base/counters.hpp"
#include "hone/base/log.hpp"
#include "hone/base/parallel.hpp"
#include "hone/base/progress.hpp"

namespace hone::cuda {
namespace {

constexpr size_t kFinalists = 12;
// From the first on, Hone's own kernels step in where no library's is left. From the second on, the
// plain kernel is not timed against them.
constexpr int64_t kHeavyFlops = 20'000'000;
constexpr int64_t kPlainFlops = 2'000'000'000;
// Within a model, a method that takes longer than this alone never turns out the better one.
constexpr double kFinalistRatio = 1.4;
// The same for a step that its data steers, as a mask does attention. Alone, it has none to skip.
constexpr double kSteeredFinalistRatio = 2;

// In milliseconds. Of 90 convolutions that Hopper's pipeline did sooner, cuDNN won none, and its
// dozens of kernels for each took most of a build.
constexpr double kQuick = 0.025;

struct Finalists {
  std::vector<Method> methods;
  double best = 0;  // in milliseconds
};

Rival rival_of(const TuningProblem& problem, const Search& search) {
  const auto is_pipeline = [](const compiler::Candidate& candidate) {
    return !candidate.reserve && candidate.label.starts_with("pipeline");
  };
  if (std::ranges::none_of(problem.step->problem.value().candidates(problem.rung), is_pipeline))
    return Rival::Other;
  return !problem.is_slow && may_be_quick(*problem.step, search) ? Rival::QuickPipeline
                                                                 : Rival::Pipeline;
}

// The problem with further candidates, if its winner calls for them.
std::optional<TuningProblem> next_round(TuningProblem problem, const Finalists& found,
                                        const Search& search) {
  if (problem.reserves) return std::nullopt;
  problem.is_slow = found.best > kQuick && rival_of(problem, search) == Rival::QuickPipeline;
  // The plain kernel must not be what runs a heavy layer.
  problem.reserves = !problem.is_slow && found.methods[0].is_plain() &&
                     problem.step->flops.hint() >= kHeavyFlops &&
                     std::ranges::any_of(problem.step->problem.value().candidates(problem.rung),
                                         &compiler::Candidate::reserve);
  return problem.is_slow || problem.reserves ? std::optional(problem) : std::nullopt;
}

// A few roundings of the result. Tensor cores keep about 14 bits of a sum of FP8 products.
double tolerance(DType operands, DType result, bool tf32) {
  if (result == DType::Float8E4M3) return 4e-2;
  if (result == DType::BFloat16 || operands == DType::BFloat16 || result == DType::Int8 ||
      operands == DType::Float8E4M3)
    return 2e-2;
  return result == DType::Float16 || operands == DType::Float16 || tf32 ? 2.5e-3 : 2e-5;
}

// Checks and times the candidates of one step, on noise, with the model's own weights.
class CandidateTimer {
 public:
  CandidateTimer(EngineResources& resources, Bench& bench, const TuningProblem& problem,
                 const std::vector<Method>& candidates)
      : bench_(bench),
        step_(*problem.step),
        dependent_launch_(resources.is_hopper_or_newer()),
        kernels_(resources.kernels),
        point_(problem.values),
        addresses_(problem.plan->program().buffers.size()) {
    int64_t workspace = 0;
    for (const Method& method : candidates)
      workspace = std::max(workspace, method.workspace(step_).at(point_));
    workspace_ = resources.device->allocate(workspace);
    const auto tensor_of = [&](size_t number) {
      const compiler::Buffer& buffer = problem.plan->program().buffers[number];
      return Elements{buffer.type, element_count(shape_at(buffer.shape, point_))};
    };
    for (const size_t read : step_.reads) {
      addresses_[read] = problem.plan->resident(read);
      if (addresses_[read] == nullptr)
        addresses_[read] = inputs_.emplace_back(bench.noise(tensor_of(read))).data();
    }
    for (const auto& written : {std::optional(step_.writes), step_.also_writes}) {
      if (!written) continue;
      const Elements buffer = tensor_of(*written);
      results_.push_back(
          {*written, buffer, tolerance(step_.type, buffer.type, resources.search.tf32),
           resources.device->allocate(buffer.bytes()), resources.device->allocate(buffer.bytes())});
      addresses_[*written] = results_.back().expected.data();
    }
    bind(candidates[0], addresses_).run(bench.native());
    for (const Result& result : results_) addresses_[result.number] = result.actual.data();
    timed_addresses_ = addresses_;
    for (const size_t read : step_.reads) {
      const auto byte = problem.plan->program().buffers[read].typical_byte;
      if (!byte || problem.plan->resident(read) != nullptr) continue;
      const Buffer& typical =
          inputs_.emplace_back(resources.device->allocate(tensor_of(read).bytes()));
      bench.fill(typical, *byte);
      timed_addresses_[read] = typical.data();
    }
  }

  // Nothing for a method that fails or is wrong.
  std::optional<double> time(const Method& method, double best) {
    try {
      method.record(kernels_, step_, /*strict=*/true);
      BoundStep bound = bind(method, addresses_);
      const auto run = [&] { return bench_.time([&] { bound.run(bench_.native()); }); };
      for (const Result& result : results_) bench_.poison(result.actual);
      const double first = run();
      if (!is_right(method)) return std::nullopt;
      bound = bind(method, timed_addresses_);
      // Another process on the GPU can make any one run look slow.
      const double once = std::min(first, run());
      if (once > 3 * best + 0.05) return once;
      return bench_.time_repeated(bound, std::clamp(static_cast<int>(0.2 / once), 1, 8));
    } catch (const Error& error) {
      bench_.stream().synchronize();  // throws if the GPU cannot go on
      log_debug("  {} does not run: {}", method.label(), error.summary());
      return std::nullopt;
    }
  }

  bool can_time(const Method& method) { return method.takes(point_); }

 private:
  struct Result {
    size_t number;
    Elements buffer;
    double limit;
    Buffer expected, actual;
  };

  bool is_right(const Method& method) {
    return std::ranges::all_of(results_, [&](const Result& result) {
      const double error =
          bench_.error(result.buffer, result.actual.data(), result.expected.data());
      if (!(error <= result.limit)) log_debug("  {} is wrong: error {:.2g}", method.label(), error);
      return error <= result.limit;
    });
  }

  BoundStep bind(const Method& method, const std::vector<void*>& addresses) {
    return method.bind(step_, {point_, addresses, workspace_.data(), dependent_launch_});
  }

  Bench& bench_;
  const Step& step_;
  bool dependent_launch_;
  Kernels& kernels_;
  Point point_;
  Buffer workspace_;
  std::vector<Result> results_;
  std::vector<Buffer> inputs_;
  std::vector<void*> addresses_, timed_addresses_;
};

Finalists time_candidates(EngineResources& resources, Bench& bench, const TuningProblem& problem,
                          const std::vector<Method>& candidates) {
  add_to_counter(Counter::LayersAutotuned);
  log_debug("timing {} methods for '{}': {}", candidates.size(), problem.step->name,
            problem.step->call ? problem.step->call->signature()
                               : fmt::format("{} at {}", problem.step->problem.value().kind,
                                             to_string(problem.rung)));
  CandidateTimer timer(resources, bench, problem, candidates);
  std::multimap<double, const Method*> times;
  Point point(problem.values);
  // The plain kernel comes last: it is mostly slow, and by then one run is enough to tell so.
  for (size_t i = 1; i <= candidates.size(); ++i) {
    const Method& method = candidates[i % candidates.size()];
    // Even one run of it would take most of the time of a large problem, and lose.
    const bool hopeless = method.is_plain() && !times.empty() && candidates[1].is_generated() &&
                          !problem.step->problem.value().own_kernel_competes &&
                          (problem.step->flops.at(point) > kPlainFlops ||
                           problem.step->problem.value().only_clusters);
    if (hopeless || !timer.can_time(method)) continue;
    if (const auto time = timer.time(method, times.empty() ? 1e9 : times.begin()->first))
      times.emplace(*time, &method);
    else if (method.is_generated())
      add_to_counter(Counter::KernelsRejected);
  }
  ensure(!times.empty(), "a kernel differs from itself");
  const bool is_steered = std::ranges::any_of(problem.step->reads, [&](size_t read) {
    return problem.plan->program().buffers[read].typical_byte.has_value();
  });
  const double longest =
      times.begin()->first * (is_steered ? kSteeredFinalistRatio : kFinalistRatio);
  std::vector<Method> finalists;
  for (const auto& [time, method] : times) {
    if (finalists.size() < kFinalists && time <= longest) finalists.push_back(*method);
    log_debug("  {:9.2f} us  {}", 1000 * time, method->label());
  }
  return {finalists, times.begin()->first};
}

}  // namespace

std::vector<std::vector<Method>> build_candidates(EngineResources& resources,
                                                  const std::vector<TuningProblem>& problems) {
  std::vector<std::vector<std::function<Method()>>> makers(problems.size());
  std::vector<size_t> own(problems.size());  // how many of the makers are not a library's
  parallel_for(problems.size(), [&](size_t i) {
    resources.device->activate();
    const Step& step = *problems[i].step;
    makers[i] = {[&] { return Method::plain(resources.kernels, step); }};
    for (const compiler::Candidate& candidate : step.problem.value().candidates(problems[i].rung)) {
      if (candidate.reserve && !problems[i].reserves) continue;
      makers[i].emplace_back(
          [&, candidate] { return Method::generated(resources.kernels, candidate); });
    }
    own[i] = makers[i].size();
    if (!problems[i].reserves)
      std::ranges::move(Method::from_libraries(resources.kernels, step, resources.search,
                                               rival_of(problems[i], resources.search)),
                        std::back_inserter(makers[i]));
  });
  std::vector<std::pair<size_t, size_t>> jobs;
  for (size_t problem = 0; problem < problems.size(); ++problem) {
    for (size_t i = 0; i < makers[problem].size(); ++i) jobs.emplace_back(problem, i);
  }
  // Neighbours often share a kernel, and would wait for each other while it compiles.
  std::vector<size_t> order(jobs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [](size_t job) { return job * 0x9e3779b97f4a7c15ULL; });
  std::vector<std::optional<Method>> built(jobs.size());
  Progress progress("Compiling", jobs.size());
  std::mutex mutex;
  // Another build may be running the reference, whose threads wait for each other at every node.
  parallel_for_in_background(jobs.size(), [&](size_t turn) {
    const size_t job = order[turn];
    const auto [problem, i] = jobs[job];
    resources.device->activate();
    try {
      built[job] = makers[problem][i]();
    } catch (const Error& error) {
      if (i < own[problem]) throw;  // ours must compile
      log_message(LogLevel::Trace, error.summary());
    }
    const std::scoped_lock lock(mutex);
    progress.advance();
  });
  std::vector<std::vector<Method>> candidates(problems.size());
  for (size_t job = 0; job < jobs.size(); ++job) {
    if (built[job]) candidates[jobs[job].first].push_back(std::move(*built[job]));
  }
  return candidates;
}

std::vector<std::vector<Method>> autotune(EngineResources& resources, Bench& bench,
                                          const std::vector<TuningProblem>& problems) {
  const Stopwatch clock;
  std::vector<std::vector<Method>> candidates = build_candidates(resources, problems);
  log_debug("building the methods took {:.1f} s", clock.seconds());
  auto turn = take_turn_on_gpu();
  Progress progress("Tuning", problems.size());
  std::vector<TuningProblem> again;
  std::vector<size_t> places;
  for (size_t i = 0; i < problems.size(); ++i) {
    const Finalists found = time_candidates(resources, bench, problems[i], candidates[i]);
    candidates[i] = found.methods;
    if (const auto next = next_round(problems[i], found, resources.search)) {
      again.push_back(*next);
      places.push_back(i);
    }
    progress.advance();
  }
  turn.reset();
  log_debug("with their timing it was {:.1f} s", clock.seconds());
  if (again.empty()) return candidates;
  auto better = autotune(resources, bench, again);
  for (size_t i = 0; i < places.size(); ++i) candidates[places[i]] = std::move(better[i]);
  return candidates;
}

}  // namespace hone::cuda
