#include "hone/backends/cuda/sizes/size.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "hone/backends/cuda/sizes/bucket.hpp"

namespace hone::compiler {
namespace {

using Kind = Comparison::Kind;

Bucket& bucket_of(const Size& a, const Size& b) {
  return *(a.polynomial() != nullptr ? a : b).polynomial()->bucket;
}

Interval range_of(const Size& size) {
  if (size.polynomial() == nullptr) return {size.offset(), size.offset()};
  return size.polynomial()->range * Interval{size.scale(), size.scale()} +
         Interval{size.offset(), size.offset()};
}

// a - b, or for two constants just its sign, which cannot overflow.
Size difference(const Size& a, const Size& b) {
  if (a.polynomial() != nullptr || b.polynomial() != nullptr) return a - b;
  return a.offset() < b.offset() ? -1 : (a.offset() > b.offset() ? 1 : 0);
}

// The one factor of a size that is that factor plus a constant.
const Factor* lone_factor(const Size& size) {
  if (size.scale() != 1 || size.polynomial()->terms.size() != 1) return nullptr;
  const Monomial& monomial = size.polynomial()->terms.begin()->first;
  return monomial.size() == 1 ? monomial[0] : nullptr;
}

Size quotient_factor(const Size& a, const Size& divisor) {
  const Interval range = range_of(a);
  const int64_t least = std::max<int64_t>(divisor.low(), 1);
  const int64_t most = std::max<int64_t>(divisor.high(), 1);
  Interval result;
  if (range.low > -Interval::kUnbounded)
    result.low = floor_div(range.low, range.low < 0 ? least : most);
  if (range.high < Interval::kUnbounded)
    result.high = floor_div(range.high, range.high < 0 ? most : least);
  if (result.low == result.high) return result.low;
  const auto enclosed = [](const Size& x) {
    const bool simple = x.constant() || (lone_factor(x) != nullptr && x.offset() == 0);
    return simple ? x.text() : "(" + x.text() + ")";
  };
  return bucket_of(a, divisor)
      .size_of(Factor{Factor::Kind::Quotient,
                      fmt::format("({}/{})", enclosed(a), enclosed(divisor)), result, a, divisor});
}

// Brings the quotient into one form, so that equal sizes are seen to be equal: whole multiples of
// the divisor are taken out, common divisors cancel, and (x / m + c) / n becomes (x + m c) / (m n).
Size quotient_by_constant(const Size& a, int64_t divisor) {
  Bucket& bucket = bucket_of(a, a);
  Coefficients whole;
  Coefficients rest;
  int64_t common = divisor;
  for (const auto& [monomial, coefficient] : coefficients_of(a)) {
    const int64_t times = floor_div(coefficient, divisor);
    if (times != 0) whole[monomial] = times;
    if (coefficient != times * divisor) rest[monomial] = coefficient - times * divisor;
    if (!monomial.empty()) common = std::gcd(common, coefficient);
  }
  if (common == divisor) return bucket.size_of(whole);
  for (auto& [monomial, coefficient] : rest) coefficient /= common;
  const Size left = bucket.size_of(rest);
  const Factor* inner = lone_factor(left);
  const auto by = inner != nullptr && inner->kind == Factor::Kind::Quotient ? inner->b.constant()
                                                                            : std::nullopt;
  return bucket.size_of(whole) + (by ? (inner->a + *by * left.offset()) / (*by * divisor / common)
                                     : quotient_factor(left, divisor / common));
}

}  // namespace

std::optional<int64_t> Size::constant() const {
  if (polynomial_ == nullptr) return offset_;
  const auto [low, high] = polynomial_->range;
  return low == high ? std::optional(low * scale_ + offset_) : std::nullopt;
}

int64_t Size::hint() const {
  return polynomial_ != nullptr ? polynomial_->hint * scale_ + offset_ : offset_;
}

int64_t Size::pinned() const {
  ensure(*this == hint(), "a size differs from its hint");
  return hint();
}

int64_t Size::at(Point& point) const {
  return polynomial_ != nullptr ? point.value(*polynomial_) * scale_ + offset_ : offset_;
}

int64_t Size::low() const { return range_of(*this).low; }
int64_t Size::high() const { return range_of(*this).high; }

int64_t Size::alignment() const {
  const auto value = constant();
  return value ? std::abs(*value) : std::gcd(scale_, offset_);
}

std::string Size::text() const {
  if (const auto value = constant()) return std::to_string(*value);
  return scale_ == 1 && offset_ == 0 ? polynomial_->text : to_string(coefficients_of(*this));
}

Size operator+(const Size& a, const Size& b) {
  if (a.polynomial_ == nullptr || b.polynomial_ == nullptr || a.polynomial_ == b.polynomial_) {
    return {a.polynomial_ != nullptr ? a.polynomial_ : b.polynomial_, a.scale() + b.scale(),
            a.offset_ + b.offset_};
  }
  Coefficients sum = coefficients_of(a);
  add_to(sum, coefficients_of(b));
  return bucket_of(a, b).size_of(std::move(sum));
}

Size operator*(const Size& a, const Size& b) {
  if (const auto factor = b.constant())
    return {a.polynomial_, a.scale() * *factor, a.offset_ * *factor};
  if (a.constant()) return b * a;
  return bucket_of(a, b).size_of(multiplied(coefficients_of(a), coefficients_of(b)));
}

Size operator/(const Size& a, const Size& divisor) {
  if (const auto by = divisor.constant()) {
    if (const auto value = a.constant()) return floor_div(*value, *by);
    ensure(*by > 0, "a size is divided by less than 1");
    if (a.scale_ % *by == 0) return {a.polynomial_, a.scale_ / *by, floor_div(a.offset_, *by)};
    return quotient_by_constant(a, *by);
  }
  if (const auto quotient = exact_quotient(a, divisor)) return *quotient;
  // As the last position in an array is.
  if (const auto quotient = exact_quotient(a + 1, divisor)) return *quotient - 1;
  if (surely(a >= 0) && surely(a < divisor)) return 0;
  return quotient_factor(a, divisor);
}

Comparison operator<(const Size& a, const Size& b) {
  return {difference(b, a) - 1, Kind::AtLeastZero};
}
Comparison operator<=(const Size& a, const Size& b) {
  return {difference(b, a), Kind::AtLeastZero};
}
Comparison operator>(const Size& a, const Size& b) { return b < a; }
Comparison operator>=(const Size& a, const Size& b) { return b <= a; }
Comparison operator==(const Size& a, const Size& b) { return {difference(a, b), Kind::Zero}; }
Comparison operator!=(const Size& a, const Size& b) { return {difference(a, b), Kind::NotZero}; }

std::optional<bool> Comparison::proven() const {
  const auto [low, high] = range_of(difference_);
  if (kind_ == Kind::AtLeastZero)
    return low >= 0 || high < 0 ? std::optional(low >= 0) : std::nullopt;
  if (low == 0 && high == 0) return kind_ == Kind::Zero;
  const bool odd = difference_.scale() != 0 && difference_.offset() % difference_.scale() != 0;
  return low > 0 || high < 0 || odd ? std::optional(kind_ == Kind::NotZero) : std::nullopt;
}

Comparison::operator bool() const {
  if (const auto known = proven()) return *known;
  Bucket& bucket = bucket_of(difference_, difference_);
  const int64_t hint = difference_.hint();
  if (hint < 0) {
    bucket.assume(-difference_ - 1);
  } else if (kind_ == Kind::AtLeastZero) {
    bucket.assume(difference_);
  } else {
    bucket.assume(hint > 0 ? difference_ - 1 : difference_);
    if (hint == 0) bucket.assume(-difference_);
  }
  return kind_ == Kind::AtLeastZero ? hint >= 0 : (hint == 0) == (kind_ == Kind::Zero);
}

Size min_of(const Size& a, const Size& b) {
  if (surely(a <= b)) return a;
  if (surely(b <= a)) return b;
  const auto [first, second] = std::minmax({a.text(), b.text()});
  return bucket_of(a, b).size_of(Factor{Factor::Kind::Minimum,
                                        fmt::format("min({},{})", first, second),
                                        {std::min(a.low(), b.low()), std::min(a.high(), b.high())},
                                        a,
                                        b});
}

Size max_of(const Size& a, const Size& b) { return -min_of(-a, -b); }

std::optional<Size> exact_quotient(const Size& a, const Size& divisor) {
  if (const auto by = divisor.constant())
    return *by > 0 && a.alignment() % *by == 0 ? std::optional(a / *by) : std::nullopt;
  if (const auto value = a.constant()) return *value == 0 ? std::optional(Size()) : std::nullopt;
  auto terms = divided(coefficients_of(a), coefficients_of(divisor));
  if (!terms) return std::nullopt;
  return bucket_of(a, divisor).size_of(std::move(*terms));
}

Size common_divisor(const Size& a, const Size& b) {
  if (a.constant() || b.constant()) return std::gcd(a.alignment(), b.alignment());
  const Size left = a / a.alignment();
  const Size right = b / b.alignment();
  const Size whole = std::gcd(a.alignment(), b.alignment());
  if (left.hint() > 0 && exact_quotient(right, left)) return whole * left;
  return right.hint() > 0 && exact_quotient(left, right) ? whole * right : whole;
}

bool fits_int32(const Size& size) {
  if (size.low() >= INT32_MIN && size.high() <= INT32_MAX) return true;
  return !size.constant() && bucket_of(size, size).assume_int32(size);
}

bool same(const Sizes& a, const Sizes& b) {
  return std::ranges::equal(a, b, [](const Size& x, const Size& y) { return surely(x == y); });
}

bool agree(const Sizes& a, const Sizes& b) {
  return std::ranges::equal(a, b, [](const Size& x, const Size& y) -> bool { return x == y; });
}

Shape hints(const Sizes& sizes) {
  Shape shape;
  for (const Size& size : sizes) shape.push_back(size.hint());
  return shape;
}

Shape pinned(const Sizes& sizes) {
  Shape shape;
  for (const Size& size : sizes) shape.push_back(size.pinned());
  return shape;
}

Shape shape_at(const Sizes& sizes, Point& point) {
  Shape shape;
  shape.reserve(sizes.size());
  for (const Size& size : sizes) shape.push_back(size.at(point));
  return shape;
}

bool is_constant(const Sizes& sizes) {
  return std::ranges::all_of(sizes, [](const Size& size) { return size.constant().has_value(); });
}

Size element_count(const Sizes& sizes) {
  if (is_constant(sizes)) return element_count(hints(sizes));  // which refuses an overflow
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies());
}

std::string to_string(const Sizes& sizes) {
  if (is_constant(sizes)) return to_string(hints(sizes));
  std::vector<std::string> texts;
  for (const Size& size : sizes) texts.push_back(size.text());
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

}  // namespace hone::compiler
