#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "hone/metrics/accuracy.hpp"
#include "hone/passes/simplify.hpp"
#include "hone/runtime/backend.hpp"
#include "hone/runtime/session.hpp"

namespace hone {

using RunFunction = std::function<TensorMap(const TensorMap&)>;

/// ONNX Runtime on the CPU, computing narrow types as a GPU would.
std::shared_ptr<Backend> open_emulator(int threads = 0);
/// Without the engine's guards, as what it gives is there to be compared.
RunFunction runner(const std::shared_ptr<const Engine>& engine);
/// Folds constants on the emulator.
Evaluator constant_evaluator();

/// A copy of the model whose outputs are the named tensors of its main graph.
Model expose(const Model& model, const std::vector<std::string>& tensors);
/// Fixes every input dimension that the profiles pin to one size, and simplifies.
Model specialize(const Model& model, const std::vector<Profile>& profiles);

/// Runs both on every sample.
Accuracy compare(const std::vector<std::string>& outputs, const RunFunction& reference,
                 const RunFunction& candidate, const Samples& samples, Batching batching,
                 const AccuracyOptions& options, const std::string& label);

/// The user's model on the emulator. It remembers results, within a bound, as searches ask often.
class Reference {
 public:
  Reference(const Model& model, std::shared_ptr<Backend> emulator)
      : model_(model), emulator_(std::move(emulator)) {}

  const Model& model() const { return model_; }
  std::vector<std::string> outputs() const { return names_of(model_.outputs()); }
  /// Why the model cannot run there, if it cannot.
  std::optional<std::string> obstacle();
  TensorMap run(const TensorMap& inputs);
  /// Why the model's results change from run to run, if they do. The inputs are read only for a
  /// model that draws random numbers. The emulator gives every model the same normal and uniform
  /// noise, which so does not count if the other side has the `same_noise`.
  std::optional<std::string> chance(const std::function<TensorMap()>& read_inputs,
                                    bool same_noise = false);
  Accuracy compare(const RunFunction& candidate, const Samples& samples, Batching batching,
                   const AccuracyOptions& options, const std::string& label);

 private:
  const Model& model_;
  std::shared_ptr<Backend> emulator_;
  RunFunction run_;
  std::optional<std::string> obstacle_;
  std::map<std::string, TensorMap> remembered_;
  size_t remembered_bytes_ = 0;
};

/// Tells sets of tensors apart by names, shapes and contents.
std::string hash_tensors(const TensorMap& tensors);

}  // namespace hone
