#include "hone/backends/cuda/sizes/polynomial.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace hone::compiler {
namespace {

constexpr int64_t kUnbounded = Interval::kUnbounded;

int64_t saturated_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return (a < 0) == (b < 0) ? kUnbounded : -kUnbounded;
  return std::clamp(product, -kUnbounded, kUnbounded);
}

bool precedes(const Factor* a, const Factor* b) { return a != b && a->text < b->text; }

}  // namespace

Interval Interval::operator+(const Interval& other) const {
  const bool open_below = std::min(low, other.low) <= -kUnbounded;
  const bool open_above = std::max(high, other.high) >= kUnbounded;
  return {open_below ? -kUnbounded : std::clamp(low + other.low, -kUnbounded, kUnbounded),
          open_above ? kUnbounded : std::clamp(high + other.high, -kUnbounded, kUnbounded)};
}

Interval Interval::operator*(const Interval& other) const {
  const auto [least, most] =
      std::minmax({saturated_product(low, other.low), saturated_product(low, other.high),
                   saturated_product(high, other.low), saturated_product(high, other.high)});
  return {least, most};
}

Interval Interval::within(const Interval& other) const {
  return {std::max(low, other.low), std::min(high, other.high)};
}

bool MonomialOrder::operator()(const Monomial& a, const Monomial& b) const {
  return a.size() != b.size() ? a.size() > b.size()
                              : std::ranges::lexicographical_compare(a, b, precedes);
}

Coefficients coefficients_of(const Size& size) {
  const auto constant = size.constant();
  Coefficients terms;
  if (!constant) add_to(terms, size.polynomial()->terms, size.scale());
  if (const int64_t offset = constant.value_or(size.offset()); offset != 0) terms[{}] = offset;
  return terms;
}

void add_to(Coefficients& sum, const Coefficients& more, int64_t factor) {
  for (const auto& [monomial, coefficient] : more) {
    const auto term = sum.try_emplace(monomial).first;
    term->second += factor * coefficient;
    if (term->second == 0) sum.erase(term);
  }
}

Coefficients multiplied(const Coefficients& a, const Coefficients& b) {
  Coefficients product;
  for (const auto& [left, left_coefficient] : a) {
    for (const auto& [right, right_coefficient] : b) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both), precedes);
      product[both] += left_coefficient * right_coefficient;
    }
  }
  std::erase_if(product, [](const auto& term) { return term.second == 0; });
  return product;
}

std::optional<Coefficients> divided(Coefficients a, const Coefficients& divisor) {
  const auto& [lead, lead_coefficient] = *divisor.begin();
  Coefficients quotient;
  while (!a.empty()) {
    const auto& [monomial, coefficient] = *a.begin();
    if (coefficient % lead_coefficient != 0 || !std::ranges::includes(monomial, lead, precedes))
      return std::nullopt;
    Monomial rest;
    std::ranges::set_difference(monomial, lead, std::back_inserter(rest), precedes);
    const Coefficients term{{rest, coefficient / lead_coefficient}};
    add_to(quotient, term);
    add_to(a, multiplied(term, divisor), -1);
  }
  return quotient;
}

std::string to_string(const Coefficients& terms) {
  std::string text;
  for (const auto& [monomial, coefficient] : terms) {
    if (!text.empty() || coefficient < 0) text += coefficient < 0 ? '-' : '+';
    const bool bare = std::abs(coefficient) == 1 && !monomial.empty();
    if (!bare) text += std::to_string(std::abs(coefficient));
    for (size_t i = 0; i < monomial.size(); ++i)
      text.append(bare && i == 0 ? "" : "*").append(monomial[i]->text);
  }
  return text.empty() ? "0" : text;
}

int64_t floor_div(int64_t a, int64_t b) { return b < 1 ? 0 : a / b - (a % b < 0 ? 1 : 0); }

}  // namespace hone::compiler
