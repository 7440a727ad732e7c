#pragma once

// Inputs that are made up but valid, for when there is no data.

#include <map>
#include <string>
#include <vector>

#include "hone/base/tensor.hpp"
#include "hone/graph/model.hpp"

namespace hone {

/// The values that an input can take.
struct Domain {
  enum class Kind {
    Normal,   ///< Mean 0, deviation 1.
    Uniform,  ///< From `low` up to but not including `high`.
    Mask,     ///< Ones, then zeros for padding.
    Whole,    ///< As Uniform, and whole numbers even in a type of floats.
  };
  Kind kind = Kind::Normal;
  double low = 0;
  double high = 0;

  bool operator==(const Domain&) const = default;
};

using Domains = std::map<std::string, Domain>;

/// Finds out from the graph which inputs index a table, mask a sequence or must be positive.
Domains infer_domains(const Model& model);

/// A node whose sizes, axes, places or divisor come from the values of inputs, if there is one.
/// Made-up values say little of such a model, and can crash a runtime.
const Node* steered_by_inputs(const Model& model);

/// Inputs with no entry in `domains` are judged by their type and name.
TensorMap seeded_inputs(const std::vector<TensorSpec>& inputs, const ShapeMap& shapes,
                        const Domains& domains, uint64_t seed);

}  // namespace hone
