#include "hone/runtime/decoding/stepper.hpp"

#include <algorithm>

#include "hone/base/convert.hpp"
#include "hone/base/counters.hpp"
#include "hone/base/log.hpp"
#include "hone/runtime/decoding/step_engine.hpp"

namespace hone {
namespace {

// Making room moves the past, so it at least doubles, and takes in a text of the usual length.
constexpr int64_t kLeastRoom = 64;
constexpr int64_t kMostRoomAtOnce = 1024;

}  // namespace

OffersSteps::~OffersSteps() = default;

std::shared_ptr<const Engine> step_engine_of(const Engine& engine) {
  const auto* offer = dynamic_cast<const OffersSteps*>(&engine);
  return offer != nullptr ? offer->step_engine() : nullptr;
}

Stepper::Stepper(std::shared_ptr<const Engine> steps, DecoderForm form)
    : engine_(std::move(steps)),
      form_(std::move(form)),
      stream_(engine_->device().create_stream()) {}

Stepper::~Stepper() {
  try {
    stream_->synchronize();  // queued work may still use the buffers
  } catch (const Error& error) {
    log_message(LogLevel::Debug, error.what());
  }
}

ShapeMap Stepper::shapes_for(const State& state, int64_t rows, int64_t length, int64_t room) const {
  ShapeMap shapes{{kStepExtent, {0, length, room}}, {form_.ids, {rows, 1}}};
  for (const auto& [name, held] : state.held_) {
    shapes[name] = held.shape;
    if (held.pair && held.pair->grows()) shapes[name][held.pair->axis.value()] = length + room;
  }
  return shapes;
}

int64_t Stepper::start(State& state, const std::vector<int64_t>& tokens, int64_t count,
                       const Choice& choice) {
  const int64_t length = state.length();
  rows_ = std::ssize(tokens);
  const ShapeMap least = shapes_for(state, rows_, length, 1);
  const std::vector<Profile>& profiles = engine_->info().profiles;
  const auto profile = std::ranges::find_if(profiles, [&](const Profile& ranges) {
    return std::ranges::all_of(least, [&](const auto& input) {
      return ranges.contains(input.first) && ranges.at(input.first).holds(input.second);
    });
  });
  if (profile == profiles.end() || !state.pending_.empty()) return 0;
  const Shape& most = profile->at(kStepExtent).max;
  if (state.room_ == 0 || state.room_ > most[2]) {
    const int64_t room = std::max(std::clamp(count, kLeastRoom, kMostRoomAtOnce), length);
    state.rearrange(length, 0, std::min(room, most[2]));
  }
  length_ = length;
  capacity_ = length + state.room_;
  ends_.clear();

  engine_->device().activate();
  const size_t number = profile - profiles.begin();
  if (!contexts_.contains(number)) contexts_[number] = engine_->create_context({number});
  context_ = contexts_.at(number).get();
  if (const size_t size = 2 * rows_ * sizeof(int64_t); chosen_.size < size)
    chosen_ = engine_->device().allocate_pinned(size);
  give_inputs(state, tokens, choice);
  for (const auto& [name, held] : state.held_)
    context_->set_input(name, {held.shape, held.memory.data()});
  appends_.clear();
  size_t offset = 0;
  for (const StatePair& pair : form_.pairs) {
    if (!pair.grows()) continue;
    const State::Held& held = state.held_.at(pair.input);
    const AxisView view(held.shape, static_cast<int64_t>(pair.axis.value()));
    const size_t size = byte_size(held.type, {static_cast<int64_t>(view.inner)});
    appends_.emplace_back(offset, RowCopy{static_cast<char*>(held.memory.data()), capacity_ * size,
                                          nullptr, size, size, view.outer});
    offset += view.outer * size;
  }
  return std::min({count, state.room_, most[1] + 1 - length});
}

void Stepper::give(const std::string& name, const Tensor& values) {
  if (name.empty()) return;
  const Tensor tensor = cast(values, find_input(engine_->info().inputs, name).type);
  Input& input = inputs_[name];
  const size_t size = tensor.bytes().size();
  if (input.memory.size < size) input = {.memory = engine_->device().allocate(2 * size)};
  // Each step writes over the ids.
  if (name == form_.ids || input.values != tensor) {
    input.values = tensor;
    stream_->copy(input.memory.data(), input.values.bytes().data(), size);
  }
  context_->set_input(name, {tensor.shape(), input.memory.data()});
}

void Stepper::give_inputs(const State& state, const std::vector<int64_t>& tokens,
                          const Choice& choice) {
  std::vector<int64_t> mask;
  std::vector<int64_t> offsets;
  std::vector<float> draws(rows_ * capacity_);
  for (int64_t row = 0; row < rows_; ++row) {
    const std::vector<int64_t>& visible = state.mask_.at(row);
    offsets.push_back(-std::ranges::count(visible, 0));
    mask.insert(mask.end(), visible.begin(), visible.end());
    mask.resize((row + 1) * capacity_, 1);
    if (choice.draws.empty()) continue;
    const std::vector<float>& own = choice.draws[row];
    std::copy_n(own.begin(), std::min(std::ssize(own), state.room_),
                draws.begin() + row * capacity_ + length_);
  }
  const Shape vocabulary =
      fixed_shape(find_input(engine_->info().inputs, kStepSuppressed).dims).value();
  Tensor suppressed(DType::Bool, vocabulary);
  std::ranges::fill(suppressed.writable<char>(), 0);
  for (const int64_t token : choice.suppressed) {
    if (token >= 0 && token < vocabulary[0]) suppressed.writable<char>()[token] = 1;
  }
  const Sampling& sampling = choice.sampling;
  give(form_.ids, Tensor::integers({rows_, 1}, tokens));
  give(form_.mask, Tensor::integers({rows_, capacity_}, mask));
  give(form_.types, Tensor::integers({rows_, 1}, std::vector<int64_t>(rows_)));
  give(form_.positions, Tensor::integers({rows_, 1}, offsets));
  give(form_.cache_positions, Tensor::integers({1}, {0}));
  give(kStepDraws, Tensor::floats({rows_, capacity_}, draws));
  give(kStepSuppressed, suppressed);
  give(kStepSampling, Tensor::floats({3}, {static_cast<float>(sampling.temperature),
                                           static_cast<float>(sampling.top_k),
                                           static_cast<float>(sampling.top_p)}));
}

int64_t* Stepper::chosen_after(int64_t length) const {
  return static_cast<int64_t*>(chosen_.data()) + length % 2 * rows_;
}

void Stepper::enqueue() {
  context_->set_input(kStepExtent, {{0, length_, capacity_ - length_}, chosen_.data()});
  context_->enqueue(*stream_);
  const auto output = [&](const char* name) {
    return static_cast<const char*>(context_->output(name).data);
  };
  const char* fresh = output(kStepFresh);
  std::vector<RowCopy> copies;
  for (auto [offset, copy] : appends_) {
    copy.target += length_ * copy.size;
    copy.source = fresh + offset;
    copies.push_back(copy);
  }
  // Ids of fewer bits get the low ones.
  const auto tokens_to = [&](void* target, size_t size) {
    copies.push_back({static_cast<char*>(target), size, output(kStepTokens), sizeof(int64_t), size,
                      static_cast<size_t>(rows_)});
  };
  const Input& ids = inputs_.at(form_.ids);
  tokens_to(ids.memory.data(), byte_size(ids.values.type(), {1}));
  tokens_to(chosen_after(length_), sizeof(int64_t));
  stream_->copy_rows(copies);
  ends_.push_back(stream_->mark());
  ++length_;
  add_to_counter(Counter::StepsInPlace);
}

std::vector<int64_t> Stepper::await() {
  ends_.front()->synchronize();
  const int64_t* first = chosen_after(length_ - std::ssize(ends_));
  return {first, first + rows_};
}

void Stepper::take(State& state, const std::vector<int64_t>& visible) {
  ends_.pop_front();
  for (int64_t row = 0; row < rows_; ++row) state.mask_[row].push_back(visible[row]);
  ++state.length_;
  --state.room_;
}

void Stepper::finish() { context_->finish(*stream_); }

Tensor Stepper::logits() {
  const DeviceTensor found = context_->output(form_.logits);
  const DType type =
      std::ranges::find(engine_->info().outputs, form_.logits, &TensorSpec::name)->type;
  Tensor tensor(type, {rows_, found.shape.back()});
  stream_->copy(tensor.writable<char>().data(), found.data, tensor.bytes().size());
  stream_->synchronize();
  return cast(tensor, DType::Float32);
}

}  // namespace hone
