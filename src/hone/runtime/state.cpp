#include "hone/runtime/state.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "hone/base/text.hpp"
#include "hone/data/samples.hpp"

namespace hone {
namespace {

// Buffers, and the bytes that each is to hold.
using Needs = std::vector<std::pair<Buffer*, size_t>>;

// A cache grows with every token and has dozens of tensors, and allocating waits for the GPU. So
// those that are too small share one allocation, with half as much again.
void reserve(Needs needs, const Device& device) {
  constexpr size_t kAlignment = 256;
  std::erase_if(needs, [](const auto& need) {
    return need.first->memory && need.first->size >= need.second;
  });
  size_t total = 0;
  for (auto& [buffer, size] : needs) {
    *buffer = {};
    size = ((size + size / 2) / kAlignment + 1) * kAlignment;
    total += size;
  }
  if (needs.empty()) return;
  const Buffer whole = device.allocate(total);
  auto* next = static_cast<char*>(whole.data());
  for (const auto& [buffer, size] : needs)
    *buffer = {{whole.memory, std::exchange(next, next + size)}, size};
}

// The entries of a tensor's axis from `first` on go into one of the shape `to`, from `start` on.
// With no source they are zeros.
RowCopy entries(DType type, size_t axis, int64_t count, const void* source, const Shape& from,
                int64_t first, void* target, const Shape& to, int64_t start) {
  const AxisView view(to, static_cast<int64_t>(axis));
  const size_t entry = byte_size(type, {static_cast<int64_t>(view.inner)});
  return {.target = static_cast<char*>(target) + start * entry,
          .target_pitch = to[axis] * entry,
          .source = source != nullptr ? static_cast<const char*>(source) + first * entry : nullptr,
          .source_pitch = from[axis] * entry,
          .size = count * entry,
          .rows = view.outer};
}

}  // namespace

void State::set(const std::string& input, const Tensor& values) {
  // The caller's memory may be gone by the next run.
  pending_[input] = {values.type(), values.shape(), Blob(std::string(values.bytes()))};
}

void State::truncate(int64_t length) {
  if (length < 0 || length > length_) {
    throw bad_input(
        fmt::format("the state holds {} tokens, and cannot be cut to {}", length_, length),
        "give no more than it holds");
  }
  for (const auto& [name, held] : held_) {
    if (held.pair && !held.pair->axis && !held.pair->slots)
      throw bad_input(fmt::format("the state '{}' keeps no history to go back in", name),
                      "copy the state where you may want to return to it");
  }
  if (length == length_) return;
  rearrange(length, 0);
  for (auto& row : mask_) row.resize(length);
  has_run_ = length > 0;
}

void State::rearrange(int64_t length, int64_t slack, int64_t room) {
  const Device& device = engine_->device();
  device.activate();
  std::vector<std::pair<Held*, Shape>> moved;
  Needs needs;
  for (auto& [name, held] : held_) {
    if (!held.pair || !held.pair->axis || (held.pair->once && length > 0)) continue;
    Shape& shape = moved.emplace_back(&held, held.shape).second;
    shape[held.pair->axis.value()] = slack + length + room;
    needs.emplace_back(&held.spare, byte_size(held.type, shape));
  }
  reserve(needs, device);
  std::vector<RowCopy> copies;
  for (const auto& [held, shape] : moved) {
    const size_t axis = held->pair.value().axis.value();
    void* target = held->spare.data();
    copies.push_back(entries(held->type, axis, slack, nullptr, shape, 0, target, shape, 0));
    copies.push_back(entries(held->type, axis, length, held->memory.data(), held->shape, slack_,
                             target, shape, slack));
  }
  const auto stream = device.create_stream();
  stream->copy_rows(copies);
  stream->synchronize();
  // Nothing can fail from here on.
  for (auto& [held, shape] : moved) {
    std::swap(held->memory, held->spare);
    held->shape = std::move(shape);
  }
  length_ = length;
  slack_ = slack;
  room_ = room;
}

State State::copy() const {
  State twin;
  twin.engine_ = engine_;
  twin.pending_ = pending_;
  twin.length_ = length_;
  twin.slack_ = slack_;
  twin.room_ = room_;
  twin.has_run_ = has_run_;
  twin.mask_ = mask_;
  if (!engine_) return twin;
  const Device& device = engine_->device();
  device.activate();
  const auto stream = device.create_stream();
  Needs needs;
  for (const auto& [name, held] : held_) {
    Held& other = twin.held_[name] = {held.type, held.shape, {}, {}, held.pair};
    needs.emplace_back(&other.memory, byte_size(held.type, held.shape));
  }
  reserve(needs, device);
  for (const auto& [name, held] : held_) {
    stream->copy(twin.held_.at(name).memory.data(), held.memory.data(),
                 byte_size(held.type, held.shape));
  }
  stream->synchronize();
  return twin;
}

StatefulSession::StatefulSession(const std::shared_ptr<const Engine>& engine,
                                 std::vector<StatePair> pairs)
    : engine_(engine), pairs_(std::move(pairs)), session_(engine) {
  if (pairs_.empty()) pairs_ = find_state_pairs(info().inputs, info().outputs, engine->graph());
  if (pairs_.empty()) {
    throw bad_input("the engine has no past keys and values with outputs that renew them",
                    "export the model with its past, or name the pairs of its state");
  }
  for (StatePair& pair : pairs_) {
    const TensorSpec& input = find_input(info().inputs, pair.input);
    // An engine's graph may have lost the operator that told the size, but it was built for it.
    if (!pair.head_size && pair.axis == 2 && !info().profiles.empty()) {
      const Shape& built = info().profiles[0].at(pair.input).opt;
      if (built.size() == 4) pair.head_size = built.back();
    }
    const auto output = std::ranges::find(info().outputs, pair.output, &TensorSpec::name);
    if (output != info().outputs.end() && output->type == input.type) continue;
    throw bad_input(fmt::format("there is no output '{}' of {}, the type of the input '{}'",
                                pair.output, to_string(input.type), input.name),
                    "use one of: " + quoted_list(names_of(info().outputs), 64));
  }
}

void StatefulSession::upload(State& state, const TensorMap& inputs) {
  if (state.engine_ && state.engine_ != engine_)
    throw bad_input("the state belongs to another engine", "reset it, or make a new one");
  int64_t batch = 1;
  for (const auto& [name, tensor] : inputs) {
    const auto axis = batch_axis(find_input(info().inputs, name), info().inputs);
    if (axis && *axis < tensor.rank()) batch = tensor.shape()[*axis];
    if (state.held_.contains(name) || state.pending_.contains(name) ||
        std::ranges::count(pairs_, name, &StatePair::input) > 0)
      throw bad_input(fmt::format("the input '{}' is part of the state", name), "set it there");
  }
  state.engine_ = engine_;
  engine_->device().activate();
  TensorMap fresh;
  for (const auto& [name, values] : state.pending_)
    fresh[name] = conform(values, find_input(info().inputs, name));
  for (const StatePair& pair : pairs_) {
    if (state.has_run_ || state.pending_.contains(pair.input)) continue;
    const TensorSpec& input = find_input(info().inputs, pair.input);
    const auto zeros = initial_state(input, pair, info().inputs, batch);
    if (!zeros) {
      throw bad_input(fmt::format("the state '{}' has the shape {}, which leaves its start open",
                                  input.name, to_string(input.dims)),
                      "set its first values in the state");
    }
    fresh[input.name] = *zeros;
  }
  if (fresh.empty()) return;
  std::map<std::string, State::Held> made;
  Needs needs;
  for (const auto& [name, tensor] : fresh) {
    State::Held& held = made[name] = {tensor.type(), tensor.shape()};
    const auto pair = std::ranges::find(pairs_, name, &StatePair::input);
    if (pair != pairs_.end()) held.pair = *pair;
    needs.emplace_back(&held.memory, tensor.bytes().size());
  }
  reserve(needs, engine_->device());
  for (const auto& [name, tensor] : fresh)
    session_.stream().copy(made.at(name).memory.data(), tensor.bytes().data(),
                           tensor.bytes().size());
  session_.stream().synchronize();
  for (auto& [name, held] : made) state.held_[name] = std::move(held);
}

// Where only the run tells the sizes, the results are copied afterwards.
void StatefulSession::bind_outputs(State& state, const std::vector<State::Held*>& written) {
  Context& context = session_.context();
  for (const StatePair& pair : pairs_) context.set_output(pair.output, nullptr, 0);
  const auto planned = context.output_shapes(session_.stream());
  if (!planned) return;
  Needs needs;
  for (State::Held* held : written)
    needs.emplace_back(&held->spare, byte_size(held->type, planned->at(held->pair.value().output)));
  reserve(needs, state.engine_->device());
  for (size_t i = 0; i < written.size(); ++i)
    context.set_output(written[i]->pair.value().output, written[i]->spare.data(), needs[i].second);
}

void StatefulSession::advance(State& state, const TensorMap& inputs) {
  if (state.slack_ > 0) state.rearrange(state.length_, 0);
  step(state, inputs);
}

void StatefulSession::step(State& state, const TensorMap& inputs) {
  if (state.room_ > 0) state.rearrange(state.length_, 0);
  upload(state, inputs);
  std::map<std::string, DeviceTensor> resident;
  std::vector<State::Held*> written;
  for (auto& [name, held] : state.held_) {
    resident[name] = {held.shape, held.memory.data()};
    if (held.pair && !(held.pair->once && state.has_run_)) written.push_back(&held);
  }
  session_.stage(inputs, resident);
  session_.upload();
  const auto binding = [&] {
    Binding now{shapes_of(inputs), resident};
    for (const State::Held* held : written)
      now.spares.emplace_back(held->spare.data(), held->spare.size);
    return now;
  };
  if (binding_ != binding()) {
    binding_.reset();
    bind_outputs(state, written);
    binding_ = binding();
  }
  session_.enqueue();
  session_.context().finish(session_.stream());
  keep_results(state, written);
  state.pending_.clear();
  state.has_run_ = true;
}

void StatefulSession::keep_results(State& state, const std::vector<State::Held*>& written) {
  Stream& stream = session_.stream();
  std::vector<Shape> shapes;
  for (State::Held* held : written) {
    const DeviceTensor output = session_.context().output(held->pair.value().output);
    shapes.push_back(output.shape);
    if (output.data == held->spare.data() && held->spare.memory) continue;
    reserve({{&held->spare, byte_size(held->type, output.shape)}}, engine_->device());
    stream.copy(held->spare.data(), output.data, byte_size(held->type, output.shape));
  }
  // Where the slack has room for the new tokens, the past goes back into its own memory.
  int64_t length = state.length_;
  for (size_t i = 0; i < written.size(); ++i) {
    const StatePair& pair = written[i]->pair.value();
    if (pair.grows()) length = shapes[i].at(pair.axis.value()) - state.slack_;
  }
  const int64_t fresh = length - state.length_;
  const bool shifts = fresh > 0 && fresh <= state.slack_;
  std::vector<RowCopy> copies;
  for (size_t i = 0; shifts && i < written.size(); ++i) {
    const State::Held& held = *written[i];
    if (!held.pair.value().grows()) continue;
    const size_t axis = held.pair.value().axis.value();
    copies.push_back(entries(held.type, axis, held.shape[axis], held.spare.data(), shapes[i], fresh,
                             held.memory.data(), held.shape, 0));
  }
  stream.copy_rows(copies);
  stream.synchronize();
  for (size_t i = 0; i < written.size(); ++i) {
    State::Held& held = *written[i];
    if (shifts && held.pair.value().grows()) continue;
    std::swap(held.memory, held.spare);
    held.shape = shapes[i];
  }
  state.length_ = length;
  state.slack_ -= shifts ? fresh : 0;
}

Tensor StatefulSession::fetch(const std::string& output, bool last) {
  const DeviceTensor found = session_.context().output(output);
  const DType type = std::ranges::find(info().outputs, output, &TensorSpec::name)->type;
  Shape shape = found.shape;
  const size_t rows = last ? shape.at(0) : 1;
  if (last) shape.erase(shape.begin() + 1);
  Tensor tensor(type, shape);
  const size_t size = tensor.bytes().size() / std::max<size_t>(rows, 1);
  const size_t stride = byte_size(type, found.shape) / std::max<size_t>(rows, 1);
  for (size_t row = 0; row < rows; ++row) {
    session_.stream().copy(tensor.writable<char>().data() + row * size,
                           static_cast<const char*>(found.data) + (row + 1) * stride - size, size);
  }
  session_.stream().synchronize();
  return tensor;
}

TensorMap StatefulSession::run(State& state, const TensorMap& inputs) {
  advance(state, inputs);
  TensorMap outputs;
  for (const TensorSpec& output : info().outputs) {
    if (std::ranges::count(pairs_, output.name, &StatePair::output) == 0)
      outputs[output.name] = fetch(output.name);
  }
  return outputs;
}

}  // namespace hone
