#pragma once

#include "hone/provider/import.hpp"
#include "hone/provider/part.hpp"
#include "hone/provider/settings.hpp"

namespace hone::provider {

/// Where a session runs.
struct Placement {
  /// Null on the CPU.
  std::shared_ptr<Gpu> gpu;
  /// Why no GPU was offered, if none was.
  std::string no_gpu;

  std::string device_name() const { return gpu ? gpu->device->info().name : "CPU"; }
  /// Never a back end for another kind of device. Throws with the reason.
  std::shared_ptr<Backend> open(BackendOptions options) const;
};

/// The provider of one session.
///
/// ONNX Runtime ignores a failure of GetCapability, and its Python package runs the model on the
/// CPU if a provider cannot be created. So an error waits for Compile, which alone can stop a
/// session.
class Provider final : public OrtEp {
 public:
  Provider(Placement placement, size_t device_count, const Config& config, const OrtLogger* logger);

 private:
  void serve_runs();
  void configure(size_t device_count, const Config& config);
  const std::shared_ptr<Backend>& backend();

  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support);
  std::vector<std::vector<const OrtNode*>> choose_groups(Ort::ConstGraph graph);
  void compile(std::span<const OrtGraph*> graphs, const OrtNode** fused, OrtNodeComputeInfo** infos,
               OrtNode** context_nodes);
  std::unique_ptr<Part> load_part(const Node& node, Ort::ConstNode fused, const Path& model_path);
  std::unique_ptr<Part> build_part(Model model, Ort::ConstNode fused, const Path& model_path,
                                   Ort::Node& context_node);
  EngineFile unbuilt_context(const EngineSeries& series, const Job& job,
                             const std::string& obstacle);

  Placement placement_;
  const OrtLogger* logger_;
  Settings settings_;
  std::shared_ptr<Sharing> sharing_ = std::make_shared<Sharing>();
  std::optional<Error> problem_;
  std::shared_ptr<Backend> backend_;
  /// Of the main graph, once it has been seen.
  std::optional<std::vector<TensorSpec>> inputs_;
  bool has_contexts_ = false;
  size_t parts_ = 0;
  std::string compatibility_;
};

/// What a context model records of the machine that it was made on.
std::string compatibility_of(const BackendInfo& backend);

}  // namespace hone::provider
