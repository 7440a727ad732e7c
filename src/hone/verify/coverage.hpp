#pragma once

// What a check has to run besides its samples: the shapes of the profiles, and every branch.

#include <optional>
#include <string>
#include <vector>

#include "hone/runtime/dimensions.hpp"
#include "hone/verify/reference.hpp"

namespace hone {

/// One place in a profile at which an engine is checked.
struct ShapePoint {
  /// The first that the model takes is run.
  std::vector<ShapeMap> choices;
  /// Whether the profile promises these very shapes. A model need not take all those between.
  bool promised = true;
};

/// Of each profile: the opt, least and largest shapes, the opt shapes at the least and largest
/// batch, and shapes on either side of the opt ones. With `dimensions`, they keep to its steps and
/// relations.
std::vector<ShapePoint> shape_points(const std::vector<TensorSpec>& inputs,
                                     const std::vector<Profile>& profiles,
                                     const Dimensions* dimensions = nullptr);

/// A run at these shapes, of samples that are cut or repeated along each axis to fit.
TensorMap fit_samples(const Samples& samples, const std::vector<TensorSpec>& inputs,
                      const ShapeMap& shapes);

/// Notes which branches of a model's If nodes have run.
class BranchCoverage {
 public:
  /// With `profiles`, a branch that their fixed sizes rule out does not count.
  BranchCoverage(const Model& model, const std::vector<Profile>& profiles, const Backend& emulator);

  /// Whether the model takes a branch for these inputs that it has not taken before.
  bool note(const TensorMap& inputs);
  /// Phrases that name the branches which have not run.
  std::vector<std::string> missed() const;

  /// Inputs like these that may take other branches: a flag flipped, or other signs and sizes.
  static std::vector<TensorMap> variants(const TensorMap& inputs);

 private:
  std::vector<std::string> names_;
  std::vector<bool> taken_;
  RunFunction count_;
};

}  // namespace hone
