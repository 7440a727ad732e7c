#include "hone/backends/cuda/exec/graph.hpp"

#include <algorithm>

#include "hone/backends/gpu/cuda12.hpp"

namespace hone::cuda {
namespace {

constexpr const char* kBuilding = "building a graph";

// An update can change a node's kernel, but not its edges or attributes. The driver also accepts a
// kernel without clusters for one with them, and then may not run it.
bool can_replace(const KernelLaunch& old, const KernelLaunch& next) {
  return old.dependent == next.dependent && old.cluster == next.cluster &&
         (old.entry == next.entry ||
          (old.entry->attributes.empty() && next.entry->attributes.empty()));
}

}  // namespace

StepGraph::Segment StepGraph::build(size_t first, size_t end) {
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0), kBuilding);
  Segment segment{end, {graph, cudaGraphDestroy}};
  for (size_t step = first; step < end; ++step) {
    // Step 0's predecessor wraps round, and is left out as those of earlier segments are.
    std::vector<cudaGraphNode_t> before;
    for (const size_t other : waits_.empty() ? std::vector{step - 1} : waits_[step]) {
      if (other >= first && other < step) before.push_back(nodes_[other].back());
    }
    const std::string adding = "adding the step '" + *steps_[step].name + "' to a graph";
    for (const KernelLaunch& launch : steps_[step].launches) {
      cudaGraphNode_t& node = nodes_[step].emplace_back();
      const CUDA_KERNEL_NODE_PARAMS parameters = launch.node(pointers_);
      check(HONE_DRIVER(cuGraphAddKernelNode)(&node, graph, nullptr, 0, &parameters), adding);
      for (const CUlaunchAttribute& attribute : launch.entry->attributes)
        check(HONE_DRIVER(cuGraphKernelNodeSetAttribute)(node, attribute.id, &attribute.value),
              adding);
      cudaGraphEdgeData edge{};
      if (launch.dependent) {
        edge.from_port = cudaGraphKernelNodePortProgrammatic;
        edge.type = cudaGraphDependencyTypeProgrammatic;
      }
      for (cudaGraphNode_t other : before)
        check(kAddDependencies(graph, &other, &node, &edge, 1), adding);
      before = {node};
    }
  }
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0), kBuilding);
  segment.executable.reset(executable, cudaGraphExecDestroy);
  return segment;
}

void StepGraph::prepare(cudaStream_t stream) {
  nodes_.assign(steps_.size(), {});
  std::vector<Segment> segments;
  for (size_t first = 0; first < steps_.size(); first = segments.back().end) {
    size_t end = first;
    while (end < steps_.size() && !steps_[end].plugin) ++end;
    segments.push_back(end > first ? build(first, end) : Segment{first + 1});
    if (end > first) check(cudaGraphUpload(segments.back().executable.get(), stream), kBuilding);
  }
  segments_ = std::move(segments);
}

void StepGraph::update(size_t step, BoundStep next) {
  const std::vector<KernelLaunch> old = std::exchange(steps_[step], std::move(next)).launches;
  const std::vector<KernelLaunch>& launches = steps_[step].launches;
  if (!std::ranges::equal(old, launches, can_replace)) segments_.clear();
  for (size_t i = 0; !segments_.empty() && i < launches.size(); ++i) {
    if (launches[i] == old[i]) continue;
    const Segment& segment = *std::ranges::upper_bound(segments_, step, {}, &Segment::end);
    const CUDA_KERNEL_NODE_PARAMS parameters = launches[i].node(pointers_);
    const CUresult status = HONE_DRIVER(cuGraphExecKernelNodeSetParams)(
        segment.executable.get(), nodes_[step][i], &parameters);
    if (status != CUDA_SUCCESS) segments_.clear();  // they no longer match the steps
    check(status, "updating a graph");
  }
}

void StepGraph::launch(cudaStream_t stream) {
  if (segments_.empty()) prepare(stream);
  for (const Segment& segment : segments_) {
    if (segment.executable) {
      check(cudaGraphLaunch(segment.executable.get(), stream), "launching a graph");
    } else {
      steps_[segment.end - 1].run(stream);
    }
  }
}

void StepGraph::launch_one_by_one(cudaStream_t stream) const {
  for (const BoundStep& step : steps_) step.run(stream);
}

}  // namespace hone::cuda
