#include "hone/workflows/options/table.hpp"

#include <algorithm>

#include "hone/workflows/options/rows.hpp"

namespace hone {
namespace {

using namespace rows;

constexpr int32_t kMany = 1'000'000'000;
constexpr Named<bool> kIoTypes[] = {{"keep", false}, {"fp16", true}};
constexpr Named<DType> kWeightTypes[] = {{"keep", DType::Undefined},
                                         {"int4", DType::Int4},
                                         {"int8", DType::Int8},
                                         {"fp8", DType::Float8E4M3}};

int parse_architecture(const std::string& text) {
  std::string digits = lowercase(text);
  std::erase_if(digits, [](char c) { return c == 's' || c == 'm' || c == '_' || c == '.'; });
  const int64_t number = parse_integer(digits).value_or(0);
  if (number < 50 || number > 999)
    throw bad_input(fmt::format("'{}' is not a GPU architecture", text), "write it like sm89");
  return static_cast<int>(number);
}

// These share one list, in which their order tells the inputs and the profiles apart.
Option shape_row(const char* name, Job& job, const char* help) {
  std::string kind = name;
  std::ranges::replace(kind, '_', '-');
  const auto parse = [kind](const std::string& text) { return std::pair(kind, text); };
  return parsed(name, job.shapes.flags, parse, help).holds(Type::Shapes).repeated().unkeyed();
}

Option per_channel_row(const char* name, std::vector<float>& values) {
  const auto parse = [name](const std::string& text) {
    const auto number = parse_real(text);
    if (!number)
      throw bad_input(fmt::format("{} cannot be '{}'", OptionId{name}, text), "give numbers");
    return static_cast<float>(*number);
  };
  return comma_list(
      parsed(name, values, parse, "Per channel, on a scale of 0 to 1").holds(Type::Real));
}

Option labels_row(AccuracyOptions& accuracy) {
  Option row = path("labels", accuracy.labels,
                    "For the data: a table, class folders, YOLO files or COCO JSON")
                   .holds(Type::Labels);
  row.save = [&accuracy, save = row.save] {
    return Json::array({save(), accuracy.label_values ? Json(*accuracy.label_values) : Json()});
  };
  row.restore = [&accuracy, restore = row.restore](const Json& values) {
    restore(values.at(0));
    if (!values.at(1).is_null())
      accuracy.label_values =
          std::make_shared<std::vector<double>>(values[1].get<std::vector<double>>());
  };
  return row;
}

Options image_options(Job& job) {
  Preprocess& images = job.data.preprocess;
  return group(
      "Images",
      {
          text("preprocess", images.preset,
               "imagenet, inception, clip, yolo, unit or raw; by default what the model calls for"),
          parsed("image_size", images.size, parse_shape,
                 "HEIGHTxWIDTH, if the input leaves it free")
              .holds(Type::Shape),
          text("resize", images.resize,
               "crop, letterbox or stretch; for free sides, aspect or round:32"),
          per_channel_row("mean", images.mean),
          per_channel_row("std", images.deviation),
          text("layout", images.layout, "nchw or nhwc"),
          toggle("bgr", images.bgr, true, "Put blue first"),
          toggle("fold_preprocess", job.convert.fold_preprocess, true,
                 "Move layout, colour order, mean and scale into the graph, which then takes uint8 "
                 "NHWC pixels; shapes are still given in the model's layout"),
          text("fold_input", job.convert.fold_inputs,
               "An input to fold; by default the only one, or all with three channels")
              .repeated(),
      });
}

Options sequence_options(Job& job) {
  Preprocess& options = job.data.preprocess;
  return group(
      "Texts and sounds",
      {path("tokenizer", options.tokenizer,
            "A tokenizer.json; by default the one beside the model"),
       integer("sample_rate", options.sample_rate, 1000, kHighestSampleRate,
               "In Hz, as the model expects it; by default that of its preprocessor_config.json")
           .unkeyed()});
}

}  // namespace

Option precision_option(Job& job) {
  return parsed("precision", job.convert.precision, parse_precision,
                "fp32 (default), fp16, bf16, int8 or fp8");
}

Option backend_option(Job& job) {
  return text("backend", job.backend.name,
              "auto (default), tensorrt, cuda, ort, ort:cuda, ort:PROVIDER,PROVIDER")
      .unkeyed();
}

Option verify_option(Job& job) {
  return toggle("no_verify", job.verify, false, "Skip the check against the FP32 model");
}

Option dim_option(Job& job, std::string help) {
  return text("dim", job.shapes.dims, std::move(help)).holds(Type::Dims).repeated().unkeyed();
}

Option pin_option(Job& job) {
  const auto add = [&job](const std::string& pair) {
    const size_t equals = pair.rfind('=');
    if (equals == std::string::npos)
      throw bad_input(fmt::format("{} cannot be '{}'", "pin"_option, pair), "write NAME=VALUE");
    job.pins[pair.substr(0, equals)] = pair.substr(equals + 1);
  };
  // The model's hash covers the constants.
  return custom("pin", "Make an input a constant: sr=16000, or use_cache_branch=true", add,
                job.pins)
      .holds(Type::Pairs)
      .repeated()
      .unkeyed();
}

Options conversion_options(Job& job) {
  ConvertOptions& convert = job.convert;
  const auto set_method = [&convert](const std::string& name) {
    convert.method = parse_method(name);
    convert.method_stated = true;
  };
  return group(
      "Precision",
      {
          choice("io_type", convert.half_io, kIoTypes,
                 "keep (default), or fp16 for the FP32 inputs and outputs"),
          choice("weights", convert.weights, kWeightTypes,
                 "With fp16: keep (default), or int4, int8 or fp8 for the matmuls' weights alone"),
          integer("weight_block", convert.weight_block, 16, 1 << 16,
                  "The weights that share a scale; 32 in int4 and else 128 by default"),
          text("keep_fp32", convert.keep_fp32,
               "Nodes to leave in FP32: a name, a pattern or an operator")
              .repeated(),
          text("keep_fp16", convert.keep_fp16, "Nodes to leave out of 8 or 4 bits").repeated(),
          custom("method", "INT8 calibration: mse (default), entropy, percentile or minmax",
                 set_method, convert.method, convert.method_stated),
          real("percentile", convert.percentile, 50, 100,
               "For the method of that name; 99.99 by default"),
          path("int8_cache", convert.int8_cache,
               "A TensorRT calibration cache: read if it fits the data and the method, else "
               "written"),
          toggle("timing_only", convert.timing_only, true,
                 "Allow 8 bits with no data, to measure speed alone"),
          toggle("no_widen", convert.widen, false,
                 "Keep only the nodes wide that rules and ranges name"),
          real("time_limit", convert.time_limit, 0, kMany,
               "Seconds after which the search for nodes to keep wide settles for what it has"),
      });
}

Options shape_options(Job& job) {
  return group(
      "Shapes",
      {
          shape_row("input", job, "The input that the shapes after it are for").holds(Type::Text),
          shape_row("shape", job, "One fixed shape: 1x3x224x224, or NAME:SHAPE,NAME2:SHAPE"),
          shape_row("min_shape", job, "The smallest shape; repeat all three for more profiles"),
          shape_row("opt_shape", job, "The shape to tune for"),
          shape_row("max_shape", job, "The largest shape"),
          dim_option(job, "A named dimension: sequence=128, or batch=1:8:16"),
          integer("batch", job.batch, 1, 1 << 24, "The batch size").unkeyed(),
          pin_option(job),
          text("zero_padding", job.zero_padding,
               "A mask input: outputs are 0 at its padded tokens, which cuda then skips")
              .unkeyed(),
      });
}

Options data_options(Job& job) {
  DataOptions& data = job.data;
  Budget& budget = job.convert.budget;
  const Options samples = group(
      "Data and budget",
      {
          path("data", data.data,
               "Samples: images, sounds, texts, .npy, .npz, raw .bin, or a folder of them")
              .holds(Type::Samples),
          path("calibration_data", data.calibration_data,
               "Samples to calibrate with, apart from those to test on")
              .holds(Type::Samples),
          labels_row(data.accuracy),
          parsed("task", data.accuracy.task, parse_task,
                 "auto, classification, detection, score, embedding, tokens, text, mask, picture, "
                 "depth, audio, regression or tensor"),
          real("max_drop", budget.max_drop, 0, 100, "Points of the task's metric that may be lost"),
          real("min_cosine", budget.min_cosine, -1, 1,
               "The least cosine of each output to the reference"),
          real("max_error", budget.max_error, 0, kMany,
               "The largest error of each output, relative to its peak"),
          integer("row_axis", data.accuracy.row_axis, -8, 8,
                  "Judge each entry of this axis by its own size"),
          integer("seed", data.seed, 0, kMany, "For inputs that are made up"),
      });
  return join({samples, image_options(job), sequence_options(job)});
}

Options runtime_options(Job& job) {
  BackendOptions& backend = job.backend;
  const auto add_pair = [&backend](const std::string& pair) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos)
      throw bad_input(fmt::format("'{}' is not a provider option", pair), "write KEY=VALUE");
    backend.provider_options[pair.substr(0, equals)] = pair.substr(equals + 1);
  };
  return group(
      "Back end",
      {
          integer("device", backend.device, 0, 1024, "The GPU to use").unkeyed(),
          integer("threads", backend.threads, 0, 1024, "CPU threads; one per core by default")
              .unkeyed(),
          custom("provider_option", "KEY=VALUE for ONNX Runtime's first provider", add_pair,
                 backend.provider_options)
              .holds(Type::Pairs)
              .repeated(),
          path("cache", backend.cache_folder, "The engine cache (HONE_CACHE)"),
          path("timing_cache", backend.kernel_cache,
               "TensorRT's timing cache, RTX's runtime cache, or cuda's tuning cache"),
          toggle("trust_engine", backend.trust_engines, true, "Load plans that carry host code")
              .unkeyed(),
      });
}

Options builder_options(Job& job) {
  BuildOptions& build = job.build;
  return group(
      "Builder",
      {
          bytes("workspace", build.workspace,
                "Scratch memory: 2048 (MB, a sweep's default), 512M or 2G"),
          integer("optimization_level", build.optimization_level, 0, 5,
                  "TensorRT: 0 to 5; ort: 0 to 3"),
          integer("effort", build.effort, 0, 3,
                  "cuda: 0 tunes nothing, 3 tries every kernel; 2 by default"),
          toggle("exact", job.approximate, false,
                 "cuda: use no approximation, such as GELU's tanh form"),
          toggle("gpu_only", build.gpu_only, true, "cuda: refuse a node that would run on the CPU"),
          toggle("tf32", build.tf32, true, "Let FP32 matmuls and convolutions round to TF32"),
          toggle("hardware_compatible", build.hardware_compatible, true,
                 "TensorRT: run on Ampere and all newer GPUs"),
          toggle("version_compatible", build.version_compatible, true,
                 "TensorRT: run on later versions too"),
          comma_list(parsed("target_arch", build.targets, parse_architecture,
                            "TensorRT for RTX: such as sm89,sm120; needs no GPU"))
              .repeated(),
      });
}

Options shipping_options(Job& job, bool writes_engines) {
  Options options{
      toggle("anonymize", job.anonymize, true,
             "Rename every inner node, tensor and weight, and strip the metadata"),
      path("name_map", job.name_map, "Keep the real names in this private file"),
  };
  if (writes_engines) {
    options.push_back(parsed("profiling_verbosity", job.build.verbosity, parse_verbosity,
                             "none, layer-names or detailed; by default detailed, but layer-names "
                             "for an anonymised engine unless the log is verbose"));
  }
  return group("Shipping", options);
}

Options timing_options(TimingOptions& timing) {
  const auto set_duration = [&timing](const std::string& seconds) {
    timing.seconds = parse_number("duration", seconds, 0, 1e6, false);
    timing.iterations.reset();
  };
  return group(
      "Timing",
      {
          integer("iterations", timing.iterations, 1, kMany,
                  timing.iterations ? fmt::format("Runs to time; {} by default", *timing.iterations)
                                    : "Runs to time"),
          custom("duration",
                 timing.iterations
                     ? "Seconds to time for instead"
                     : fmt::format("Seconds to time for instead; {} by default", timing.seconds),
                 set_duration, timing.seconds)
              .holds(Type::Real)
              .excludes("iterations"),
          real("warmup", timing.warmup_ms, 0, kMany,
               fmt::format("Milliseconds of warm-up; {} by default", timing.warmup_ms)),
          integer("warmup_iterations", timing.warmup_iterations, 0, kMany,
                  "Runs of warm-up instead")
              .excludes("warmup"),
          integer("streams", timing.streams, 1, 256,
                  "Contexts that run at once, each from its own thread"),
          toggle("no_cuda_graph", timing.cuda_graph, false, "Launch kernels one by one"),
      });
}

Options limit_options(Limits& limits) {
  return group(
      "Limits for the winner",
      {
          real("max_latency", limits.latency, 0, kMany, "Milliseconds, for the 99th percentile"),
          bytes("max_memory", limits.memory, "Peak memory: 2048 (MB), 512M or 2G"),
      });
}

Options gate_options(GateOptions& gate) {
  return group("Gate",
               {
                   path("baseline", gate.baseline,
                        "An earlier JSON report; what falls behind it ends with status 3"),
                   real("max_slowdown", gate.max_slowdown, 0, kMany,
                        "Percent of the median latency; 5 by default")
                       .needs("baseline"),
                   real("max_memory_growth", gate.max_memory_growth, 0, kMany,
                        "Percent of the peak memory; 10 by default")
                       .needs("baseline"),
                   real("max_accuracy_loss", gate.max_score_loss, 0, 100,
                        "Points of the task's metric; 0.5 by default")
                       .needs("baseline"),
                   real("max_error_growth", gate.max_error_growth, 0, kMany,
                        "Percent of the max error, where there is no metric; 100 by default")
                       .needs("baseline"),
                   toggle("allow_other_device", gate.other_device, true,
                          "Compare even if the baseline is from another GPU or CPU")
                       .needs("baseline"),
               });
}

Options build_options(Job& job) {
  return join({conversion_options(job), shape_options(job), data_options(job), runtime_options(job),
               builder_options(job)});
}

Options job_options(Job& job) {
  return join({{precision_option(job), backend_option(job), verify_option(job)},
               build_options(job),
               shipping_options(job, true)});
}

Json engine_options(Job job) {
  Json values;
  for (const Option& option : job_options(job)) {
    if (option.changes_engine) values[option.name] = option.save();
  }
  return values;
}

}  // namespace hone
