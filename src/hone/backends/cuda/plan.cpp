#include "hone/backends/cuda/plan.hpp"

#include <algorithm>

#include "hone/base/parallel.hpp"

namespace hone::cuda {
namespace {

using Role = compiler::Buffer::Role;

cudaStream_t native(const Stream& stream) { return static_cast<cudaStream_t>(stream.handle()); }

void wait_for(cudaStream_t stream, std::vector<cudaGraphNode_t> nodes) {
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(), cudaStreamSetCaptureDependencies), "recording a graph");
}

std::vector<cudaGraphNode_t> last_nodes(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count), "recording a graph");
  return {nodes, nodes + count};
}

}  // namespace

std::vector<Method> methods_for(Workshop& workshop, const std::vector<Step>& steps, const std::function<Method(const Step&)>& make) {
  std::map<std::string, size_t> numbers;
  std::vector<const Step*> distinct;
  std::vector<size_t> kinds;
  for (const Step& step : steps) {
    const auto [entry, added] = numbers.try_emplace(key_of(step, workshop.search), distinct.size());
    if (added) distinct.push_back(&step);
    kinds.push_back(entry->second);
  }
  std::vector<std::optional<Method>> made(distinct.size());
  parallel_for(distinct.size(), [&](size_t i) {
    workshop.device->activate();
    made[i] = make(*distinct[i]);
  });
  std::vector<Method> methods;
  for (const size_t kind : kinds) methods.push_back(*made[kind]);
  return methods;
}

Stream::Replay record(Stream& stream, const std::function<void()>& work) {
  std::exception_ptr thrown;
  Stream::Replay replay = stream.capture([&] {
    try {
      work();
    } catch (...) {
      thrown = std::current_exception();
    }
    return !thrown;
  });
  if (thrown) std::rethrow_exception(thrown);
  if (!replay) throw failure("CUDA cannot record the engine as a graph", "pass --no-cuda-graph");
  return replay;
}

Plan::Plan(Workshop& workshop, Program program) : program_(std::move(program)), resident_(program_.buffers.size()) {
  parallel_for(resident_.size(), [&](size_t i) {
    const compiler::Buffer& buffer = program_.buffers[i];
    if (buffer.role == Role::Weight) resident_[i] = workshop.upload(buffer);
    if (buffer.role == Role::Prepared) resident_[i] = workshop.device->allocate(buffer.bytes()).memory;
  });
  const std::vector<Step>& steps = program_.preparation;
  if (steps.empty()) return;
  const auto methods = methods_for(workshop, steps, [&](const Step& step) { return Method::at_once(workshop.kernels, step, workshop.search); });
  std::vector<void*> buffers;
  for (const auto& memory : resident_) buffers.push_back(memory.get());
  const Buffer workspace = workshop.device->allocate(std::ranges::max(methods, {}, &Method::workspace).workspace());
  const auto stream = workshop.device->create_stream();
  for (size_t i = 0; i < steps.size(); ++i) methods[i].run(steps[i], {native(*stream), buffers, workspace.data()});
  stream->synchronize();
}

void Plan::set_methods(std::vector<Method> methods) {
  methods_ = std::move(methods);
  std::vector<size_t> workspaces;
  for (const Method& method : methods_) workspaces.push_back(method.workspace());
  memory_ = compiler::plan_memory(program_, workspaces);
}

std::vector<void*> Plan::addresses(void* arena, const Locate& outside) const {
  std::vector<void*> all;
  for (size_t i = 0; i < resident_.size(); ++i) {
    const compiler::Buffer& buffer = program_.buffers[i];
    if (buffer.role == Role::Scratch) {
      all.push_back(static_cast<char*>(arena) + memory_.offsets[i]);
    } else {
      all.push_back(resident_[i] ? resident(i) : outside(buffer));
    }
  }
  return all;
}

void Plan::enqueue_step(size_t step, Stream& stream, const std::vector<void*>& addresses, void* arena) const {
  methods_[step].run(program_.steps[step], {native(stream), addresses, static_cast<char*>(arena) + memory_.workspaces[step], style.early});
}

void Plan::enqueue(Stream& stream, const std::vector<void*>& addresses, void* arena) const {
  for (size_t step = 0; step < methods_.size(); ++step) enqueue_step(step, stream, addresses, arena);
}

void Plan::enqueue_branches(Stream& stream, const std::vector<void*>& addresses, void* arena) const {
  std::vector<std::vector<cudaGraphNode_t>> ends;
  std::vector<cudaGraphNode_t> all;
  for (size_t step = 0; step < methods_.size(); ++step) {
    std::vector<cudaGraphNode_t> before;
    for (const size_t other : memory_.waits[step]) before.insert(before.end(), ends[other].begin(), ends[other].end());
    wait_for(native(stream), before);
    enqueue_step(step, stream, addresses, arena);
    ends.push_back(last_nodes(native(stream)));
    all.insert(all.end(), ends.back().begin(), ends.back().end());
  }
  wait_for(native(stream), all);  // a recording must end with every branch joined
}

Stream::Replay Plan::record(Stream& stream, const std::vector<void*>& addresses, void* arena) const {
  return cuda::record(stream, [&] { style.branches ? enqueue_branches(stream, addresses, arena) : enqueue(stream, addresses, arena); });
}

}  // namespace hone::cuda
