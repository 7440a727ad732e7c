#include "hone/data/samples.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

#include "hone/base/convert.hpp"
#include "hone/base/minifloat.hpp"
#include "hone/base/parallel.hpp"
#include "hone/base/progress.hpp"
#include "hone/base/text.hpp"

namespace hone {
namespace {

class MemoryDataset final : public Dataset {
 public:
  MemoryDataset(std::vector<TensorMap> runs, const std::vector<TensorSpec>& inputs) {
    const auto lead = find_batch(inputs);
    size_t index = 0;
    for (TensorMap& run : runs) {
      const size_t rows = lead ? run.at(lead->first->name).shape().at(lead->second) : 1;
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

class KeptDataset final : public Dataset {
 public:
  KeptDataset(std::shared_ptr<const Dataset> source, size_t bytes)
      : source_(std::move(source)), room_(bytes) {}

  size_t size() const override { return source_->size(); }
  size_t readers() const override { return source_->readers(); }

  Batch read(size_t index) const override {
    std::unique_lock lock(mutex_);
    if (const auto found = kept_.find(index); found != kept_.end()) return found->second;
    lock.unlock();
    Batch batch = source_->read(index);
    size_t bytes = 0;
    for (const auto& [name, tensor] : batch.inputs) bytes += tensor.bytes().size();
    lock.lock();
    if (bytes <= room_ && kept_.emplace(index, batch).second) room_ -= bytes;
    return batch;
  }

 private:
  std::shared_ptr<const Dataset> source_;
  mutable std::mutex mutex_;
  mutable size_t room_;
  mutable std::map<size_t, Batch> kept_;
};

// Samples share a run if they differ in nothing but their rows.
bool joinable(const Batch& a, const Batch& b, const std::vector<TensorSpec>& inputs) {
  return std::ranges::all_of(inputs, [&](const TensorSpec& input) {
    const Tensor& x = a.inputs.at(input.name);
    const Tensor& y = b.inputs.at(input.name);
    const auto axis = batch_axis(input, inputs);
    if (!axis) return x == y;
    Shape shape = y.shape();
    shape.at(*axis) = x.shape().at(*axis);
    return shape == x.shape();
  });
}

Batch join(const std::vector<Batch>& parts, size_t least, const std::vector<TensorSpec>& inputs) {
  Batch batch{.inputs = parts[0].inputs};
  for (const Batch& part : parts)
    batch.rows.insert(batch.rows.end(), part.rows.begin(), part.rows.end());
  if (batch.rows.empty()) least = 0;  // there is no row to repeat
  batch.filled = std::max(least, batch.rows.size());
  for (const TensorSpec& input : inputs) {
    const auto axis = batch_axis(input, inputs);
    if (!axis) continue;
    std::vector<Tensor> pieces;
    pieces.reserve(parts.size());
    for (const Batch& part : parts) pieces.push_back(part.inputs.at(input.name));
    for (size_t row = batch.rows.size(); row < least; ++row)
      pieces.push_back(slice_cyclic(pieces[0], *axis, 0, 1));
    batch.inputs[input.name] = concatenate(pieces, *axis);
  }
  return batch;
}

const Dim* batch_dimension(const std::vector<TensorSpec>& inputs) {
  const Dim* first = nullptr;
  for (const TensorSpec& input : inputs) {
    if (!input.dims) continue;
    for (const Dim& dim : *input.dims) {
      // Not a size that is computed from the batch, such as "batch*heads".
      if (contains_any(lowercase(dim.name), {"batch"}) && !contains_any(dim.name, {"*", "+", "/"}))
        return &dim;
      if (first == nullptr) first = &dim;
    }
  }
  return first;
}

void check_fp16_range(const Tensor& tensor, const std::string& input) {
  constexpr float kMask = -1e9F;
  if (max_magnitude(tensor) <= kFp16Max) return;
  for (const float value : to_floats(tensor)) {
    if (!std::isfinite(value) || value <= kMask || std::isfinite(from_fp16(to_fp16(value))))
      continue;
    throw bad_input(
        fmt::format("the input '{}' takes float16, which ends at {:.0f}, and is given {}", input,
                    kFp16Max, value),
        "scale the input, or use a model or an engine that takes float32");
  }
}

}  // namespace

Samples::Samples(std::shared_ptr<const Dataset> dataset, std::vector<TensorSpec> inputs, bool real)
    : dataset_(std::move(dataset)),
      inputs_(std::move(inputs)),
      indices_(dataset_->size()),
      real_(real) {
  std::iota(indices_.begin(), indices_.end(), 0);
}

void Samples::identify(std::vector<std::string> ids) {
  ids_ = std::make_shared<const std::vector<std::string>>(std::move(ids));
}

std::set<std::string> Samples::ids() const {
  std::set<std::string> ids;
  for (size_t i = 0; ids_ && i < size(); ++i) ids.insert(ids_->at(indices_[i]));
  return ids;
}

Samples Samples::kept(size_t bytes) const {
  Samples same = *this;
  if (bytes > 0 && dataset_) same.dataset_ = std::make_shared<KeptDataset>(dataset_, bytes);
  return same;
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
  if (!find_batch(inputs_)) batching = {};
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
  for (size_t first = 0; first < size(); first += dataset_->readers()) {
    std::vector<Batch> ahead(std::min(dataset_->readers(), size() - first));
    parallel_for(ahead.size(), [&](size_t i) { ahead[i] = read(first + i); });
    for (Batch& sample : ahead) {
      if (!parts.empty() &&
          (rows + sample.rows.size() > batching.most || !joinable(parts[0], sample, inputs_)))
        flush();
      rows += sample.rows.size();
      parts.push_back(std::move(sample));
    }
  }
  flush();
}

Samples samples_from(std::vector<TensorMap> runs, const std::vector<TensorSpec>& inputs,
                     bool real) {
  return {std::make_shared<MemoryDataset>(std::move(runs), inputs), inputs, real};
}

std::optional<size_t> batch_axis(const TensorSpec& input, const std::vector<TensorSpec>& inputs) {
  const Dim* batch = batch_dimension(inputs);
  if (batch == nullptr || !input.dims) return std::nullopt;
  const size_t axis = std::ranges::find(*input.dims, *batch) - input.dims->begin();
  // Only a name shows that a later axis is the batch.
  if (axis == input.dims->size() || (axis > 0 && batch->name.empty())) return std::nullopt;
  return axis;
}

std::optional<std::pair<const TensorSpec*, size_t>> find_batch(
    const std::vector<TensorSpec>& inputs) {
  for (const TensorSpec& input : inputs) {
    if (const auto axis = batch_axis(input, inputs)) return std::pair(&input, *axis);
  }
  return std::nullopt;
}

bool is_batched(const TensorSpec& input, const std::vector<TensorSpec>& inputs) {
  return batch_axis(input, inputs) == 0U;
}

Tensor conform(const Tensor& tensor, const TensorSpec& input) {
  if (input.type == DType::Float16 && tensor.type() != input.type)
    check_fp16_range(tensor, input.name);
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
