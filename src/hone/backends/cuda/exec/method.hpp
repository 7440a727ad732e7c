#pragma once

#include "hone/backends/cuda/exec/recording.hpp"

namespace hone::cuda {

/// What of Hone's own the libraries compete with.
enum class Rival {
  Other,
  Pipeline,
  /// A pipelined kernel that is quick, as far as is known. cuDNN's convolutions stay out.
  QuickPipeline
};

/// Whether a pipelined kernel for the step counts as quick until it has been timed.
bool may_be_quick(const Step& step, const Search& search);

/// One way to do a step: its plain kernel, a candidate of a kernel family, a library's routine or a
/// plugin. That of a candidate is for one step; for_step() carries it over to another.
class Method {
 public:
  /// The step's plain kernel or plugin.
  static Method plain(Kernels& kernels, const Step& step);
  static Method generated(Kernels& kernels, const compiler::Candidate& candidate);
  /// Those of the libraries, most promising first. Each throws Error if it cannot be built. Fewer
  /// are offered where a pipelined kernel of Hone's competes.
  static std::vector<std::function<Method()>> from_libraries(Kernels& kernels, const Step& step,
                                                             const Search& search, Rival rival);
  /// A good one for the rung that needs neither tuning nor a library's compiler. With no `search`,
  /// it is one of Hone's own.
  static Method at_once(Kernels& kernels, const Step& step, const Shape& rung,
                        const std::optional<Search>& search = std::nullopt);

  /// What save() gave, for any step of the same problem. Nothing if the rung has no such candidate.
  static std::optional<Method> restore(Kernels& kernels, const Step& step, const Shape& rung,
                                       const Search& search, const std::string& saved);
  std::string save() const;
  Method for_step(Kernels& kernels, const Step& step, const Shape& rung) const;

  /// A library's routine must be recorded before it is bound. Once is enough for all copies. This
  /// captures a stream, so nothing that waits for the whole GPU should go on meanwhile.
  void record(Kernels& kernels, const Step& step, bool strict) const;
  bool takes(Point& point) const { return !kernel_ || kernel_->takes(point); }
  bool has_limits() const { return kernel_ && !kernel_->limits.empty(); }
  BoundStep bind(const Step& step, const Binding& binding) const;

  const std::string& label() const { return label_; }
  bool is_generated() const { return route_ == Route::Kernel || route_ == Route::Candidate; }
  bool is_plain() const { return route_ == Route::Kernel; }
  compiler::Size workspace(const Step& step) const;

 private:
  enum class Route : char {
    Kernel = 'k',
    Candidate = 'r',
    Cublas = 'b',
    Cudnn = 'd',
    Plugin = 'p'
  };
  struct Library {
    Routine routine;
    std::optional<Recording> recording;
  };

  Method() = default;
  Method(Kernels& kernels, const Step& step, Route route, bool bare, Routine routine);
  static std::vector<std::function<Method()>> from_library(Kernels& kernels, const Step& step,
                                                           const Search& search, Route route,
                                                           bool bare);

  Route route_ = Route::Kernel;
  std::string label_;
  /// Of a candidate.
  std::shared_ptr<const Kernel> kernel_;
  std::shared_ptr<Library> library_;
  /// Beside a routine, this is the epilogue (Step::finish), and the routine does only the sum.
  std::shared_ptr<const Function> function_;
};

/// Under which the method for a step's problem at a rung is stored. It holds no kernel's source, so
/// it is the same for equal layers of any model.
std::string key_of(const Step& step, const Shape& rung, const Search& search);

}  // namespace hone::cuda
