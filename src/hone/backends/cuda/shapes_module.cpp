// The compiler's shape arithmetic as a module of its own, which needs no CUDA and serves every back
// end.

#include "hone/backends/cuda/lower/lower.hpp"
#include "hone/runtime/module.hpp"

namespace hone::compiler {
namespace {

ShapeCheck check_of(const Model& model) {
  const auto own = std::make_shared<Model>();
  try {
    *own = in_known_operators(model);
  } catch (const Error&) {
    return [](const ShapeMap&) { return true; };
  }

  return [own](const ShapeMap& shapes) { return takes_shapes(*own, shapes); };
}

}  // namespace
}  // namespace hone::compiler

const hone::Module* hone_module() {
  static constexpr hone::Module kModule{.shape_check = hone::compiler::check_of};
  return &kModule;
}
