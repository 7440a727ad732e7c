#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/base/json.hpp"
#include "hone/base/precision.hpp"
#include "hone/data/preprocess/preprocess.hpp"
#include "hone/data/seeded.hpp"
#include "hone/graph/plugins.hpp"
#include "hone/passes/folded_input.hpp"
#include "hone/passes/guards.hpp"
#include "hone/runtime/backend.hpp"
#include "hone/runtime/findings.hpp"
#include "hone/runtime/verification.hpp"

namespace hone {

/// How an engine was made and how it verified. docs/reference/formats.md describes the stored form.
struct Manifest {
  std::string hone_version;
  std::string created;  ///< UTC, in ISO 8601.
  double build_seconds = 0;
  std::string model_name;
  std::string model_hash;
  std::string backend;
  std::string backend_version;
  std::string device;  ///< Empty if it was built with no GPU, for another machine.
  Precision precision = Precision::Fp32;
  BuildOptions options;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  Domains domains;
  /// Where the profiles leave axes open: those of the shapes that the user or the data gave.
  std::vector<Profile> usual_profiles;
  uint64_t engine_size = 0;
  std::string engine_hash;
  /// Empty unless the engine went through the cache.
  std::string cache_key;
  Findings findings;
  /// What turns the model into the graph that was built.
  Json recipe;
  /// The inputs that take pixels, since their preprocessing is in the engine.
  Folds folds;
  /// The inner names are made up, and the model and the recipe are left out.
  bool anonymized = false;
  /// These are named, and never loaded for the engine's sake.
  std::vector<PluginFile> plugins;

  Verification verification;
  /// How images become the input, as far as the build knew. Absent in manifests of Hone 0.1.
  std::optional<Preprocess> preprocess;
  /// Only for a TensorRT plan. Other engines hold the graph that tells them.
  Guards guards;

  /// "verified", "unverified" or "failed".
  std::string status() const { return to_string(verification.status); }
};

Json to_json(const std::vector<Profile>& profiles);
/// Throws Json::exception if it is not what to_json gives.
std::vector<Profile> profiles_from_json(const Json& json);
Json to_json(const BuildOptions& options);
Json to_json(const Manifest& manifest);
Manifest parse_manifest(std::string_view text, const std::string& source);

}  // namespace hone
