#include "hone/backends/cuda/rewrite/steps.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "hone/data/samples.hpp"
#include "hone/graph/edit.hpp"
#include "hone/passes/pass.hpp"
#include "hone/passes/pin.hpp"
#include "hone/passes/simplify.hpp"
#include "hone/runtime/decoding/form.hpp"
#include "hone/runtime/decoding/step_engine.hpp"

namespace hone::compiler {
namespace {

const Dim kLength{.name = "hone_length"};
const Dim kRoom{.name = "hone_room"};
const Dim kCapacity{.name = "hone_length + hone_room"};

const Value* beneath_casts(const Value* x) {
  while (x->producer() != nullptr && x->producer()->is_any({"Cast", "Identity"}))
    x = x->producer()->input(0);
  return x;
}

// Whether the value is computed from the input's elements, in a few nodes.
bool comes_from(const Value* x, const Value* input, int steps = 12) {
  const Node* node = x != nullptr ? x->producer() : nullptr;
  return x == input || (node != nullptr && steps > 0 && !node->is("Shape") &&
                        std::ranges::any_of(node->inputs(), [&](const Value* source) {
                          return comes_from(source, input, steps - 1);
                        }));
}

// GroupQueryAttention puts each row's new keys behind as many old ones as its mask counts; see
// append() in passes/expand/attention.cpp. Such a model cannot hide padding in front, so a decoder
// gives it none, and that is behind all of them.
void append_behind_whole_past(Value* present, const Value* mask) {
  Node* shown = beneath_casts(present)->producer();
  const auto input_of = [](const Node* node, size_t i, const char* op) {
    return node != nullptr ? produced_by(node->input(i), op) : nullptr;
  };
  if (shown == nullptr || !shown->is("Where")) return;
  const Node* moved = input_of(shown, 1, "GatherElements");
  const Node* source = input_of(input_of(moved, 1, "Expand"), 0, "Where");
  const Node* is_kept = input_of(source, 0, "Less");
  if (is_kept == nullptr || is_kept->input(0) != source->input(1) ||
      !comes_from(is_kept->input(1), mask))
    return;
  Value* placed = shown->output();
  Value* joined = moved->input(0);
  shown->graph()
      .add_node(shown->name() + "/appended", "Identity", {joined}, shown)
      ->set_output(0, placed);
  shown->graph().erase(*shown);
}

bool appends(const Value* past, const Value* present, size_t axis) {
  const Node* joined = produced_by(beneath_casts(present), "Concat");
  const auto rank = rank_of(past);
  return joined != nullptr && rank && joined->inputs().size() == 2 &&
         beneath_casts(joined->input(0)) == past &&
         std::cmp_equal((joined->get<int64_t>("axis", 0) + *rank) % *rank, axis);
}

// The profile's steps of one token after a past, at this batch. Nothing if it has none.
std::optional<Profile> one_token(Profile profile, const DecoderForm& form, int64_t batch) {
  for (auto& [name, range] : profile) {
    const auto rows = batch_axis(find_input(form.inputs, name), form.inputs);
    const bool per_token = name == form.ids || name == form.positions || name == form.types ||
                           name == form.cache_positions;
    if (per_token && range.min.back() > 1) return std::nullopt;
    if (element_count(range.max) == 0) return std::nullopt;
    for (Shape* shape : {&range.min, &range.opt, &range.max}) {
      for (int64_t& size : *shape) size = std::max<int64_t>(size, 1);
      if (rows && name != form.uses_past && name != form.cache_positions) (*shape)[*rows] = batch;
      if (per_token) shape->back() = 1;
    }
  }
  return profile;
}

// The most past tokens that a step may come after.
int64_t longest_past(const Profile& profile, const DecoderForm& form) {
  int64_t most = form.mask.empty() ? INT64_MAX : profile.at(form.mask).max.back() - 1;
  for (const StatePair& pair : form.pairs) {
    if (pair.grows()) most = std::min(most, profile.at(pair.input).max[pair.axis.value()]);
  }
  return most;
}

class Builder {
 public:
  Builder(const Model& prepared, DecoderForm form)
      : model_(prepared.clone()), graph_(*model_.graph), form_(std::move(form)) {
    if (!form_.uses_past.empty()) {
      pin_inputs(model_, {{form_.uses_past, "true"}});
      run_pass(model_, {"inline_decided_branches", inline_decided_branches});
    }
    values_ = values_by_name(model_);
    for (const StatePair& pair : form_.pairs) {
      if (pair.grows() && !form_.mask.empty())
        append_behind_whole_past(values_.at(pair.output), values_.at(form_.mask));
    }
  }

  bool only_appends() const {
    const DType type =
        values_.at(std::ranges::find_if(form_.pairs, &StatePair::grows)->output)->type;
    return std::ranges::all_of(form_.pairs, [&](const StatePair& pair) {
      const Value* present = values_.at(pair.output);
      return pair.once || (pair.axis && present->type == type &&
                           appends(values_.at(pair.input), present, *pair.axis));
    });
  }

  Model finish(int64_t vocabulary, int64_t most_rows) {
    const Cursor start = Cursor::before(*graph_.nodes().front());
    Value* extent = graph_.add_input({kStepExtent, DType::Bool, Dims{{0}, kLength, kRoom}});
    Value* sizes = start.emit("hone.sizes", "Shape", {extent}, {}, DType::Int64);
    sizes->dims = to_dims({3});
    length_ = slice(start, sizes, number(start, 1), number(start, 2), 0);
    total_ = start.emit("hone.total", "Add", {length_, number(start, 1)});
    std::vector<Value*> fresh;
    for (const StatePair& pair : form_.pairs) {
      if (!pair.grows()) continue;
      const size_t axis = pair.axis.value();
      take_first(start, pair.input, length_, axis);
      Value* present = values_.at(pair.output);
      fresh.push_back(slice(Cursor::after(*present), present, length_, total_, axis));
    }
    if (!form_.mask.empty()) take_first(start, form_.mask, total_, 1);
    for (const std::string& name : {form_.positions, form_.cache_positions}) {
      if (name.empty()) continue;
      interpose(name, [&](Value* x) {
        return start.emit(name + "/at_length", "Add", {x, start.cast(length_, x->type)});
      });
    }
    Value* logits = values_.at(form_.logits);
    graph_.set_outputs({logits, add_last(kStepFresh, kCollect, fresh, fresh[0]->type),
                        choose(start, logits, vocabulary)});
    graph_.remove_unused();
    run_pass(model_,
             {"pack_weights", [&](Model& model) { return pack_weights(model, most_rows); }});
    return std::move(model_);
  }

 private:
  static Value* number(const Cursor& at, int64_t x) {
    return at.constant("hone.number", Tensor::integers({1}, {x}));
  }

  static Value* slice(const Cursor& at, Value* x, Value* first, Value* end, size_t axis) {
    Value* part = at.emit(x->name() + "/part", "Slice",
                          {x, first, end, number(at, static_cast<int64_t>(axis))});
    if (part->dims) part->dims->at(axis) = {};
    return part;
  }

  // The input's readers get what `make` makes of it.
  void interpose(const std::string& name, const std::function<Value*(Value*)>& make) const {
    Value* input = values_.at(name);
    const std::vector<Use> uses = input->uses();
    Value* made = make(input);
    for (const Use& use : uses) use.node->set_input(use.index, made);
  }

  void take_first(const Cursor& at, const std::string& name, Value* count, size_t axis) const {
    interpose(name, [&](Value* x) { return slice(at, x, number(at, 0), count, axis); });
    values_.at(name)->dims.value()[axis] = kCapacity;
  }

  Value* add_last(const char* name, const char* op, const std::vector<Value*>& inputs, DType type) {
    Value* result = graph_.add_value(name, type);
    graph_.add_node(name, op, inputs)->set_output(0, result);
    return result;
  }

  Value* choose(const Cursor& start, Value* logits, int64_t vocabulary) {
    const Dim rows = values_.at(form_.ids)->dims.value()[0];
    Value* draws = graph_.add_input({kStepDraws, DType::Float32, Dims{rows, kCapacity}});
    return add_last(
        kStepTokens, kChooseToken,
        {logits, graph_.add_input({kStepSuppressed, DType::Bool, to_dims({vocabulary})}),
         graph_.add_input({kStepSampling, DType::Float32, to_dims({3})}),
         slice(start, draws, length_, total_, 1)},
        DType::Int64);
  }

  Model model_;
  Graph& graph_;
  DecoderForm form_;
  std::unordered_map<std::string, Value*> values_;
  Value* length_ = nullptr;
  Value* total_ = nullptr;
};

// `profile` is one of one_token(), and the past runs from `least` to `most` tokens.
Profile for_steps(Profile profile, const DecoderForm& form, int64_t vocabulary, int64_t least,
                  int64_t most) {
  const int64_t usual = std::min(least > 1 ? 2 * least : kLongPast * 3 / 8, most);
  const int64_t room = longest_past(profile, form) + 1;
  const auto set_capacity = [&](ShapeRange& range, size_t axis) {
    range.min[axis] = least + 1, range.opt[axis] = 2 * usual, range.max[axis] = most + room;
  };
  for (const StatePair& pair : form.pairs) {
    if (pair.grows()) set_capacity(profile.at(pair.input), pair.axis.value());
  }
  if (!form.mask.empty()) set_capacity(profile.at(form.mask), 1);
  set_capacity(profile[kStepDraws] = profile.at(form.ids), 1);
  profile.erase(form.uses_past);
  profile.merge(exact_profile({{kStepSuppressed, {vocabulary}}, {kStepSampling, {3}}}));
  profile[kStepExtent] = {{0, least, 1}, {0, usual, usual}, {0, most, room}};
  return profile;
}

}  // namespace

bool is_step_form(const Model& model) {
  return std::ranges::count(model.graph->inputs(), kStepExtent, &Value::name) > 0;
}

std::optional<StepForm> step_form(const Model& prepared, const std::vector<Profile>& profiles) {
  const auto form = DecoderForm::find(prepared.inputs(), prepared.outputs(), &prepared);
  const auto has_rank = [](const TensorSpec& input) { return input.dims.has_value(); };
  if (!form || form->slots || !std::ranges::all_of(form->inputs, has_rank)) return std::nullopt;
  const auto vocabulary = fixed_size(values_by_name(prepared).at(form->logits), 2);
  Builder builder(prepared, *form);
  if (!vocabulary || !builder.only_appends()) return std::nullopt;
  std::vector<Profile> ranges;
  int64_t most_rows = 1;
  for (const Profile& profile : profiles) {
    const ShapeRange& ids = profile.at(form->ids);
    for (const int64_t batch : std::set{std::max<int64_t>(ids.min[0], 1), ids.opt[0]}) {
      const auto own = one_token(profile, *form, batch);
      const int64_t most = own ? longest_past(*own, *form) : 0;
      if (most > 1)
        ranges.push_back(for_steps(*own, *form, *vocabulary, 1, std::min(most, kLongPast - 2)));
      if (most >= kLongPast)
        ranges.push_back(for_steps(*own, *form, *vocabulary, kLongPast - 1, most));
      most_rows = std::max(most_rows, batch);
    }
  }
  if (ranges.empty()) return std::nullopt;
  return StepForm{builder.finish(*vocabulary, most_rows), ranges};
}

}  // namespace hone::compiler
