#include "hone/workflows/export/triton_config.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "hone/base/names.hpp"

namespace hone {
namespace {

constexpr Named<DType> kTypes[] = {
    {"BOOL", DType::Bool},     {"UINT8", DType::UInt8},   {"UINT16", DType::UInt16},
    {"UINT32", DType::UInt32}, {"UINT64", DType::UInt64}, {"INT8", DType::Int8},
    {"INT16", DType::Int16},   {"INT32", DType::Int32},   {"INT64", DType::Int64},
    {"FP16", DType::Float16},  {"FP32", DType::Float32},  {"FP64", DType::Float64},
    {"STRING", DType::String}, {"BF16", DType::BFloat16}};

std::string literal(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char c : text)
    quoted += c < ' ' || c > '~' || c == '"' || c == '\\' ? fmt::format("\\{:03o}", c)
                                                          : std::string(1, static_cast<char>(c));
  return quoted + '"';
}

// Triton ends a batch at the first request of another shape. Hone's Python model takes them all,
// and sorts them by shape.
bool is_ragged(const TensorSpec& input, const TritonConfig& config) {
  return config.backend == "python" && config.max_batch > 1 &&
         !std::ranges::all_of(std::span(input.dims.value()).subspan(1), &Dim::fixed);
}

// Triton gives a scalar an axis, which the Python model can take off or add only on the host.
bool takes_gpu_tensors(const TritonConfig& config) {
  const auto is_scalar = [](const TensorSpec& spec) { return spec.dims.value().empty(); };
  return config.backend == "python" && config.on_gpu &&
         std::ranges::none_of(config.inputs, is_scalar) &&
         std::ranges::none_of(config.outputs, is_scalar);
}

std::string tensor_entry(const char* side, const TensorSpec& spec, const TritonConfig& config) {
  const auto refuse = [&](const std::string& why, const char* fix) {
    return Error(ErrorCode::Unsupported,
                 {.cause = fmt::format("Triton's {} back end cannot serve the {} '{}': {}",
                                       config.backend, side, spec.name, why),
                  .fix = fix});
  };
  if (std::ranges::count(kTypes, spec.type, &Named<DType>::value) == 0 ||
      (spec.type == DType::BFloat16 && config.backend == "python"))
    throw refuse("it is " + to_string(spec.type), "export the model with another type there");
  if (!spec.dims) throw refuse("its rank is unknown", "declare its shape in the model");
  if (spec.dims->empty() && config.backend == "tensorrt")
    throw refuse("it is a scalar", "give it the shape [1] in the model");
  Shape dims;
  for (const Dim& dim : *spec.dims) dims.push_back(dim.fixed() ? dim.size : -1);
  if (std::ranges::count(dims, 0) > 0)
    throw refuse("it is always empty", "remove it from the model");
  if (config.max_batch > 0) dims.erase(dims.begin());
  // Triton has no tensors without axes.
  const bool reshaped = dims.empty() && config.max_batch > 0;
  if (dims.empty()) dims = {1};
  const bool is_shape = std::ranges::count(config.shape_inputs, spec.name) > 0;
  const bool ragged = std::string_view(side) == "input" && is_ragged(spec, config);
  return fmt::format("{} {{\n  name: {}\n  data_type: TYPE_{}\n  dims: [{}]\n{}{}{}}}\n", side,
                     literal(spec.name), name_of(kTypes, spec.type), fmt::join(dims, ", "),
                     reshaped ? "  reshape { shape: [] }\n" : "",
                     is_shape ? "  is_shape_tensor: true\n" : "",
                     ragged ? "  allow_ragged_batch: true\n" : "");
}

}  // namespace

std::string to_pbtxt(const TritonConfig& config) {
  std::string text = fmt::format("name: {}\nbackend: {}\nmax_batch_size: {}\n",
                                 literal(config.name), literal(config.backend), config.max_batch);
  for (const TensorSpec& input : config.inputs) text += tensor_entry("input", input, config);
  for (const TensorSpec& output : config.outputs) text += tensor_entry("output", output, config);
  if (config.max_batch > 1) {
    text += "dynamic_batching {\n";
    const auto ragged = [&](const TensorSpec& input) { return is_ragged(input, config); };
    if (config.preferred_batch && std::ranges::none_of(config.inputs, ragged))
      text += fmt::format("  preferred_batch_size: [{}]\n", *config.preferred_batch);
    if (config.queue_microseconds)
      text += fmt::format("  max_queue_delay_microseconds: {}\n", *config.queue_microseconds);
    text += "}\n";
  }
  text += fmt::format("instance_group {{\n  kind: KIND_{}\n  count: 1\n",
                      config.on_gpu ? "GPU" : "CPU");
  for (size_t i = 0; config.plan_profiles > 1 && i < config.plan_profiles; ++i)
    text += fmt::format("  profile: \"{}\"\n", i);
  text += "}\n";
  if (takes_gpu_tensors(config))
    text +=
        "parameters {\n  key: \"FORCE_CPU_ONLY_INPUT_TENSORS\"\n  value { string_value: \"no\" "
        "}\n}\n";
  return text;
}

}  // namespace hone
