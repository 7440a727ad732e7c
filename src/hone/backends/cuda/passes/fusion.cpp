#include "hone/backends/cuda/passes/fusion.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "hone/backends/cuda/passes/layouts.hpp"

namespace hone::compiler {
namespace {

// Longer chains are cut, which bounds the size of a kernel and the depth of the recursion.
constexpr size_t kLongestChain = 64;

// Each array after its sources. `enter` may change an array's sources before they are visited.
std::vector<Array*> walk(const Arrays& outputs, const std::function<void(Array&)>& enter) {
  std::vector<Array*> order;
  std::unordered_set<Array*> seen;
  std::vector<std::pair<Array*, size_t>> path;
  const auto visit = [&](Array* array) {
    if (!seen.insert(array).second) return;
    enter(*array);
    path.emplace_back(array, 0);
  };
  for (const ArrayPtr& output : outputs) {
    for (visit(output.get()); !path.empty();) {
      auto& [array, next] = path.back();
      if (next < array->sources.size()) {
        visit(array->sources[next++].get());
      } else {
        order.push_back(array);
        path.pop_back();
      }
    }
  }
  return order;
}

// The kernels that read an array.
struct Readers {
  const Array* first = nullptr;
  bool several = false;
  bool every_run = false;
  bool repeatedly = false;  // whether one takes each element very many times
  size_t distance = 0;
};

bool repeats_often(const Array& x) {
  return x.broadcasts &&
         x.size().hint() >= std::max<int64_t>(64 * x.sources[0]->size().hint(), 1 << 18);
}

}  // namespace

std::vector<Array*> sorted(const Arrays& outputs) {
  return walk(outputs, [](Array&) {});
}

void choose_layouts(const Arrays& outputs, const Target& target) {
  walk(outputs, [&](Array& array) {
    if (array.contraction) place_operands(array, target);
  });
}

void materialize(const Arrays& outputs) {
  const std::vector<Array*> order = sorted(outputs);
  std::unordered_map<const Array*, Readers> readers;
  for (Array* array : std::views::reverse(order)) {
    Readers own = readers[array];
    const bool free = array->locate || array->cheap || (array->fixed && array->is_single());
    if (!array->stored && own.first == nullptr) continue;  // only kernels that recompute it read it
    if (!free && (own.several || own.distance > kLongestChain || (array->fixed && own.every_run) ||
                  (array->gathers && own.repeatedly)))
      array->stored = true;
    if (array->stored) own = {.first = array, .every_run = !array->fixed};
    for (const ArrayPtr& source : array->sources) {
      if (array->recomputes) break;
      Readers& theirs = readers[source.get()];
      theirs.several |= own.several || (theirs.first != nullptr && theirs.first != own.first);
      theirs.first = own.first;
      theirs.every_run |= own.every_run;
      theirs.repeatedly |= own.repeatedly || repeats_often(*array);
      theirs.distance = std::max(theirs.distance, own.distance + (free ? 0 : 1));
    }
  }
}

}  // namespace hone::compiler
