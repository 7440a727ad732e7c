#include "hone/verify/workload.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <set>
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/os/platform.hpp"
#include "hone/data/preprocess/folding.hpp"
#include "hone/data/preprocess/source.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/ops.hpp"
#include "hone/metrics/tasks/labelled.hpp"
#include "hone/passes/expand/expand.hpp"
#include "hone/passes/zero_padding.hpp"
#include "hone/runtime/engine_file.hpp"
#include "hone/verify/coverage.hpp"
#include "hone/verify/decoding.hpp"

namespace hone {
namespace {

// Every free dimension at one size, but for the batch and the channels of a folded image.
Profile trial_shapes(const std::vector<TensorSpec>& inputs, const Folds& folds,
                     const Dimensions& dimensions, int64_t size) {
  ShapeMap shapes;
  for (TensorSpec input : inputs) {
    const size_t batch = batch_axis(input, inputs).value_or(0);
    const FoldedInput* fold = find_fold(folds, input.name);
    if (fold != nullptr && is_float(input.type)) input = fold->as_values(fold->as_pixels(input));
    Shape& shape = shapes[input.name];
    for (const Dim& dim : input.dims.value_or(Dims(2))) {
      const int64_t free = shape.size() == batch ? 1 : size;
      shape.push_back(dim.fixed() ? dim.size : free);
    }
  }
  return exact_profile(dimensions.nearest(shapes));
}

// The sizes to try for what nothing else gives: the least that is likely to do, or if an engine is
// to be tuned for it, one that is usual for a picture or a sequence.
std::vector<int64_t> trial_sizes(const std::vector<TensorSpec>& inputs, Workload::Guess guess) {
  if (guess == Workload::Guess::Small) return {32, 224};
  const bool picture = std::ranges::any_of(inputs, [](const TensorSpec& input) {
    return input.dims && std::ranges::count_if(*input.dims, std::not_fn(&Dim::fixed)) > 1 &&
           input.dims->size() == 4 && std::ranges::any_of(*input.dims, [](const Dim& dim) {
             return dim.size == 3 || dim.size == 1;
           });
  });
  return {picture ? 224 : 128, 32};
}

// What a fused operator does with an input shows once it is spelled out.
Domains input_domains(const Model& model) {
  Model plain = model.clone();
  try {
    expand_contrib_operators(plain);
  } catch (const Error& error) {
    log_debug("the model cannot be expanded: {}", error.summary());
    return infer_domains(model);
  }
  return infer_domains(plain);
}

void hash_labels(const AccuracyOptions& options, Hasher& hasher) {
  const LabelSource labels = options.label_source();
  if (options.hint.vocabulary && !labels.empty())
    hasher.add(fmt::format("{}", *options.hint.vocabulary));
  if (labels.memory) {
    hasher.add(fmt::format("{}", *labels.memory));
    return;
  }
  const Path& path = labels.path;
  if (path.empty()) return;
  if (!std::filesystem::is_directory(path)) {
    hasher.add(read_file(path, "labels file").view());
    return;
  }
  std::vector<Path> entries(std::filesystem::recursive_directory_iterator(path), {});
  std::ranges::sort(entries);
  for (const Path& entry : entries) {
    hasher.add(entry.lexically_relative(path).string());
    // In class folders, the files are the samples.
    if (entry.extension() == ".txt" ||
        (takes_dense_labels(options.hint.task) && is_regular_file(entry)))
      hasher.add(map_file(entry).view());
  }
}

}  // namespace

Model load_source(const Path& path) {
  if (is_engine_file(path)) {
    throw bad_input(
        fmt::format("'{}' is an engine, and this command needs an ONNX model", path.string()),
        "give the model that it was built from");
  }
  return load_model(path);
}

Model load_source(const Job& job) {
  Model model = load_source(job.subject);
  pin_inputs(model, job.pins);
  if (!job.zero_padding.empty()) zero_padding(model, job.zero_padding);
  return model;
}

Preprocess job_preprocess(const Job& job, const Model& model) {
  // What was folded has a record of its own.
  if (!folds_of(model).empty()) return job.data.preprocess;
  return completed(job.data.preprocess, preprocess_of(model, job.subject), job.subject);
}

Folds job_folds(const Job& job, const Model& model) {
  const ConvertOptions& options = job.convert;
  if (options.fold_preprocess)
    return plan_folds(model, job_preprocess(job, model), options.fold_inputs);
  if (!options.fold_inputs.empty())
    throw bad_input(fmt::format("{} is for {}, which is not given", "fold_input"_option,
                                "fold_preprocess"_option),
                    "add it");
  return folds_of(model);
}

std::vector<Profile> job_profiles(const Job& job, const std::vector<TensorSpec>& inputs,
                                  Profile seen, const Dimensions* dimensions) {
  if (!job.build.profiles.empty()) return job.build.profiles;
  if (!job.batch) return resolve_profiles(inputs, job.shapes, seen, dimensions);
  for (const TensorSpec& input : inputs) {
    const auto axis = batch_axis(input, inputs);
    if (!axis) continue;
    if (const Dim& dim = input.dims.value()[*axis]; dim.fixed() && dim.size != *job.batch) {
      throw bad_input(
          fmt::format("the input '{}' has a fixed batch of {}, not {}", input.name, dim.size,
                      *job.batch),
          fmt::format("leave out {}, or export or build with a free batch axis", "batch"_option));
    }
    // Its other free sizes are left open where they come after the batch.
    const Shape ones(*axis + 1, 1);
    ShapeRange& range = seen.try_emplace(input.name, ShapeRange{ones, ones, ones}).first->second;
    range.min[*axis] = range.opt[*axis] = range.max[*axis] = *job.batch;
  }
  return resolve_profiles(inputs, job.shapes, seen, dimensions);
}

Workload::Workload(const Job& job, const Profile& seen, Guess guess)
    : Workload(job, load_source(job), seen, guess) {}

Workload::Workload(const Job& job, Model model, const std::optional<TensorMap>& example)
    : Workload(job, std::move(model), {}, Guess::None) {
  if (!example || !data_.samples.empty() || !calibration_.samples.empty()) return;
  Samples one = samples_from({*example}, model_.inputs(), false);
  one.identify({hash_tensors(*example)});
  split_ = {one, one, one};
  data_name_ = "the inputs of one run";
}

Workload::Workload(const Job& job, Model model, const Profile& seen, Guess guess)
    : job_(job),
      model_(std::move(model)),
      name_(job.subject.filename().string()),
      hash_(content_hash(model_)),
      domains_(input_domains(model_)),
      folds_(job_folds(job, model_)),
      emulator_(open_emulator(job.backend.threads)),
      reference_(model_, emulator_) {
  job_.data.preprocess = job_preprocess(job, model_);
  read_graph(model_, job_.data.accuracy, job.subject);
  const DataOptions& data = job.data;
  if (data.data.empty() && !data.accuracy.labels.empty())
    throw bad_input(
        fmt::format("{} describes {}, which is not given", "labels"_option, "data"_option),
        fmt::format("add {}", "data"_option));
  if (data.data.empty() && data.calibration_data.empty() && job.convert.budget.max_drop) {
    throw bad_input(
        fmt::format("{} is measured on real samples, and there are none", "max_drop"_option),
        fmt::format("add {}, or use {} or {}", "data"_option, "min_cosine"_option,
                    "max_error"_option));
  }
  const auto is_fixed = [](const TensorSpec& input) { return fixed_shape(input.dims).has_value(); };
  takes_ = std::ranges::all_of(model_.inputs(), is_fixed) ? ShapeCheck() : shape_check(model_);
  dimensions_ = find_dimensions(model_.inputs(), takes_);
  resolve_shapes(folding().reversed()(seen), guess);
  fit_profiles_to_steps();
  // Samples that no pixels give could not judge the result; say so before the work, not after.
  const Samples& judges = (data_.samples.empty() ? calibration_ : data_).samples;
  if (job.convert.fold_preprocess && job.verify && !judges.empty())
    folding()(judges.read(0).inputs);
}

void Workload::resolve_shapes(const Profile& seen, Guess guess) {
  const std::vector<TensorSpec> inputs = model_.inputs();
  const bool has_data = !job_.data.data.empty() || !job_.data.calibration_data.empty();
  try {
    profiles_ = job_profiles(job_, inputs, seen, &dimensions_);
  } catch (const Error&) {
    if (!has_data && guess == Guess::None)
      throw;  // else it is tried again below, with more to go by
  }
  if (has_data) read_data();
  if (!profiles_.empty()) return;
  if (has_data) {
    const Profile& shown = (data_.samples.empty() ? calibration_ : data_).seen;
    profiles_ = job_profiles(job_, inputs, shown, &dimensions_);
    for (const auto& [name, range] : profiles_[0])
      log_info("Shape of '{}', from the data: {}", name, to_string(range));
    return;
  }
  for (const int64_t size : trial_sizes(inputs, guess)) {
    profiles_ =
        job_profiles(job_, inputs, trial_shapes(inputs, folds_, dimensions_, size), &dimensions_);
    try {
      if (!reference_.obstacle())
        reference_.run(
            seeded_inputs(inputs, shapes_at(profiles_[0], &ShapeRange::opt), domains_, 0));
      shape_obstacle_.reset();
      return;
    } catch (const Error& error) {
      shape_obstacle_ =
          fmt::format("the model does not run at guessed shapes, so give {} or {} ({})",
                      "shape"_option, "data"_option, error.summary());
    }
  }
}

// A range may be given in round numbers that the model does not take, such as 100 to 1000 for a
// side that must be a multiple of 32.
void Workload::fit_profiles_to_steps() {
  if (!job_.build.profiles.empty() || dimensions_.free.empty()) return;
  for (Profile& profile : profiles_) {
    Profile fitted = profile;
    for (const auto corner : {&ShapeRange::min, &ShapeRange::opt, &ShapeRange::max}) {
      const ShapeMap given = shapes_at(profile, corner);
      const ShapeMap near = dimensions_.within(profile).nearest(given);
      if (near == given || !holds(profile, near) || takes_(given) || !takes_(near)) continue;
      log_info("The model does not take {}, so the profile has {} in its place", shapes_text(given),
               shapes_text(near));
      for (const auto& [name, shape] : near) fitted.at(name).*corner = shape;
    }
    if (holds(fitted, shapes_at(fitted, &ShapeRange::opt))) profile = fitted;
  }
}

void Workload::open_all_axes() {
  const ShapeMap example = shapes_at(profiles_.at(0), &ShapeRange::opt);
  if (takes_) dimensions_ = find_dimensions(model_.inputs(), takes_, example);
  open_profiles_.clear();
  for (const Profile& profile : profiles_) open_profiles_.push_back(opened(profile, dimensions_));
}

void Workload::open_unbounded_axes() {
  if (!job_.build.profiles.empty()) return;
  open_all_axes();
  // What the job says goes before the fallback. Only what that leaves open is taken over.
  const std::vector<Profile> stated =
      job_profiles(job_, model_.inputs(), open_profiles_[0], &dimensions_);
  const std::vector<Profile> usual =
      job_profiles(job_, model_.inputs(), profiles_[0], &dimensions_);
  open_profiles_ = profiles_;
  for (size_t i = 0; i < profiles_.size(); ++i) {
    for (auto& [name, range] : open_profiles_[i]) {
      for (const auto corner : {&ShapeRange::min, &ShapeRange::max}) {
        for (size_t axis = 0; axis < range.opt.size(); ++axis) {
          const int64_t size = (stated[i].at(name).*corner)[axis];
          if (size != (usual[i].at(name).*corner)[axis]) (range.*corner)[axis] = size;
        }
      }
    }
  }
}

size_t Workload::threads() const {
  return job_.backend.threads > 0 ? static_cast<size_t>(job_.backend.threads) : core_count();
}

bool Workload::opens_axes_for(const BackendInfo& backend) const {
  return backend.serves_every_shape && !open_profiles_.empty() && open_profiles_ != profiles_;
}

void Workload::read_data() {
  const DataOptions& options = job_.data;
  const auto open = [&](const SampleSource& source, bool finite) {
    if (source.empty()) return DataSurvey();
    const auto form = DecoderForm::find(model_.inputs(), model_.outputs(), &model_);
    std::vector<TensorSpec> inputs = form ? form->inputs : model_.inputs();
    if (form && form->slots && holds_texts(source) && !reference_.obstacle())
      inputs = {find_input(inputs, form->ids)};
    const Samples samples = open_data(source, inputs, profiles_, options.preprocess, folds_)
                                .kept(job_.kept_sample_bytes);
    if (!form || !holds_texts(source) || reference_.obstacle()) return survey(samples, finite);
    const auto run = [this](const TensorMap& inputs) { return reference_.run(inputs); };
    constexpr size_t kMostPastBytes = 128 << 20;  // each takes a run of the reference to make
    DataSurvey found =
        survey(with_pasts(samples, *form, run, profiles_).kept(kMostPastBytes), finite);
    found.seen = decoding_profile(*form, found.seen);
    return found;
  };
  const bool strict = job_.convert.quantizes();
  calibration_ = open(options.calibration_source(), strict);
  data_ = open(options.source(), strict && calibration_.samples.empty());
  data_name_ = (options.data.empty() ? options.calibration_data : options.data).string();
  check_labels(options.accuracy, data_.rows);
}

TensorMap Workload::first_batch() {
  const Batching batching = engine_batching();
  TensorMap first;
  data_split()
      .test.where([&](size_t i) { return i < std::max<size_t>(batching.most, 1); })
      .for_each_batch("Reading samples", batching, [&](const Batch& batch) {
        first.insert(batch.inputs.begin(), batch.inputs.end());
      });
  return first;
}

bool Workload::reads_images() const {
  return std::ranges::any_of(
      std::array{job_.data.source(), job_.data.calibration_source()},
      [](const SampleSource& source) { return !source.empty() && holds_images(source); });
}

TensorMap Workload::seeded_run(const ShapeMap& shapes) const {
  constexpr uint64_t kUnusedSeed = 100;
  return seeded_samples(model_.inputs(), domains_, {shapes}, job_.data.seed * 1000 + kUnusedSeed,
                        folds_)
      .read(0)
      .inputs;
}

TensorMap Workload::typical_run() {
  const ShapeMap shapes = shapes_at(profiles_.at(0), &ShapeRange::opt);
  return folding()(fit_samples(data_split().test, model_.inputs(), shapes));
}

std::vector<TensorMap> Workload::mixed_runs() {
  if (!data_split().test.real()) return {};
  const std::vector<TensorSpec> inputs = model_.inputs();
  const Samples samples = data_split().test.spread(32);
  std::vector<TensorMap> runs;
  std::set<ShapeMap> distinct;
  for (size_t i = 0; i < samples.size(); ++i) {
    ShapeMap shapes = shapes_of(samples.read(i).inputs);
    for (const TensorSpec& input : inputs) {
      if (const auto axis = batch_axis(input, inputs))
        shapes.at(input.name).at(*axis) = profiles_[0].at(input.name).opt.at(*axis);
    }
    if (!holds(profiles_[0], shapes)) continue;
    distinct.insert(shapes);
    runs.push_back(folding()(
        fit_samples(samples.where([=](size_t other) { return other == i; }), inputs, shapes)));
  }
  return distinct.size() > 1 ? runs : std::vector<TensorMap>();
}

void Workload::learn_from(const TensorMap& inputs) {
  data_split();
  split_->runs.push_back(inputs);
  if (!split_->validation.real())
    split_->validation = samples_from(split_->runs, model_.inputs(), false);
}

Profile Workload::calibration_shapes() {
  const Samples& samples = data_split().calibration;
  return samples.real() ? at_fixed_batch((calibration_.samples.empty() ? data_ : calibration_).seen)
                        : shapes_of_runs(samples);
}

Profile Workload::shapes_of_runs(const Samples& samples) const {
  return at_fixed_batch(survey(samples, false).seen);
}

Profile Workload::at_fixed_batch(Profile shapes) const {
  const std::vector<TensorSpec> inputs = model_.inputs();
  for (const TensorSpec& input : inputs) {
    const auto axis = batch_axis(input, inputs);
    if (!axis || !input.dims.value()[*axis].fixed()) continue;
    ShapeRange& range = shapes.at(input.name);
    range.min[*axis] = range.opt[*axis] = range.max[*axis] = input.dims.value()[*axis].size;
  }
  return shapes;
}

const DataSplit& Workload::data_split() {
  if (split_) return *split_;
  if (data_.samples.empty() && calibration_.samples.empty()) {
    return split_.emplace(
        seeded_split(model_.inputs(), domains_, profiles_, job_.data.seed, folds_));
  }
  return split_.emplace(
      split_data(data_, calibration_, job_, job_.convert.quantizes() && !has_quantization(model_)));
}

std::string Workload::fingerprint() const {
  Hasher hasher;
  hasher.add(data_.fingerprint).add(calibration_.fingerprint).add(std::to_string(job_.data.seed));
  hasher.add(job_.convert.quantizes() ? "split" : "");
  hash_labels(job_.data.accuracy, hasher);
  for (size_t i = 0; split_ && i < split_->runs.size(); ++i)
    hasher.add(hash_tensors(split_->runs[i]));
  return hasher.hex();
}

std::optional<std::string> Workload::obstacle() {
  return shape_obstacle_ ? shape_obstacle_ : reference_.obstacle();
}

std::optional<std::string> Workload::check_obstacle(bool same_noise) {
  if (auto reason = obstacle()) return reason;
  return reference_.chance([this] { return first_batch(); }, same_noise);
}

Batching Workload::engine_batching() const {
  const bool seeded = data_.samples.empty() && calibration_.samples.empty();
  return seeded ? Batching() : batching_for(model_.inputs(), profiles_);
}

Precision Workload::coarsest(Precision asked) const {
  if (is_8bit(asked)) return asked;
  if (has_quantization(model_)) return Precision::Int8;
  for (const Node* node : model_.graph->all_nodes()) {
    const DType type = node->output() != nullptr ? node->output()->type : DType::Undefined;
    if (type == DType::BFloat16) return Precision::Bf16;
    if (type == DType::Float16 && asked == Precision::Fp32) asked = Precision::Fp16;
  }
  return asked;
}

}  // namespace hone
