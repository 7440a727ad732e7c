#include "hone/backends/cuda/passes/pipeline.hpp"

#include "hone/backends/cuda/ir/print.hpp"
#include "hone/backends/cuda/lower/measure.hpp"
#include "hone/backends/cuda/passes/alias.hpp"
#include "hone/backends/cuda/passes/excitations.hpp"
#include "hone/backends/cuda/passes/matvecs.hpp"
#include "hone/backends/cuda/passes/schedule.hpp"

namespace hone::compiler {
namespace {

struct Pass {
  const char* name;
  void (*run)(Compilation&);
  /// Whether the IR is steps after it, and no longer arrays.
  bool gives_steps = false;
};

// All that comes after lower(). Memory is planned last, once tuning has said what workspaces the
// steps need.
constexpr Pass kPasses[] = {
    // In stages, a run also writes some of what the kernel would load ahead of its wait.
    {"fuse_excitations",
     [](Compilation& c) {
       if (c.measured.empty()) fuse_excitations(c.roots(), c.target);
     }},
    {"claim_outputs", claim_outputs},
    {"choose_layouts", [](Compilation& c) { choose_layouts(c.roots(), c.target); }},
    {"fuse_matvecs", [](Compilation& c) { fuse_matvecs(c.roots(), c.target); }},
    {"materialize", [](Compilation& c) { materialize(c.roots()); }},
    {"pair_quantized_copies",
     [](Compilation& c) { c.twins = pair_quantized_copies(c.roots(), !c.measured.empty()); }},
    {"schedule", schedule, true},
    {"alias_buffers", [](Compilation& c) { alias_buffers(c.program); }, true},
};

Program run_passes(const Model& prepared, const SizeMap& shapes,
                   const std::shared_ptr<Bucket>& bucket, const Target& target,
                   const Observer& observer, Measurer* measurer) {
  Compilation compilation{target, GuardSites(prepared)};
  compilation.program = {
      .bucket = bucket, .input_shapes = shapes, .guards = compilation.guard_sites.guards()};
  try {
    compilation.outputs = lower(prepared, shapes, target, compilation.guard_sites, measurer);
  } catch (const Measurer::Unknown&) {
    compilation.program.is_probe = true;
  } catch (const Error&) {
    if (measurer == nullptr || measurer->guesses() == 0) throw;
    compilation.program.is_probe = true;
  }
  if (measurer != nullptr) {
    compilation.measured = measurer->arrays();
    compilation.program.measurements = measurer->measurements();
  }
  if (observer) observer("lower", print(sorted(compilation.roots())));
  for (const auto& [name, run, gives_steps] : kPasses) {
    run(compilation);
    if (observer)
      observer(name, gives_steps ? print(compilation.program) : print(sorted(compilation.roots())));
  }
  bucket->seal();
  return std::move(compilation.program);
}

}  // namespace

Program compile(const Model& prepared, const SizeMap& shapes, const std::shared_ptr<Bucket>& bucket,
                const Target& target, const Observer& observer) {
  return run_passes(prepared, shapes, bucket, target, observer, nullptr);
}

Program compile_in_stages(const Model& prepared, const SizeMap& shapes,
                          const std::shared_ptr<Bucket>& bucket, const Target& target,
                          const Measured& known) {
  Measurer measurer(*bucket, known);
  return run_passes(prepared, shapes, bucket, target, {}, &measurer);
}

Program compile(const Model& prepared, const ShapeMap& shapes, const Target& target,
                const Observer& observer) {
  return compile(prepared, {shapes.begin(), shapes.end()}, std::make_shared<Bucket>(), target,
                 observer);
}

}  // namespace hone::compiler
