#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hone/base/os/platform.hpp"
#include "hone/base/tensor.hpp"
#include "hone/data/preprocess/preprocess.hpp"
#include "hone/data/source.hpp"

namespace hone {

/// One entry of the batch axis: the thing that has a label.
struct Row {
  std::string name;  ///< The file, relative to the data folder, or "file.npz[7]".
  size_t index = 0;  ///< The position in the whole data set.
  Placement placement;
};

/// The inputs of one run.
struct Batch {
  TensorMap inputs;
  std::vector<Row> rows;
  /// The rows in the tensors. Those beyond `rows` are repeats that fill a fixed batch.
  size_t filled = 0;
};

/// A source of samples that are read on demand.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual size_t size() const = 0;
  /// One row, or as many as a model with a fixed batch takes.
  virtual Batch read(size_t index) const = 0;
  /// How many threads should read at once. Unless it says more, only one may.
  virtual size_t readers() const { return 1; }
};

/// How samples are grouped into runs. A `most` of 0 leaves each sample as it is.
struct Batching {
  size_t least = 1;
  size_t most = 0;
};

/// A selection from a data set. Copies are cheap.
class Samples {
 public:
  Samples() = default;
  /// `real` is false for generated inputs, which say nothing of a model's true ranges.
  Samples(std::shared_ptr<const Dataset> dataset, std::vector<TensorSpec> inputs, bool real = true);

  size_t size() const { return indices_.size(); }
  bool empty() const { return indices_.empty(); }
  bool real() const { return real_; }
  Batch read(size_t position) const { return dataset_->read(indices_.at(position)); }

  /// Gives each sample of the whole data set a text that tells it from those of other contents.
  void identify(std::vector<std::string> ids);
  /// Those of this selection. None until the samples are identified.
  std::set<std::string> ids() const;

  /// The same samples, of which up to so many bytes are read only once.
  Samples kept(size_t bytes) const;
  /// The samples whose position passes the test.
  Samples where(const std::function<bool(size_t)>& keep) const;
  /// At most `count` samples, evenly spread, since data is often sorted by class.
  Samples spread(size_t count) const;
  /// Streams the samples in order, showing progress under `label`.
  void for_each_batch(const std::string& label, Batching batching,
                      const std::function<void(const Batch&)>& visit) const;

 private:
  std::shared_ptr<const Dataset> dataset_;
  std::vector<TensorSpec> inputs_;
  std::vector<size_t> indices_;
  std::shared_ptr<const std::vector<std::string>> ids_;
  bool real_ = false;
};

/// Opens an image, a sound, a file of texts, an .npy, an .npz, a raw .bin, a folder of them or
/// arrays in memory as values for `inputs`.
Samples open_samples(const SampleSource& source, const std::vector<TensorSpec>& inputs,
                     const Preprocess& preprocess = {});
/// Runs that are in memory already. Each is one sample.
Samples samples_from(std::vector<TensorMap> runs, const std::vector<TensorSpec>& inputs,
                     bool real = true);
/// Everything in a file as the inputs of one run. Shapes are left for the engine to check.
TensorMap read_run(const Path& path, const std::vector<TensorSpec>& inputs,
                   const Preprocess& preprocess = {});

/// The type in which the first item holds each input. Only .npy, .npz and arrays in memory have
/// one.
std::map<std::string, DType> stored_types(const SampleSource& source,
                                          const std::vector<TensorSpec>& inputs);

/// Whether the file, or the folder's samples, are images.
bool holds_images(const SampleSource& source);
bool holds_texts(const SampleSource& source);

/// The axis along which the input holds its samples, if it has one. The batch is the dimension that
/// is named so, or else the first of the first input.
std::optional<size_t> batch_axis(const TensorSpec& input, const std::vector<TensorSpec>& inputs);
/// The first input that has such an axis, and the axis.
std::optional<std::pair<const TensorSpec*, size_t>> find_batch(
    const std::vector<TensorSpec>& inputs);
/// Whether the input's first axis is its batch axis.
bool is_batched(const TensorSpec& input, const std::vector<TensorSpec>& inputs);
/// The values in the input's type. Throws where that would change an integer, or make a number
/// infinite that is not a mask's hugely negative one.
Tensor conform(const Tensor& tensor, const TensorSpec& input);

}  // namespace hone
