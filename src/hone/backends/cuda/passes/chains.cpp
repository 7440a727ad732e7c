#include "hone/backends/cuda/passes/chains.hpp"

#include "hone/backends/cuda/passes/fusion.hpp"

namespace hone::compiler {

Chains::Chains(const Arrays& outputs) {
  for (const ArrayPtr& output : outputs) {
    owners_[output.get()] = output;
    readers_[output.get()].insert(nullptr);  // the caller
  }
  for (Array* array : sorted(outputs)) {
    for (const ArrayPtr& source : array->sources) {
      owners_[source.get()] = source;
      readers_[source.get()].insert(array);
    }
  }
}

ArrayPtr Chains::only_reader(const Array* array) const {
  const std::set<const Array*>& readers = readers_.at(array);
  return readers.size() == 1 && !is_output(array) ? owner(*readers.begin()) : nullptr;
}

std::vector<const Array*> Chains::from(const Array* first) const {
  std::vector<const Array*> chain{first};
  for (const Array* at = first; at == first || !at->stored;) {
    at = only_reader(at).get();
    if (at == nullptr || (!at->formula && !at->reshapes)) break;
    if (at->formula) chain.push_back(at);
  }
  return chain;
}

}  // namespace hone::compiler
