#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "hone/workflows/engines/build_engine.hpp"

namespace hone {

/// Builds engines for a model whose shapes show only as it runs, each for a wider range than the
/// last; on a back end that serves every shape, the first has the whole range. The cache records
/// the ranges, so that a later start builds nothing. For one thread.
class EngineSeries {
 public:
  /// The job's profiles, if it has any, are those that the user stated.
  EngineSeries(Model model, Job job, std::shared_ptr<const Backend> backend);

  const Model& model() const { return model_; }
  /// An engine that needs no run to be made. Throws where the fault is not in seeded inputs; else
  /// the reason goes to `obstacle`.
  std::optional<Built> build_ahead(std::string& obstacle);
  /// An engine that takes these shapes. The run's inputs are read only if seeded ones will not do.
  Built build_for(const ShapeMap& shapes, const std::function<TensorMap()>& read_inputs);

  /// Checks an engine on the inputs of a real run. If it gets them wrong, returns one that does
  /// not, or throws.
  std::optional<Built> confirm(const Built& built, const TensorMap& inputs) const;

 private:
  using Profiles = std::vector<Profile>;

  /// On a back end that serves every shape, profiles that the user did not state are left open.
  std::unique_ptr<Workload> workload_for(Job& job, const Profiles& profiles,
                                         const std::optional<TensorMap>& example) const;
  /// Nothing if it failed for want of inputs that the model takes, with the error in `problem`.
  std::optional<Built> build(const Profiles& profiles, const std::optional<TensorMap>& example,
                             std::optional<Error>& problem) const;
  /// A node for whose sake seeded inputs may not be tried, or null.
  const Node* steered_node() const;
  std::vector<Profiles> candidates(const ShapeMap& shapes) const;
  void admit(const ShapeMap& shapes);
  Path record_path() const;
  Profiles read_record() const;
  void extend_record(const Profile& profile) const;

  Model model_;
  Job job_;
  std::shared_ptr<const Backend> backend_;
  std::optional<Profile> latest_;
};

bool covers(const Profile& wide, const Profile& narrow);

}  // namespace hone
