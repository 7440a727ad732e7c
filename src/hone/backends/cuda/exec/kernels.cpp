#include "hone/backends/cuda/exec/kernels.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "hone/backends/cuda/libraries/nvrtc.hpp"
#include "hone/backends/cuda/libraries/tensor_map.hpp"
#include "hone/backends/gpu/cuda12.hpp"
#include "hone/base/bytes.hpp"
#include "hone/base/counters.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/log.hpp"
#include "hone/base/os/file.hpp"

namespace hone::cuda {
namespace {

std::string key_of(const Kernel& kernel) {
  static const std::string shared = [] {
    Hasher hasher;
    for (const auto& [name, text] : compiler::kernel_headers()) hasher.add(text);
    return hasher.hex();
  }();
  return "kernel " + Hasher().add(shared).add(kernel.name).add(kernel.source).hex();
}

}  // namespace

Function::Function(const std::string& cubin, const std::string& name, int device) {
  CUlibrary library = load_library(cubin.data(), "loading a kernel");
  library_.reset(library, unload_library);
  CUkernel kernel = find_kernel(library, name.c_str(), "loading a kernel");
  check(
      cudaDeviceGetAttribute(&most_shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
      "describing the GPU");
  check(cudaDeviceGetAttribute(&sm_count_, cudaDevAttrMultiProcessorCount, device),
        "describing the GPU");
  raise_shared_limit(kernel, most_shared_bytes_, device, "allowing a kernel its shared memory");
  check(HONE_DRIVER(cuKernelGetFunction)(&entry_.function, kernel), "loading a kernel");
}

KernelLaunch Function::bind(const Kernel& kernel, const Binding& binding) const {
  Point& point = binding.point;
  const int64_t blocks = kernel.blocks.at(point);
  if (blocks > INT32_MAX)
    throw bad_input("the shapes are too large for one kernel", "use a smaller batch");
  KernelLaunch launch{.entry = &entry_,
                      .grid = {static_cast<unsigned>(blocks), 1, 1},
                      .block = {static_cast<unsigned>(kernel.threads), 1, 1},
                      .shared_bytes = static_cast<unsigned>(kernel.shared_bytes.at(point)),
                      .dependent = binding.dependent_launch,
                      .cluster = kernel.cluster};
  if (binding.spread && !kernel.maps.empty() && blocks <= sm_count_)
    launch.shared_bytes = std::max<unsigned>(launch.shared_bytes, most_shared_bytes_ / 2 + 1024);
  for (const compiler::TensorMap& map : kernel.maps)
    launch.arguments += encode(map, point, binding.buffers[kernel.buffers[map.read]]);
  launch.arguments += kernel.arguments(binding.buffers, point, binding.ahead, binding.sizes);
  launch.arguments.resize(round_up(launch.arguments.size(), 64));  // as a struct with maps is
  return launch;
}

std::string Kernels::compile(const Kernel& kernel) const {
  const std::string key = key_of(kernel);
  if (const auto folder = environment("HONE_DUMP_KERNELS"))
    write_file(Path(*folder) / (key.substr(key.size() - 8) + ".cu"), kernel.source);
  return tuning_cache_.find_or_make(key, [&] {
    log_debug("compiling a {} kernel", kernel.label);
    add_to_counter(Counter::KernelsCompiled);
    return compile_kernel(kernel, device_.info().compute_capability);
  });
}

std::shared_ptr<const Function> Kernels::load(const Kernel& kernel) {
  const std::string key = key_of(kernel);
  {
    const std::scoped_lock lock(mutex_);
    if (auto function = loaded_[key].lock()) return function;
  }
  device_.activate();
  auto function =
      std::make_shared<const Function>(compile(kernel), kernel.name, device_.info().index);
  const std::scoped_lock lock(mutex_);
  if (auto sooner = loaded_[key].lock()) return sooner;  // another thread's
  loaded_[key] = function;
  return function;
}

}  // namespace hone::cuda
