#pragma once

// What `run`, `benchmark` and `accuracy` work on: an engine file, or a model that is built first.

#include "hone/workflows/engines/build_engine.hpp"

namespace hone {

/// An engine that is ready to run, from a file or from a model.
struct Subject {
  std::shared_ptr<Backend> backend;
  std::shared_ptr<Engine> engine;
  std::optional<Manifest> manifest;
  Domains domains;
  /// The shapes to use where a command is given none. Open axes end where the engine's check did.
  std::vector<Profile> profiles;
  Folds folds;
  /// The job's image options, completed from the model or the manifest.
  Preprocess preprocess;
  /// Loads the engine once more. Only a subject that was opened with `before_load` has it.
  std::function<std::shared_ptr<Engine>()> reload;
};

/// What a subject takes.
struct Intake {
  std::vector<TensorSpec> inputs;
  Folds folds;
  Preprocess preprocess;
};

/// Opens the back end that the file needs. An ort engine may move to other providers.
std::shared_ptr<Backend> backend_for(const EngineFile& file, BackendOptions options);
/// A model is built first, with `seen` for the shapes that the job leaves open. Throws if its
/// check fails. `before_load` is called when all that the build needed is freed.
Subject open_subject(const Job& job, const Profile& seen = {},
                     const std::function<void(const Backend&)>& before_load = {});
/// The same for one run. A model is built so that it gets these inputs right.
Subject open_subject_for(const Job& job, const TensorMap& inputs);

/// The job's shapes, or else those that the engine is tuned for.
ShapeMap wanted_shapes(const Job& job, const Subject& subject);
/// The inputs of a model or an engine, without building anything.
std::vector<TensorSpec> subject_inputs(const Job& job);
/// The same, with what is folded into them.
Intake subject_intake(const Job& job);
/// What reports say of a subject.
struct SubjectInfo {
  Path path;
  BackendInfo backend;
  std::string device;
  std::optional<Manifest> manifest;
  std::vector<std::string> folded_inputs;
};

/// Warns if the subject is fit for timing only.
SubjectInfo describe(const Subject& subject, const Path& path);
/// The specs, with the shapes that the tensors have.
std::vector<TensorSpec> with_shapes(std::vector<TensorSpec> specs, const TensorMap& tensors);

}  // namespace hone
