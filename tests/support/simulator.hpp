#pragma once

#include <map>

#include "hone/backends/cuda/ir/program.hpp"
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
