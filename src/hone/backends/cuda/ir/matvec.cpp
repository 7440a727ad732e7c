#include "hone/backends/cuda/ir/matvec.hpp"

#include "hone/backends/cuda/ir/views.hpp"

namespace hone::compiler {

ArrayPtr matvec_array(const ArrayPtr& x, int64_t columns, Matvec matvec) {
  const Size depth = x->shape.back();
  matvec.rows = derive(x, "rows", [&] { return reshape(x, {x->size() / depth, depth}); });
  Arrays sources{matvec.rows, matvec.weights, matvec.scales};
  std::erase(sources, nullptr);
  Sizes shape = x->shape;
  shape.back() = columns;
  // fuse_matvecs() gives it its kernel.
  ArrayPtr result = written_by(x->type, shape, sources, nullptr);
  result->matvec = std::make_shared<const Matvec>(std::move(matvec));
  return result;
}

}  // namespace hone::compiler
