#include "hone/backends/cuda/passes/twins.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/passes/fusion.hpp"

namespace hone::compiler {
namespace {

// The arrays that a search between two readers of one source may visit.
constexpr size_t kLongestSearch = 64;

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
      if (is_8bit_operand(source->type) || source->contraction || seen.size() > kLongestSearch)
        return false;
      pending.push_back(source.get());
    }
  }
  return true;
}

}  // namespace

Twins pair_quantized_copies(const Arrays& outputs, bool in_stages) {
  const std::vector<Array*> order = sorted(outputs);
  std::unordered_map<const Array*, size_t> places;
  for (const Array* array : order) places.emplace(array, places.size());
  std::map<size_t, ArrayPtr> stored;  // in that order
  for (const Array* array : order) {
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
