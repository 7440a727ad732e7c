#include "hone/backends/cuda/passes/fusion.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "hone/backends/cuda/ir/contraction.hpp"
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

// The array of which this one is a quantized copy, or null.
ArrayPtr source_of_copy(const ArrayPtr& quantized_values) {
  if (!quantized_values->stored || quantized_values->fixed || !quantized_values->formula ||
      quantized_values->empty() || !is_8bit_operand(quantized_values->type))
    return nullptr;
  ArrayPtr source = quantized_values;
  do {
    const auto varies = [](const ArrayPtr& x) { return !x->fixed; };
    if (std::ranges::count_if(source->sources, varies) != 1) return nullptr;
    source = *std::ranges::find_if(source->sources, varies);
  } while (!source->stored && source->formula);
  return source;
}

// Whether the kernel that stores `x` can write a second array as it goes.
bool takes_twin(const Array& x) {
  return x.stored && (x.is_plain() || (x.contraction && x.contraction->stem)) &&
         !is_8bit_operand(x.type);
}

// What a pointwise kernel reads at the place of each of its results.
void add_operands(const Array& x, std::set<const Array*>& operands) {
  for (const ArrayPtr& source : x.sources) {
    if (operands.insert(source.get()).second && !source->stored && source->formula)
      add_operands(*source, operands);
  }
}

// Whether `reader` follows soon after the array at `first` in the order, with nothing quantized in
// between. It then waits for no twin.
bool follows_closely(const Array& reader, size_t first,
                     const std::unordered_map<const Array*, size_t>& places) {
  std::vector<const Array*> pending{&reader};
  std::set<const Array*> seen;
  while (!pending.empty()) {
    const Array* next = pending.back();
    pending.pop_back();
    for (const ArrayPtr& source : next->sources) {
      if (source->fixed || places.at(source.get()) <= first || !seen.insert(source.get()).second)
        continue;
      if (is_8bit_operand(source->type) || source->contraction || seen.size() > kLongestChain)
        return false;
      pending.push_back(source.get());
    }
  }
  return true;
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

Twins pair_quantized_copies(const Arrays& outputs, bool in_stages) {
  std::unordered_map<const Array*, size_t> places;
  for (const Array* array : sorted(outputs)) places.emplace(array, places.size());
  std::map<size_t, ArrayPtr> stored;  // in that order
  for (const auto& [array, place] : places) {
    for (const ArrayPtr& source : array->sources) {
      if (source->stored && source->formula && !source->fixed)
        stored.emplace(places.at(source.get()), source);
    }
  }
  Twins twins;
  std::set<ArrayPtr> paired;
  const auto pair = [&](const ArrayPtr& root, const ArrayPtr& copy) {
    if (root == copy || root->order != copy->order || paired.contains(root) ||
        paired.contains(copy))
      return;
    twins.emplace(root, copy);
    paired.insert({root, copy});
  };
  std::unordered_map<const Array*, Arrays> copies;  // by their source
  for (const auto& [place, array] : stored) {
    const ArrayPtr source = source_of_copy(array);
    if (source && takes_twin(*source)) pair(source, array);
    // Another reader may belong to a later stage.
    if (source && !in_stages) copies[source.get()].push_back(array);
  }
  for (const auto& [place, reader] : stored) {
    std::set<const Array*> operands;
    add_operands(*reader, operands);
    std::map<size_t, const Array*> shared;
    for (const Array* operand : operands) {
      if (copies.contains(operand)) shared.emplace(places.at(operand), operand);
    }
    for (const auto& [first, source] : shared) {
      if (!follows_closely(*reader, first, places)) continue;
      for (const ArrayPtr& copy : copies.at(source)) pair(reader, copy);
    }
  }
  return twins;
}

}  // namespace hone::compiler
