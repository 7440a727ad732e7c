#include "hone/report/ranking.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hone/base/text.hpp"

namespace hone {
namespace {

bool competes(const Result& result) { return result.status == Status::Verified && result.timed(); }

bool beats(const Result& a, const Result& b) {
  return a.p50_ms <= b.p50_ms && a.samples_per_second >= b.samples_per_second &&
         (a.p50_ms < b.p50_ms || a.samples_per_second > b.samples_per_second);
}

std::string excess(const Result& result, const Limits& limits) {
  if (limits.latency && result.p99_ms > limits.latency)
    return fmt::format("its p99 is over the limit of {} ms", *limits.latency);
  if (limits.memory && !result.memory_bytes) return "its memory is unknown, and there is a limit";
  if (limits.memory && result.memory_bytes > limits.memory)
    return fmt::format("its memory is over the limit of {}", format_bytes(*limits.memory));
  return "";
}

int bits_of(const Result* result) {
  return bit_width(element_type(parse_precision(result->precision)));
}

}  // namespace

void mark_front(Results& results) {
  for (Result& result : results) {
    result.pareto = competes(result) && std::ranges::none_of(results, [&](const Result& other) {
                      return competes(other) && beats(other, result);
                    });
  }
}

const Result* rank(Results& results, const Limits& limits) {
  mark_front(results);
  std::vector<Result*> able;
  for (Result& result : results) {
    result.winner = false;
    result.over_limit = competes(result) ? excess(result, limits) : "";
    if (competes(result) && result.over_limit.empty()) able.push_back(&result);
  }
  std::ranges::stable_sort(able, std::greater(), bits_of);
  Result* winner = nullptr;
  for (Result* result : able) {
    if (winner == nullptr ||
        result->samples_per_second >
            *winner->samples_per_second * (bits_of(result) < bits_of(winner) ? kWorthwhile : 1))
      winner = result;
  }
  if (winner != nullptr) winner->winner = true;
  return winner;
}

}  // namespace hone
