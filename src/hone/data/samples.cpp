#include "hone/data/samples.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "hone/base/convert.hpp"
#include "hone/base/progress.hpp"

namespace hone {
namespace {

class MemoryDataset final : public Dataset {
 public:
  MemoryDataset(std::vector<TensorMap> runs, const std::vector<TensorSpec>& inputs) {
    const auto batched =
        std::ranges::find_if(inputs, [&](const auto& input) { return is_batched(input, inputs); });
    size_t index = 0;
    for (TensorMap& run : runs) {
      const size_t rows = batched == inputs.end() ? 1 : run.at(batched->name).shape().at(0);
      Batch& batch = batches_.emplace_back(Batch{.inputs = std::move(run), .filled = rows});
      for (; batch.rows.size() < rows; ++index)
        batch.rows.push_back({fmt::format("#{}", index), index});
    }
  }
  size_t size() const override { return batches_.size(); }
  Batch read(size_t index) const override { return batches_.at(index); }

 private:
  std::vector<Batch> batches_;
};

// Samples share a run if they differ in nothing but their rows.
bool joinable(const Batch& a, const Batch& b, const std::vector<TensorSpec>& inputs) {
  return std::ranges::all_of(inputs, [&](const TensorSpec& input) {
    const Tensor& x = a.inputs.at(input.name);
    const Tensor& y = b.inputs.at(input.name);
    if (!is_batched(input, inputs)) return x == y;
    return std::equal(x.shape().begin() + 1, x.shape().end(), y.shape().begin() + 1,
                      y.shape().end());
  });
}

Batch join(const std::vector<Batch>& parts, size_t least, const std::vector<TensorSpec>& inputs) {
  Batch batch{.inputs = parts[0].inputs};
  for (const Batch& part : parts)
    batch.rows.insert(batch.rows.end(), part.rows.begin(), part.rows.end());
  if (batch.rows.empty()) least = 0;  // there is no row to repeat
  batch.filled = std::max(least, batch.rows.size());
  for (const TensorSpec& input : inputs) {
    if (!is_batched(input, inputs)) continue;
    std::vector<Tensor> pieces;
    pieces.reserve(parts.size());
    for (const Batch& part : parts) pieces.push_back(part.inputs.at(input.name));
    for (size_t row = batch.rows.size(); row < least; ++row) pieces.push_back(pieces[0].rows(0, 1));
    batch.inputs[input.name] = concatenate(pieces);
  }
  return batch;
}

}  // namespace

Samples::Samples(std::shared_ptr<const Dataset> dataset, std::vector<TensorSpec> inputs, bool real)
    : dataset_(std::move(dataset)),
      inputs_(std::move(inputs)),
      indices_(dataset_->size()),
      real_(real) {
  std::iota(indices_.begin(), indices_.end(), 0);
}

Samples Samples::where(const std::function<bool(size_t)>& keep) const {
  Samples chosen = *this;
  chosen.indices_.clear();
  for (size_t i = 0; i < size(); ++i) {
    if (keep(i)) chosen.indices_.push_back(indices_[i]);
  }
  return chosen;
}

Samples Samples::spread(size_t count) const {
  return where([&](size_t i) { return count >= size() || i * count % size() < count; });
}

void Samples::for_each_batch(const std::string& label, Batching batching,
                             const std::function<void(const Batch&)>& visit) const {
  const bool has_batch =
      std::ranges::any_of(inputs_, [&](const auto& input) { return is_batched(input, inputs_); });
  if (!has_batch) batching = {};
  Progress progress(label, size());
  std::vector<Batch> parts;
  size_t rows = 0;
  const auto flush = [&] {
    if (parts.empty()) return;
    visit(join(parts, batching.least, inputs_));
    progress.advance(parts.size());
    parts.clear();
    rows = 0;
  };
  for (size_t i = 0; i < size(); ++i) {
    Batch sample = read(i);
    if (!parts.empty() &&
        (rows + sample.rows.size() > batching.most || !joinable(parts[0], sample, inputs_)))
      flush();
    rows += sample.rows.size();
    parts.push_back(std::move(sample));
  }
  flush();
}

Samples samples_from(std::vector<TensorMap> runs, const std::vector<TensorSpec>& inputs,
                     bool real) {
  return {std::make_shared<MemoryDataset>(std::move(runs), inputs), inputs, real};
}

bool is_batched(const TensorSpec& input, const std::vector<TensorSpec>& inputs) {
  const auto has_axis = [](const TensorSpec& spec) { return spec.dims && !spec.dims->empty(); };
  if (!has_axis(input)) return false;
  const auto lead = std::ranges::find_if(inputs, has_axis);
  return lead != inputs.end() && input.dims.value()[0] == lead->dims.value()[0];
}

Tensor conform(const Tensor& tensor, const TensorSpec& input) {
  Tensor result = cast(tensor, input.type);
  if (tensor.type() != input.type && !is_float(input.type) &&
      cast(result, DType::Float64) != cast(tensor, DType::Float64)) {
    throw bad_input(fmt::format("the input '{}' takes {}, which cannot hold the {} values given",
                                input.name, to_string(input.type), to_string(tensor.type())),
                    fmt::format("save the array as {}", to_string(input.type)));
  }
  return result;
}

}  // namespace hone
