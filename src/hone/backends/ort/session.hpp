#pragma once

#include <map>
#include <utility>
#include <vector>

#include "hone/backends/ort/custom_ops.hpp"
#include "hone/backends/ort/providers.hpp"

namespace hone::ort {

struct SessionRequest {
  BuildOptions build;
  /// Fail if any node would run on the CPU although another provider was asked for.
  bool strict = false;
  /// Where to write ONNX Runtime's profile; empty for none.
  Path profile_prefix;
};

using Values = std::map<std::string, Ort::Value>;

/// A model, open in ONNX Runtime. On the CPU, narrow floats are computed in FP32 and rounded after
/// every node.
///
/// It is one session, except in the emulator. There a model with many nodes or weights is a row of
/// sessions, as ONNX Runtime takes quadratic time to open a graph and copies its weights twice.
class OpenModel {
 public:
  /// Throws Ort::Exception if ONNX Runtime refuses the model.
  OpenModel(const Model& model, const Providers& providers, const SessionRequest& request);

  /// Of those outputs that are tensors and that a node writes.
  std::map<std::string, DType> output_types() const;
  /// The result holds every output of the model. Safe from several threads.
  Values run(Values inputs, const Ort::MemoryInfo& memory);
  /// The file of each session's profile.
  std::vector<Path> end_profiling();

 private:
  struct Stage {
    std::vector<std::pair<std::string, Tensor>> weights;  // ONNX Runtime may point to these
    TensorMap fed_weights;
    Ort::Session session{nullptr};
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    /// What no later stage needs.
    std::vector<std::string> spent;
  };

  void add_stage(Model model, const Providers& providers, Ort::SessionOptions options, bool feed);
  void find_spent_values(const Model& model);

  std::unique_ptr<CustomOps> custom_ops_;
  std::vector<Stage> stages_;
};

std::vector<UnsupportedNode> find_unsupported(const Model& model, const Providers& providers);

std::shared_ptr<Engine> make_engine(const Model& model, const Providers& providers,
                                    const BuildOptions& options, std::shared_ptr<Device> device);

}  // namespace hone::ort
