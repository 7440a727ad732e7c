#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

/// A thread keeps up to this many pieces of a row in registers, and so reads the row only once.
inline constexpr int64_t kMostPieces = 8;
inline constexpr int64_t kLongestRow = 16384;

/// How the threads of a plain kernel share its work. A group is the threads that reduce one row
/// together, or else a single thread.
struct ThreadGroup {
  int64_t lanes = 1;    ///< The vector width: elements that a thread handles at once.
  int64_t members = 1;  ///< Threads that share a reduction.
  int64_t spacing = 1;  ///< How far apart those threads are.
  /// Whether the lanes run along what is reduced, and not along the results.
  bool lanes_reduce = false;
};

/// Thrown when a reduction does not fit the kernel that reads it and needs one of its own.
struct MustStore {
  ArrayPtr array;
};

/// Writes the body of one kernel. Nothing is computed or loaded twice within a scope.
class KernelWriter {
 public:
  using Body = std::function<Scalar(const Index&)>;

  explicit KernelWriter(const ThreadGroup& group) : group_(group) {}
  /// Sees through stored arrays, and reduces on the host. With `may_pin` it fixes a length or a
  /// position that varies, where it could not go on else.
  static KernelWriter for_folding(bool may_pin);

  /// The element, loaded if the array is stored.
  Scalar at(const ArrayPtr& array, const Coordinates& at);
  /// Loads nothing where `condition` is false, so `at` may lie outside the array there.
  Scalar at_if(const Scalar& condition, const ArrayPtr& array, const Coordinates& at,
               const Scalar& otherwise);
  /// The element of the parts joined along `axis`, in one load from the part that has it. Nothing
  /// unless they are many, all in memory, and alike in how the lanes lie.
  std::optional<Scalar> load_from_parts(const Arrays& parts, size_t axis, Coordinates at);
  /// Loads the constants that a pointwise array has at that place now, for at() to find later.
  void load_constants(const ArrayPtr& array, const Coordinates& at);
  /// Within the current scope, the element at that place is `value`.
  void remember(const ArrayPtr& array, const Coordinates& at, const Scalar& value) {
    scopes_.back()[key_of(array, at)] = value;
  }
  /// From here on, every element of `array` is `value`.
  void substitute(const ArrayPtr& array, const Scalar& value) {
    substitute(array, Element([value](KernelWriter&, const Coordinates&) { return value; }));
  }
  /// The same with another rule for its elements.
  void substitute(const ArrayPtr& array, const Element& rule) { substitutes_[array.get()] = rule; }
  /// An element behind a pointer that the kernel has declared, computed as `type`.
  Scalar load_from(const std::string& pointer, DType type, const Index& offset);

  /// A variable below `count` that the kernel has declared with this type.
  Index variable(const std::string& name, const Size& count, DType type);
  Scalar value(const Index& index);
  /// `position` as an index below `size`. One that lies outside is clamped.
  Index index(const Scalar& position, const Size& size);
  /// Whether 0 <= index < size.
  Scalar within(const Index& index, const Size& size);
  Scalar within(const Coordinates& at, const Sizes& shape);
  /// Trips the guard if `condition` holds for an element that is wanted.
  void trip_if(const GuardSite& guard_site, const Scalar& condition);
  /// The lines that come before all others, and declare what trip_if() uses.
  std::string alarms() const;
  /// A variable that holds the value.
  Scalar name(const Scalar& x);

  /// A loop in one thread.
  Scalar fold(Reducer reducer, DType type, const Size& length, const Body& body);
  /// The same for a length that depends on data. The body is given an int.
  Scalar fold_over(Reducer reducer, DType type, const Scalar& length,
                   const std::function<Scalar(const Scalar&)>& body);
  /// A loop that the thread group shares. Only for the rule of an array that has a Reduction.
  Scalar reduce(Reducer reducer, DType type, const Size& length, const Body& body);

  Index lane() const { return Index::variable("l", group_.lanes, kByLane); }
  /// This thread's `round`th piece of a row of `pieces`, clamped, and whether there is one.
  std::pair<Index, Scalar> piece(int64_t round, const Size& pieces);
  void line(const std::string& text);
  /// Declares a lambda, which returns the text that `body` gives.
  void lambda(const std::string& name, const std::string& parameters,
              const std::function<std::string()>& body);
  /// The same for a lambda that handles `lanes` elements at once.
  void lambda(const std::string& name, const std::string& parameters, int64_t lanes,
              const std::function<std::string()>& body);
  /// The same for one that returns a pack of `lanes` elements, each of which `element` gives.
  void pack_lambda(const std::string& name, const std::string& parameters, DType type,
                   int64_t lanes, const std::function<Scalar()>& element);
  /// Waits for the kernel before, but only just ahead of the first line that could touch memory.
  void follow_late();
  /// The name of the pointer to a stored array.
  std::string pointer(const ArrayPtr& array);

  const std::vector<std::string>& lines() const { return lines_; }
  const Arrays& reads() const { return reads_; }
  /// About how much of those `threads` threads read, with no element counted twice.
  Size bytes_read(const Size& threads) const;

 private:
  Scalar compute(const ArrayPtr& array, const Coordinates& at);
  Scalar load(const ArrayPtr& array, const Index& offset);
  void check_fits_half(const GuardSite& guard_site, const Scalar& value);
  std::string key_of(const ArrayPtr& array, const Coordinates& at) const;
  const Scalar* recall(const std::string& key) const;
  std::string fresh(char prefix) { return prefix + std::to_string(names_++); }
  /// A variable with the last of the values whose start is not negative, or else the first.
  std::string last_reached(const std::vector<std::pair<Index, std::string>>& values);
  /// Runs `body` in a scope of its own, and combines its values in a new variable.
  Scalar accumulate(Reducer reducer, DType type, const std::string& loop, bool across_lanes,
                    const std::function<Scalars()>& body);

  ThreadGroup group_;
  bool folding_ = false;
  bool may_pin_ = false;
  Scalar wanted_{1, DType::Bool};
  int loops_ = 0;
  int names_ = 0;
  std::vector<std::string> lines_;
  size_t unrolled_lines_ = 0;
  std::vector<std::unordered_map<std::string, Scalar>> scopes_{1};
  std::map<const Array*, Element> substitutes_;
  std::set<std::string> wide_variables_;
  Arrays reads_;
  std::map<size_t, std::string> alarms_;  // by the guard's place, the pointer to the flags
  Size repeats_ = 1;                      // of the current line, in one thread
  std::map<const Array*, Size> loads_;    // elements, by one thread
};

}  // namespace hone::compiler
