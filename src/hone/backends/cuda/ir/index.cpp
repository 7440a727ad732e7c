#include "hone/backends/cuda/ir/index.hpp"

#include <algorithm>
#include <numeric>

#include "hone/backends/cuda/sizes/polynomial.hpp"
#include "hone/base/hash.hpp"

namespace hone::compiler {
namespace {

// Orders factors by magnitude without looking at hints, so that a kernel's text does not vary with
// them. One that depends on more dimensions counts as larger.
std::pair<size_t, int64_t> magnitude(const Size& factor) {
  if (const auto value = factor.constant()) return {0, std::abs(*value)};
  return {factor.polynomial()->terms.begin()->first.size(), std::abs(factor.scale())};
}

// The least that the term can be, or with `sign` -1 the most.
Size extreme(const Index::Term& term, int sign) {
  const auto& [atom, factor] = term;
  if (surely(factor >= 0)) return factor * (sign > 0 ? atom->low : atom->high);
  if (surely(factor <= 0)) return factor * (sign > 0 ? atom->high : atom->low);
  return min_of(factor * atom->low * sign, factor * atom->high * sign) * sign;
}

std::shared_ptr<const Atom> divided(Atom::Kind kind, const Index& dividend, const Size& divisor) {
  const bool quotient = kind == Atom::Kind::Quotient;
  const std::string key = dividend.key() + (quotient ? "/" : "%") + divisor.text();
  return std::make_shared<const Atom>(
      Atom{.kind = kind,
           .key = "(" + (key.size() > 32 ? hash_bytes(key) : key) + ")",
           .low = quotient && divisor.constant() ? dividend.low() / divisor : 0,
           .high = quotient ? dividend.high() / divisor : divisor - 1,
           .varies = dividend.varies(),
           .dividend = dividend,
           .divisor = divisor});
}

}  // namespace

// The index is whole * step + rest, and the rest is never negative.
struct Index::Parts {
  Index whole;
  Index rest;
  Size step;

  bool exact() const { return surely(rest.high() < step); }
};

Index Index::variable(const std::string& name, const Size& size, unsigned varies) {
  if (surely(size <= 1)) return 0;
  return {std::make_shared<const Atom>(Atom{Atom::Kind::Variable, name, 0, size - 1, varies}), 1};
}

Index operator+(Index a, const Index& b) {
  a.offset_ += b.offset_;
  for (const Index::Term& term : b.terms_) {
    const auto same = std::ranges::find(a.terms_, term.atom->key,
                                        [](const Index::Term& t) -> auto& { return t.atom->key; });
    if (same == a.terms_.end()) {
      a.terms_.push_back(term);
    } else {
      same->factor += term.factor;
    }
  }
  std::erase_if(a.terms_, [](const Index::Term& term) { return surely(term.factor == 0); });
  std::ranges::sort(a.terms_, [](const Index::Term& x, const Index::Term& y) {
    const auto left = magnitude(x.factor);
    const auto right = magnitude(y.factor);
    return left != right ? left > right : x.atom->key < y.atom->key;
  });
  return a;
}

Index operator*(Index a, const Size& factor) {
  if (surely(factor == 0)) return 0;
  a.offset_ *= factor;
  for (Index::Term& term : a.terms_) term.factor *= factor;
  return a;
}

Index::Parts Index::split(const Size& divisor) const {
  Parts parts{0, offset_, divisor};
  for (const Term& term : terms_) {
    if (const auto times = exact_quotient(term.factor, divisor)) {
      parts.whole.terms_.push_back({term.atom, *times});
    } else {
      parts.rest.terms_.push_back(term);
    }
  }
  const Size least = parts.rest.low();
  if (divisor.constant() || !surely(least >= 0) || exact_quotient(least, divisor))
    parts.whole.offset_ = least / divisor;
  parts.rest.offset_ += -parts.whole.offset_ * divisor;
  return parts;
}

// In (8t + lane) / 64 the lane never matters, which dividing by 8 first brings out.
std::optional<Index::Parts> Index::split_finer(const Size& divisor) const {
  Size step = divisor;
  for (const Term& term : terms_) {
    step = common_divisor(step, term.factor);
    if (surely(step == 1)) break;
    if (surely(step == divisor)) continue;
    if (Parts parts = split(step); parts.exact()) return parts;
  }
  return std::nullopt;
}

const Atom* Index::lone_atom() const {
  return terms_.size() == 1 && surely(terms_[0].factor == 1) && surely(offset_ == 0)
             ? terms_[0].atom.get()
             : nullptr;
}

Index operator/(const Index& a, const Size& divisor) {
  const Index::Parts parts = a.split(divisor);
  if (parts.exact()) return parts.whole;
  if (const auto finer = parts.rest.split_finer(divisor))
    return parts.whole + finer->whole / (divisor / finer->step);
  if (const Atom* atom = parts.rest.lone_atom()) {
    if (atom->kind == Atom::Kind::Quotient)
      return parts.whole + atom->dividend / (atom->divisor * divisor);
    if (atom->kind == Atom::Kind::Remainder && exact_quotient(atom->divisor, divisor))
      return parts.whole + atom->dividend / divisor % (atom->divisor / divisor);
  }
  return parts.whole + Index(divided(Atom::Kind::Quotient, parts.rest, divisor), 1);
}

Index operator%(const Index& a, const Size& divisor) {
  const Index::Parts parts = a.split(divisor);
  if (parts.exact()) return parts.rest;
  if (const auto finer = parts.rest.split_finer(divisor))
    return finer->whole % (divisor / finer->step) * finer->step + finer->rest;
  const Atom* atom = parts.rest.lone_atom();
  if (atom != nullptr && atom->kind == Atom::Kind::Remainder &&
      exact_quotient(atom->divisor, divisor))
    return atom->dividend % divisor;
  return {divided(Atom::Kind::Remainder, parts.rest, divisor), 1};
}

std::optional<int64_t> Index::constant() const {
  return terms_.empty() ? offset_.constant() : std::nullopt;
}

Size Index::low() const {
  Size sum = offset_;
  for (const Term& term : terms_) sum += extreme(term, 1);
  return sum;
}

Size Index::high() const {
  Size sum = offset_;
  for (const Term& term : terms_) sum += extreme(term, -1);
  return sum;
}

unsigned Index::varies() const {
  unsigned bits = 0;
  for (const Term& term : terms_) bits |= term.atom->varies;
  return bits;
}

int64_t Index::alignment() const {
  int64_t divisor = offset_.alignment();
  for (const Term& term : terms_) divisor = std::gcd(divisor, term.factor.alignment());
  return divisor;
}

std::string Index::key() const {
  std::string text = offset_.text();
  for (const auto& [atom, factor] : terms_)
    text.append("|").append(factor.text()).append(":").append(atom->key);
  return text;
}

Index Index::joined() const {
  for (const auto& [digit, factor] : terms_) {
    if (digit->kind != Atom::Kind::Remainder) continue;
    const std::string quotient = (digit->dividend / digit->divisor).key();
    for (const auto& [next, next_factor] : terms_) {
      if (!surely(next_factor == factor * digit->divisor)) continue;
      const Index others = *this - Index(digit, factor) - Index(next, next_factor);
      if (Index(next, 1).key() == quotient) return (others + digit->dividend * factor).joined();
      if (next->kind == Atom::Kind::Remainder && next->dividend.key() == quotient) {
        const Index both = digit->dividend % (digit->divisor * next->divisor);
        // If that falls apart into two digits again, nothing is gained.
        if (both.terms_.size() == 1) return (others + both * factor).joined();
      }
    }
  }
  return *this;
}

Index flatten(const Coordinates& at, const Sizes& shape) {
  Index position;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + at[axis];
  return position.joined();
}

Coordinates unflatten(const Index& position, const Sizes& shape) {
  Coordinates at(shape.size());
  Index rest = position;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const Size size = surely(shape[axis] == 0) ? 1 : shape[axis];
    at[axis] = axis == 0 && !surely(size == 1) ? rest : rest % size;
    rest = rest / size;
  }
  return at;
}

}  // namespace hone::compiler
