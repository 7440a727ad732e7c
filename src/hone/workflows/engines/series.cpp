#include "hone/workflows/engines/series.hpp"

#include <algorithm>
#include <bit>

#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/os/file.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/runtime/cache.hpp"

namespace hone {
namespace {

constexpr std::string_view kFormat = "hone-shapes";
constexpr int kVersion = 1;
constexpr size_t kMostRecorded = 256;

// With `room`, an axis that has varied runs from 1 to a power of two, so that rebuilds stay few.
std::optional<Profile> widened(Profile profile, const ShapeMap& shapes, bool room) {
  for (auto& [name, range] : profile) {
    range.opt = shapes.at(name);
    if (range.opt.size() != range.min.size()) return std::nullopt;
    for (size_t axis = 0; axis < range.opt.size(); ++axis) {
      int64_t& least = range.min[axis] = std::min(range.min[axis], range.opt[axis]);
      int64_t& most = range.max[axis] = std::max(range.max[axis], range.opt[axis]);
      if (!room || least == most) continue;
      least = std::min<int64_t>(least, 1);
      most = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(most)));
    }
  }
  return profile;
}

bool takes_own_samples(Workload& workload) {
  if (workload.obstacle()) return true;
  try {
    for (const Samples* samples :
         {&workload.data_split().validation, &workload.data_split().test}) {
      for (size_t i = 0; i < samples->size(); ++i)
        workload.reference().run(samples->read(i).inputs);
    }
    for (const Profile& profile : workload.profiles()) {
      for (const auto corner : {&ShapeRange::opt, &ShapeRange::min, &ShapeRange::max})
        workload.reference().run(workload.seeded_run(shapes_at(profile, corner)));
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::string to_string(const Profile& profile) {
  std::string text;
  for (const auto& [name, range] : profile)
    text += fmt::format("{}'{}' {}", text.empty() ? "" : ", ", name, to_string(range));
  return text;
}

}  // namespace

bool covers(const Profile& wide, const Profile& narrow) {
  return holds(wide, shapes_at(narrow, &ShapeRange::min)) &&
         holds(wide, shapes_at(narrow, &ShapeRange::max));
}

EngineSeries::EngineSeries(Model model, Job job, std::shared_ptr<const Backend> backend)
    : model_(std::move(model)), job_(std::move(job)), backend_(std::move(backend)) {}

std::unique_ptr<Workload> EngineSeries::workload_for(
    Job& job, const Profiles& profiles, const std::optional<TensorMap>& example) const {
  const bool opens = backend_->info().serves_every_shape && profiles != job_.build.profiles;
  job.build.profiles =
      opens ? Profiles{exact_profile(shapes_at(profiles.at(0), &ShapeRange::opt))} : profiles;
  auto workload = std::make_unique<Workload>(job, model_.clone(), example);
  if (opens) workload->open_all_axes();
  return workload;
}

std::optional<Built> EngineSeries::build(const Profiles& profiles,
                                         const std::optional<TensorMap>& example,
                                         std::optional<Error>& problem) const {
  Job job = job_;
  const auto owner = workload_for(job, profiles, example);
  Workload& workload = *owner;
  Built built;
  try {
    built = build_engine(workload, job, *backend_);
  } catch (const Error& error) {
    if (workload.data_split().test.real() || example || takes_own_samples(workload)) throw;
    problem = error;
    return std::nullopt;
  }
  if (built.miss) throw Error(*built.miss);
  if (!built.engine) built.engine = load_engine(built.file, *backend_);
  if (const Verification& verification = built.manifest().verification;
      job.verify && !verification.verified())
    log_warning("the engine for {} is not verified: {}", workload.name(), verification.reason);
  return built;
}

std::optional<Built> EngineSeries::confirm(const Built& built, const TensorMap& inputs) const {
  Job job = job_;
  const bool seeded =
      built.manifest().verification.evidence == Verification::Evidence::SeededInputs;
  const auto workload = workload_for(job, built.manifest().options.profiles,
                                     seeded ? std::nullopt : std::optional(inputs));
  auto next = rebuild_if_wrong(*workload, job, *backend_, built, inputs);
  if (next && !next->engine) next->engine = load_engine(next->file, *backend_);
  return next;
}

const Node* EngineSeries::steered_node() const {
  return job_.data.data.empty() ? steered_by_inputs(model_) : nullptr;
}

std::optional<Built> EngineSeries::build_ahead(std::string& obstacle) {
  if (const Node* node = steered_node()) {
    obstacle = fmt::format("the values of its inputs steer '{}' ({})", node->name(), node->op);
    return std::nullopt;
  }
  Profiles profiles = job_.build.profiles;
  if (profiles.empty()) {
    ShapeMap shapes;
    for (const TensorSpec& input : model_.inputs()) {
      const auto shape = fixed_shape(input.dims);
      if (!shape) {
        obstacle = fmt::format("no profile gives the shape of '{}', which is {}", input.name,
                               to_string(input.dims));
        return std::nullopt;
      }
      shapes[input.name] = *shape;
    }
    profiles = {exact_profile(shapes)};
  }
  std::optional<Error> problem;
  auto built = build(profiles, std::nullopt, problem);
  if (built) latest_ = profiles[0];
  if (problem) obstacle = "it does not run on seeded inputs: " + problem->summary();
  return built;
}

// What a graph says of a tensor between two runtimes need not be true.
void EngineSeries::admit(const ShapeMap& shapes) {
  try {
    check_shapes(model_.inputs(), shapes);
  } catch (const Error& error) {
    log_info("The declared shapes of {} are set aside, as {}", job_.subject.string(),
             error.summary());
    for (Value* input : model_.graph->inputs()) input->dims.reset();
    for (Value* output : model_.graph->outputs()) output->dims.reset();
    infer_shapes(model_);
    job_.build.profiles.clear();
  }
}

std::vector<EngineSeries::Profiles> EngineSeries::candidates(const ShapeMap& shapes) const {
  const auto takes = [&](const Profile& profile) { return holds(profile, shapes); };
  std::vector<Profiles> all;
  const auto add = [&](const std::optional<Profile>& profile) {
    if (profile && std::ranges::count(all, Profiles{*profile}) == 0) all.push_back({*profile});
  };
  if (std::ranges::any_of(job_.build.profiles, takes)) all.push_back(job_.build.profiles);
  const Profiles recorded = read_record();
  if (const auto found = std::ranges::find_if(recorded, takes); found != recorded.end())
    add(*found);
  for (const bool room : {true, false}) {
    if (latest_ && !backend_->info().serves_every_shape) add(widened(*latest_, shapes, room));
  }
  add(exact_profile(shapes));
  return all;
}

Built EngineSeries::build_for(const ShapeMap& shapes,
                              const std::function<TensorMap()>& read_inputs) {
  const std::string name = job_.subject.string();
  admit(shapes);
  const std::vector<Profiles> all = candidates(shapes);
  std::optional<Error> problem;
  for (const bool seeded : {true, false}) {
    if (seeded && steered_node() != nullptr) continue;
    const auto example = seeded ? std::nullopt : std::optional(read_inputs());
    for (const Profiles& profiles : all) {
      std::optional<Built> built;
      try {
        built = build(profiles, example, problem);
      } catch (const Error& error) {
        if (&profiles == &all.back() || profiles == job_.build.profiles) throw;
        problem = error;
      }
      if (!built) {
        log_info("{} is not built for {} on {} inputs, as {}", name, to_string(profiles[0]),
                 seeded ? "seeded" : "these", problem->summary());
        continue;
      }
      const Profile& range = built->manifest().usual_profiles.empty()
                                 ? profiles[0]
                                 : built->manifest().options.profiles[0];
      // A recorded range may have been wider than what its opt shapes open to.
      if (!built->manifest().usual_profiles.empty() && !holds(range, shapes)) continue;
      if (latest_ && !built->cached) {
        log_warning("{} was built again, for {}, as its engine for {} does not take {}", name,
                    to_string(range), to_string(*latest_), to_string(exact_profile(shapes)));
      }
      latest_ = range;
      if (profiles != job_.build.profiles) extend_record(range);
      return *built;
    }
  }
  throw Error(problem.value());
}

Path EngineSeries::record_path() const {
  return EngineCache(job_.backend.cache_folder)
      .shape_record(Hasher()
                        .add(content_hash(model_))
                        .add(backend_->info().name)
                        .add(to_string(job_.convert.precision))
                        .hex());
}

EngineSeries::Profiles EngineSeries::read_record() const {
  const Path path = record_path();
  try {
    if (!is_regular_file(path)) return {};
    const Json json = parse_document(map_file(path).view(), kFormat, kVersion, path.string());
    Profiles profiles = profiles_from_json(json.at("profiles"));
    std::erase_if(profiles, [](const Profile& profile) {
      return !holds(profile, shapes_at(profile, &ShapeRange::opt));
    });
    return profiles;
  } catch (const std::exception& error) {
    log_warning("the record of shapes '{}' is of no use: {}", path.string(), error.what());
    return {};
  }
}

void EngineSeries::extend_record(const Profile& profile) const {
  const Path path = record_path();
  if (path.empty()) return;
  try {
    const FileLock lock(with_suffix(path, ".lock"));
    Profiles profiles = read_record();
    if (std::ranges::count(profiles, profile) > 0) return;
    std::erase_if(profiles, [&](const Profile& old) { return covers(profile, old); });
    profiles.insert(profiles.begin(), profile);
    profiles.resize(std::min(profiles.size(), kMostRecorded));
    Json json = new_document(kFormat, kVersion);
    json["profiles"] = to_json(profiles);
    write_file(path, to_text(json, -1) + "\n");
  } catch (const Error& error) {
    log_debug("the shapes were not recorded: {}", error.summary());
  }
}

}  // namespace hone
