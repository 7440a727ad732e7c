#include "hone/data/texts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "hone/base/convert.hpp"
#include "hone/base/text.hpp"
#include "hone/data/preprocess/tokenizer.hpp"
#include "hone/data/sequences.hpp"

namespace hone {
namespace {

enum class Role { Ids, Types, Mask, Positions, Past, UsesPast };

// A decoder gets each text as its first step, so with an empty past.
std::optional<Shape> empty_past(const TensorSpec& input) {
  if (!input.dims || input.dims->empty()) return std::nullopt;
  Shape shape;
  for (const Dim& dim : *input.dims) shape.push_back(dim.fixed() ? dim.size : 0);
  shape[0] = 1;
  return std::ranges::count(shape, 0) == 1 ? std::optional(shape) : std::nullopt;
}

Role role_of(const TensorSpec& input, bool has_ids) {
  const std::string name = lowercase(input.name);
  if (contains_any(name, {"past"}) && is_float(input.type) && empty_past(input)) return Role::Past;
  if (name == "use_cache_branch") return Role::UsesPast;
  if (contains_any(name, {"mask"})) return Role::Mask;
  if (contains_any(name, {"type", "segment"})) return Role::Types;
  if (contains_any(name, {"position"})) return Role::Positions;
  if (is_integer(input.type) && !has_ids) return Role::Ids;
  throw bad_input(fmt::format("a text gives no values for the input '{}'", input.name),
                  "give arrays, such as those that hone.record saves from your program");
}

Tensor values_for(const TensorSpec& input, Role role, const Encoding& text) {
  const auto sample = [&](const std::vector<int64_t>& values) {
    return as_one_sample(Tensor::integers({std::ssize(values)}, values), input);
  };
  if (role == Role::Past) return {input.type, empty_past(input).value()};
  if (role == Role::UsesPast) return as_one_sample(Tensor::integers({}, {0}), input);
  if (role == Role::Ids) return sample(text.ids);
  if (role == Role::Types) return sample(text.types);
  if (role == Role::Mask) return sample(text.mask);
  std::vector<int64_t> positions(text.ids.size());
  std::iota(positions.begin(), positions.end(), 0);
  return sample(positions);
}

class TextDataset final : public Dataset {
 public:
  using Namer = std::function<std::string(size_t)>;

  TextDataset(const std::vector<TensorSpec>& inputs, const Preprocess& options,
              const std::function<std::vector<Encoding>(Lengths)>& encode, Namer name)
      : name_(std::move(name)) {
    const TensorSpec* ids = nullptr;
    for (const TensorSpec& input : inputs) {
      const Role role = role_of(input, ids != nullptr);
      if (role == Role::Ids) ids = &input;
      inputs_.emplace_back(input, role);
    }
    if (ids == nullptr)
      throw bad_input("the model has no input of integers for a text's tokens", "give other data");
    texts_ = encode(lengths_for(*ids, options));
  }

  size_t size() const override { return texts_.size(); }

  Batch read(size_t index) const override {
    Batch batch{.rows = {{name_(index), index}}, .filled = 1};
    for (const auto& [input, role] : inputs_)
      batch.inputs[input.name] = values_for(input, role, texts_[index]);
    return batch;
  }

 private:
  Namer name_;
  std::vector<std::pair<TensorSpec, Role>> inputs_;
  std::vector<Encoding> texts_;
};

}  // namespace

std::shared_ptr<const Dataset> open_texts(const std::vector<Path>& files, const Path& source,
                                          const std::vector<TensorSpec>& inputs,
                                          const Preprocess& options) {
  const bool is_folder = is_directory(source);
  return std::make_shared<TextDataset>(
      inputs, options,
      [&](Lengths lengths) { return encode_files(files, is_folder, options, lengths); },
      [=](size_t i) {
        return is_folder ? files[i].lexically_relative(source).generic_string()
                         : fmt::format("{}[{}]", source.filename().string(), i);
      });
}

std::shared_ptr<const Dataset> open_texts(const std::vector<std::string>& texts,
                                          const std::vector<TensorSpec>& inputs,
                                          const Preprocess& options) {
  return std::make_shared<TextDataset>(
      inputs, options, [&](Lengths lengths) { return encode_texts(texts, options, lengths); },
      [=](size_t i) { return texts[i]; });
}

}  // namespace hone
