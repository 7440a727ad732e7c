#include <algorithm>
#include <cstdio>
#include <functional>

#include "hone/base/log.hpp"
#include "hone/base/names.hpp"
#include "hone/cli/options.hpp"

namespace hone::cli {
namespace {

using Action = std::function<Report()>;

template <typename T>
std::shared_ptr<T> shared(T value = {}) {
  return std::make_shared<T>(std::move(value));
}

// The flags of a command that takes a model and may have to build it.
void add_build_flags(CLI::App& app, Arguments& args) {
  add_conversion_flags(app, args.job);
  add_shape_flags(app, args.job);
  add_data_flags(app, args.job);
  add_runtime_flags(app, args);
  add_builder_flags(app, args.job);
}

void add_single_build_flags(CLI::App& app, Arguments& args) {
  add_precision_flag(app, args.job);
  add_backend_flag(app, args.job);
  add_build_flags(app, args);
}

void add_no_verify(CLI::App& app, Job& job) {
  app.add_flag_callback(
      "--no-verify", [&] { job.verify = false; }, "Skip the check against the FP32 model");
}

Action define_optimize(CLI::App& app, Arguments& args) {
  add_subject(app, args.job, "The ONNX model");
  add_path(app, "-o,--output", args.output, "The folder for the results; MODEL.hone by default");
  const auto backends = shared<std::vector<std::string>>();
  const auto names = shared<std::vector<std::string>>();
  app.add_option("--backend", *backends, "Race only these back ends");
  app.add_option("-p,--precision,--precisions", *names, "Race only these precisions")
      ->delimiter(',');
  add_build_flags(app, args);
  add_timing_flags(app, args.timing);
  return [=, &args] {
    std::vector<Precision> precisions;
    for (const std::string& name : *names) precisions.push_back(parse_precision(name));
    const Path folder =
        args.output.empty() ? args.job.subject.filename().replace_extension(".hone") : args.output;
    return optimize(args.job, *backends, precisions, args.timing, folder);
  };
}

Action define_convert(CLI::App& app, Arguments& args) {
  static constexpr Named<bool> kTargets[] = {{"gpu", true}, {"cpu", false}};
  add_subject(app, args.job, "The ONNX model");
  add_path(app, "-o,--output", args.output, "The ONNX file to write")->required();
  const auto target = shared<std::string>("gpu");
  app.add_option("--target", *target,
                 "With 8 bits: gpu (default) makes the rest FP16, cpu leaves it FP32");
  add_no_verify(app, args.job);
  add_precision_flag(app, args.job);
  add_conversion_flags(app, args.job);
  add_shape_flags(app, args.job);
  add_data_flags(app, args.job);
  add_backend_flag(app, args.job);
  add_runtime_flags(app, args);
  return [=, &args] {
    return convert(args.job, args.output, parse_name(kTargets, *target, "--target"));
  };
}

Action define_build(CLI::App& app, Arguments& args) {
  add_subject(app, args.job, "The ONNX model");
  add_path(app, "-o,--output", args.output, "The engine to write")->required();
  add_no_verify(app, args.job);
  add_single_build_flags(app, args);
  return [&] { return build(args.job, args.output); };
}

Action define_run(CLI::App& app, Arguments& args) {
  add_subject(app, args.job, "A model or an engine");
  const auto inputs = shared<Path>();
  add_path(app, "--inputs", *inputs,
           "An .npz keyed by input name, an .npy, a .bin or an image; seeded by default");
  add_path(app, "-o,--output", args.output, "The .npz to write");
  add_no_verify(app, args.job);
  add_single_build_flags(app, args);
  return [=, &args] { return run(args.job, *inputs, args.output); };
}

Action define_inspect(CLI::App& app, Arguments& args) {
  add_subject(app, args.job, "A model, an engine or a calibration cache");
  add_shape_flags(app, args.job);
  add_backend_flag(app, args.job);
  add_runtime_flags(app, args);
  return [&] { return inspect(args.job, app.count("--backend") > 0); };
}

Action define_benchmark(CLI::App& app, Arguments& args) {
  add_subject(app, args.job, "A model or an engine");
  app.add_flag("--profile", "Also time each layer");
  add_mixed_shapes_flag(app, args.timing);
  add_no_verify(app, args.job);
  add_timing_flags(app, args.timing);
  add_single_build_flags(app, args);
  return [&] { return benchmark(args.job, args.timing, app.count("--profile") > 0); };
}

Action define_accuracy(CLI::App& app, Arguments& args) {
  const auto reference = shared<Path>();
  const auto backend = shared<std::string>("ort");
  add_path(app, "file,--reference,-m,--model,--onnx", *reference,
           "The model or engine that is right")
      ->required();
  add_path(app, "other,--candidate,--engine", args.job.subject,
           "The one to check; by default the reference, with --precision and --backend");
  app.add_option("--reference-backend", *backend, "Where a reference model runs; ort by default");
  app.add_flag("--bisect", "Name the first node that goes wrong");
  add_single_build_flags(app, args);
  return [=, &app, &args] {
    if (args.job.subject.empty()) args.job.subject = *reference;
    return accuracy(args.job, *reference, *backend, app.count("--bisect") > 0);
  };
}

Action define_devices(CLI::App& /*app*/, Arguments& args) {
  return [&] { return devices(args.job.backend); };
}

Action define_cache(CLI::App& app, Arguments& args) {
  const auto verb = shared<std::string>("list");
  const auto rule = shared<PruneRule>();
  app.add_option("action", *verb, "list (default), verify, or prune, which removes broken entries")
      ->check(CLI::IsMember({"list", "verify", "prune"}));
  add_path(app, "--cache", args.job.backend.cache_folder, "The engine cache (HONE_CACHE)");
  app.add_flag("--all", rule->everything, "Prune every entry");
  app.add_option("--older-than", rule->idle_days, "Prune what was not used for this many days")
      ->check(CLI::NonNegativeNumber);
  add_text(
      app, "--max-size", [=](const std::string& text) { rule->total_size = parse_bytes(text); },
      "Prune the oldest entries beyond this size, such as 10G");
  return [=, &args] {
    if (*verb == "prune") return prune_cache(args.job.backend.cache_folder, *rule);
    if (rule->everything || rule->idle_days || rule->total_size)
      throw bad_input("these flags are for pruning", "write 'hone cache prune'");
    return list_cache(args.job.backend.cache_folder, *verb == "verify");
  };
}

struct Command {
  const char* name;
  const char* help;
  const char* example;
  Action (*define)(CLI::App&, Arguments&);
};

constexpr Command kCommands[] = {
    {"optimize", "Race back ends and precisions, and keep the fastest engine within a budget",
     "model.onnx --data photos --labels labels.csv --max-drop 1", define_optimize},
    {"convert", "Rewrite a model's precision as standard ONNX",
     "model.onnx --precision int8 --data photos -o int8.onnx", define_convert},
    {"build", "Convert, build and verify one engine",
     "model.onnx --precision fp16 --dim batch=1:8:16 -o model.engine", define_build},
    {"run", "Run one inference", "model.engine --inputs in.npz -o out.npz", define_run},
    {"inspect", "Show what a model, an engine or a calibration cache holds",
     "model.onnx --backend tensorrt", define_inspect},
    {"benchmark", "Time a model or an engine", "model.engine --batch 8 --iterations 500",
     define_benchmark},
    {"accuracy", "Compare two models or engines",
     "--reference model.onnx --candidate model.engine --data photos", define_accuracy},
    {"devices", "List GPUs, back ends and providers", "--json", define_devices},
    {"cache", "List, verify or prune cached engines", "prune --max-size 10G", define_cache},
};

int exit_status(const Error& error) {
  if (error.code() == ErrorCode::Inaccurate) return 3;
  return error.code() == ErrorCode::Failed ? 1 : 2;
}

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw failure("cannot write to standard output: " + system_error_text());
  }
}

void settle(Arguments& args) {
  const std::string level =
      args.log_level.empty() ? environment("HONE_LOG_LEVEL").value_or("info") : args.log_level;
  set_log_level(parse_log_level(level));
  if (args.verbosity > 0) set_log_level(args.verbosity > 1 ? LogLevel::Trace : LogLevel::Debug);
  Path& cache = args.job.backend.cache_folder;
  if (cache.empty()) cache = default_cache_folder();
  if (args.no_cache) cache.clear();
}

// Fills in `report`, unless the command line only asks for help.
void execute(int argc, char** argv, Arguments& args, std::optional<Report>& report) {
  CLI::App app("Hone takes an ONNX model to the fastest engine that is still accurate.", "hone");
  app.set_version_flag("--version", fmt::format("hone {}", hone_version()));
  add_global_flags(app, args);
  std::map<const CLI::App*, Action> actions;
  for (const Command& command : kCommands) {
    CLI::App& sub = *app.add_subcommand(command.name, command.help);
    sub.footer(fmt::format("Example: hone {} {}", command.name, command.example));
    actions[&sub] = command.define(sub, args);
    add_global_flags(sub, args);
  }
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& shown) {
    app.exit(shown);
    return;
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    throw bad_input(error.what(), fmt::format("see 'hone {}--help'",
                                              chosen.empty() ? "" : chosen[0]->get_name() + " "));
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    throw bad_input("no command was given", "choose one of those above");
  }
  settle(args);
  report = actions.at(app.get_subcommands()[0])();
}

int run_command_line(int argc, char** argv) {
  Arguments args;
  std::optional<Report> report;
  std::optional<Error> stopped;
  try {
    execute(argc, argv, args, report);
  } catch (const Error& error) {
    stopped = error;
  } catch (const std::filesystem::filesystem_error& error) {
    stopped = bad_input(
        fmt::format("cannot use '{}': {}", error.path1().string(), error.code().message()),
        "check the path and its permissions");
  } catch (const std::bad_alloc&) {
    stopped = failure("out of memory", "use smaller shapes, or a machine with more memory");
  } catch (const std::exception& error) {
    stopped = failure(error.what(), "report this as a bug in Hone");
  }
  if (stopped) {
    report.emplace("error").miss = stopped;
    args.json |= std::any_of(argv, argv + argc, [](std::string_view word) {
      return word == "--json";
    });  // parsing may have stopped early
  }
  if (!report) return 0;
  print(args.json ? to_text(to_json(*report)) + "\n"
                  : to_terminal(*report, args.verbosity > 0 ? SIZE_MAX : 24));
  if (!report->miss) return 0;
  log_message(LogLevel::Error, report->miss->what());
  return exit_status(*report->miss);
}

}  // namespace
}  // namespace hone::cli

int main(int argc, char** argv) {
  try {
    return hone::cli::run_command_line(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
