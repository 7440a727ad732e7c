#pragma once

// Sizes that depend on data. Each becomes a further dimension of the bucket, so all that follows it
// is compiled as it would be for a free axis of an input. See Measurement.

#include <map>

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/backends/cuda/ir/program.hpp"
#include "hone/graph/model.hpp"

namespace hone::compiler {

/// The key of the measurement that the host gives for random operators: the number of the run,
/// which is 0 for frozen noise, and a number that differs from one context to another.
inline constexpr const char* kDrawKey = "draw";

class Measurer {
 public:
  /// Thrown where lowering cannot go on without the values of the last measurement.
  struct Unknown {};

  /// `known` gives the hints, as far as it has them.
  Measurer(Bucket& bucket, const Measured& known) : bucket_(bucket), known_(known) {}

  /// Of a small array. Elements that follow from shapes are not measured.
  Scalars values(const ArrayPtr& x, const std::string& node);
  /// Of one integer from 0 to `most`. Where it is not known, the hint is a `guess`, if there is
  /// one.
  Size count(const ArrayPtr& x, const std::string& node, const Size& most,
             std::optional<int64_t> guess);
  /// The outputs of a part that the host runs on these inputs. `declared` are their values in the
  /// whole model.
  Arrays run_on_host(const std::string& node, Model part, const Arrays& inputs,
                     const std::vector<const Value*>& declared);
  /// The two values of kDrawKey.
  const Sizes& draw();

  /// Of the measurement that a node takes in one of its uses.
  static std::string key_of(const std::string& node, size_t use);
  /// Counts from 0 for each node. One in a loop is lowered several times.
  size_t next_use(const std::string& node) { return counts_[node]++; }
  /// An error after a guess may be the guess's fault.
  size_t guesses() const { return guesses_; }
  const std::vector<Measurement>& measurements() const { return measurements_; }
  /// For each of those, what the host reads and what it writes.
  const std::vector<std::pair<Arrays, Arrays>>& arrays() const { return arrays_; }

 private:
  /// One element of an array, by its row-major position.
  struct Place {
    std::pair<ArrayPtr, std::string> key() const { return {array, position.text()}; }

    ArrayPtr array;
    Size position;
  };

  std::string next_key(const std::string& node);
  Scalar element(const ArrayPtr& x, const Coordinates& at, std::vector<Place>& missing) const;
  void measure(const std::vector<Place>& places, const std::string& node, const Interval& range,
               std::optional<int64_t> guess);
  Measurement& add(const std::string& key, const Arrays& read, const Shape& hints,
                   const Interval& range);

  Bucket& bucket_;
  const Measured& known_;
  std::vector<Measurement> measurements_;
  std::vector<std::pair<Arrays, Arrays>> arrays_;
  std::map<std::pair<ArrayPtr, std::string>, Scalar> measured_;
  std::map<std::string, size_t> counts_;  // by node
  size_t guesses_ = 0;
};

/// Whether an If on data computes both branches and picks between their results. That pays where
/// they are so small that it takes less time than the host's wait for the condition.
bool runs_both_branches(const Node& node);

/// Whether lowering the model may take measurements.
bool runs_in_stages(const Model& prepared);

}  // namespace hone::compiler
