#include "hone/backends/cuda/exec/launch.hpp"

#include "hone/backends/cuda/exec/nvtx.hpp"

namespace hone::cuda {

namespace {

// A library may set a kernel's limit to what its latest problem needs, which can be less than an
// earlier recording of that kernel does.
void allow_shared_memory(CUfunction function, int bytes) {
  constexpr CUfunction_attribute kLimit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  constexpr const char* kDoing = "allowing a kernel its shared memory";
  int limit = 0;
  check(HONE_DRIVER(cuFuncGetAttribute)(&limit, kLimit, function), kDoing);
  if (limit < bytes) check(HONE_DRIVER(cuFuncSetAttribute)(function, kLimit, bytes), kDoing);
}

}  // namespace

CUDA_KERNEL_NODE_PARAMS KernelLaunch::node(std::vector<void*>& pointers) const {
  if (entry->is_from_library && shared_bytes > 0)
    allow_shared_memory(entry->function, static_cast<int>(shared_bytes));
  pointers.clear();
  for (const size_t offset : entry->offsets)
    pointers.push_back(const_cast<char*>(arguments.data()) + offset);
  return {entry->function, grid[0],  grid[1],      grid[2],        block[0],
          block[1],        block[2], shared_bytes, pointers.data()};
}

void KernelLaunch::run(cudaStream_t stream) const {
  std::vector<CUlaunchAttribute> attributes = entry->attributes;
  if (dependent) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION});
    attributes.back().value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig config{
      grid[0],  grid[1],      grid[2], block[0],          block[1],
      block[2], shared_bytes, stream,  attributes.data(), static_cast<unsigned>(attributes.size())};
  std::vector<void*> pointers;
  check(
      HONE_DRIVER(cuLaunchKernelEx)(&config, entry->function, node(pointers).kernelParams, nullptr),
      "launching a kernel");
}

void BoundStep::run(cudaStream_t stream) const {
  const NvtxRange range(*name);
  if (plugin) plugin(stream);
  for (const KernelLaunch& launch : launches) launch.run(stream);
}

}  // namespace hone::cuda
