#include "hone/data/sequences.hpp"

#include <fmt/format.h>

#include "hone/data/samples.hpp"

namespace hone {

Lengths lengths_for(const TensorSpec& input, const Preprocess& options) {
  if (!input.dims || input.dims->empty() || !input.dims->back().fixed()) return options.lengths;
  return {input.dims->back().size, input.dims->back().size};
}

Tensor as_one_sample(const Tensor& values, const TensorSpec& input) {
  Shape shape = values.shape();
  const size_t rank = input.dims ? input.dims->size() : shape.size() + 1;
  if (rank > shape.size()) shape.insert(shape.begin(), rank - shape.size(), 1);
  // Repeats fill a fixed batch later.
  std::optional<Dims> dims = input.dims;
  if (dims && rank > values.rank()) dims->front() = {};
  if (!fits(shape, dims)) {
    throw bad_input(fmt::format("the input '{}' takes {}, and the sample gives it {}", input.name,
                                to_string(input.dims), to_string(shape)),
                    "compute the inputs in your program, and give them as arrays");
  }
  return conform(values.reshaped(shape), input);
}

}  // namespace hone
