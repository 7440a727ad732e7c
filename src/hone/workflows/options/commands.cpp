#include "hone/workflows/options/commands.hpp"

#include "hone/workflows/options/rows.hpp"
#include "hone/workflows/options/table.hpp"
#include "hone/workflows/reports/reports.hpp"

namespace hone {
namespace {

using namespace rows;

Option subject_row(Job& job, const char* help) {
  return path("model", job.subject, help).positional().required();
}

Options single_build_options(Job& job) {
  return join({group("Precision", {precision_option(job)}),
               group("Back end", {backend_option(job)}), build_options(job)});
}

Option precisions_row(std::vector<Precision>& precisions, const char* help) {
  return comma_list(parsed("precision", precisions, parse_precision, help));
}

template <typename Field>
Options power_options(Field& power, const char* help) {
  return group("Timing",
               {toggle("power", power, true, help), toggle("no_power", power, false, "Do not")});
}

Option shard_row(SweepOptions& options) {
  const auto set = [&options](const std::string& given) {
    const auto numbers = split(given, "/");
    const int64_t shard = numbers.size() == 2 ? parse_integer(numbers[0]).value_or(0) : 0;
    const int64_t shards = numbers.size() == 2 ? parse_integer(numbers[1]).value_or(0) : 0;
    if (shard < 1 || shard > shards)
      throw bad_input(fmt::format("{} cannot be '{}'", "shard"_option, given),
                      "write I/N with I from 1 to N, such as 2/4");
    options.shard = shard;
    options.shards = shards;
  };
  return custom("shard", "I/N: every Nth cell from the Ith; `hone report` merges the shards", set,
                options.shard, options.shards);
}

}  // namespace

Options options_of(OptimizeRequest& request) {
  static constexpr Named<bool> kTargets[] = {{"any", false}, {"triton", true}};
  Job& job = request.job;
  const Options own{
      subject_row(job, "The ONNX model"),
      path("output", request.folder, "The folder for the results; MODEL.hone by default"),
      text("backend", request.backends, "Try only these back ends").list(),
      precisions_row(request.precisions, "Try only these precisions"),
      choice("target", request.for_triton, kTargets,
             "any (default), or triton to try only what stock Triton loads"),
  };
  return join(
      {own, build_options(job), timing_options(request.timing), shipping_options(job, true)});
}

Options options_of(ConvertRequest& request) {
  static constexpr Named<bool> kTargets[] = {{"gpu", true}, {"cpu", false}};
  Job& job = request.job;
  const Options own{
      subject_row(job, "The ONNX model"),
      path("output", request.output, "The ONNX file to write").required(),
      choice("target", request.for_gpu, kTargets,
             "With 8 bits: gpu (default) makes the rest FP16, cpu leaves it FP32"),
      verify_option(job),
  };
  return join({own, group("Precision", {precision_option(job)}), conversion_options(job),
               shape_options(job), data_options(job), group("Back end", {backend_option(job)}),
               runtime_options(job), shipping_options(job, false)});
}

Options options_of(BuildRequest& request) {
  Job& job = request.job;
  const Options own{
      subject_row(job, "The ONNX model"),
      path("output", request.output, "The engine to write").required(),
      verify_option(job),
  };
  return join({own, single_build_options(job), shipping_options(job, true)});
}

Options options_of(RunRequest& request) {
  const Options own{
      subject_row(request.job, "A model or an engine"),
      path("inputs", request.inputs,
           "An .npz keyed by input name, an .npy, a .bin, an image, a sound or a text; seeded by "
           "default"),
      path("output", request.output, "The .npz to write"),
      verify_option(request.job),
  };
  return join({own, single_build_options(request.job)});
}

Options options_of(GenerateRequest& request) {
  Sampling& sampling = request.sampling;
  const Options own{
      subject_row(request.job, "A decoder with past keys and values, as a model or an engine"),
      text("prompt", request.prompts,
           "A text to continue, or for the encoder; repeat it for several")
          .repeated(),
      path("inputs", request.inputs,
           "A file of prompts, or for the encoder a sound, a picture or a folder of them")
          .repeated(),
      path("encoder", request.encoder, "By default the encoder_model beside the decoder"),
      integer("max_tokens", request.max_tokens, 1, 1 << 24, "For each text; 128 by default"),
      real("temperature", sampling.temperature, 0, 100, "0 (default) always takes the best token"),
      integer("top_k", sampling.top_k, 1, 1 << 24, "Draw among this many best tokens"),
      real("top_p", sampling.top_p, 0, 1, "Draw among the fewest that have this probability"),
      verify_option(request.job),
  };
  return join({own, single_build_options(request.job)});
}

Options options_of(InspectRequest& request) {
  Job& job = request.job;
  const auto set_backend = [&request](const std::string& name) {
    request.job.backend.name = name;
    request.check_support = true;
  };
  const Options own{
      subject_row(job, "A model, an engine or a calibration cache"),
      custom("backend",
             "The back end to load an engine on, or to check a model's operators against",
             set_backend, job.backend.name, request.check_support),
      toggle("exposure", request.exposure, true,
             "Say what whoever gets the file can learn from it"),
      path("source", request.source, "The original model, each of whose names is looked for")
          .needs("exposure"),
  };
  return join({own, shape_options(job), runtime_options(job)});
}

Options options_of(BenchmarkRequest& request) {
  Job& job = request.job;
  const Options own{
      path("model", request.subjects, "Models or engines; several are compared")
          .list()
          .positional()
          .required(),
      text("backend", request.backends, backend_option(job).help + "; several are compared").list(),
      toggle("profile", request.profile_layers, true,
             "Also time each layer, and of a model find each node's error"),
      integer("mixed_shapes", request.timing.mixed_runs, 1, 100'000'000,
              "Also time this many runs of changing shapes: the data's, or random ones from the "
              "profile"),
      verify_option(job),
  };
  return join({own, timing_options(request.timing),
               power_options(request.power,
                             "Run 2 s more to measure power and energy; comparisons do by default"),
               group("Precision", {precision_option(job)}), build_options(job),
               gate_options(request.gate)});
}

Options options_of(SweepRequest& request) {
  Job& job = request.job;
  SweepOptions& options = request.options;
  const Options own{
      subject_row(job, "The ONNX model"),
      path("output", options.folder, "The folder for reports and engines; MODEL.sweep by default"),
      path("log_dir", options.log_folder, "The folder for the log; logs by default"),
  };
  const Options cells =
      group("Cells",
            {
                text("backend", options.backends,
                     "By default every GPU back end that works, or else the CPU")
                    .list(),
                precisions_row(options.precisions, "fp32 fp16 int8 by default; also bf16 and fp8"),
                comma_list(integer("batch_sizes", options.batches, 1, 1 << 24, "1 4 8 by default")),
                parsed("input_shape", options.input_shapes, parse_shape,
                       "One sample's shape; by default the model's, and 3x640x640 for an image of "
                       "a free size")
                    .holds(Type::Shape)
                    .repeated(),
                text("input_name", options.input_names,
                     "The input that the shape is for; repeat both for several")
                    .repeated(),
                dim_option(job, "A named dimension: sequence=128"),
                pin_option(job),
                shard_row(options),
                real("timeout", options.timeout_seconds, 0, 1e9,
                     "Seconds after which a build or a measurement is stopped"),
                toggle("restart", options.restart, true, "Do not resume an unfinished sweep"),
            });
  return join({own, cells, limit_options(options.limits), timing_options(options.timing),
               power_options(options.timing.power,
                             "Run each cell 2 s more to measure power and energy; on by default"),
               conversion_options(job), data_options(job), runtime_options(job),
               builder_options(job), gate_options(options.gate)});
}

Options options_of(ReopenRequest& request) {
  const Option files = path("files", request.paths, "A JSON report, or those of a sweep's shards")
                           .list()
                           .positional()
                           .required();
  return join({{files}, limit_options(request.limits), gate_options(request.gate)});
}

Options options_of(ExportRequest& request) {
  Job& job = request.job;
  TritonOptions& triton = request.triton;
  const Options own{
      subject_row(job, "An engine, or a converted ONNX file"),
      path("triton", triton.repository, "The model repository to write into").required(),
      text("name", triton.name, "The model's name; the file's by default"),
      integer("model_version", triton.version, 1, 1'000'000'000, "1 by default"),
      path("sweep", triton.sweep, "A sweep's report.json, which chooses the batch sizes"),
      integer("max_queue_delay", triton.queue_microseconds, 0, 1'000'000'000,
              "Microseconds that a request may wait for a batch to fill"),
      toggle("python", triton.python, true,
             "Serve an engine through Hone's Python package, even if Triton has a back end for it"),
      parsed(
          "cpu", job.backend.name, [](const std::string&) { return "ort"; },
          "Serve an ONNX file on the CPU")
          .holds(Type::Switch),
  };
  return join({own, shape_options(job), runtime_options(job)});
}

Options options_of(AccuracyRequest& request) {
  const Options own{
      path("reference", request.reference, "The model or engine that is right")
          .positional()
          .required(),
      path("candidate", request.job.subject,
           "The one to check; by default the reference, converted and built as the options say")
          .positional(),
      text("reference_backend", request.reference_backend,
           "Where a reference model runs; ort by default"),
      toggle("bisect", request.bisect, true, "Name the first node that goes wrong"),
  };
  return join({own, single_build_options(request.job)});
}

Options options_of(DevicesRequest& /*request*/) { return {}; }

Options options_of(CacheRequest& request) {
  using enum CacheRequest::Action;
  static constexpr Named<CacheRequest::Action> kActions[] = {
      {"list", List}, {"verify", Verify}, {"prune", Prune}};
  PruneRule& rule = request.rule;
  return {
      choice("action", request.action, kActions,
             "list (default), verify, or prune, which removes broken entries")
          .positional(),
      path("cache", request.folder, "The engine cache (HONE_CACHE)"),
      toggle("all", rule.everything, true, "Prune every entry"),
      real("older_than", rule.idle_days, 0, 1e9, "Prune what was not used for this many days"),
      bytes("max_size", rule.total_size, "Prune the oldest entries beyond this size, such as 10G"),
  };
}

}  // namespace hone
