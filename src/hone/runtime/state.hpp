#pragma once

// Tensors that go from one run's outputs to the next run's inputs, and stay on the device.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hone/runtime/session.hpp"

namespace hone {

/// An input that gets what an output held after the run before.
struct StatePair {
  std::string input, output;
  /// Along which it grows by the run's tokens. None for a recurrent state, or a cache with slots.
  std::optional<size_t> axis;
  /// Only the first run writes it, as it does the keys of cross-attention.
  bool once = false;
  /// The size of its last axis, where the input leaves that open.
  std::optional<int64_t> head_size;
  /// The tokens that it has room for, if its size is fixed and TensorScatter writes to it.
  std::optional<int64_t> slots;

  bool grows() const { return axis && !once; }
};

/// Whether a past of this name holds keys or values of cross-attention.
bool is_cross_attention(std::string_view name);
/// The past keys and values of a decoder: by their names, or as the standard Attention and
/// TensorScatter have them.
std::vector<StatePair> find_state_pairs(const std::vector<TensorSpec>& inputs,
                                        const std::vector<TensorSpec>& outputs,
                                        const Model* graph = nullptr);
/// The pair's input, with its last axis fixed where the pair knows the size.
TensorSpec with_head_size(TensorSpec input, const StatePair& pair);
/// Zeros for a batch, with an empty axis where it grows. Nothing if the input leaves more open.
std::optional<Tensor> initial_state(const TensorSpec& input, const StatePair& pair,
                                    const std::vector<TensorSpec>& inputs, int64_t batch);

/// What one sequence of runs has left. It belongs to the engine that first runs it. Use it from one
/// thread at a time.
class State {
 public:
  State() = default;
  State(State&&) = default;
  State& operator=(State&&) = default;

  /// The tokens that it holds, padding included.
  int64_t length() const { return length_; }
  /// Gives an input these values for all later runs, or for a pair's input, for the next.
  void set(const std::string& input, const Tensor& values);
  /// Makes it as new.
  void reset() { *this = State(); }
  /// Forgets all but the first tokens. Throws for a recurrent state, which cannot go back.
  void truncate(int64_t length);
  State copy() const;

 private:
  friend class StatefulSession;
  friend class Decoder;
  friend class Stepper;

  struct Held {
    DType type = DType::Undefined;
    Shape shape;
    Buffer memory;
    /// The next run writes here, since it still reads the other.
    Buffer spare;
    std::optional<StatePair> pair;
  };

  /// Keeps the first `length` tokens, with so many empty slots before and behind them.
  void rearrange(int64_t length, int64_t slack, int64_t room = 0);

  std::shared_ptr<const Engine> engine_;
  TensorMap pending_;
  std::map<std::string, Held> held_;
  int64_t length_ = 0;
  /// Slots in front of each growing past, which a decoder's mask hides. Each new token takes the
  /// place of one, so the past keeps its shape and its address, and a run needs no new binding.
  int64_t slack_ = 0;
  /// Slots behind each growing past, which a step engine fills in place.
  int64_t room_ = 0;
  bool has_run_ = false;
  /// For each row of a decoder's batch, 0 where a token is padding.
  std::vector<std::vector<int64_t>> mask_;
};

/// Runs an engine on host tensors and a state. Use it from one thread at a time.
class StatefulSession {
 public:
  /// With no pairs, it takes those of find_state_pairs().
  explicit StatefulSession(const std::shared_ptr<const Engine>& engine,
                           std::vector<StatePair> pairs = {});

  /// Takes the inputs that the state lacks, and returns the outputs that are in no pair. A run that
  /// throws leaves the state as it was.
  TensorMap run(State& state, const TensorMap& inputs);
  /// The same, but the outputs stay on the device until the next run.
  void advance(State& state, const TensorMap& inputs);
  /// An output of the latest run; with `last`, only the last entry of its axis 1.
  Tensor fetch(const std::string& output, bool last = false);

  const EngineInfo& info() const { return engine_->info(); }

 private:
  friend class Decoder;

  /// What the outputs' memory was last bound for.
  struct Binding {
    ShapeMap shapes;
    std::map<std::string, DeviceTensor> resident;
    std::vector<std::pair<void*, size_t>> spares;

    bool operator==(const Binding&) const = default;
  };

  /// advance(), for inputs that allow for the state's slack.
  void step(State& state, const TensorMap& inputs);
  void keep_results(State& state, const std::vector<State::Held*>& written);
  void upload(State& state, const TensorMap& inputs);
  void bind_outputs(State& state, const std::vector<State::Held*>& written);

  std::shared_ptr<const Engine> engine_;
  std::vector<StatePair> pairs_;
  Session session_;
  std::optional<Binding> binding_;
};

}  // namespace hone
