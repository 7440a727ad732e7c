#pragma once

// Integer arithmetic on positions. It simplifies as it goes, so a chain of reshapes and transposes
// that ends where it began costs nothing, and a kernel can tell which loads are contiguous.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hone/backends/cuda/sizes/size.hpp"
#include "hone/base/shape.hpp"

namespace hone::compiler {

/// Bits that say what a value differs by within one kernel.
enum Variation : unsigned {
  kByLane = 1,    ///< Among the elements that one thread handles at once.
  kByMember = 2,  ///< Among the threads that share a reduction.
};

struct Atom;

/// A size plus multiples of atoms. None of its arithmetic adds a condition to the bucket.
class Index {
 public:
  struct Term {
    std::shared_ptr<const Atom> atom;
    Size factor;
  };

  Index(int64_t constant = 0) : offset_(constant) {}
  Index(const Size& size) : offset_(size) {}
  /// A name in the kernel's text whose value lies in [0, size).
  static Index variable(const std::string& name, const Size& size, unsigned varies = 0);

  friend Index operator+(Index a, const Index& b);
  friend Index operator*(Index a, const Size& factor);
  friend Index operator-(const Index& a, const Index& b) { return a + b * -1; }
  /// These round down, also below zero.
  friend Index operator/(const Index& a, const Size& divisor);
  friend Index operator%(const Index& a, const Size& divisor);

  const std::vector<Term>& terms() const { return terms_; }
  const Size& offset() const { return offset_; }
  std::optional<int64_t> constant() const;
  Size low() const;
  Size high() const;
  unsigned varies() const;
  /// The largest number that is known to divide every value; 0 for zero.
  int64_t alignment() const;
  /// The same for equal expressions only.
  std::string key() const;
  /// With the digits of one number joined again: x / 4 * 4 + x % 4 becomes x.
  Index joined() const;

 private:
  Index(std::shared_ptr<const Atom> atom, const Size& factor) : terms_{{std::move(atom), factor}} {}
  struct Parts;
  Parts split(const Size& divisor) const;
  std::optional<Parts> split_finer(const Size& divisor) const;
  const Atom* lone_atom() const;

  std::vector<Term> terms_;  // largest factor first
  Size offset_;
};

struct Atom {
  enum class Kind { Variable, Quotient, Remainder };

  Kind kind;
  std::string key;  ///< A variable's name.
  Size low;
  Size high;
  unsigned varies = 0;
  Index dividend;  ///< Never negative.
  Size divisor = 1;
};

using Coordinates = std::vector<Index>;

/// The row-major position of `at`, and back.
Index flatten(const Coordinates& at, const Sizes& shape);
Coordinates unflatten(const Index& position, const Sizes& shape);

}  // namespace hone::compiler
