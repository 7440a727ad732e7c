// Data sets in files, in folders and in the caller's memory.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "hone/base/convert.hpp"
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/data/arrays.hpp"
#include "hone/data/formats/sound.hpp"
#include "hone/data/preprocess/tokenizer.hpp"
#include "hone/data/samples.hpp"
#include "hone/data/sounds.hpp"
#include "hone/data/texts.hpp"

namespace hone {
namespace {

namespace fs = std::filesystem;
using Inputs = std::vector<TensorSpec>;

const TensorSpec& only_input(const Inputs& inputs, const Path& path) {
  if (inputs.size() != 1) {
    throw bad_input(fmt::format("'{}' gives one input, and the model has {}: {}", path.string(),
                                inputs.size(), quoted_list(names_of(inputs))),
                    "use an .npz with one array per input name");
  }
  return inputs[0];
}

StoredArray open_raw_input(const Path& path, const TensorSpec& input) {
  std::optional<Dims> row = input.dims;
  if (row && !row->empty()) row->erase(row->begin());
  const auto shape = fixed_shape(row);
  if (!shape) {
    throw bad_input(
        fmt::format("'{}' has no shape of its own, and the input '{}' leaves it open: {}",
                    path.string(), input.name, to_string(input.dims)),
        fmt::format("give the shape with {}, or use .npy", "shape"_option));
  }
  return open_raw(path, input.type, *shape);
}

bool is_raw(const Path& path) { return is_one_of(lowercase_extension(path), {".bin", ".raw"}); }

// A file of arrays, or what stands for one in memory.
struct Item {
  Path path;
  const TensorMap* memory = nullptr;
};

StoredArrays open_item(const Item& item) {
  if (item.memory == nullptr) return open_arrays(item.path);
  StoredArrays arrays;
  for (const auto& [name, tensor] : *item.memory) arrays.emplace(name, StoredArray(tensor));
  return arrays;
}

// One array for each input, under the input's name.
StoredArrays open_inputs(const Item& item, const Inputs& inputs) {
  const Path& path = item.path;
  if (is_raw(path)) {
    const TensorSpec& input = only_input(inputs, path);
    return {{input.name, open_raw_input(path, input)}};
  }
  StoredArrays arrays = open_item(item);
  if (arrays.size() == 1 && is_one_of(arrays.begin()->first, {"", "arr_0"})) {
    return {{only_input(inputs, path).name, arrays.begin()->second}};
  }
  std::vector<std::string> keys;
  for (const auto& [key, array] : arrays) keys.push_back(key);
  for (const TensorSpec& input : inputs) {
    if (arrays.contains(input.name)) continue;
    throw bad_input(fmt::format("'{}' has no array for the input '{}'; it holds {}", path.string(),
                                input.name, quoted_list(keys)),
                    "name the arrays after the inputs: " + quoted_list(names_of(inputs), 64));
  }
  return arrays;
}

// How one array is cut into samples.
struct Cut {
  int64_t samples = 1;
  int64_t rows = 0;  // entries of `axis` per sample; 0 takes the whole array
  Shape shape;       // of one sample
  size_t axis = 0;
};

Cut cut_array(const Shape& shape, const TensorSpec& input, std::optional<size_t> batched,
              const Path& path) {
  const size_t axis = batched.value_or(0);
  const int64_t batch = batched ? std::max<int64_t>(input.dims.value()[axis].size, 1) : 1;
  if (batched && axis < shape.size()) {
    Shape sample = shape;
    sample[axis] = batch;
    if (fits(sample, input.dims)) {
      // The rest of a fixed batch is filled with repeats.
      if (shape[axis] % batch != 0) sample[axis] = 1;
      return {shape[axis] / sample[axis], sample[axis], sample, axis};
    }
  }
  if (fits(shape, input.dims)) return {.shape = shape};
  const auto with_batch = [&](int64_t size) {
    Shape whole = shape;
    whole.insert(whole.begin() + static_cast<int64_t>(std::min(axis, shape.size())), size);
    return whole;
  };
  if (fits(with_batch(batch), input.dims)) return {.shape = with_batch(1)};
  if (!shape.empty() && fits(Shape(shape.begin() + 1, shape.end()), input.dims)) {
    return {shape[0], 1, Shape(shape.begin() + 1, shape.end())};
  }
  throw bad_input(fmt::format("the input '{}' takes {}, but the samples in '{}' have shape {}",
                              input.name, to_string(input.dims), path.string(), to_string(shape)),
                  "save arrays in the input's layout, with samples along its batch axis");
}

struct ArrayFile {
  Item item;
  std::string name;
  std::map<std::string, Cut> cuts;
  size_t samples = 1;
  size_t rows = 1;  // per sample
  size_t first_sample = 0;
  size_t first_row = 0;
};

ArrayFile plan_file(const Item& item, const Inputs& inputs) {
  const Path& path = item.path;
  const StoredArrays arrays = open_inputs(item, inputs);
  ArrayFile file{.item = item};
  std::string leader;
  for (const TensorSpec& input : inputs) {
    const auto batched = batch_axis(input, inputs);
    const Cut cut = file.cuts[input.name] =
        cut_array(arrays.at(input.name).shape(), input, batched, path);
    if (batched) file.rows = cut.shape.at(*batched);
    if (cut.rows == 0 && !batched) continue;
    if (!leader.empty() && std::cmp_not_equal(cut.samples, file.samples)) {
      throw bad_input(fmt::format("'{}' holds {} samples of the input '{}' but {} of '{}'",
                                  path.string(), file.samples, leader, cut.samples, input.name),
                      "give every input the same number of samples");
    }
    leader = input.name;
    file.samples = cut.samples;
  }
  return file;
}

class ArrayDataset final : public Dataset {
 public:
  ArrayDataset(SampleSource source, const std::vector<Item>& items, const Path& root, Inputs inputs)
      : source_(std::move(source)), inputs_(std::move(inputs)) {
    size_t rows = 0;
    for (const Item& item : items) {
      ArrayFile& file = files_.emplace_back(plan_file(item, inputs_));
      file.name = item.path.lexically_relative(root).generic_string();
      file.first_sample = std::exchange(size_, size_ + file.samples);
      file.first_row = std::exchange(rows, rows + file.samples * file.rows);
    }
  }

  size_t size() const override { return size_; }

  Batch read(size_t index) const override {
    const ArrayFile& file =
        *std::prev(std::ranges::upper_bound(files_, index, {}, &ArrayFile::first_sample));
    if (open_file_ != &file) arrays_ = open_inputs(file.item, inputs_);
    open_file_ = &file;
    const size_t sample = index - file.first_sample;
    Batch batch{.filled = file.rows};
    for (const TensorSpec& input : inputs_) {
      const Cut& cut = file.cuts.at(input.name);
      const StoredArray& array = arrays_.at(input.name);
      const Tensor values = cut.rows == 0 ? array.read_all()
                                          : array.read_rows(static_cast<int64_t>(sample) * cut.rows,
                                                            cut.rows, cut.axis);
      batch.inputs[input.name] = conform(values.reshaped(cut.shape), input);
    }
    for (size_t row = sample * file.rows; batch.rows.size() < file.rows; ++row) {
      const bool alone = file.samples * file.rows == 1;
      batch.rows.push_back(
          {alone ? file.name : fmt::format("{}[{}]", file.name, row), file.first_row + row});
    }
    return batch;
  }

 private:
  SampleSource source_;  // keeps the items in memory alive
  Inputs inputs_;
  std::vector<ArrayFile> files_;
  size_t size_ = 0;
  mutable const ArrayFile* open_file_ = nullptr;
  mutable StoredArrays arrays_;
};

class ImageDataset final : public Dataset {
 public:
  ImageDataset(std::vector<Item> items, Path root, const TensorSpec& input,
               const Preprocess& options)
      : items_(std::move(items)),
        root_(std::move(root)),
        input_(input),
        preprocessor_(options, input) {}

  size_t size() const override { return items_.size(); }
  // Each holds a photo at its full size.
  size_t readers() const override { return std::min<size_t>(core_count(), 8); }

  Batch read(size_t index) const override {
    Row row{items_[index].path.lexically_relative(root_).generic_string(), index};
    const Image image = read_image(items_[index].path);
    const Tensor tensor = preprocessor_.apply(image, row.placement);
    if (bit_width(input_.type) == 8 && image.white > 255 && max_magnitude(tensor) > 255) {
      throw bad_input(fmt::format("the image '{}' has 16-bit levels, and the input '{}' takes {}",
                                  items_[index].path.string(), input_.name, to_string(input_.type)),
                      "save it in 8 bits, or use a model that takes floats");
    }
    return {{{input_.name, conform(tensor, input_)}}, {row}, 1};
  }

 private:
  std::vector<Item> items_;
  Path root_;
  TensorSpec input_;
  Preprocessor preprocessor_;
};

Error unreadable_images(const std::vector<std::string>& names) {
  return bad_input(fmt::format("only JPEG and PNG images are read, and {} in another format: {}",
                               names.size() == 1 ? "one is" : fmt::format("{} are", names.size()),
                               quoted_list(names)),
                   "save them as PNG, or remove them");
}

bool is_image(const Path& path) {
  const ImageFormat format = image_format(path);
  if (format == ImageFormat::Other) throw unreadable_images({path.string()});
  return format == ImageFormat::Readable;
}

std::vector<Path> list_samples(const Path& folder) {
  if (!fs::is_directory(folder)) return {folder};
  std::vector<std::string> unread;
  std::vector<Path> images;
  std::vector<Path> arrays;
  std::vector<Path> sounds;
  std::vector<Path> texts;
  for (auto entry = fs::recursive_directory_iterator(
           folder, fs::directory_options::follow_directory_symlink);
       entry != fs::recursive_directory_iterator(); ++entry) {
    const std::string name = entry->path().filename().string();
    const std::string extension = lowercase_extension(entry->path());
    if (name.starts_with('.') || name == "__MACOSX") {
      entry.disable_recursion_pending();
    } else if (entry->is_directory()) {
      continue;
    } else if (is_one_of(extension, {".npy", ".npz", ".bin", ".raw"})) {
      arrays.push_back(entry->path());
    } else if (is_sound_name(entry->path())) {
      sounds.push_back(entry->path());
    } else if (extension == ".txt") {
      texts.push_back(entry->path());
    } else if (const ImageFormat format = image_format(entry->path());
               format == ImageFormat::Readable) {
      images.push_back(entry->path());
    } else if (format == ImageFormat::Other) {
      unread.push_back(entry->path().lexically_relative(folder).string());
    }
  }
  std::ranges::sort(unread);
  if (!unread.empty()) throw unreadable_images(unread);
  if (!images.empty() && !arrays.empty()) {
    throw bad_input(fmt::format("the folder '{}' holds both images and arrays", folder.string()),
                    "keep one kind of sample in it");
  }
  // Sounds may lie beside the arrays that were made from them, and texts beside any as labels.
  for (std::vector<Path>* paths : {&images, &arrays, &sounds, &texts}) {
    std::ranges::sort(*paths);
    if (!paths->empty()) return *paths;
  }
  return {};
}

std::vector<Item> list_items(const SampleSource& source) {
  std::vector<Item> items;
  if (!source.memory) {
    for (const Path& path : list_samples(source.path)) items.push_back({path});
    return items;
  }
  for (const TensorMap& arrays : *source.memory)
    items.push_back({fmt::format("{}[{}]", source.path.string(), items.size()), &arrays});
  return items;
}

enum class Kind { Arrays, Images, Sounds, Texts };

Kind kind_of(const std::vector<Item>& items) {
  if (items.empty() || items[0].memory != nullptr) return Kind::Arrays;
  if (is_sound_name(items[0].path)) return Kind::Sounds;
  if (is_text_name(items[0].path)) return Kind::Texts;
  return is_image(items[0].path) ? Kind::Images : Kind::Arrays;
}

std::shared_ptr<const Dataset> open_dataset(const SampleSource& source, const Inputs& inputs,
                                            const Preprocess& preprocess) {
  const Path& path = source.path;
  const std::vector<Item> items = list_items(source);
  const Path root = !source.memory && fs::is_directory(path) ? path : path.parent_path();
  const Kind kind = kind_of(items);
  if (kind == Kind::Arrays) return std::make_shared<ArrayDataset>(source, items, root, inputs);
  if (kind == Kind::Images)
    return std::make_shared<ImageDataset>(items, root, only_input(inputs, path), preprocess);
  std::vector<Path> files(items.size());
  std::ranges::transform(items, files.begin(), &Item::path);
  return kind == Kind::Sounds ? open_sounds(files, root, inputs, preprocess)
                              : open_texts(files, path, inputs, preprocess);
}

}  // namespace

Samples open_samples(const SampleSource& source, const Inputs& inputs,
                     const Preprocess& preprocess) {
  const auto dataset = open_dataset(source, inputs, preprocess);
  if (dataset->size() == 0) {
    throw bad_input(fmt::format("'{}' is empty: it holds no samples for {}", source.path.string(),
                                quoted_list(names_of(inputs))),
                    "give JPEG or PNG images, sounds, texts, or .npy, .npz or raw .bin arrays");
  }
  return {dataset, inputs};
}

bool holds_images(const SampleSource& source) {
  return kind_of(list_items(source)) == Kind::Images;
}

bool holds_texts(const SampleSource& source) { return kind_of(list_items(source)) == Kind::Texts; }

std::map<std::string, DType> stored_types(const SampleSource& source, const Inputs& inputs) {
  const std::vector<Item> items = list_items(source);
  std::map<std::string, DType> types;
  if (items.empty() || kind_of(items) != Kind::Arrays || is_raw(items[0].path)) return types;
  for (const auto& [name, array] : open_inputs(items[0], inputs)) types[name] = array.type();
  return types;
}

TensorMap read_run(const Path& path, const Inputs& inputs, const Preprocess& preprocess) {
  if (kind_of({{path}}) != Kind::Arrays) {
    Preprocess whole = preprocess;
    whole.may_cut = false;
    const Samples samples = open_samples(path, inputs, whole);
    if (samples.size() == 1) return samples.read(0).inputs;
    throw bad_input(
        fmt::format("'{}' holds {} texts, and a run takes one", path.string(), samples.size()),
        "keep one line in it");
  }
  const StoredArrays arrays = open_inputs({path}, inputs);
  TensorMap run;
  for (const auto& [name, array] : arrays)
    run[name] = conform(array.read_all(), find_input(inputs, name));
  return run;
}

}  // namespace hone
