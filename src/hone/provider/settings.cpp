#include "hone/provider/settings.hpp"

#include <fmt/format.h>

#include <cmath>

#include "hone/base/log.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/runtime/cache.hpp"
#include "hone/workflows/options/table.hpp"

namespace hone::provider {
namespace {

constexpr std::string_view kPrefix = "ep.honeexecutionprovider.";

// An option of the commands, and the provider's key for it.
struct Key {
  const char* option;
  const char* key;
};

// These mean just what the option does, and its row reads them.
constexpr Key kSharedKeys[] = {{"backend", "backend"},
                               {"data", "data"},
                               {"preprocess", "preprocess"},
                               {"keep_fp32", "keep_fp32"},
                               {"max_error", "max_error"},
                               {"min_cosine", "min_cosine"},
                               {"effort", "effort"},
                               {"tf32", "tf32"},
                               {"hardware_compatible", "trt_engine_hw_compatible"},
                               {"optimization_level", "trt_builder_optimization_level"}};

// These take their values as ONNX Runtime's TensorRT provider does, and only advice names them so.
constexpr Key kRelatedKeys[] = {{"int8_cache", "trt_int8_calibration_table_name"},
                                {"min_shape", "trt_profile_min_shapes"},
                                {"opt_shape", "trt_profile_opt_shapes"},
                                {"max_shape", "trt_profile_max_shapes"},
                                {"workspace", "trt_max_workspace_size"},
                                {"cache", "trt_engine_cache_path"},
                                {"no_cache", "trt_engine_cache_enable=0"},
                                {"no_cuda_graph", "trt_cuda_graph_enable=0"},
                                {"no_verify", "verify=0"},
                                {"plugin", "trt_extra_plugin_lib_paths"}};

// Of the TensorRT provider's options, these steer how it builds or logs and never what a model
// gives. Hone keeps a norm's squares in FP32 in any case.
constexpr const char* kHintSwitches[] = {
    "trt_build_heuristics_enable",  "trt_context_memory_sharing_enable", "trt_detailed_build_log",
    "trt_dump_subgraphs",           "trt_force_sequential_engine_build", "trt_force_timing_cache",
    "trt_layer_norm_fp32_fallback", "trt_load_user_initializer",         "trt_sparsity_enable"};
constexpr const char* kHintValues[] = {"trt_auxiliary_streams", "trt_engine_cache_prefix",
                                       "trt_max_partition_iterations", "trt_preview_features",
                                       "trt_tactic_sources"};

// What Hone does not do. The details mean nothing while the feature is off.
struct Feature {
  const char* key;
  const char* fix;
  std::string_view details;
};
constexpr Feature kAbsentFeatures[] = {
    {"trt_dla_enable", "set it to 0; Hone has no engines for the DLA", "trt_dla_core"},
    {"trt_engine_decryption_enable", "set it to 0; Hone does not encrypt engines",
     "trt_engine_decryption_lib_path"},
    {"trt_weight_stripped_engine_enable", "set it to 0; Hone's engines hold their weights",
     "trt_onnx_model_folder_path trt_onnx_bytestream trt_onnx_bytestream_size "
     "trt_external_data_bytestream trt_external_data_bytestream_size"},
    {"trt_dump_ep_context_model", "set the session's ep.context_enable instead",
     "trt_ep_context_file_path trt_ep_context_embed_mode"}};

// Notes the names that are asked for, so that all others are known to be wrong.
class KeyReader {
 public:
  explicit KeyReader(const Config& config) {
    for (const auto& [key, value] : config) {
      if (key.starts_with(kPrefix)) given_[key.substr(kPrefix.size())] = trim(value);
    }
  }

  // An empty value is none, as it is for ONNX Runtime's TensorRT provider.
  std::string text(const std::string& name) {
    known_.push_back(name);
    const auto found = given_.find(name);
    return found != given_.end() ? found->second : "";
  }
  bool flag(const std::string& name, bool fallback = false) {
    const std::string value = lowercase(text(name));
    if (!is_one_of(value, {"", "0", "1", "true", "false"})) throw refusal(name, "1 or 0");
    return value.empty() ? fallback : is_one_of(value, {"1", "true"});
  }
  std::optional<int64_t> whole(const std::string& name, int64_t most = INT64_MAX) {
    const std::string value = text(name);
    const auto number = parse_integer(value);
    if (!value.empty() && (!number || *number < 0 || *number > most))
      throw refusal(name, fmt::format("a whole number from 0 to {}", most));
    return number;
  }
  std::vector<std::string> list(const std::string& name, std::string_view separators) {
    const std::string value = text(name);
    std::vector<std::string> items;
    for (const std::string_view item : split(value, separators)) items.emplace_back(trim(item));
    return items;
  }
  Error refusal(const std::string& name, const std::string& wanted) const {
    return bad_input(fmt::format("the option {} cannot be '{}'", name, given_.at(name)),
                     "give " + wanted);
  }

  void refuse_unknown() const {
    for (const auto& [name, value] : given_) {
      if (std::ranges::count(known_, name) > 0) continue;
      throw bad_input(fmt::format("there is no option named '{}'", name),
                      "leave it out, or use one of: " + quoted_list(known_, known_.size()));
    }
  }

 private:
  Config given_;
  std::vector<std::string> known_;
};

// A second shape for the same input starts the next profile.
std::vector<Profile> read_profiles(KeyReader& options) {
  std::vector<Profile> profiles;
  std::vector<std::map<std::string, size_t>> counts;
  for (const auto& [word, point] :
       {std::pair{"min", &ShapeRange::min}, {"opt", &ShapeRange::opt}, {"max", &ShapeRange::max}}) {
    const std::string option = fmt::format("trt_profile_{}_shapes", word);
    auto& count = counts.emplace_back();
    for (const std::string& item : options.list(option, ",")) {
      const size_t colon = item.rfind(':');
      if (colon == std::string::npos) throw options.refusal(option, "NAME:1x3x224x224,NAME2:...");
      const std::string name = item.substr(0, colon);
      const size_t index = count[name]++;
      profiles.resize(std::max(profiles.size(), index + 1));
      profiles[index][name].*point = parse_shape(item.substr(colon + 1));
    }
  }
  if (counts[0] != counts[1] || counts[1] != counts[2]) {
    throw bad_input("trt_profile_min_shapes, opt and max do not list the same inputs",
                    "give all three, each with every input that has a free dimension");
  }
  for (const Profile& profile : profiles) {
    for (const auto& [name, range] : profile) {
      if (range.holds(range.opt)) continue;
      throw bad_input(fmt::format("the profile of '{}' is {} .. {} .. {}", name,
                                  to_string(range.min), to_string(range.opt), to_string(range.max)),
                      "give shapes of one rank, with min <= opt <= max");
    }
  }
  return profiles;
}

void read_caches(KeyReader& options, const Path& folder, Settings& settings) {
  const Path engines = folder.empty() ? default_cache_folder() : folder;
  const Path timings = options.text("trt_timing_cache_path");
  if (options.flag("trt_engine_cache_enable")) settings.job.backend.cache_folder = engines;
  if (options.flag("trt_timing_cache_enable", true))
    settings.timing_cache_folder = timings.empty() ? engines : timings;
}

void read_precision(KeyReader& options, const Path& cache_folder, Settings& settings) {
  if (options.flag("trt_bf16_enable")) settings.float_precision = Precision::Bf16;
  if (options.flag("trt_fp16_enable")) settings.float_precision = Precision::Fp16;
  const bool int8 = options.flag("trt_int8_enable");
  settings.job.convert.precision = int8 ? Precision::Int8 : settings.float_precision;
  const std::string table = options.text("trt_int8_calibration_table_name");
  const bool native = options.flag("trt_int8_use_native_calibration_table");
  if (!int8 || table.empty()) return;
  const Path path = cache_folder / table;
  const Blob bytes = read_file(path, "calibration table");
  if (is_calibration_cache(bytes.view()) != native) {
    throw bad_input(fmt::format("'{}' is {}a calibration cache of TensorRT's", path.string(),
                                native ? "not " : ""),
                    fmt::format("set trt_int8_use_native_calibration_table to {}", native ? 0 : 1));
  }
  settings.calibration =
      (native ? parse_calibration_cache : parse_calibration_table)(bytes.view(), path.string());
}

void read_options_without_effect(KeyReader& options) {
  for (const char* key : kHintSwitches) {
    if (options.flag(key)) log_info("The option {} has no effect in Hone", key);
  }
  for (const char* key : kHintValues) options.text(key);
  for (const auto& [key, fix, details] : kAbsentFeatures) {
    if (options.flag(key))
      throw Error(ErrorCode::Unsupported,
                  {.cause = fmt::format("the option {} is not supported", key), .fix = fix});
    for (const std::string_view detail : split(details, " ")) options.text(std::string(detail));
  }
}

void read_job(KeyReader& options, Job& job) {
  const Options rows = job_options(job);
  for (const auto& [name, key] : kSharedKeys) {
    const Option& row = *find_option(rows, name);
    if (row.type == Option::Type::Switch) {
      if (options.flag(key)) row.set("");
      continue;
    }
    for (const std::string& value : options.list(key, row.count == Option::Count::One ? "" : ","))
      row.set(value);
  }
  if (!is_one_of(job.backend.name, {"auto", "tensorrt", "cuda", "ort"}))
    throw options.refusal("backend", "auto, tensorrt, cuda or ort");
  if (const int64_t bytes = options.whole("trt_max_workspace_size").value_or(0); bytes > 0)
    job.build.workspace = bytes;
  job.verify = options.flag("verify", true);
}

}  // namespace

Settings read_settings(const Config& config) {
  KeyReader options(config);
  Settings settings;
  const Path cache_folder = options.text("trt_engine_cache_path");
  read_caches(options, cache_folder, settings);
  read_precision(options, cache_folder, settings);
  settings.profiles = read_profiles(options);
  for (const std::string& path : options.list("trt_extra_plugin_lib_paths", ";"))
    settings.plugins.emplace_back(path);
  for (const std::string& op : options.list("trt_op_types_to_exclude", ","))
    settings.excluded_ops.insert(op);
  settings.fewest_nodes = options.whole("trt_min_subgraph_size").value_or(1);
  settings.cuda_graph = options.flag("trt_cuda_graph_enable", true);
  settings.device = options.whole("device_id", INT32_MAX);
  const std::string stream = options.text("user_compute_stream");
  if (options.flag("has_user_compute_stream", true) && !stream.empty())
    settings.stream = parse_stream(stream);
  read_job(options, settings.job);
  read_options_without_effect(options);
  options.refuse_unknown();

  const auto entry = [&](const char* key) { return config.contains(key) ? config.at(key) : ""; };
  settings.dumps = entry("ep.context_enable") == "1";
  settings.embeds = entry("ep.context_embed_mode") == "1";
  settings.context_path = entry("ep.context_file_path");
  return settings;
}

void* parse_stream(const std::string& text) {
  const auto address = parse_integer(text);
  if (!address || *address < 0) {
    throw bad_input(fmt::format("the option user_compute_stream cannot be '{}'", text),
                    "give the address of a cudaStream_t, in decimal");
  }
  // To ONNX Runtime a null handle is no stream; CUDA knows its default one as 1 too.
  return std::bit_cast<void*>(std::max<int64_t>(*address, 1));
}

std::optional<std::string> spell_key(const OptionId& option) {
  if (option.name == "precision")
    return option.value.empty() ? "precision" : fmt::format("trt_{}_enable", option.value);
  for (const auto keys : {std::span<const Key>(kSharedKeys), std::span<const Key>(kRelatedKeys)}) {
    const auto found = std::ranges::find(keys, option.name, &Key::option);
    if (found != keys.end())
      return option.value.empty() ? found->key : fmt::format("{} '{}'", found->key, option.value);
  }
  return std::nullopt;
}

}  // namespace hone::provider
