#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hone/base/os/platform.hpp"
#include "hone/graph/model.hpp"
#include "hone/runtime/engine.hpp"

namespace hone {

struct BackendOptions {
  /// "auto", "tensorrt", "cuda", "ort", or "ort:" and providers in order of priority, parted by
  /// commas.
  std::string name = "auto";
  int device = 0;
  /// Open a back end that can build for other machines even if this one has no GPU.
  bool build_only = false;
  /// Allow engines that carry host code, as version-compatible TensorRT plans do.
  bool trust_engines = false;
  /// ort: threads per operator; 0 is one per core.
  int threads = 0;
  std::map<std::string, std::string> provider_options;
  /// ort on the CPU: compute Q/DQ nodes as written instead of fusing them into integer kernels.
  bool emulate = false;
  /// Nothing bounds the values of inputs, as between the parts of a partitioned model. TensorRT
  /// then counts a node whose shape they decide as unsupported.
  bool open_values = false;
  /// TensorRT's timing cache, RTX's runtime cache or cuda's tuning cache. By default a file in
  /// `cache_folder`.
  Path kernel_cache;
  /// Empty keeps nothing on disk.
  Path cache_folder;
};

/// What an engine tells of its layers when asked. Its bytes may tell more.
enum class Verbosity { None, LayerNames, Detailed };

std::string to_string(Verbosity verbosity);
Verbosity parse_verbosity(std::string_view name);

struct BuildOptions {
  std::vector<Profile> profiles;
  std::optional<uint64_t> workspace;  ///< Bytes.
  /// TensorRT: 0 to 5. ort: 0 none, 1 basic, 2 extended, 3 and above all.
  std::optional<int> optimization_level;
  bool tf32 = false;
  bool hardware_compatible = false;
  bool version_compatible = false;
  /// TensorRT for RTX: compute capabilities such as 89.
  std::vector<int> targets;
  /// cuda: how many kernels are tried for each layer, from 0 to 3.
  std::optional<int> effort;
  /// cuda: allow formulas that are close and faster. Only for an engine that will be checked.
  bool approximate = false;
  Verbosity verbosity = Verbosity::Detailed;
  /// cuda: refuse a node that has no kernel, where it would else run in ONNX Runtime on the CPU.
  bool gpu_only = false;
  /// Gives typical runs. A back end asks only if sizes in the model depend on data, and builds for
  /// theirs.
  std::function<std::vector<TensorMap>()> examples;
};

struct BackendInfo {
  std::string name;  ///< Opens this back end again; never "auto".
  std::string version;
  /// Absent if the back end is open for building only.
  std::optional<DeviceInfo> device;
  bool targets_gpu = false;
  /// Whether Q/DQ nodes may have FP16 scales.
  bool half_scales = true;
  /// Whether FP32 matmuls and convolutions may round to TF32 whatever the build options say.
  bool forces_tf32 = false;
  std::vector<std::string> providers;
  /// Whether BuildOptions::approximate means anything to it.
  bool approximates = false;
  /// Whether its engines hold no ONNX graph. Their manifests then keep what Hone needs of it, and
  /// they may use plugins that Hone knows nothing of.
  bool opaque_engines = false;
  /// Whether it runs an ONNX graph unchanged and at any shape, so that FP32 needs no build.
  bool runs_onnx_directly = false;
  /// Whether a wide range of shapes costs its engines no speed, so that an axis which the user has
  /// not bounded is left open.
  bool serves_every_shape = false;
  /// Whether its engines heed ContextOptions::frozen_noise.
  bool freezes_noise = false;
  /// Operators that it refuses in BF16, though ONNX allows them.
  std::set<std::string> lacks_bf16;
};

struct UnsupportedNode {
  std::string name;
  std::string op;
  std::string reason;
};

/// Builds and loads engines. Engines stay valid after their back end is gone.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const BackendInfo& info() const = 0;
  /// Throws ErrorCode::Unavailable if engines would build but not run here. May take a moment.
  virtual void check_runs() const {}
  virtual std::vector<UnsupportedNode> unsupported_nodes(const Model& model) const = 0;
  virtual Blob build(const Model& model, const BuildOptions& options) const = 0;
  /// `options` are those of the build, as far as they are known.
  virtual std::shared_ptr<Engine> load(const Blob& bytes, const BuildOptions& options) const = 0;
  /// Builds and loads an engine that is not to be stored.
  virtual std::shared_ptr<Engine> compile(const Model& model, const BuildOptions& options) const {
    return load(build(model, options), options);
  }
};

/// The back ends, in the order in which "auto" tries them.
std::vector<std::string> backend_names();
/// "ort" of "ort:cuda".
std::string backend_family(const std::string& name);
/// Whether the name is well formed, and a function that throws if not.
bool is_backend_name(const std::string& name);
void check_backend_name(const std::string& name);
/// Throws ErrorCode::Unavailable with the reason if it cannot work here. "auto" logs its choice.
std::shared_ptr<Backend> open_backend(const BackendOptions& options);

/// Throws if the options are those that only TensorRT has. `instead` says why none is needed.
void refuse_tensorrt_options(const BuildOptions& options, const std::string& backend,
                             const std::string& instead);
/// An error that names every node.
Error unsupported_error(const std::string& backend, const std::vector<UnsupportedNode>& nodes);

}  // namespace hone
