#pragma once

#include "hone/backends/cuda/exec/launch.hpp"

namespace hone::cuda {

/// Steps as a CUDA graph. It is built node by node, so no stream is captured, and new shapes or
/// addresses only update the nodes that they change. A plugin's step runs between two graphs.
class StepGraph {
 public:
  using Waits = std::vector<std::vector<size_t>>;

  /// Each step waits for those in its `waits` or, if there are none at all, for the step before.
  explicit StepGraph(std::vector<BoundStep> steps, Waits waits = {})
      : steps_(std::move(steps)), waits_(std::move(waits)) {}

  /// Work that is queued already stays as it was.
  void update(size_t step, BoundStep next);
  /// Builds the graph and sends it to the GPU. launch() does so if it has not been done.
  void prepare(cudaStream_t stream);
  void launch(cudaStream_t stream);

  /// The same steps with no graph.
  void launch_one_by_one(cudaStream_t stream) const;

 private:
  /// The steps from the end of the one before up to `end`: a plugin's, or those of a graph.
  struct Segment {
    size_t end = 0;
    std::shared_ptr<CUgraph_st> graph;
    std::shared_ptr<CUgraphExec_st> executable;
  };

  Segment build(size_t first, size_t end);

  std::vector<BoundStep> steps_;
  Waits waits_;
  std::vector<Segment> segments_;
  std::vector<std::vector<cudaGraphNode_t>> nodes_;  // by step and launch
  std::vector<void*> pointers_;
};

}  // namespace hone::cuda
