// Operators that use all of plugin.hpp, and need no CUDA compiler.

#ifdef HONE_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

#include <algorithm>

#include "hone/plugin.hpp"

namespace {

using namespace hone::plugin;

// custom.Halves: the two halves of the last axis, in the other order if `swap` is set.
Problem halves_shapes(const ShapeCall& call) {
  const int32_t last = call.inputs[0].rank - 1;
  if (last < 0) return "it needs an axis to part";
  for (const int i : {0, 1}) call.outputs[i].sizes[last] = call.inputs[0].sizes[last] / 2;
  return nullptr;
}

size_t bytes_of(const Tensor& x) { return x.size() * (x.type == Type::Float32 ? 4 : 2); }

Problem halves_launch([[maybe_unused]] const Call& call) {
#ifdef HONE_HAS_CUDA
  const Tensor& x = call.inputs[0];
  auto* stream = static_cast<cudaStream_t>(call.stream);
  const size_t rows = x.size() / x.shape[x.rank - 1];
  const size_t half = bytes_of(call.outputs[0]) / rows;
  cudaMemcpyAsync(call.workspace, x.data, bytes_of(x), cudaMemcpyDeviceToDevice, stream);
  for (const int64_t i : {0, 1}) {
    cudaMemcpy2DAsync(call.outputs[i ^ call.attributes.integer("swap")].data, half,
                      static_cast<char*>(call.workspace) + i * half, bytes_of(x) / rows, half, rows,
                      cudaMemcpyDeviceToDevice, stream);
  }
  return cudaGetLastError() == cudaSuccess ? nullptr : "a copy failed";
#else
  return "it was built without CUDA";
#endif
}

Problem halves_reference(const Call& call) {
  const Tensor& x = call.inputs[0];
  const int64_t length = x.shape[x.rank - 1];
  for (int64_t row = 0; row * length < x.size(); ++row) {
    for (const int64_t i : {0, 1}) {
      std::copy_n(
          x.as<float>() + row * length + i * (length / 2), length / 2,
          call.outputs[i ^ call.attributes.integer("swap")].as<float>() + row * (length / 2));
    }
  }
  return nullptr;
}

// custom.Same: a copy, which may be of any layout.
Problem same_launch([[maybe_unused]] const Call& call) {
#ifdef HONE_HAS_CUDA
  cudaMemcpyAsync(call.outputs[0].data, call.inputs[0].data, bytes_of(call.inputs[0]),
                  cudaMemcpyDeviceToDevice, static_cast<cudaStream_t>(call.stream));
  return nullptr;
#else
  return "it was built without CUDA";
#endif
}

// With a `gain`, it is no longer what the launch does.
Problem same_reference(const Call& call) {
  for (int64_t i = 0; i < call.inputs[0].size(); ++i)
    call.outputs[0].as<float>()[i] =
        call.inputs[0].as<float>()[i] * call.attributes.real("gain", 1);
  return nullptr;
}

// custom.Mix, for the CPU alone: x * gain + the sum of all other attributes' numbers.
Problem mix_reference(const Call& call) {
  const Attributes& given = call.attributes;
  if (std::strcmp(given.text("mode"), "refuse") == 0) return "it was told to";
  auto sum = static_cast<float>(std::strlen(given.text("mode")));
  for (const int64_t whole : given.find("wholes").ints) sum += static_cast<float>(whole);
  for (const float real : given.find("reals").floats) sum += real;
  for (int64_t i = 0; i < call.inputs[0].size(); ++i)
    call.outputs[0].as<float>()[i] = call.inputs[0].as<float>()[i] * given.real("gain") + sum;
  return nullptr;
}

constexpr Type kOne[] = {Type::Real};
constexpr Type kTwo[] = {Type::Real, Type::Real};
constexpr Parameter kSwap[] = {{"swap", Kind::Int}};
constexpr Parameter kGain[] = {{"gain", Kind::Float}};
constexpr Parameter kEveryKind[] = {{"gain", Kind::Float, true},
                                    {"count", Kind::Int},
                                    {"mode", Kind::String},
                                    {"wholes", Kind::Ints},
                                    {"reals", Kind::Floats}};
constexpr Operator kOperators[] = {
    {.domain = "custom",
     .name = "Halves",
     .inputs = kOne,
     .outputs = kTwo,
     .parameters = kSwap,
     .fp16 = true,
     .shapes = halves_shapes,
     .workspace = [](const Call& call) { return bytes_of(call.inputs[0]); },
     .launch = halves_launch,
     .reference = halves_reference},
    {.domain = "custom",
     .name = "Same",
     .inputs = kOne,
     .outputs = kOne,
     .parameters = kGain,
     .fp16 = true,
     .elementwise = true,
     .launch = same_launch,
     .reference = same_reference},
    {.domain = "custom",
     .name = "Mix",
     .inputs = kOne,
     .outputs = kOne,
     .parameters = kEveryKind,
     .reference = mix_reference}};
constexpr Library kLibrary(kOperators);

}  // namespace

const Library* hone_plugin() { return &kLibrary; }
