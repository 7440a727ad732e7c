#include "hone/workflows/options/call.hpp"

#include "hone/base/log.hpp"
#include "hone/base/os/platform.hpp"
#include "hone/graph/plugins.hpp"
#include "hone/report/files.hpp"
#include "hone/workflows/files/outputs.hpp"
#include "hone/workflows/files/shipping.hpp"
#include "hone/workflows/options/commands.hpp"
#include "hone/workflows/options/rows.hpp"
#include "hone/workflows/reports/reports.hpp"

namespace hone {
namespace {

template <typename Request, bool RestoresNames = false>
class CallOf final : public Call {
 public:
  static std::unique_ptr<Call> start() { return std::make_unique<CallOf>(); }

  CallOf() { bind(options_of(request_), kHasJob, RestoresNames); }

  Job& job() override {
    if constexpr (kHasJob) {
      return request_.job;
    } else {
      return spare_job_;
    }
  }

 private:
  static constexpr bool kHasJob = requires(Request request) { request.job; };

  Files files() const override {
    Files files;
    if constexpr (requires { request_.output; }) files.output = request_.output;
    if constexpr (requires { output_folder(request_); }) files.output = output_folder(request_);
    if constexpr (requires { request_.subjects; }) files.read = request_.subjects;
    if constexpr (requires { request_.prompts; }) files.read = request_.inputs;
    if constexpr (requires { request_.reference; }) files.read = {request_.reference};
    if constexpr (requires { request_.gate; }) files.read.push_back(request_.gate.baseline);
    if constexpr (requires { request_.options.gate; })
      files.read = {request_.options.gate.baseline};
    return files;
  }

  Reports perform() override {
    if constexpr (requires { request_.command_line; }) request_.command_line = command_line;
    const auto result = execute(request_);
    Reports reports{to_report(result)};
    if constexpr (requires { to_anonymous_report(result); }) {
      if (job().anonymize) reports.anonymous = to_anonymous_report(result);
    }
    return reports;
  }

  Request request_;
  Job spare_job_;  // for a command that has none, to hold `overwrite`
};

constexpr Command kCommands[] = {
    {"optimize", "Try back ends and precisions, and keep the fastest engine within a budget",
     CallOf<OptimizeRequest>::start},
    {"convert", "Rewrite a model's precision as standard ONNX", CallOf<ConvertRequest>::start},
    {"build", "Convert, build and verify one engine", CallOf<BuildRequest>::start},
    {"run", "Run one inference", CallOf<RunRequest>::start},
    {"generate", "Generate text with a decoder", CallOf<GenerateRequest>::start},
    {"inspect", "Show what a model, an engine or a calibration cache holds",
     CallOf<InspectRequest, true>::start},
    {"benchmark", "Time a model or an engine, or compare several",
     CallOf<BenchmarkRequest, true>::start},
    {"sweep", "Time back ends by precisions by batch sizes", CallOf<SweepRequest>::start},
    {"report", "Show, merge or gate saved reports", CallOf<ReopenRequest, true>::start},
    {"export", "Write a model repository for Triton Inference Server",
     CallOf<ExportRequest>::start},
    {"accuracy", "Compare two models or engines", CallOf<AccuracyRequest>::start},
    {"devices", "List GPUs, back ends and providers", CallOf<DevicesRequest>::start},
    {"cache", "List, verify or prune cached engines", CallOf<CacheRequest>::start},
};

// A report that lies with the anonymised files is likely to be shipped with them.
bool lies_with(const Path& report, const Path& output) {
  const auto folder_of = [](const Path& path) { return absolute(path).parent_path(); };
  return is_same_file(folder_of(report), is_directory(output) ? output : folder_of(output));
}

}  // namespace

std::span<const Command> commands() { return kCommands; }

const Command& find_command(std::string_view name) {
  const auto* found = std::ranges::find(kCommands, name, &Command::name);
  ensure(found != std::end(kCommands), "there is no such command");
  return *found;
}

void Call::bind(Options own, bool uses_cache, bool restores_names) {
  using namespace rows;
  if (uses_cache) {
    own.push_back(toggle("no_cache", no_cache_, true, "Neither read nor write the engine cache"));
    own.back().group = "Back end";
  }
  if (restores_names)
    own.push_back(
        path("name_map", name_map_, "Show an anonymised engine's layers by their real names"));
  options_ = join(
      {own,
       group(kGeneralGroup,
             {
                 path("plugin", plugins_,
                      "A library of custom operators or of TensorRT plugins; repeat it for several "
                      "(HONE_PLUGINS)")
                     .repeated(),
                 path("report", reports_,
                      "Also save the report as .json, .md, .csv or .html; repeat it for several")
                     .repeated(),
                 toggle("overwrite", job().overwrite, true,
                        "Let an output replace a file that Hone did not write"),
                 text("log_level", log_level_,
                      "trace, debug, info, warning, error or off (HONE_LOG_LEVEL)"),
             })});
}

void Call::set(std::string_view name, const std::string& text) {
  const Option* option = find_option(options_, name);
  if (option == nullptr)
    throw bad_input(fmt::format("this command has no option {}", OptionId{name}), "leave it out");
  const bool repeats = !given_.emplace(name).second;
  if (repeats && option->count == Option::Count::One && option->type != Option::Type::Switch)
    throw bad_input(fmt::format("{} takes one value here, and was given several", OptionId{name}),
                    "give one");
  option->set(text);
  settings_.push_back(fmt::format("{}={}", name, text));
}

void Call::check_combination() const {
  for (const Option& option : options_) {
    const OptionId id{option.name};
    if (!given_.contains(option.name)) {
      if (option.is_required)
        throw bad_input(fmt::format("{} is required", id), "give it: " + option.help);
    } else if (!option.needed.empty() && !given_.contains(option.needed)) {
      throw bad_input(fmt::format("{} requires {}", id, OptionId{option.needed}), "add it");
    } else if (given_.contains(option.excluded)) {
      throw bad_input(fmt::format("{} excludes {}", id, OptionId{option.excluded}),
                      "give one of them");
    }
  }
}

// Those that depend on the environment or on other options.
void Call::apply_defaults() {
  set_log_level(parse_log_level(log_level_.empty() ? environment("HONE_LOG_LEVEL").value_or("info")
                                                   : log_level_));
  if (verbosity > 0) set_log_level(verbosity > 1 ? LogLevel::Trace : LogLevel::Debug);
  if (const Option* cache = find_option(options_, "cache");
      cache != nullptr && !given_.contains("cache")) {
    if (const Path folder = default_cache_folder(); !folder.empty()) cache->set(folder.string());
  }
  if (no_cache_) job().backend.cache_folder.clear();
  if (job().anonymize && verbosity == 0 && !given_.contains("profiling_verbosity"))
    job().build.verbosity = Verbosity::LayerNames;
  if (command_line.empty()) command_line = settings_;
}

void Call::check_reports(const Files& files) {
  std::vector<Path> read = files.read;
  read.push_back(name_map_);
  for (const Path& path : reports_) {
    check_report_ending(path);
    if (!files.output.empty() &&
        (lies_within(files.output, path) || lies_within(with_suffix(files.output, ".json"), path)))
      throw bad_input(fmt::format("the report would write over the output '{}'", path.string()),
                      "choose another name");
    check_output(job(), path, OutputKind::Report, read);
  }
}

Report Call::run() {
  check_combination();
  apply_defaults();
  load_plugins_of_environment();
  for (const Path& path : plugins_) load_plugin(path);
  const Files used = files();
  check_reports(used);
  const NameMap names = name_map_.empty() ? NameMap() : read_name_map(name_map_);
  auto [report, anonymous] = perform();
  if (!name_map_.empty()) restore_names(report, names);
  try {
    for (const Path& path : reports_)
      save_report(anonymous && lies_with(path, used.output) ? *anonymous : report, path);
  } catch (const Error& error) {
    report.miss = error;  // the results are still shown
  }
  return report;
}

}  // namespace hone
