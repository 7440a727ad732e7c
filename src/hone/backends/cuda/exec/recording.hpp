#pragma once

#include <list>

#include "hone/backends/cuda/exec/kernels.hpp"
#include "hone/backends/cuda/libraries/routine.hpp"

namespace hone::cuda {

/// The kernels that a library's routine launches, with the places among their arguments that hold
/// addresses. Those are found by capturing the routine at two sets of addresses and comparing. The
/// kernels can then run on any memory, and be nodes that a graph updates, with no call of the
/// library and no capture within a run.
class Recording {
 public:
  /// Throws if the routine does more than launch kernels and fill memory. If `strict`, also if its
  /// arguments depend on addresses in another way than by holding them.
  Recording(Kernels& kernels, const Routine& routine, Call call, bool strict);

  /// `call` must have the signature of the one that was recorded.
  void bind(Call call, const Binding& binding, std::vector<KernelLaunch>& launches) const;

 private:
  /// The 8 bytes at `place` are `offset` past the operand with that number or, after those, past
  /// the workspace.
  struct Relocation {
    size_t launch, place, operand;
    uint64_t offset;
    /// The bytes of the address that stand there, from its lowest.
    size_t size;
  };

  std::vector<KernelLaunch> capture(Kernels& kernels,
                                    const std::function<void(cudaStream_t)>& work);
  KernelLaunch read_node(Kernels& kernels, cudaGraphNode_t node);

  std::list<EntryPoint> entries_;
  std::shared_ptr<const Function> fill_;
  std::vector<KernelLaunch> launches_;
  std::vector<Relocation> relocations_;
};

}  // namespace hone::cuda
