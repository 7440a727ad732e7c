#pragma once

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

struct OpenSession {
  std::vector<std::pair<std::string, Tensor>> weights;  // ONNX Runtime may keep pointers to these
  std::unique_ptr<CustomOps> custom_ops;
  Ort::Session session{nullptr};
};

/// On the CPU, narrow floats are computed in FP32 and rounded after every node.
/// Throws Ort::Exception if ONNX Runtime refuses the model.
OpenSession open_session(const Model& model, const Providers& providers,
                         const SessionRequest& request);

std::vector<UnsupportedNode> find_unsupported(const Model& model, const Providers& providers);

std::shared_ptr<Engine> make_engine(const Model& model, const Providers& providers,
                                    const BuildOptions& options, std::shared_ptr<Device> device);

}  // namespace hone::ort
