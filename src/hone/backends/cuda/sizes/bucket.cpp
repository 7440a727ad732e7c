#include "hone/backends/cuda/sizes/bucket.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "hone/base/error.hpp"
#include "hone/base/hash.hpp"

namespace hone::compiler {
namespace {

// Interval arithmetic takes n*m - n to be negative for some n, m >= 1. With each factor counted
// from its least value, terms such as these cancel.
Interval range_from_least(const Coefficients& terms) {
  static constexpr int64_t kSafe = 1 << 10;  // so that no coefficient overflows
  const auto least = [](const Factor* x) { return std::clamp<int64_t>(x->range.low, 0, kSafe); };
  Coefficients shifted;
  for (const auto& [monomial, coefficient] : terms) {
    if (monomial.size() > 3 || std::abs(coefficient) > INT32_MAX) return {};
    Coefficients product{{Monomial(), coefficient}};
    for (const Factor* factor : monomial)
      product = multiplied(product, {{Monomial{factor}, 1}, {Monomial(), least(factor)}});
    add_to(shifted, product);
  }
  Interval sum{0, 0};
  for (const auto& [monomial, coefficient] : shifted) {
    Interval product{coefficient, coefficient};
    for (const Factor* factor : monomial)
      product = product * (factor->range + Interval{-least(factor), -least(factor)});
    sum = sum + product;
  }
  return sum;
}

}  // namespace

int64_t Point::value(const Factor& factor) {
  switch (factor.kind) {
    case Factor::Kind::Dimension:
      return dimensions_.at(factor.dimension);
    case Factor::Kind::Quotient:
      return floor_div(factor.a.at(*this), factor.b.at(*this));
    case Factor::Kind::Minimum:
      return std::min(factor.a.at(*this), factor.b.at(*this));
    default:
      return factor.compute(*this);
  }
}

int64_t Point::value(const Polynomial& polynomial) {
  if (std::exchange(bucket_, polynomial.bucket) != polynomial.bucket) known_.clear();
  if (known_.size() <= polynomial.number) known_.resize(2 * polynomial.number + 64);
  if (const auto known = known_[polynomial.number]) return *known;
  uint64_t sum = 0;  // far outside the bucket it may wrap
  for (const auto& [monomial, coefficient] : polynomial.terms) {
    auto product = static_cast<uint64_t>(coefficient);
    for (const Factor* factor : monomial) product *= static_cast<uint64_t>(value(*factor));
    sum += product;
  }
  known_[polynomial.number] = static_cast<int64_t>(sum);
  return static_cast<int64_t>(sum);
}

bool Bucket::TermsOrder::operator()(const Coefficients* a, const Coefficients* b) const {
  return *a < *b;
}

Size Bucket::add_dimension(const std::string& name, const Interval& range, int64_t hint) {
  hints_.push_back(hint);
  // The user's name may hold anything, and must not pass for another factor's text.
  std::string text = name;
  std::ranges::replace_if(text, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  while (text.empty() || std::isdigit(text[0]) != 0 || factors_.contains(text)) text.insert(0, "_");
  const Size size = size_of(Factor{.kind = Factor::Kind::Dimension,
                                   .text = text,
                                   .range = range,
                                   .dimension = hints_.size() - 1});
  constrained_.push_back(size.polynomial());
  return size;
}

Size Bucket::computed(const std::string& name, std::function<int64_t(Point&)> compute) {
  return size_of(Factor{.kind = Factor::Kind::Computed,
                        .text = "#" + hash_bytes(name).substr(0, 12),
                        .compute = std::move(compute)});
}

Size Bucket::size_of(Factor factor) {
  constexpr size_t kLongestText = 160;
  if (factor.text.size() > kLongestText) factor.text = "#" + hash_bytes(factor.text).substr(0, 12);
  std::unique_lock lock(mutex_);
  auto found = factors_.find(factor.text);
  if (found == factors_.end()) {
    factor.hint = hints().value(factor);
    for (const Size& operand : {factor.a, factor.b}) {
      if (operand.polynomial() != nullptr)
        factor.dimensions_needed =
            std::max(factor.dimensions_needed, operand.polynomial()->dimensions_needed);
    }
    if (factor.kind == Factor::Kind::Dimension || factor.kind == Factor::Kind::Computed)
      factor.dimensions_needed = hints_.size();
    found = factors_.emplace(factor.text, factor).first;
  }
  lock.unlock();
  return size_of(Coefficients{{{&found->second}, 1}});
}

Size Bucket::size_of(Coefficients terms) {
  const auto constant = terms.extract(Monomial());
  const int64_t offset = constant ? constant.mapped() : 0;
  if (terms.empty()) return offset;
  int64_t scale = 0;
  for (const auto& [monomial, coefficient] : terms) scale = std::gcd(scale, coefficient);
  if (terms.begin()->second < 0) scale = -scale;
  for (auto& [monomial, coefficient] : terms) coefficient /= scale;

  const std::scoped_lock lock(mutex_);
  if (const auto found = by_terms_.find(&terms); found != by_terms_.end())
    return {found->second, scale, offset};
  int64_t hint = 0;
  size_t needed = 0;
  for (const auto& [monomial, coefficient] : terms) {
    int64_t product = coefficient;
    for (const Factor* factor : monomial) {
      product *= factor->hint;
      needed = std::max(needed, factor->dimensions_needed);
    }
    hint += product;
  }
  const Polynomial& made = polynomials_.emplace_back(Polynomial{
      this, polynomials_.size(), terms, to_string(terms), hint, range_of(terms), needed});
  by_terms_[&made.terms] = &made;
  return {&made, scale, offset};
}

// A condition may have narrowed the product as a whole.
Interval Bucket::range_of(const Monomial& monomial) const {
  Interval product{1, 1};
  for (const Factor* factor : monomial) product = product * factor->range;
  const Coefficients alone{{monomial, 1}};
  const auto found = by_terms_.find(&alone);
  return found != by_terms_.end() ? product.within(found->second->range) : product;
}

Interval Bucket::range_of(const Coefficients& terms) const {
  Interval sum{0, 0};
  bool cancels = false;
  for (const auto& [monomial, coefficient] : terms) {
    sum = sum + range_of(monomial) * Interval{coefficient, coefficient};
    cancels |= coefficient < 0;
  }
  return cancels ? sum.within(range_from_least(terms)) : sum;
}

void Bucket::assume(const Size& size) {
  if (sealed_) throw failure(fmt::format("a finished program depends on {} >= 0", size.text()));
  Polynomial& polynomial = polynomials_[size.polynomial()->number];
  polynomial.range = polynomial.range.within(
      size.scale() > 0 ? Interval{.low = -floor_div(size.offset(), size.scale())}
                       : Interval{.high = floor_div(size.offset(), -size.scale())});
  if (std::ranges::count(constrained_, &polynomial) == 0) constrained_.push_back(&polynomial);
  if (const Monomial& first = polynomial.terms.begin()->first;
      polynomial.terms.size() == 1 && first.size() == 1)
    factors_.at(first[0]->text).range = polynomial.range;
}

bool Bucket::assume_int32(const Size& size) {
  if (sealed_ || width_ == Width::Wide) return false;
  if (std::abs(size.hint()) > INT32_MAX) throw TooNarrow();
  return size <= INT32_MAX && size >= -INT32_MAX;
}

bool Bucket::holds(Point& point, size_t known) const {
  return std::ranges::all_of(constrained_, [&](const Polynomial* polynomial) {
    if (polynomial->dimensions_needed > known) return true;
    const auto [low, high] = polynomial->range;
    const int64_t value = point.value(*polynomial);
    return (value >= low || low <= -Interval::kUnbounded) &&
           (value <= high || high >= Interval::kUnbounded);
  });
}

std::vector<std::string> Bucket::conditions() const {
  std::vector<std::string> texts;
  for (const Polynomial* polynomial : constrained_) {
    const auto [low, high] = polynomial->range;
    const std::string before = low > -Interval::kUnbounded ? fmt::format("{} <= ", low) : "";
    const std::string after = high < Interval::kUnbounded ? fmt::format(" <= {}", high) : "";
    texts.push_back(low == high ? fmt::format("{} == {}", polynomial->text, low)
                                : before + polynomial->text + after);
  }
  return texts;
}

size_t Bucket::number_of(const Size& size) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, added] =
      numbers_.try_emplace({size.polynomial(), size.scale(), size.offset()}, numbered_.size());
  if (added) numbered_.push_back(size);
  return entry->second;
}

Size Bucket::numbered(size_t number) {
  const std::scoped_lock lock(mutex_);
  return numbered_.at(number);
}

}  // namespace hone::compiler
