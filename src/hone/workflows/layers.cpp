#include "hone/workflows/layers.hpp"

#include <algorithm>

#include "hone/base/log.hpp"
#include "hone/workflows/bisect.hpp"

namespace hone {

void check_profiles_layers(const std::optional<Manifest>& manifest) {
  if (!manifest || manifest->options.verbosity != Verbosity::None) return;
  throw bad_input("the engine was built with --profiling-verbosity none, so it names no layers",
                  "leave out --profile, or build it with layer-names");
}

Json layer_times(const std::shared_ptr<const Engine>& engine, const TensorMap& inputs) {
  constexpr int kRuns = 20;
  Session session(engine);
  session.run(inputs);
  std::vector<LayerTime> times = session.context().profile(session.stream(), kRuns);
  std::ranges::stable_sort(times, std::greater(), &LayerTime::milliseconds);
  double total = 0;
  for (const LayerTime& time : times) total += time.milliseconds;
  Json table = Json::array();
  for (const LayerTime& time : times) {
    Json row{{"time_ms", time.milliseconds},
             {"share_percent", total > 0 ? 100 * time.milliseconds / total : 0}};
    if (time.memory_floor && time.arithmetic_floor) {
      const double floor = std::max(*time.memory_floor, *time.arithmetic_floor);
      row.update(Json{{"floor_ms", floor},
                      {"above_floor_ms", time.milliseconds - floor},
                      {"bound_by", *time.memory_floor < floor ? "arithmetic" : "memory"}});
    }
    row["name"] = time.name;
    table.push_back(std::move(row));
  }
  return table;
}

Json layer_errors(Project& project, const Manifest& manifest, const Backend& backend) {
  TensorMap first;
  project.evidence()
      .choice.where([](size_t i) { return i == 0; })
      .for_each_batch("Reading samples", project.model_batching(),
                      [&](const Batch& batch) { first = batch.inputs; });
  return node_errors(project.model(), converted_model(project.model(), manifest), backend,
                     manifest.options, first);
}

void add_layer_tables(Report& report, Project& project, const EngineFile& file,
                      const Backend& backend) {
  const Manifest& manifest = file.manifest.value();
  const auto add = [&](const char* section, const char* what, const std::function<Json()>& make) {
    try {
      const Json table = make();
      report[section] = table;
      report.appendix.insert(section);
    } catch (const Error& error) {
      log_warning("the report lacks the {} per layer: {}", what, error.summary());
    }
  };
  if (manifest.options.verbosity != Verbosity::None) {
    add("layers", "time", [&] {
      const ShapeMap shapes = shapes_at(manifest.options.profiles.at(0), &ShapeRange::opt);
      return layer_times(load_engine(file, backend),
                         seeded_inputs(manifest.inputs, shapes, manifest.domains, 0));
    });
  }
  add("layer_errors", "error", [&] { return layer_errors(project, manifest, backend); });
}

}  // namespace hone
