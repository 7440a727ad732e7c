#pragma once

#include <functional>
#include <string>
#include <vector>

#include "hone/precision/half/narrow.hpp"
#include "hone/verify/workload.hpp"

namespace hone {

/// Streams samples through a model and hands out the tensors inside it, one run at a time.
class Probe {
 public:
  /// Runs on `gpu` if that is given and can build the model, else on the CPU's cores.
  Probe(Workload& workload, const Model& model, std::vector<std::string> tensors,
        const Backend* gpu = nullptr);

  /// Gets the position of a tensor in the list and its values as FP32. It is called for different
  /// tensors from several threads at once.
  using Visit = std::function<void(size_t, const Tensor&, const Batch&)>;
  void stream(const std::string& label, const Samples& samples, const Visit& visit) const;
  /// The back end that runs the model.
  const std::string& backend() const { return backend_; }

 private:
  /// A part of the model, which runs after those before it.
  struct Stage {
    RunFunction run;
    std::vector<std::string> inputs;
  };

  std::vector<std::string> tensors_;
  Batching batching_;
  size_t threads_;
  std::string backend_ = "ort";
  std::vector<Stage> stages_;
};

/// The peak of every floating-point tensor in the main graph.
Peaks measure_peaks(Workload& workload, const Model& model, const Samples& samples);

}  // namespace hone
