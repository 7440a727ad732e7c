#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hone/runtime/dimensions.hpp"
#include "hone/verify/data_split.hpp"
#include "hone/verify/reference.hpp"
#include "hone/verify/refolding.hpp"

namespace hone {

/// One model with its shapes, its data and its reference, shared by all the work of a job.
class Workload {
 public:
  /// What a free dimension gets that nothing gives a size for: an error, a small trial size, or a
  /// size that is worth tuning for.
  enum class Guess { None, Small, Usual };

  /// `seen` gives sizes for what the job leaves open, as the engine would take them.
  explicit Workload(const Job& job, const Profile& seen = {}, Guess guess = Guess::None);
  /// For a model in memory, which the job's subject only names. If there is an `example`, it stands
  /// in for the seeded inputs.
  Workload(const Job& job, Model model, const std::optional<TensorMap>& example = std::nullopt);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  const Model& model() const { return model_; }
  const std::string& name() const { return name_; }
  const std::string& hash() const { return hash_; }
  const std::vector<Profile>& profiles() const { return profiles_; }
  const Dimensions& dimensions() const { return dimensions_; }
  /// From now on, a back end that serves every shape gets profiles that leave open the free axes
  /// which the job does not bound, or with the second function all free axes.
  void open_unbounded_axes();
  void open_all_axes();
  /// Whether that has happened for this back end, and the profiles of its engines.
  bool opens_axes_for(const BackendInfo& backend) const;
  const std::vector<Profile>& profiles_for(const BackendInfo& backend) const {
    return opens_axes_for(backend) ? open_profiles_ : profiles_;
  }
  const Domains& domains() const { return domains_; }
  /// The folded inputs of what the job makes: the model's own, or those that the job asks for.
  const Folds& folds() const { return folds_; }
  /// From the model's inputs, in which the workload keeps shapes and samples, to the engine's.
  Refolding folding() const { return {folds_of(model_), folds_}; }
  /// The job's image options, completed from the model.
  const Preprocess& preprocess() const { return job_.data.preprocess; }
  bool reads_images() const;

  const Backend& emulator() const { return *emulator_; }
  Reference& reference() { return reference_; }
  const AccuracyOptions& accuracy_options() const { return job_.data.accuracy; }
  /// Those asked for, or else one for each core.
  size_t threads() const;

  /// Divided for 8 bits if the job that made the workload calibrates.
  const DataSplit& data_split();
  /// Adds the inputs of a run that an engine got wrong, so that the next conversion learns from it.
  void learn_from(const TensorMap& inputs);
  /// The samples that scales are measured on, before any are set aside, and whether they were given
  /// apart from those to judge by.
  const Samples& calibration_source() const {
    return (has_calibration_data() ? calibration_ : data_).samples;
  }
  bool has_calibration_data() const { return !calibration_.samples.empty(); }
  /// Where the samples to judge by come from, in words.
  const std::string& data_name() const { return data_name_; }
  /// Changes with the contents of the data and the labels.
  std::string fingerprint() const;
  /// Why the reference cannot run, if it cannot.
  std::optional<std::string> obstacle();
  /// Why nothing can be compared with the reference: an obstacle, or results that are random.
  /// With `same_noise`, the other side runs on the emulator too.
  std::optional<std::string> check_obstacle(bool same_noise = false);

  /// For the engine, and for models that keep their free dimensions.
  Batching engine_batching() const;
  Batching model_batching() const { return batching_for(model_.inputs(), {}); }
  /// The first run that an engine is judged on.
  TensorMap first_batch();
  TensorMap seeded_run(const ShapeMap& shapes) const;
  /// Inputs for an engine at its first opt shapes: made of the samples, if there are any.
  TensorMap typical_run();
  /// If the samples differ in shape: runs at the opt batch that have the shapes of up to 32 of
  /// them, spread over the data. Else none.
  std::vector<TensorMap> mixed_runs();
  /// The shapes of the runs that calibrate.
  Profile calibration_shapes();
  /// The same for any samples, which it reads.
  Profile shapes_of_runs(const Samples& samples) const;

  /// The precision whose tolerance applies: that asked for, or the model's own if it is coarser.
  Precision coarsest(Precision asked) const;

 private:
  Workload(const Job& job, Model model, const Profile& seen, Guess guess);

  Profile at_fixed_batch(Profile shapes) const;
  void read_data();
  void fit_profiles_to_steps();
  void resolve_shapes(const Profile& seen, Guess guess);

  Job job_;
  Model model_;
  std::string name_;
  std::string hash_;
  Domains domains_;
  Folds folds_;
  std::shared_ptr<Backend> emulator_;
  Reference reference_;
  ShapeCheck takes_;
  Dimensions dimensions_;
  std::vector<Profile> profiles_, open_profiles_;
  DataSurvey data_;
  DataSurvey calibration_;
  std::string data_name_ = "seeded inputs";
  std::optional<DataSplit> split_;
  std::optional<std::string> shape_obstacle_;
};

/// Loads a model, and says so if the file is an engine.
Model load_source(const Path& path);
/// The same for the job's model, with its inputs pinned.
Model load_source(const Job& job);

/// The job's image options, with what the model calls for where they are silent.
Preprocess job_preprocess(const Job& job, const Model& model);
/// The folded inputs of what the job makes from `model`.
Folds job_folds(const Job& job, const Model& model);
/// The job's profiles for these inputs.
std::vector<Profile> job_profiles(const Job& job, const std::vector<TensorSpec>& inputs,
                                  Profile seen = {}, const Dimensions* dimensions = nullptr);

}  // namespace hone
