#include "hone/backends/cuda/exec/recording.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

#include "hone/backends/gpu/cuda12.hpp"
#include "hone/base/bytes.hpp"
#include "hone/base/counters.hpp"

namespace hone::cuda {
namespace {

constexpr const char* kDoing = "recording a library's kernels";
// A capture is spoilt if any thread, even a library's, waits for the whole GPU meanwhile.
constexpr int kTries = 8;
// The operands' stand-ins lie this far apart. Nothing runs on them.
constexpr size_t kSpacing = 1 << 16;

Error unrecordable(const std::string& what) {
  return failure("the routine cannot be replayed, as " + what);
}

Kernel empty_kernel() {
  return {.source = "struct Arguments { u64 ahead[2]; };\nKERNEL(32) {}\n",
          .blocks = 1,
          .threads = 32,
          .label = "empty",
          .name = "hone_empty"};
}

// Stands for a memset node, so that all of a graph is kernels.
Kernel fill_kernel() {
  return {.source = R"(struct Arguments { u8* out; u64 ahead[2]; int n[3]; };
KERNEL(256) {
  const u32 i = blockIdx.x * 256 + threadIdx.x;
  if (i < u32(a.n[0])) a.out[i] = u8(a.n[1] >> i % a.n[2] * 8);
}
)",
          .buffers = {0},
          .threads = 256,
          .label = "fill",
          .name = "hone_fill"};
}

std::shared_ptr<CUgraph_st> capture_graph(const std::function<void(cudaStream_t)>& work) {
  for (int tries = 1;; ++tries) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), kDoing);
    const std::shared_ptr<CUstream_st> owner(stream, cudaStreamDestroy);
    add_to_counter(Counter::StreamsCaptured);
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), kDoing);
    std::exception_ptr thrown;
    try {
      work(stream);
    } catch (...) {
      thrown = std::current_exception();
    }
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream, &graph);
    if (status == cudaSuccess) {
      std::shared_ptr<CUgraph_st> recorded(graph, cudaGraphDestroy);
      if (thrown) std::rethrow_exception(thrown);
      return recorded;
    }
    if (tries == kTries) check(status, kDoing);
    cudaGetLastError();
    std::this_thread::sleep_for(std::chrono::milliseconds(1 << tries));
  }
}

// In an order that keeps their edges, each with whether it may start as the one before it ends.
std::vector<std::pair<cudaGraphNode_t, bool>> nodes_in_order(cudaGraph_t graph) {
  size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count), kDoing);
  std::vector<cudaGraphNode_t> left(count);
  check(cudaGraphGetNodes(graph, left.data(), &count), kDoing);
  std::vector<std::pair<cudaGraphNode_t, bool>> order;
  for (size_t i = 0; !left.empty();) {
    check(kGetDependencies(left[i], nullptr, nullptr, &count), kDoing);
    std::vector<cudaGraphNode_t> before(count);
    std::vector<cudaGraphEdgeData> edges(count);
    if (count > 0) check(kGetDependencies(left[i], before.data(), edges.data(), &count), kDoing);
    if (std::ranges::find_first_of(before, left) != before.end()) {
      ++i;
      continue;
    }
    order.emplace_back(left[i], count == 1 && before[0] == order.back().first &&
                                    edges[0].type == cudaGraphDependencyTypeProgrammatic);
    left.erase(left.begin() + std::exchange(i, 0));
  }
  return order;
}

std::vector<CUlaunchAttribute> attributes_of(cudaGraphNode_t node) {
  const auto read = [&](CUlaunchAttributeID id) {
    CUlaunchAttribute attribute{.id = id};
    // GPUs without clusters may not know of them.
    if (HONE_DRIVER(cuGraphKernelNodeGetAttribute)(node, id, &attribute.value) != CUDA_SUCCESS)
      attribute.value = {};
    return attribute;
  };
  std::vector<CUlaunchAttribute> all;
  const CUlaunchAttribute cluster = read(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  if (const auto [x, y, z] = cluster.value.clusterDim; x * y * z > 1)
    all = {cluster, read(CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)};
  if (const auto together = read(CU_LAUNCH_ATTRIBUTE_COOPERATIVE); together.value.cooperative != 0)
    all.push_back(together);
  return all;
}

bool differ_only_in_arguments(const KernelLaunch& a, const KernelLaunch& b) {
  return a.entry->function == b.entry->function && a.grid == b.grid && a.block == b.block &&
         a.shared_bytes == b.shared_bytes;
}

}  // namespace

KernelLaunch Recording::read_node(Kernels& kernels, cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  check(cudaGraphNodeGetType(node, &type), kDoing);
  if (type == cudaGraphNodeTypeMemset) {
    cudaMemsetParams fill{};
    check(cudaGraphMemsetNodeGetParams(node, &fill), kDoing);
    const auto bytes = static_cast<int64_t>(fill.width * fill.elementSize);
    if (fill.height != 1 || bytes > INT32_MAX) throw unrecordable("it fills rows of memory");
    Kernel kernel = fill_kernel();
    kernel.numbers = {bytes, static_cast<int32_t>(fill.value), fill.elementSize};
    kernel.blocks = bytes / kernel.threads + 1;
    if (!fill_) fill_ = kernels.load(kernel);
    Point point;
    return fill_->bind(kernel, {point, {&fill.dst, 1}});
  }
  if (type != cudaGraphNodeTypeKernel)
    throw unrecordable(fmt::format("it makes a node of type {}", static_cast<int>(type)));

  CUDA_KERNEL_NODE_PARAMS p{};
  check(HONE_DRIVER(cuGraphKernelNodeGetParams)(node, &p), kDoing);
  if (p.func == nullptr) check(HONE_DRIVER(cuKernelGetFunction)(&p.func, p.kern), kDoing);
  EntryPoint& entry = entries_.emplace_back(EntryPoint{p.func, {}, attributes_of(node), true});
  KernelLaunch launch{&entry,
                      {p.gridDimX, p.gridDimY, p.gridDimZ},
                      {p.blockDimX, p.blockDimY, p.blockDimZ},
                      p.sharedMemBytes};
  // The parameters come one by one, or packed in one buffer.
  std::span<const char> packed;
  for (void** extra = p.extra; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
      packed = {static_cast<const char*>(extra[1]), packed.size()};
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
      packed = {packed.data(), *static_cast<const size_t*>(extra[1])};
  }
  launch.arguments.assign(packed.begin(), packed.end());
  size_t offset = 0;
  size_t size = 0;
  while (HONE_DRIVER(cuFuncGetParamInfo)(p.func, entry.offsets.size(), &offset, &size) ==
         CUDA_SUCCESS) {
    launch.arguments.resize(std::max(launch.arguments.size(), offset + size));
    if (packed.empty())
      std::memcpy(launch.arguments.data() + offset, p.kernelParams[entry.offsets.size()], size);
    entry.offsets.push_back(offset);
  }
  if (entry.offsets.empty()) throw unrecordable("the parameters of a kernel are unknown");
  return launch;
}

// An empty kernel goes first, as only an edge shows whether a launch was a dependent one.
std::vector<KernelLaunch> Recording::capture(Kernels& kernels,
                                             const std::function<void(cudaStream_t)>& work) {
  const auto empty = kernels.load(empty_kernel());
  Point point;
  const auto graph = capture_graph([&](cudaStream_t stream) {
    empty->bind(empty_kernel(), {point}).run(stream);
    work(stream);
  });
  std::vector<KernelLaunch> launches;
  const auto nodes = nodes_in_order(graph.get());
  for (const auto& [node, dependent] : std::span(nodes).subspan(1))
    launches.emplace_back(read_node(kernels, node)).dependent = dependent;
  if (launches.empty()) throw unrecordable("it launches nothing");
  return launches;
}

Recording::Recording(Kernels& kernels, const Routine& routine, Call call, bool strict) {
  const std::vector<Operand*> operands = call.operands();
  for (size_t i = 0; i < operands.size(); ++i) operands[i]->buffer = i, operands[i]->offset = 0;
  const size_t count = operands.size() + 1;
  const Buffer memory = kernels.device().allocate(count * kSpacing + routine.workspace);
  // Each moves by an amount of its own, which so tells whose address a word is. Operands are
  // aligned no better than a caller's memory need be.
  const auto shift = [](size_t i) { return uint64_t{256} * (i + 1); };
  const auto addresses = [&](uint64_t moved) {
    std::vector<void*> all;
    for (size_t i = 0; i < count; ++i)
      all.push_back(static_cast<char*>(memory.data()) + i * kSpacing + moved * shift(i) +
                    (i + 1 < count ? 16 : 0));
    return all;
  };
  const auto capture_at = [&](const std::vector<void*>& places) {
    return capture(
        kernels, [&](cudaStream_t stream) { routine.run(call, {stream, places, places.back()}); });
  };
  const std::vector<void*> first = addresses(0);
  launches_ = capture_at(first);
  const std::vector<KernelLaunch> moved = capture_at(addresses(1));
  // Padding may hold anything. What is the same again at the first addresses is no such noise.
  const std::vector<KernelLaunch> again = strict ? capture_at(first) : moved;
  if (!std::ranges::equal(launches_, moved, differ_only_in_arguments) ||
      !std::ranges::equal(launches_, again, differ_only_in_arguments))
    throw unrecordable("its kernels depend on addresses");

  for (size_t i = 0; i < launches_.size(); ++i) {
    const auto word = [&](const std::vector<KernelLaunch>& all, size_t place) {
      uint64_t value = 0;
      const std::string& bytes = all[i].arguments;
      std::memcpy(&value, bytes.data() + place,
                  std::min<size_t>(sizeof value, bytes.size() - place));
      return value;
    };
    for (size_t place = 0; place < launches_[i].arguments.size(); place += sizeof(uint64_t)) {
      const uint64_t before = word(launches_, place);
      const uint64_t change = word(moved, place) - before;
      if (change == 0) continue;
      const size_t operand = change / shift(0) - 1;
      const uint64_t offset =
          operand < count ? before - reinterpret_cast<uintptr_t>(first[operand]) : 0;
      // Many of cuDNN's kernels have the lower half of an address beside another argument.
      const bool whole = std::abs(static_cast<int64_t>(offset)) < int64_t{1} << 40;
      const size_t size = whole ? sizeof(uint64_t) : sizeof(uint32_t);
      if (operand < count && change == shift(operand) &&
          (whole || static_cast<uint32_t>(offset) < kSpacing) &&
          place + size <= launches_[i].arguments.size()) {
        relocations_.push_back({i, place, operand, offset, size});
      } else if (word(again, place) == before) {
        throw unrecordable(
            fmt::format("byte {} of its arguments changes from {:x} to {:x} with the addresses",
                        place, before, before + change));
      }
    }
  }
}

void Recording::bind(Call call, const Binding& binding, std::vector<KernelLaunch>& launches) const {
  const std::vector<Operand*> operands = call.operands();
  const Launch memory{.buffers = binding.buffers};
  const size_t first = launches.size();
  launches.insert(launches.end(), launches_.begin(), launches_.end());
  for (const auto& [launch, place, operand, offset, size] : relocations_) {
    const void* base =
        operand < operands.size() ? memory.address(*operands[operand]) : binding.workspace;
    const uint64_t address = reinterpret_cast<uintptr_t>(base) + offset;
    std::memcpy(launches[first + launch].arguments.data() + place, &address, size);
  }
}

}  // namespace hone::cuda
