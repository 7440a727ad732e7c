#pragma once

#include <map>

#include "hone/backends/cuda/ir/program.hpp"
#include "hone/backends/cuda/passes/memory.hpp"
#include "hone/base/os/file.hpp"

namespace hone::test {

/// Runs the cuda back end's programs on the CPU: the same kernel text, compiled by the host's
/// compiler, in the planned memory. A misaligned access, or one past a tensor's end, crashes.
class Simulator {
 public:
  enum class Way {
    OwnKernels,
    /// Each step's candidate with that number at the hints, if it has so many.
    Candidates,
    /// Bare calls are worked out from their description.
    Libraries,
  };

  /// Compiles the kernels of all the programs at once.
  explicit Simulator(const std::vector<const compiler::Program*>& programs);

  /// Steps run in the order that is furthest from the list's while they keep their waits.
  /// The inputs' shapes must be in the program's bucket, with these values of its dimensions.
  TensorMap run(const compiler::Program& program, const TensorMap& inputs,
                Way way = Way::OwnKernels, size_t candidate = 0, const Shape& values = {}) const;

  /// The memory of a run, which may go through several stages.
  struct Run {
    explicit Run(const compiler::Program& given);
    /// Throws if a guard has tripped.
    TensorMap outputs() const;
    /// Of a buffer outside the arena. It is made when first asked for.
    char* memory_of(size_t buffer, size_t bytes);

    const compiler::Program& program;
    compiler::MemoryPlan plan;
    std::vector<std::shared_ptr<char>> outside;
    std::shared_ptr<char> arena;
    size_t arena_size = 0;
    std::vector<void*> addresses;
    Shape values;
  };
  void run_stage(Run& run, const TensorMap& inputs, size_t stage, const Shape& values, Way way,
                 size_t candidate = 0) const;

 private:
  void launch(const compiler::Kernel& kernel, const std::vector<void*>& addresses,
              compiler::Point& point) const;

  TemporaryFolder folder_;
  std::map<std::string, size_t> numbers_;  // by source
  std::map<const compiler::Step*, std::vector<compiler::Kernel>> candidates_;
  std::optional<SharedLibrary> library_;
};

/// Those of the hints' rung.
std::vector<compiler::Kernel> candidates_of(const compiler::Program& program,
                                            const compiler::Step& step);
/// Every kernel that a program may run at its hints.
std::vector<compiler::Kernel> kernels_of(const compiler::Program& program);

}  // namespace hone::test
