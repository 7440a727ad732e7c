#pragma once

#include <string>

#include "hone/base/json.hpp"
#include "hone/base/precision.hpp"
#include "hone/passes/simplify.hpp"
#include "hone/precision/quantize/blocks.hpp"
#include "hone/precision/quantize/equalize.hpp"
#include "hone/precision/quantize/quantize.hpp"

namespace hone {

/// Everything that a conversion decided. The same recipe and model give the same bytes.
struct Recipe {
  Precision precision = Precision::Fp32;
  /// For 8 bits: whether the other nodes become FP16, and whether the Q/DQ nodes may too.
  bool half_rest = false;
  bool half_scales = false;
  bool half_io = false;
  Reasons keep_fp32;
  /// Nodes that are not quantised.
  Reasons keep_fp16;
  Peaks peaks;
  std::map<std::string, float> scales;
  std::map<std::string, ChannelMeans> means;
  ChannelFactors factors;
  /// For INT8 on a CPU: quantise the convolutions' results too, and use uint8 after a Relu.
  bool integer_kernels = false;
  /// For 8 bits on a GPU: run merge_convolutions() on what is then quantised.
  bool merges_convolutions = false;
  BlockOptions weights;

  bool narrows() const {
    return is_half(element_type(precision)) || (is_8bit(precision) && half_rest);
  }
};

Json to_json(const Recipe& recipe);
/// Throws Json::exception if a field is missing or of the wrong type.
Recipe recipe_from_json(const Json& json);

struct Converted {
  Model model;
  Reasons unquantized;
  Reasons wide;
};

/// The model simplified, in an opset that has the recipe's types. Recipes name its nodes.
Model prepare(const Model& source, const Recipe& recipe, const Evaluator& evaluate);
/// Whether the measured ranges make the recipe narrow other nodes than the rules alone would.
bool peaks_matter(const Model& prepared, const Recipe& recipe);

Converted apply_recipe(const Model& prepared, const Recipe& recipe);

}  // namespace hone
