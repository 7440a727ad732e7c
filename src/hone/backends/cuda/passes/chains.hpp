#pragma once

// Who reads each array, for the passes that fuse a chain of them into one kernel.

#include <map>
#include <set>

#include "hone/backends/cuda/ir/array.hpp"

namespace hone::compiler {

class Chains {
 public:
  explicit Chains(const Arrays& outputs);

  const ArrayPtr& owner(const Array* array) const { return owners_.at(array); }
  bool is_output(const Array* array) const { return readers_.at(array).contains(nullptr); }
  /// Null for an output, and where there are several.
  ArrayPtr only_reader(const Array* array) const;
  /// `first`, and the pointwise arrays that alone read it, and then each other.
  std::vector<const Array*> from(const Array* first) const;

 private:
  std::map<const Array*, ArrayPtr> owners_;
  std::map<const Array*, std::set<const Array*>> readers_;
};

}  // namespace hone::compiler
