// A state on the device, and decoders on top of it, on every back end that works here.

#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/runtime/decoding/decoder.hpp"
#include "hone/verify/decoding.hpp"
#include "hone/verify/over_time.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

using Tokens = std::vector<int64_t>;

// One layer of causal attention with two heads, whose keys are also its values.
constexpr const char* kDecoder = R"((int64[batch,new] input_ids, int64[batch,total] attention_mask,
    int64[batch,new] position_ids, float[batch,2,past,4] past_key, float[12,8] wt, float[64,8] wp,
    float[8,8] wk, float[8,12] wo) => (float[batch,new,12] logits, float[batch,2,total,4] present_key)
  <int64[4] heads = {0, 0, 2, 4}, int64[3] flat = {0, 0, 8}, int64 zero = {0}, int64 one = {1},
   int64 two = {2}, int64[1] last = {1}, int64[2] middle = {1, 2}, float shut = {-10000},
   float gain = {3}> {
  t = Gather(wt, input_ids)  p = Gather(wp, position_ids)  e = Add(t, p)  x = Mul(e, gain)
  k = MatMul(x, wk)  ks = Reshape(k, heads)  q = Transpose<perm=[0,2,1,3]>(ks)
  present_key = Concat<axis=2>(past_key, q)
  kt = Transpose<perm=[0,1,3,2]>(present_key)  s = MatMul(q, kt)
  before = Shape(past_key)  after = Shape(present_key)  old = Gather(before, two)  all = Gather(after, two)
  rows = Range(old, all, one)  columns = Range(zero, all, one)  r = Unsqueeze(rows, last)
  causal = GreaterOrEqual(r, columns)
  shown = Cast<to=9>(attention_mask)  keys = Unsqueeze(shown, middle)  open = And(causal, keys)
  m = Where(open, s, shut)  a = Softmax<axis=-1>(m)  v = MatMul(a, present_key)
  vt = Transpose<perm=[0,2,1,3]>(v)  o = Reshape(vt, flat)  h = Add(x, o)  logits = MatMul(h, wo) })";

class Decoding : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const auto reason = missing(GetParam())) GTEST_SKIP() << *reason;
    backend_ = open_backend({.name = GetParam()});
  }

  std::shared_ptr<Engine> build(const Model& model, const Profile& profile) const {
    const BuildOptions options{.profiles = {profile},
                               .effort = GetParam() == "cuda" ? std::optional(0) : std::nullopt};
    return backend_->load(backend_->build(model, options), options);
  }

  /// For two texts at once, in runs of four tokens, after a past of up to 20.
  Decoder decoder() const { return Decoder(build(model_, form_.profile(2, 4, 20)), 8); }

  /// Of the next token, from one run of the reference on the whole text.
  Tensor logits_after(const Tokens& text) const {
    TensorMap inputs = form_.step_inputs({text}, {Tokens(text.size(), 1)});
    inputs["past_key"] = Tensor(DType::Float32, {1, 2, 0, 4});
    const Tensor all = evaluate(model_, inputs).at("logits");
    return slice_cyclic(all, 1, std::ssize(text) - 1, 1).reshaped({1, 12});
  }

  Tokens greedy(Tokens text, int64_t count) const {
    for (int64_t i = 0; i < count; ++i) {
      const std::vector<float> logits = to_floats(logits_after(text));
      text.push_back(std::ranges::max_element(logits) - logits.begin());
    }
    return {text.end() - count, text.end()};
  }

  void expect_logits(const Tensor& found, const Tokens& text) const {
    EXPECT_LT(max_error({{"y", logits_after(text)}}, {{"y", found}}), 5e-3) << text.size();
  }

  std::shared_ptr<Backend> backend_;
  Model model_ = model_of(kDecoder);
  DecoderForm form_ = DecoderForm::of(model_.inputs(), model_.outputs(), &model_);
};

}  // namespace

TEST_P(Decoding, StepsGiveWhatOneRunOnTheWholeTextDoes) {
  Decoder steps = decoder();
  State state;
  expect_logits(steps.step(state, {{3, 1, 4, 1, 5, 9, 2, 6, 5}}), {3, 1, 4, 1, 5, 9, 2, 6, 5});
  expect_logits(steps.step(state, {{7}}), {3, 1, 4, 1, 5, 9, 2, 6, 5, 7});
  EXPECT_EQ(state.length(), 10);
}

TEST_P(Decoding, APaddedPastGivesTheSameUpToAFullCache) {
  const auto engine = build(model_, form_.profile(2, 4, 20));
  Decoder steps(engine, 8);
  State state;
  Tokens text;
  for (const size_t count : {2, 1, 1, 2, 1, 1, 1, 4, 1, 1, 3, 1}) {
    Tokens next;
    while (next.size() < count) next.push_back(text.emplace_back(5 * text.size() % 12));
    expect_logits(steps.step(state, {next}), text);
    EXPECT_EQ(state.length(), text.size());
  }
  // A session of the caller's own gets the past without the padding.
  State twin = state.copy();
  const Tensor logits = StatefulSession(engine)
                            .run(twin, form_.step_inputs({{7}}, {Tokens(text.size() + 1, 1)}))
                            .at("logits");
  text.push_back(7);
  expect_logits(logits.reshaped({1, 12}), text);
  expect_logits(steps.step(state, {{7}}), text);
  text.push_back(2);
  expect_logits(steps.step(state, {{2}}), text);
  EXPECT_THAT(error_of([&] { steps.step(state, {{1}}); }), HasSubstr("the cache is full"));
}

TEST_P(Decoding, AModelThatExpectsItsPaddingBehindGetsNone) {
  std::string graph = kDecoder;
  const std::string mask = "shown = Cast<to=9>(attention_mask)";
  graph.replace(graph.find(mask), mask.size(),
                "count = ReduceSum(attention_mask, last)  shown = Less(columns, count)");
  model_ = model_of(graph);
  EXPECT_THAT(decoder().generate({{3, 1}}, {.max_tokens = 9}), ElementsAre(greedy({3, 1}, 9)));
  EXPECT_THAT(decoder().generate({{3, 1, 4, 1}, {2}}, {.max_tokens = 5}),
              ElementsAre(greedy({3, 1, 4, 1}, 5), greedy({2}, 5)));
  State state;
  EXPECT_THAT(error_of([&] { decoder().step(state, {{3, 1}, {2}}); }), HasSubstr("cannot hide"));
}

// Its attention is even, so it says one above the highest word that it may see.
TEST_P(Decoding, ACacheOfAFixedSizeIsFilledAndCutBack) {
  const Model model =
      model_of(R"((int64[batch,new] input_ids, int64[batch] first, int64[batch] count,
      float[batch,1,5,4] kept) => (float[batch,new,4] logits, float[batch,1,5,4] renewed)
    <float[4,4] table = {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1}, int64[1] second = {1},
     float[4,4] above = {0,1,0,0, 0,0,2,0, 0,0,0,3, 0,0,0,0}> {
    x = Gather(table, input_ids)  v = Unsqueeze(x, second)  q = Sub(v, v)
    renewed = TensorScatter(kept, v, first)  a = Attention<is_causal=1>(q, renewed, renewed, "", "", "", count)
    seen = Squeeze(a, second)  once = Sign(seen)  logits = MatMul(once, above) })",
               24);
  // A plan has no graph to tell what an input is for, so there the names must.
  const auto values = values_by_name(model);
  for (const auto& [own, usual] : {std::pair("first", "write_indices"),
                                   {"count", "nonpad_kv_seqlen"},
                                   {"kept", "key_cache"},
                                   {"renewed", "updated_key_cache"}}) {
    if (backend_->info().opaque_engines) model.graph->rename(*values.at(own), usual);
  }
  Decoder steps(
      build(model, DecoderForm::of(model.inputs(), model.outputs(), &model).profile(1, 2, 4)));
  State state;
  EXPECT_THAT(steps.generate(state, {{0, 0}}, {.max_tokens = 3})[0], ElementsAre(1, 2, 3));
  EXPECT_THAT(error_of([&] { steps.step(state, {{1, 1}}); }), HasSubstr("has 5 slots"));
  EXPECT_EQ(state.length(), 4);
  state.truncate(1);
  EXPECT_THAT(to_floats(steps.step(state, {{0}})), ElementsAre(0, 1, 0, 0));
}

TEST(OverTime, KeepsToTheStepsThatTheProfilesHold) {
  const Model model = model_of(kDecoder);
  const DecoderForm form = DecoderForm::of(model.inputs(), model.outputs(), &model);
  const Samples texts = samples_from({form.first_inputs({{3, 1, 4, 1, 5}}).value()}, form.inputs);
  const auto compared = [&](const std::vector<Profile>& profiles) {
    const BuildOptions options{.profiles = profiles};
    OverTime check(open_emulator()->compile(model, options), form,
                   [&](const TensorMap& inputs) { return evaluate(model, inputs); });
    const auto found = check.compare(texts, {Task::Tensor});
    return found ? found->differences.at(0).compared / 12 : 0;
  };
  EXPECT_EQ(compared({form.profile(1, 4, 20)}), 5);
  EXPECT_EQ(compared({form.profile(1, 4, 2)}), 3);
  Profile later = form.profile(1, 1, 20);
  later.at("past_key").min[2] = 2;
  EXPECT_EQ(compared({form.profile(1, 4, 0), later}), 0);
}

TEST(OverTime, FindsTheSameWithTextsSideBySide) {
  const Model model = model_of(kDecoder);
  const DecoderForm form = DecoderForm::of(model.inputs(), model.outputs(), &model);
  std::vector<TensorMap> runs;
  for (const int64_t token : {1, 2, 3, 4, 5, 6})
    runs.push_back(form.first_inputs({Tokens(token + 1, token)}).value());
  const auto found_with = [&](size_t threads) {
    OverTime check(
        open_emulator()->compile(model, {}), form,
        [&](const TensorMap& inputs) { return evaluate(model, inputs); }, threads);
    return check.compare(samples_from(runs, form.inputs), {Task::Tensor}).value();
  };
  EXPECT_EQ(found_with(8).differences.at(0).compared, 27 * 12);
  EXPECT_LT(found_with(8).worst_rms_error(), 1e-5);
  EXPECT_EQ(found_with(8).worst_rms_error(), found_with(1).worst_rms_error());
}

TEST(DecoderForm, KnowsACacheOfAFixedSizeByTheUsualNamesAlone) {
  const DecoderForm form =
      DecoderForm::of({{"input_ids", DType::Int64, Dims(2)},
                       {"write_indices", DType::Int64, Dims(1)},
                       {"nonpad_kv_seqlen", DType::Int64, Dims(1)},
                       {"key_cache", DType::Float32, to_dims({1, 2, 5, 4})}},
                      {{"logits", DType::Float32, Dims(3)},
                       {"updated_key_cache", DType::Float32, to_dims({1, 2, 5, 4})}},
                      nullptr);
  EXPECT_EQ(form.slots, 5);
  const TensorMap run = form.step_inputs({{7, 8}}, {{1, 1, 1}});
  EXPECT_THAT(to_integers(run.at("write_indices")), ElementsAre(1));
  EXPECT_THAT(to_integers(run.at("nonpad_kv_seqlen")), ElementsAre(3));
}

TEST(RunWithPast, ContinuesATextOfTheSamples) {
  const Model model = model_of(kDecoder);
  const DecoderForm form = DecoderForm::of(model.inputs(), model.outputs(), &model);
  const auto reference = [&](const TensorMap& inputs) { return evaluate(model, inputs); };
  const TensorMap whole = form.first_inputs({{3, 1, 4, 1, 5}}).value();
  const ShapeMap shapes{{"input_ids", {3, 2}},
                        {"position_ids", {3, 2}},
                        {"attention_mask", {3, 5}},
                        {"past_key", {3, 2, 3, 4}}};
  const Tensor logits =
      reference(run_with_past(samples_from({whole}, form.inputs), form, reference, shapes).value())
          .at("logits");
  const TensorMap expected{{"y", slice_cyclic(reference(whole).at("logits"), 1, 3, 2)}};
  EXPECT_LT(max_error(expected, {{"y", logits.rows(2, 1)}}), 1e-5);
  EXPECT_GT(max_error(expected, {{"y", logits.rows(1, 1)}}), 0.01);
}

TEST_P(Decoding, AStateIsCopiedCutBackAndReset) {
  Decoder steps = decoder();
  State state;
  steps.step(state, {{3, 1, 4, 1, 5}});
  State twin = state.copy();
  expect_logits(steps.step(state, {{9}}), {3, 1, 4, 1, 5, 9});
  expect_logits(steps.step(twin, {{2}}), {3, 1, 4, 1, 5, 2});
  state.truncate(2);
  expect_logits(steps.step(state, {{8}}), {3, 1, 8});
  twin.truncate(0);
  const Tensor both = steps.step(twin, {{6}, {7, 7}});
  expect_logits(both.rows(0, 1), {6});
  expect_logits(both.rows(1, 1), {7, 7});
  state.reset();
  expect_logits(steps.step(state, {{8}}), {8});
  EXPECT_THAT(error_of([&] { state.truncate(2); }), HasSubstr("holds 1 tokens"));
  EXPECT_THAT(error_of([&] { decoder().step(state, {{1}}); }), HasSubstr("another engine"));
}

TEST_P(Decoding, PromptsOfUnequalLengthGetTheTextsThatEachGetsAlone) {
  const TokenRows prompts{{3, 1, 4, 1, 5, 9}, {2}, {7, 1, 8}};
  TokenRows heard(3);
  const auto listen = [&](size_t prompt, int64_t token) {
    heard[prompt].push_back(token);
    return prompt != 0 || heard[0].size() < 2;
  };
  const TokenRows texts = decoder().generate(prompts, {.max_tokens = 6, .on_token = listen});
  EXPECT_THAT(texts,
              ElementsAre(greedy(prompts[0], 2), greedy(prompts[1], 6), greedy(prompts[2], 6)));
  EXPECT_EQ(heard, texts);
  const int64_t first = texts[1][0];
  EXPECT_THAT(decoder().generate({{2}}, {.stop_tokens = {first}}), ElementsAre(ElementsAre(first)));
  EXPECT_NE(decoder().generate({{2}}, {.max_tokens = 1, .suppressed_first = {first}})[0][0], first);
}

TEST_P(Decoding, AFullCacheIsAnErrorThatLosesNothing) {
  Decoder steps = decoder();
  State state;
  steps.step(state, {{3, 1, 4}});
  EXPECT_THAT(error_of([&] { steps.step(state, {Tokens(40, 1)}); }),
              HasSubstr("the cache is full: the engine takes 20 past tokens"));
  expect_logits(steps.step(state, {{5}}), {3, 1, 4, 5});
}

TEST_P(Decoding, ADeclaredPairCarriesARecurrentState) {
  const Model model =
      model_of(R"((float[1,2] x, float[1,2] sum) => (float[1,2] y, float[1,2] next) {
    next = Add(sum, x)  y = Neg(next) })");
  StatefulSession session(build(model, exact_profile({{"x", {1, 2}}, {"sum", {1, 2}}})),
                          {{"sum", "next"}});
  State state;
  const auto run = [&] {
    return to_floats(session.run(state, {{"x", Tensor::floats({1, 2}, {1, 2})}}).at("y"));
  };
  EXPECT_THAT(run(), ElementsAre(-1, -2));
  EXPECT_THAT(run(), ElementsAre(-2, -4));
  EXPECT_THAT(error_of([&] { state.truncate(0); }), HasSubstr("keeps no history"));
  state.set("sum", Tensor::floats({1, 2}, {10, 20}));
  EXPECT_THAT(run(), ElementsAre(-11, -22));
  EXPECT_THAT(run(), ElementsAre(-12, -24));
}

INSTANTIATE_TEST_SUITE_P(Backends, Decoding, testing::Values("ort", "tensorrt", "cuda"),
                         [](const auto& info) { return info.param; });

TEST(StatePairs, AreFoundInTheStandardAttentionUnderAnyName) {
  const Model model = model_of(
      R"((float[1,2,1,4] q, float[1,2,n,4] a, float[1,2,n,4] b) => (float[1,2,1,4] y, float[1,2,m,4] c,
      float[1,2,m,4] d) { y, c, d = Attention(q, q, q, , a, b) })",
      23);
  std::vector<std::string> found;
  for (const StatePair& pair : find_state_pairs(model.inputs(), model.outputs(), &model))
    found.push_back(pair.input + pair.output + std::to_string(pair.axis.value()));
  EXPECT_THAT(found, ElementsAre("ac2", "bd2"));
}

TEST(Sampling, DrawsEachTokenThatIsLeftByItsProbability) {
  const std::vector<float> logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  const auto shares = [&](const Sampling& sampling) {
    constexpr int kDraws = 20000;
    Random random(1);
    std::vector<double> counts(4);
    for (int i = 0; i < kDraws; ++i) counts[sample_token(logits, sampling, random)] += 1.0 / kDraws;
    return counts;
  };
  const auto near = [](const std::vector<double>& all) {
    return testing::Pointwise(testing::DoubleNear(0.015), all);
  };
  EXPECT_THAT(shares({}), near({0, 1, 0, 0}));
  EXPECT_THAT(shares({.temperature = 1}), near({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(shares({.temperature = 0.5}), near({1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}));
  EXPECT_THAT(shares({.temperature = 1, .top_k = 2}), near({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_THAT(shares({.temperature = 1, .top_p = 0.8}), near({0, 4 / 9.0, 2 / 9.0, 3 / 9.0}));
  Random random(1);
  EXPECT_THAT(error_of([&] { sample_token({1, NAN}, {}, random); }), HasSubstr("not finite"));
}

}  // namespace hone::test
