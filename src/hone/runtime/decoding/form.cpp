#include "hone/runtime/decoding/form.hpp"

#include <algorithm>
#include <numeric>

#include "hone/base/convert.hpp"
#include "hone/graph/model.hpp"

namespace hone {
namespace {

Tensor joined(const TokenRows& rows) {
  std::vector<int64_t> all;
  for (const auto& row : rows) all.insert(all.end(), row.begin(), row.end());
  return Tensor::integers({std::ssize(rows), std::ssize(rows.at(0))}, all);
}

// It reads keys of cross-attention, and has no branch that makes them.
bool is_split(const std::vector<TensorSpec>& inputs) {
  const auto is_cross_past = [](const TensorSpec& input) {
    return input.name.starts_with("past") && is_cross_attention(input.name);
  };
  return std::ranges::any_of(inputs, is_cross_past) &&
         std::ranges::count(inputs, "use_cache_branch", &TensorSpec::name) == 0;
}

// The name of the graph's input that such nodes read there, or else `usual`.
std::string input_of(const Model* model, const char* op, size_t index, const std::string& usual) {
  for (const Value* input : model != nullptr ? model->graph->inputs() : std::vector<Value*>()) {
    for (const Use& use : input->uses()) {
      if (use.node->is(op) && use.index == index) return input->name();
    }
  }
  return usual;
}

}  // namespace

void refuse_split_decoder(const std::vector<TensorSpec>& inputs) {
  if (!is_split(inputs)) return;
  throw bad_input("this half of a decoder needs keys of cross-attention that the other half makes",
                  "give the merged decoder, which optimum saves as decoder_model_merged.onnx");
}

std::optional<DecoderForm> DecoderForm::find(const std::vector<TensorSpec>& inputs,
                                             const std::vector<TensorSpec>& outputs,
                                             const Model* graph) {
  const auto named = [&](std::initializer_list<const char*> names) -> std::string {
    for (const char* name : names) {
      if (std::ranges::count(inputs, name, &TensorSpec::name) > 0) return name;
    }
    return "";
  };
  DecoderForm form{.inputs = inputs,
                   .pairs = find_state_pairs(inputs, outputs, graph),
                   .ids = named({"decoder_input_ids", "input_ids"}),
                   .mask = named({"decoder_attention_mask", "attention_mask"}),
                   .types = named({"token_type_ids"}),
                   .positions = named({"position_ids"}),
                   .cache_positions = named({"cache_position"}),
                   .uses_past = named({"use_cache_branch"})};
  for (const StatePair& pair : form.pairs) {
    if (pair.slots) form.slots = std::min(form.slots.value_or(INT64_MAX), *pair.slots);
  }
  if (form.slots) {
    form.starts = input_of(graph, "TensorScatter", 2, named({"write_indices"}));
    form.ends = input_of(graph, "Attention", 6, named({"nonpad_kv_seqlen"}));
  }
  const auto logits = std::ranges::find_if(outputs, [&](const TensorSpec& output) {
    return is_float(output.type) && (!output.dims || output.dims->size() == 3) &&
           std::ranges::count(form.pairs, output.name, &StatePair::output) == 0;
  });

  if (form.ids.empty() || logits == outputs.end() || is_split(inputs) ||
      std::ranges::any_of(form.pairs, &StatePair::grows) == form.slots.has_value())
    return std::nullopt;
  form.logits = logits->name;
  for (TensorSpec& input : form.inputs) {
    const auto pair = std::ranges::find(form.pairs, input.name, &StatePair::input);
    if (pair != form.pairs.end()) input = with_head_size(input, *pair);
  }
  return form;
}

DecoderForm DecoderForm::of(const std::vector<TensorSpec>& inputs,
                            const std::vector<TensorSpec>& outputs, const Model* graph) {
  if (auto form = find(inputs, outputs, graph)) return *form;
  refuse_split_decoder(inputs);
  throw bad_input(
      "this is no decoder: it needs 'input_ids', logits, and past keys and values that grow",
      "export it with its past; of an encoder-decoder model, give the merged decoder");
}

bool DecoderForm::makes(const std::string& input) const {
  return step_inputs({{0}}, {{1}}).contains(input) ||
         std::ranges::count(pairs, input, &StatePair::input) > 0;
}

TensorMap DecoderForm::step_inputs(const TokenRows& tokens, const TokenRows& visible) const {
  const int64_t count = std::ssize(tokens.at(0));
  const int64_t past = std::ssize(visible.at(0)) - count;
  TokenRows places;
  for (const auto& row : visible) {
    int64_t seen = std::accumulate(row.begin(), row.begin() + past, int64_t{0});
    auto& own = places.emplace_back();
    for (int64_t i = past; i < past + count; seen += row[i++]) own.push_back(seen);
  }
  std::vector<int64_t> in_cache(count);
  std::iota(in_cache.begin(), in_cache.end(), past);
  const auto for_each_row = [&](int64_t value) {
    return Tensor::integers({std::ssize(tokens)}, std::vector(tokens.size(), value));
  };
  TensorMap values;
  const auto give = [&](const std::string& name, const Tensor& tensor) {
    if (!name.empty()) values[name] = cast(tensor, find_input(inputs, name).type);
  };
  give(ids, joined(tokens));
  if (slots && !mask.empty() && find_input(inputs, mask).dims.value_or(Dims(1)).back().fixed()) {
    TokenRows filled = visible;
    for (auto& row : filled) row.resize(*slots);
    give(mask, joined(filled));
  } else {
    give(mask, joined(visible));
  }
  give(types, joined(TokenRows(tokens.size(), std::vector<int64_t>(count))));
  give(positions, joined(places));
  give(cache_positions, Tensor::integers({count}, in_cache));
  give(starts, for_each_row(past));
  give(ends, for_each_row(past + count));
  give(uses_past, Tensor::integers({1}, {past > 0 ? 1 : 0}));
  return values;
}

std::optional<TensorMap> DecoderForm::first_inputs(const TokenRows& texts) const {
  TensorMap run =
      step_inputs(texts, TokenRows(texts.size(), std::vector<int64_t>(texts.at(0).size(), 1)));
  for (const StatePair& pair : pairs) {
    const auto start =
        initial_state(find_input(inputs, pair.input), pair, inputs, std::ssize(texts));
    if (!start) return std::nullopt;
    run[pair.input] = *start;
  }
  return run;
}

Profile DecoderForm::profile(int64_t batch, int64_t new_tokens, int64_t past) const {
  new_tokens = std::min(new_tokens, slots.value_or(INT64_MAX));
  const auto shapes_for = [&](int64_t rows, int64_t count, int64_t before) {
    ShapeMap shapes = shapes_of(step_inputs(TokenRows(rows, std::vector<int64_t>(count)),
                                            TokenRows(rows, std::vector<int64_t>(before + count))));
    for (const StatePair& pair : pairs) {
      const auto start = initial_state(find_input(inputs, pair.input), pair, inputs, rows);
      if (!start || pair.once) continue;
      shapes[pair.input] = start->shape();
      if (pair.axis) shapes[pair.input][*pair.axis] = before;
    }
    return shapes;
  };
  const ShapeMap least = shapes_for(1, 1, 0);
  const ShapeMap usual = shapes_for(batch, 1, (past + 1) / 2);
  Profile ranges;
  for (const auto& [name, most] : shapes_for(batch, new_tokens, past))
    ranges[name] = {least.at(name), usual.at(name), most};
  return ranges;
}

}  // namespace hone
