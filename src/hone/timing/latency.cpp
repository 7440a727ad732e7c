#include "hone/timing/latency.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "hone/base/counters.hpp"
#include "hone/base/parallel.hpp"
#include "hone/base/progress.hpp"

namespace hone {
namespace {

constexpr size_t kLeastRuns = 10;
constexpr size_t kParts = 10;
// After another engine's turn, the caches are cold and the clock may differ.
constexpr double kSettlingSeconds = 0.01;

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
  std::vector<double> percentiles;
  for (int step = 0; step <= 20; ++step) percentiles.push_back(percentile(step / 20.0));
  return {times.size(),
          times.front(),
          mean,
          std::sqrt(squares / std::max(count - 1, 1.0)),
          percentile(0.5),
          percentile(0.9),
          percentile(0.95),
          percentile(0.99),
          times.back(),
          percentiles};
}

LatencyTimer::LatencyTimer(const std::shared_ptr<const Engine>& engine, const TensorMap& inputs,
                           const TimingOptions& options)
    : options_(options) {
  sessions_.reserve(options.streams);
  for (size_t i = 0; i < options.streams; ++i) {
    Session& session = sessions_.emplace_back(engine, options.cuda_graph);
    // The first run compiles and the second records the graph; neither is warm-up.
    session.run(inputs);
    session.run(inputs);
  }
  std::optional<size_t> runs = options.warmup_iterations;
  if (runs) *runs *= options.streams;
  run(runs, options.warmup_ms / 1000, 0, false, false);
}

size_t LatencyTimer::most_turns(const TimingOptions& options) {
  return std::clamp<size_t>(options.iterations.value_or(kParts), 1, kParts);
}

LatencyTimer::Turn LatencyTimer::run(std::optional<size_t> runs, double seconds, size_t least,
                                     bool copies, bool shown) {
  const size_t streams = sessions_.size();
  std::vector<std::vector<double>> times(streams);
  const Stopwatch clock;
  parallel_for(
      streams,
      [&](size_t i) {
        Span span{.seconds = seconds, .least = least};
        if (runs) span.runs = (*runs + streams - 1 - i) / streams;
        times[i] = time_stream(sessions_[i], span, copies, shown && i == 0 ? "Timing" : nullptr);
      },
      streams);
  Turn turn{.seconds = clock.seconds()};
  for (const auto& part : times) turn.times.insert(turn.times.end(), part.begin(), part.end());
  return turn;
}

void LatencyTimer::take_turn(bool copies, size_t turn, size_t turns) {
  if (copies && !sessions_[0].engine().device().info().is_gpu()) return;
  if (turns > 1) sustain(kSettlingSeconds);
  std::optional<size_t> runs = options_.iterations;
  if (runs) runs = (*runs + turns - 1 - turn) / turns;
  (copies ? end_to_end_ : compute_)
      .push_back(run(runs, options_.seconds / static_cast<double>(turns),
                     std::max<size_t>(kLeastRuns / turns, 1), copies, turns == 1));
}

double LatencyTimer::sustain(double seconds) {
  const Turn turn = run(std::nullopt, seconds, 1, false, false);
  return static_cast<double>(turn.times.size()) / turn.seconds;
}

Phase LatencyTimer::phase_of(const std::vector<Turn>& turns) {
  const auto summary = [](const Turn& turn) {
    return Phase{summarize(turn.times), static_cast<double>(turn.times.size()) / turn.seconds};
  };
  Turn all;
  for (const Turn& turn : turns) {
    all.times.insert(all.times.end(), turn.times.begin(), turn.times.end());
    all.seconds += turn.seconds;
  }
  Phase phase = summary(all);
  if (turns.size() > 1) {
    std::ranges::transform(turns, std::back_inserter(phase.parts), summary);
    return phase;
  }
  const size_t count = std::min(kParts, all.times.size());
  const auto border = [&](size_t part) {
    return all.times.data() + part * all.times.size() / count;
  };
  for (size_t part = 0; part < count; ++part)
    phase.parts.push_back({summarize({border(part), border(part + 1)})});
  return phase;
}

Timing LatencyTimer::take_result() {
  const Phase compute = phase_of(std::exchange(compute_, {}));
  return {compute, end_to_end_.empty() ? compute : phase_of(std::exchange(end_to_end_, {}))};
}

Timing time_engine(const std::shared_ptr<const Engine>& engine, const TensorMap& inputs,
                   const TimingOptions& options) {
  LatencyTimer keeper(engine, inputs, options);
  for (const bool copies : {false, true}) keeper.take_turn(copies, 0, 1);
  return keeper.take_result();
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
  std::vector<double> stalls;
  const auto held = [] {
    return static_cast<int64_t>(hone_counter(Counter::GpuBytesAllocated) -
                                hone_counter(Counter::GpuBytesFreed));
  };
  const auto time = [&](const std::function<void()>& work) {
    const Stopwatch clock;
    work();
    session.stream().synchronize();
    return 1000 * clock.seconds();
  };
  int64_t held_early = 0;
  for (size_t i = 0; i < options.mixed_runs; ++i) {
    const TensorMap inputs = next_inputs();
    const double before = time([&] { session.stage(inputs), session.upload(); });
    const double inference = time([&] { session.enqueue(); });
    all.push_back(before + inference +
                  time([&] { session.download(), session.context().finish(session.stream()); }));
    const bool is_new = seen.insert(shapes_of(inputs)).second;
    (is_new ? first : repeated).push_back(all.back());
    if (is_new)
      stalls.push_back(
          inference - std::min(time([&] { session.enqueue(); }), time([&] { session.enqueue(); })));
    if (i == options.mixed_runs / 10) held_early = held();
    progress.advance();
  }
  const auto phase = [](const std::vector<double>& times) {
    const Distribution latency = summarize(times);
    return Phase{latency, latency.mean > 0 ? 1000 / latency.mean : 0};
  };
  const auto [smallest, largest] = std::ranges::minmax(seen, {}, [](const ShapeMap& shapes) {
    int64_t count = 0;
    for (const auto& [name, shape] : shapes) count += element_count(shape);
    return count;
  });
  return {phase(first), phase(repeated), phase(all), phase(stalls),
          seen.size(),  smallest,        largest,    held() - held_early};
}

}  // namespace hone
