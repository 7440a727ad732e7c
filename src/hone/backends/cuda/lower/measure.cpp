#include "hone/backends/cuda/lower/measure.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "hone/backends/cuda/ir/contraction.hpp"
#include "hone/backends/cuda/ir/views.hpp"
#include "hone/backends/cuda/rewrite/padding.hpp"
#include "hone/graph/ops.hpp"
#include "hone/passes/noise.hpp"

namespace hone::compiler {
namespace {

// Exporters write far larger numbers for "to the end", which mean no more than this.
constexpr int64_t kLargest = int64_t{1} << 40;
constexpr int64_t kMostMeasured = 256;  // at once

Scalar float_of(const Size& bits, DType type) {
  Scalar real(fmt::format("bits_as<float>(int({}))", marked(bits)), DType::Float32);
  real.host = std::make_shared<const HostValue>(
      HostValue{bits.polynomial()->bucket, [bits](Point& point) -> Number {
                  return std::bit_cast<float>(static_cast<int32_t>(bits.at(point)));
                }});
  return as(real, type);
}

// One element as the host reads it.
ArrayPtr as_word(const ArrayPtr& x, const Size& position) {
  if (x->type == DType::Float64)
    throw Error(ErrorCode::Unsupported,
                {.cause = "a size that it needs comes from data in float64"});
  return map(DType::Int64, {slice(reshape(x, {x->size()}), 0, position, 1)},
             [real = is_float(x->type)](const Scalars& v) {
               if (real)
                 return Scalar(fmt::format("i64(bits_as<int>({}))", v[0].text()), DType::Int64,
                               v[0].varies);
               return clamp(as(v[0], DType::Int64), {-kLargest, DType::Int64},
                            {kLargest, DType::Int64});
             });
}

ArrayPtr for_host(const ArrayPtr& x, const std::string& node) {
  ArrayPtr copy = stored_copy(x, row_major(x->shape.size()));
  copy->on_host = true;
  copy->copies = copy->fixed = false;  // the host reads it in every run
  copy->name = node;
  return copy;
}

// The inputs whose values a rule has to know.
std::span<Value* const> parameters_of(const Node& node) {
  const std::span<Value* const> all = node.inputs();
  if (node.is_any({"Range", "ConstantOfShape", "If"})) return all;
  if (node.is_any({"OneHot", "STFT"})) return all.subspan(1, 1);
  if (node.is("Loop")) return all.first(2);
  const bool from_second = node.op.starts_with("Reduce") ||
                           node.is_any({"Reshape", "Squeeze", "Unsqueeze", "Slice", "Split", "Tile",
                                        "Expand", "Resize", "CumSum", "TopK", "DFT"});
  return from_second ? all.subspan(1) : all.first(0);
}

class DataFlow {
 public:
  bool measures(const Graph& graph) {
    const std::vector<Node*> nodes = graph.nodes();
    return std::ranges::any_of(nodes, [&](const Node* node) { return measures(*node); });
  }

  void add(std::span<Value* const> values) {
    for (const Value* value : values) {
      if (value != nullptr) data_.insert(value);
    }
  }

 private:
  bool has_data(std::span<Value* const> values) const {
    return std::ranges::any_of(values, [&](const Value* value) { return data_.contains(value); });
  }

  bool measures(const Node& node) {
    const auto is_data = [&](size_t input) { return data_.contains(node.input(input)); };
    if (draws_noise(node) ||
        node.is_any({"NonZero", "Compress", "Unique", "NonMaxSuppression", kRealRows}) ||
        (has_data(parameters_of(node)) && !runs_both_branches(node)) ||
        (node.is("Pad") && (is_data(1) || is_data(3))) || (node.is("STFT") && is_data(3)))
      return true;
    bool gives_data =
        !reads_shape_only(node) && (node.is("CastLike") ? is_data(0) : has_data(node.inputs()));
    for (const auto& [name, body] : node.bodies) {
      // A Loop's count and first condition are known.
      add(std::span(body->inputs()).subspan(node.is("Loop") ? 2 : 0));
      if (measures(*body) || (node.is("Loop") && data_.contains(body->outputs().at(0))))
        return true;
      gives_data |= has_data(body->outputs());
    }
    if (gives_data) add(node.outputs());
    return false;
  }

  std::unordered_set<const Value*> data_;
};

}  // namespace

std::string Measurer::key_of(const std::string& node, size_t use) {
  return fmt::format("{} {}", use, node);
}

std::string Measurer::next_key(const std::string& node) { return key_of(node, next_use(node)); }

// It sees through what only moves integers, so that the constants in a shape stay constants.
Scalar Measurer::element(const ArrayPtr& x, const Coordinates& at,
                         std::vector<Place>& missing) const {
  if (const auto value = host_value(x, at)) return *value;
  if (x->locate) return element(x->sources[0], x->locate(at), missing);
  if (const auto axis = x->concat_axis) {
    Coordinates from = at;
    for (const ArrayPtr& part : x->sources) {
      if (from[*axis].offset() < part->shape[*axis]) return element(part, from, missing);
      from[*axis] = from[*axis] - part->shape[*axis];
    }
  }
  const Place place{x, flatten(at, x->shape).offset()};
  if (const auto found = measured_.find(place.key()); found != measured_.end())
    return found->second;
  if (std::ranges::count(missing, place.key(), &Place::key) == 0) missing.push_back(place);
  return {};
}

Measurement& Measurer::add(const std::string& key, const Arrays& read, const Shape& hints,
                           const Interval& range) {
  Measurement& added =
      measurements_.emplace_back(Measurement{key, {}, bucket_.hints().dimensions().size()});
  for (const int64_t hint : hints)
    added.values.push_back(
        bucket_.add_dimension(fmt::format("measured{}", added.first + added.values.size()), range,
                              std::clamp(hint, range.low, range.high)));
  arrays_.emplace_back(read, Arrays());
  return added;
}

void Measurer::measure(const std::vector<Place>& places, const std::string& node,
                       const Interval& range, std::optional<int64_t> guess) {
  Arrays words;
  for (const auto& [x, position] : places) words.push_back(as_word(x, position));
  const std::string key = next_key(node);
  const auto found = known_.find(key);
  const bool is_known = found != known_.end() && found->second.size() == places.size();
  Measurement& added =
      add(key, {for_host(concat(words, 0), node)},
          is_known ? found->second : Shape(places.size(), guess.value_or(0)), range);
  for (size_t i = 0; i < places.size(); ++i) {
    const DType type = places[i].array->type;
    added.are_sizes &= !is_float(type);
    measured_[places[i].key()] =
        is_float(type) ? float_of(added.values[i], type) : Scalar(added.values[i], DType::Int64);
  }
  if (!is_known && !guess) throw Unknown();
  guesses_ += is_known ? 0 : 1;
}

Scalars Measurer::values(const ArrayPtr& x, const std::string& node) {
  const Shape shape = pinned(x->shape);
  if (element_count(shape) > kMostMeasured)
    throw Error(ErrorCode::Unsupported,
                {.cause = fmt::format("over {} of its sizes depend on data", kMostMeasured)});
  for (;;) {
    std::vector<Place> missing;
    Scalars all;
    for (int64_t i = 0; i < element_count(shape); ++i)
      all.push_back(as(element(x, unflatten(i, shape), missing), x->type));
    if (missing.empty()) return all;
    measure(missing, node, {-kLargest, kLargest}, std::nullopt);
  }
}

Size Measurer::count(const ArrayPtr& x, const std::string& node, const Size& most,
                     std::optional<int64_t> guess) {
  for (;;) {
    std::vector<Place> missing;
    const Scalar value = element(x, Coordinates(x->shape.size()), missing);
    if (missing.empty()) return to_size(value).value();
    measure(missing, node, {0, std::min(most.high(), kLargest)}, guess);
  }
}

Arrays Measurer::run_on_host(const std::string& node, Model part, const Arrays& inputs,
                             const std::vector<const Value*>& declared) {
  Arrays read;
  for (const ArrayPtr& input : inputs) read.push_back(for_host(input, node));
  const std::string key = next_key(node);
  const auto found = known_.find(key);
  Measurement& added =
      add(key, read, found != known_.end() ? found->second : Shape(), {0, kLargest});
  added.part = {node, std::make_shared<const Model>(std::move(part))};
  if (found == known_.end()) throw Unknown();

  Arrays results;
  size_t next = 0;
  for (const Value* value : declared) {
    Sizes shape(added.values.at(next++).pinned());
    const Dims dims = value->dims.value_or(Dims());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Size& size = added.values.at(next++);
      shape[axis] = axis < dims.size() && dims[axis].fixed() ? size.pinned() : size;
    }
    const ArrayPtr written =
        arrays_.back().second.emplace_back(input_array(node, value->type, shape));
    written->on_host = true;
    results.push_back(
        stored_copy(written, written->order));  // its readers should not each cross the bus
  }
  return results;
}

const Sizes& Measurer::draw() {
  const auto found = std::ranges::find(measurements_, kDrawKey, &Measurement::key);
  if (found != measurements_.end()) return found->values;
  Measurement& added = add(kDrawKey, {}, {1, 1}, {0, INT32_MAX});
  added.are_sizes = false;
  return added.values;
}

bool runs_both_branches(const Node& node) {
  if (!node.is("If")) return false;
  constexpr size_t kMostNodes = 8;
  const auto is_light = [](const Node* inner) {
    return inner->bodies.empty() && !is_contraction(*inner) && parameters_of(*inner).empty() &&
           !inner->is_any(
               {"LSTM", "GRU", "RNN", "Pad", "NonZero", "Compress", "Unique", "NonMaxSuppression"});
  };
  const auto is_small = [&](const Graph& body) {
    return body.nodes().size() <= kMostNodes && std::ranges::all_of(body.nodes(), is_light);
  };
  const auto agree = [](const Value* a, const Value* b) {
    return a->dims && a->dims == b->dims && std::ranges::all_of(*a->dims, [](const Dim& dim) {
             return dim.fixed() || !dim.name.empty();
           });
  };
  const Graph& first = *node.bodies.at("then_branch");
  const Graph& second = *node.bodies.at("else_branch");
  return is_small(first) && is_small(second) &&
         std::ranges::equal(first.outputs(), second.outputs(), agree);
}

bool runs_in_stages(const Model& prepared) {
  DataFlow flow;
  flow.add(prepared.graph->inputs());
  return flow.measures(*prepared.graph);
}

}  // namespace hone::compiler
