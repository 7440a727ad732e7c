#pragma once

// From a model and the shapes of its inputs to arrays.

#include "hone/backends/cuda/ir/program.hpp"
#include "hone/backends/cuda/lower/guards.hpp"
#include "hone/backends/cuda/lower/measure.hpp"
#include "hone/graph/model.hpp"
#include "hone/runtime/backend.hpp"

namespace hone::compiler {

/// A copy in opset 13 or newer, in which operators that have no rule are expanded into those that
/// do, as far as they can be.
Model in_known_operators(const Model& model);

/// The model in the form that lower() takes, whatever the shapes. It is not valid ONNX any more.
/// With `approximate`, 16-bit GELU takes its tanh form.
struct Prepared {
  Model model;
  std::vector<std::string> approximations;
};
Prepared prepare_for_lowering(const Model& model, bool approximate);

/// The arrays of the outputs, by name. Attention, epilogues and Q/DQ nodes are fused on the way, as
/// each node's rule sees what its operands are. Errors name the node. With no `measurer`, a size
/// that depends on data is refused.
std::map<std::string, ArrayPtr> lower(const Model& prepared, const SizeMap& shapes,
                                      const Target& target, const GuardSites& guard_sites,
                                      Measurer* measurer = nullptr);

/// Of every value in the main graph. Throws as lower() does.
std::unordered_map<const Value*, Shape> value_shapes(const Model& prepared, const ShapeMap& shapes);

/// False if some node's shapes do not fit, or an output is empty. in_known_operators() is all the
/// preparation that it needs.
bool takes_shapes(const Model& prepared, const ShapeMap& shapes);

/// The contractions whose operands the graph quantises, and which `program` multiplies as floats.
std::vector<std::string> contractions_in_floats(const Model& prepared, const Program& program);
/// Throws ErrorCode::Unsupported if the model has a type that this GPU lacks.
void check_types(const Model& prepared, const Target& target, const std::string& gpu);
/// The nodes whose operator or types are missing.
std::vector<UnsupportedNode> find_gaps(const Model& prepared);
/// Those, and all that lower() refuses at guessed shapes.
std::vector<UnsupportedNode> find_unsupported(const Model& prepared);

}  // namespace hone::compiler
