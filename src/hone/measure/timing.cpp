#include "hone/measure/timing.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "hone/base/parallel.hpp"
#include "hone/base/progress.hpp"
#include "hone/runtime/session.hpp"

namespace hone {
namespace {

constexpr size_t kLeastRuns = 10;

struct Span {
  std::optional<size_t> runs;
  double seconds = 0;
  size_t least = 0;
};

// Compute keeps the next run queued, so that the GPU never waits for the host. End to end, each
// run waits for the one before, as a caller who needs the result would.
std::vector<double> time_stream(Session& session, const Span& span, bool copies,
                                const char* label) {
  const std::array timers = {session.stream().create_timer(), session.stream().create_timer()};
  const size_t queued = copies ? 0 : 1;
  std::optional<Progress> progress;
  if (label != nullptr && span.runs) progress.emplace(label, *span.runs);
  std::vector<double> times;
  const Stopwatch clock;
  size_t started = 0;
  for (; span.runs ? started < *span.runs : started < span.least || clock.seconds() < span.seconds;
       ++started) {
    Timer& timer = *timers[started % 2];
    timer.start();
    if (copies) session.upload();
    session.enqueue();
    if (copies) session.download();
    timer.stop();
    if (started >= queued) times.push_back(timers[times.size() % 2]->milliseconds());
    if (progress) progress->advance();
  }
  if (times.size() < started) times.push_back(timers[times.size() % 2]->milliseconds());
  return times;
}

Phase time_phase(std::vector<Session>& sessions, const TimingOptions& options, bool copies) {
  const size_t streams = sessions.size();
  std::vector<std::vector<double>> times(streams);
  const Stopwatch clock;
  parallel_for(
      streams,
      [&](size_t i) {
        Span span{.seconds = options.seconds, .least = kLeastRuns};
        if (options.iterations) span.runs = (*options.iterations + streams - 1 - i) / streams;
        times[i] = time_stream(sessions[i], span, copies, i == 0 ? "Timing" : nullptr);
      },
      streams);
  const double seconds = clock.seconds();
  std::vector<double> all;
  for (const auto& part : times) all.insert(all.end(), part.begin(), part.end());
  return {summarize(all), static_cast<double>(all.size()) / seconds};
}

}  // namespace

Distribution summarize(std::vector<double> times) {
  if (times.empty()) return {};
  std::ranges::sort(times);
  const auto count = static_cast<double>(times.size());
  const double mean = std::reduce(times.begin(), times.end()) / count;
  double squares = 0;
  for (const double time : times) squares += (time - mean) * (time - mean);
  const auto percentile = [&](double share) {
    const double place = share * (count - 1);
    const auto below = static_cast<size_t>(place);
    return std::lerp(times[below], times[std::min(below + 1, times.size() - 1)],
                     place - std::floor(place));
  };
  return {times.size(),
          times.front(),
          mean,
          std::sqrt(squares / std::max(count - 1, 1.0)),
          percentile(0.5),
          percentile(0.9),
          percentile(0.95),
          percentile(0.99),
          times.back()};
}

Timing time_engine(const std::shared_ptr<const Engine>& engine, const TensorMap& inputs,
                   const TimingOptions& options) {
  std::vector<Session> sessions;
  sessions.reserve(options.streams);
  for (size_t i = 0; i < options.streams; ++i) {
    Session& session = sessions.emplace_back(engine, options.cuda_graph);
    // The first run compiles and the second records the graph; neither is warm-up.
    session.run(inputs);
    session.run(inputs);
  }
  parallel_for(
      sessions.size(),
      [&](size_t i) {
        time_stream(sessions[i], {options.warmup_iterations, options.warmup_ms / 1000}, false,
                    nullptr);
      },
      sessions.size());
  Timing timing{.compute = time_phase(sessions, options, false),
                .used_memory = engine->device().used_memory()};
  timing.end_to_end =
      engine->device().info().is_gpu() ? time_phase(sessions, options, true) : timing.compute;
  return timing;
}

MixedTiming time_mixed(const std::shared_ptr<const Engine>& engine,
                       const std::function<TensorMap()>& next_inputs,
                       const TimingOptions& options) {
  Session session(engine, options.cuda_graph);
  Progress progress("Timing mixed shapes", options.mixed_runs);
  std::set<ShapeMap> seen;
  std::vector<double> first;
  std::vector<double> repeated;
  std::vector<double> all;
  for (size_t i = 0; i < options.mixed_runs; ++i) {
    const TensorMap inputs = next_inputs();
    const Stopwatch clock;
    session.run(inputs);
    all.push_back(1000 * clock.seconds());
    (seen.insert(shapes_of(inputs)).second ? first : repeated).push_back(all.back());
    progress.advance();
  }
  const auto phase = [](const std::vector<double>& times) {
    const Distribution latency = summarize(times);
    return Phase{latency, times.empty() ? 0 : 1000 / latency.mean};
  };
  return {phase(first), phase(repeated), phase(all)};
}

}  // namespace hone
