// A decoder's step form and its kernels: in the simulator, and on the GPU.

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "hone/backends/cuda/rewrite/steps.hpp"
#include "hone/base/convert.hpp"
#include "hone/precision/recipe.hpp"
#include "hone/runtime/decoding/decoder.hpp"
#include "hone/runtime/decoding/step_engine.hpp"
#include "hone/verify/over_time.hpp"
#include "support/nvrtc.hpp"
#include "support/simulated_steps.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

using Tokens = std::vector<int64_t>;
constexpr int64_t kWords = 70;

// One layer of a Llama: four heads that share two, a rotary embedding, RMS norms and a gate.
constexpr const char* kLlama = R"((int64[batch,new] input_ids, int64[batch,total] attention_mask,
    int64[batch,new] position_ids, float[batch,2,past,24] past_key, float[batch,2,past,24] past_value,
    float[70,96] wt, float[64,24] wc, float[64,24] ws, float[96] wn, float[96,96] wq, float[96,48] wk,
    float[96,48] wv, float[96,96] wo, float[96,160] wg, float[96,160] wu, float[160,96] wd, float[96,70] wh)
  => (float[batch,new,70] logits, float[batch,2,total,24] present_key, float[batch,2,total,24] present_value)
  <int64[4] heads = {0, 0, -1, 24}, int64[3] flat = {0, 0, 96}, int64 zero = {0}, int64 one = {1},
   int64 two = {2}, int64[1] second = {1}, int64[1] third = {2}, int64[2] middle = {1, 2},
   int64[5] twice = {1, 1, 2, 1, 1}, int64[4] four = {0, 4, -1, 24}, int64[2] halves = {12, 12},
   float shut = {-10000}, float gain = {4}, float tiny = {1e-5}, float unit = {1}> {
  t = Gather(wt, input_ids)  x = Mul(t, gain)  g = Add(wn, unit)
  x2 = Mul(x, x)  xm = ReduceMean<axes=[-1]>(x2)  xe = Add(xm, tiny)  xs = Sqrt(xe)  xd = Div(x, xs)  n = Mul(xd, g)
  q0 = MatMul(n, wq)  k0 = MatMul(n, wk)  v0 = MatMul(n, wv)
  q1 = Reshape(q0, heads)  k1 = Reshape(k0, heads)  v1 = Reshape(v0, heads)
  q2 = Transpose<perm=[0,2,1,3]>(q1)  k2 = Transpose<perm=[0,2,1,3]>(k1)  v = Transpose<perm=[0,2,1,3]>(v1)
  c0 = Gather(wc, position_ids)  s0 = Gather(ws, position_ids)  c1 = Unsqueeze(c0, second)  s1 = Unsqueeze(s0, second)
  c = Mul(c1, gain)  s = Mul(s1, gain)
  ql, qr = Split<axis=3>(q2, halves)  qn = Neg(qr)  qt = Concat<axis=3>(qn, ql)  qc = Mul(q2, c)  qs = Mul(qt, s)  q = Add(qc, qs)
  kl, kr = Split<axis=3>(k2, halves)  kn = Neg(kr)  kt = Concat<axis=3>(kn, kl)  kc = Mul(k2, c)  ks = Mul(kt, s)  k = Add(kc, ks)
  present_key = Concat<axis=2>(past_key, k)  present_value = Concat<axis=2>(past_value, v)
  ku = Unsqueeze(present_key, third)  ke = Expand(ku, twice)  kw = Reshape(ke, four)
  vu = Unsqueeze(present_value, third)  ve = Expand(vu, twice)  vw = Reshape(ve, four)
  keys = Transpose<perm=[0,1,3,2]>(kw)  scores = MatMul(q, keys)
  before = Shape(past_key)  after = Shape(present_key)  old = Gather(before, two)  all = Gather(after, two)
  rows = Range(old, all, one)  columns = Range(zero, all, one)  r = Unsqueeze(rows, second)
  causal = GreaterOrEqual(r, columns)
  shown = Cast<to=9>(attention_mask)  real = Unsqueeze(shown, middle)  open = And(causal, real)
  m = Where(open, scores, shut)  a = Softmax<axis=-1>(m)  o0 = MatMul(a, vw)
  o1 = Transpose<perm=[0,2,1,3]>(o0)  o2 = Reshape(o1, flat)  o = MatMul(o2, wo)  h = Add(x, o)
  l = LayerNormalization(h, g, wn)  gate = MatMul(l, wg)  up = MatMul(l, wu)  sg = Sigmoid(gate)
  silu = Mul(gate, sg)  p = Mul(silu, up)  d = MatMul(p, wd)  y = Add(h, d)  logits = MatMul(y, wh) })";

Model converted(const Model& model, const Recipe& recipe) {
  return apply_recipe(prepare(model, recipe, constant_evaluator()), recipe).model;
}

Model llama(DType weights = DType::Undefined, bool half_io = true) {
  return converted(model_of(kLlama),
                   {.precision = Precision::Fp16, .half_io = half_io, .weights = {weights, 32}});
}

// With other nodes for `d = MatMul(p, wd)`. They have `scales` for blocks of 32, as many
// `zeros`, `packed_zeros` for those in 4 bits, and `bytes` of this shape. The last three are below
// `limit`.
Model llama_with(const std::string& nodes, const Shape& shape, int limit) {
  const auto constant = [&](const char* name, const Shape& sizes) {
    std::vector<int> values(element_count(sizes));
    std::ranges::generate(values, [&, x = 1]() mutable { return (x = x * 75 % 65537) % limit; });
    return fmt::format("uint8[{}] {} = {{{}}}, ", fmt::join(sizes, ","), name,
                       fmt::join(values, ","));
  };
  std::string graph = kLlama;
  const auto replace = [&](const std::string& part, const std::string& other) {
    graph.replace(graph.find(part), part.size(), other);
  };
  std::vector<double> scales(480);
  std::ranges::generate(scales, [i = 0]() mutable { return 0.005 + 0.001 * (i++ % 11); });
  replace("int64[4] heads", fmt::format("{}{}{}float[96,5] scales = {{{}}}, int64[4] heads",
                                        constant("bytes", shape), constant("zeros", {96, 5}),
                                        constant("packed_zeros", {96, 3}), fmt::join(scales, ",")));
  replace("d = MatMul(p, wd)", nodes);
  // Blocks need opset 21, where the axes of a reduction are an input.
  replace("ReduceMean<axes=[-1]>(x2)", "ReduceMean(x2, third)");
  return converted(model_of(graph, 21), {.precision = Precision::Fp16, .half_io = true});
}

// Attention as onnxruntime-genai writes it.
constexpr const char* kGrouped = R"((int64[batch,new] input_ids, int64[batch,total] attention_mask,
    float[batch,2,past,24] past_key, float[batch,2,past,24] past_value, float[70,96] wt,
    float[64,12] wc, float[64,12] ws, float[96,192] wq, float[96,96] wo, float[96,70] wh)
  => (float[batch,new,70] logits, float[batch,2,total,24] present_key, float[batch,2,total,24] present_value)
  <int64[1] second = {1}, int64 one = {1}, float gain = {4}> {
  t = Gather(wt, input_ids)  x = Mul(t, gain)  qkv = MatMul(x, wq)  c = Mul(wc, gain)  s = Mul(ws, gain)
  seen = ReduceSum(attention_mask, second)  less = Sub(seen, one)  last = Cast<to=6>(less)
  sizes = Shape(attention_mask)  size = Gather(sizes, one)  all = Cast<to=6>(size)
  a, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2,
    do_rotary=1>(qkv, "", "", past_key, past_value, last, all, c, s)
  o = MatMul(a, wo)  h = Add(x, o)  logits = MatMul(h, wh) })";

DecoderForm form_of(const Model& model) {
  return DecoderForm::of(model.inputs(), model.outputs(), &model);
}

// Of the next token, from one run of the emulator on the whole text.
Tensor logits_after(const Model& model, const Tokens& text) {
  TensorMap inputs = form_of(model).step_inputs({text}, {Tokens(text.size(), 1)});
  for (const char* past : {"past_key", "past_value"})
    inputs[past] = Tensor(DType::Float32, {1, 2, 0, 24});
  const Tensor all = evaluate(model, inputs).at("logits");
  return cast(slice_cyclic(all, 1, std::ssize(text) - 1, 1).reshaped({1, kWords}), DType::Float32);
}

// Each token is the best after those before it, but for rounding.
void expect_greedy(const Model& model, Tokens text, const Tokens& found) {
  for (const int64_t token : found) {
    const Tensor logits = logits_after(model, text);
    EXPECT_GE(to_floats(logits)[token],
              std::ranges::max(to_floats(logits)) - 0.01 * max_magnitude(logits));
    text.push_back(token);
  }
}

class Steps : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const auto reason = GetParam() == "cuda" ? missing("cuda") : std::nullopt)
      GTEST_SKIP() << *reason;
  }

  // The GPU autotunes where the simulator is given a candidate.
  static std::shared_ptr<Engine> build(const Model& model, int64_t batch,
                                       std::optional<size_t> candidate = std::nullopt) {
    return build(model, form_of(model).profile(batch, 8, 40), candidate);
  }

  static std::shared_ptr<Engine> build(const Model& model, const Profile& profile,
                                       std::optional<size_t> candidate = std::nullopt) {
    if (GetParam() != "cuda") return with_simulated_steps(model, profile, candidate);
    const auto backend = open_backend({.name = "cuda"});
    const BuildOptions options{.profiles = {profile}, .effort = candidate ? 1 : 0};
    return backend->load(backend->build(model, options), options);
  }

  static void expect_right_steps(const Model& model,
                                 std::optional<size_t> candidate = std::nullopt) {
    Tally rejected(Counter::KernelsRejected);
    Tally in_place(Counter::StepsInPlace);
    Decoder decoder(build(model, 1, candidate));
    State state;
    Tokens text;
    for (const size_t count : {3, 1, 1, 7, 8, 8, 8, 1, 1}) {
      Tokens next;
      while (next.size() < count) next.push_back(text.emplace_back(13 * text.size() % kWords));
      const Tensor logits = decoder.step(state, {next});
      EXPECT_LT(max_error({{"y", logits_after(model, text)}}, {{"y", logits}}), 8e-3)
          << text.size();
    }
    EXPECT_EQ(in_place.take(), 4);
    EXPECT_EQ(rejected.take(), 0);
  }
};

}  // namespace

TEST(StepForm, HasFourKernelsForASmallLayer) {
  const Model model = llama();
  for (const auto& program :
       step_programs(model, form_of(model).profile(1, 8, 40), {90, 132, 227 << 10})) {
    std::vector<std::string> kinds;
    for (const compiler::Step& step : program.steps) kinds.push_back(step.kind);
    EXPECT_EQ(std::ranges::count(kinds, "matvec"), 4);  // with that of the logits
    EXPECT_EQ(std::ranges::count(kinds, "attention and projection"), 1);
    EXPECT_EQ(std::ranges::count(kinds, "attention"), 0);
    EXPECT_EQ(std::ranges::count(kinds, "reduction"), 0);
    // The embedding, and the sines and the cosines, which every layer would share.
    EXPECT_LE(std::ranges::count(kinds, "pointwise"), 3);
    const auto attention = std::ranges::find(kinds, "attention and projection");
    EXPECT_EQ(std::count(attention, kinds.end(), "pointwise"), 0);
    EXPECT_TRUE(program.per_shape.empty());
  }
}

TEST(StepForm, HoldsWeightsInRegistersOnlyForOneRowAndAGpuLargeEnough) {
  const Model model = llama();
  const auto count = [&](const char* text, int64_t batch, int sm_count) {
    Profile profile = form_of(model).profile(batch, 8, 40);
    for (auto& [name, range] : profile) range.min[0] = batch;
    const auto programs = step_programs(model, profile, {90, sm_count, 227 << 10});
    return std::ranges::count_if(programs.back().steps, [&](const compiler::Step& step) {
      return step.kernel.source.find(text) != std::string::npos;
    });
  };
  EXPECT_EQ(count("WarpMatvec", 1, 132), 4);
  EXPECT_EQ(count("stage_row", 1, 132), 1);
  EXPECT_EQ(count("WarpMatvec", 2, 132), 0);
  EXPECT_EQ(count("WarpMatvec", 1, 2), 0);
}

TEST(StepForm, IsNoneForAPastThatTheModelChanges) {
  std::string graph = kLlama;
  const std::string joined = "present_key = Concat<axis=2>(past_key, k)";
  graph.replace(graph.find(joined), joined.size(),
                "faded = Mul(past_key, gain)  present_key = Concat<axis=2>(faded, k)");
  const Model model = model_of(graph);
  EXPECT_FALSE(compiler::step_form(model, {form_of(model).profile(1, 8, 40)}));
}

TEST(StepForm, CompilesForAdaAndHopper) {
  for (const auto& [weights, capability] :
       {std::pair(DType::Int4, 90), {DType::Float8E4M3, 89}, {DType::Undefined, 80}}) {
    const Model model = llama(weights);
    const auto programs = step_programs(model, form_of(model).profile(1, 8, 40),
                                        {.compute_capability = capability, .effort = 0});
    expect_to_compile(kernels_of(programs.at(0)), capability);
  }
}

TEST_P(Steps, GiveWhatOneRunOnTheWholeTextDoes) { expect_right_steps(llama()); }
TEST_P(Steps, GiveTheSameWithOtherKernels) {
  // Four columns for a warp, one, and tensor cores. The GPU tries them all in one build.
  for (const size_t candidate : {1, 4, 5}) {
    if (GetParam() != "cuda" || candidate == 1) expect_right_steps(llama(), candidate);
  }
}
TEST_P(Steps, TakeAPastInFp32) { expect_right_steps(llama(DType::Undefined, false), 0); }
TEST_P(Steps, ReadWeightsOfFourBits) { expect_right_steps(llama(DType::Int4), 0); }
TEST_P(Steps, ReadTheFourBitsOfOtherQuantizers) {
  for (const Model& model :
       {llama_with(
            "d = com.microsoft.MatMulNBits<K=160, N=96, bits=4, block_size=32>(p, bytes, scales)",
            {96, 5, 16}, 256),
        llama_with("d = com.microsoft.MatMulNBits<K=160, N=96, bits=4, block_size=32>(p, bytes, "
                   "scales, packed_zeros)",
                   {96, 5, 16}, 256),
        llama_with("wide = DequantizeLinear<axis=1, block_size=32>(bytes, scales, zeros)  matrix = "
                   "Transpose(wide)  d = MatMul(p, matrix)",
                   {96, 160}, 16)}) {
    const auto programs = step_programs(model, form_of(model).profile(1, 8, 40), {.effort = 0});
    EXPECT_TRUE(std::ranges::any_of(kernels_of(programs.at(0)), [](const compiler::Kernel& kernel) {
      return kernel.source.find("Format::Int4") != std::string::npos;
    })) << ops_of(model);
    expect_right_steps(model, 0);
  }
}
TEST_P(Steps, AppendForGroupQueryAttention) {
  for (const bool half_io : {true, false})
    expect_right_steps(
        converted(model_of(kGrouped), {.precision = Precision::Fp16, .half_io = half_io}));
}

// Its one run over a text lets each token see those after it, which no step can.
TEST_P(Steps, OfAModelWithNoCausalMaskAreCheckedAgainstItsOwnSteps) {
  std::string graph = kLlama;
  const std::string masking = "open = And(causal, real)";
  graph.replace(graph.find(masking), masking.size(), "open = Identity(real)");
  const Model source = model_of(graph);
  const DecoderForm form = form_of(source);
  const Samples texts = samples_from({form.first_inputs({{3, 1, 4, 1, 5}}).value()}, form.inputs);
  OverTime check(build(converted(source, {.precision = Precision::Fp16, .half_io = true}), 1), form,
                 runner(open_emulator()->compile(source, {})));
  EXPECT_LT(check.compare(texts, {Task::Tensor}).value().worst_rms_error(), 8e-3);
  EXPECT_LT(check.compare(check.trials().at(0), texts, {Task::Tensor}).value().worst_rms_error(),
            8e-3);
}

TEST_P(Steps, AreWhatACheckOverTimeRuns) {
  const Model source = model_of(kLlama);
  const DecoderForm form = form_of(source);
  const Samples texts = samples_from({form.first_inputs({{3, 1, 4, 1, 5}}).value()}, form.inputs);
  const auto errors_of = [&](const Model& model) {
    OverTime check(build(model, 2), form, runner(open_emulator()->compile(source, {})));
    Tally in_place(Counter::StepsInPlace);
    std::vector<double> errors{check.compare(texts, {Task::Tensor}).value().worst_rms_error()};
    for (const OverTime::Trial& trial : check.trials())
      errors.push_back(check.compare(trial, texts, {Task::Tensor}).value().worst_rms_error());
    EXPECT_EQ(in_place.take(), 4 + 8 + 8);  // the text, and a trial at each batch
    return errors;
  };
  EXPECT_THAT(errors_of(llama()), testing::Each(testing::Lt(8e-3)));
  EXPECT_THAT(errors_of(llama(DType::Int4)),
              testing::Each(AllOf(testing::Gt(0.02), testing::Lt(0.3))));
}

TEST_P(Steps, ReadWeightsInInt8) { expect_right_steps(llama(DType::Int8)); }
TEST_P(Steps, ReadWeightsInFp8) { expect_right_steps(llama(DType::Float8E4M3)); }

TEST_P(Steps, ContinueTextsOfUnequalLengthsAndLeaveAStateToGoOnFrom) {
  const Model model = llama();
  Decoder decoder(build(model, 2));
  const TokenRows prompts{{3, 1, 4, 1, 5}, {9, 2}};
  Tally in_place(Counter::StepsInPlace);
  size_t heard = 0;
  const auto end_the_first = [&](size_t prompt, int64_t) { return prompt > 0 || ++heard < 3; };
  State state;
  const TokenRows texts =
      decoder.generate(state, prompts, {.max_tokens = 7, .on_token = end_the_first});
  EXPECT_GE(in_place.take(), 6);
  ASSERT_THAT(texts, ElementsAre(testing::SizeIs(3), testing::SizeIs(7)));
  State twin = state.copy();
  const Tensor logits = decoder.step(twin, {{8}, {8}});
  for (const int64_t row : {0, 1}) {
    expect_greedy(model, prompts[row], texts[row]);
    Tokens text = prompts[row];
    text.insert(text.end(), texts[row].begin(), texts[row].end() - 1);
    text.push_back(8);
    EXPECT_LT(max_error({{"y", logits_after(model, text)}}, {{"y", logits.rows(row, 1)}}), 8e-3);
  }
  // A text that stops leaves the step that was queued behind it uncounted.
  state.reset();
  const Tokens text = decoder.generate(state, {prompts[1]}, {.stop_tokens = {texts[1][2]}})[0];
  EXPECT_EQ(state.length(), 1 + text.size());
  EXPECT_THAT(error_of([&] { decoder.generate(state, {{1}}, {.max_tokens = 60}); }),
              HasSubstr("the cache is full"));
  EXPECT_EQ(state.length(), 41);
}

// It lists the encoder's words from the highest down.
TEST_P(Steps, TakeTheBranchOfAMergedDecoderThatHasAPast) {
  const Model model =
      model_of(R"((int64[batch,new] input_ids, float[batch,n,4] encoder_hidden_states,
      float[batch,past,4] past_self, float[batch,m,4] past_cross, bool[1] use_cache_branch)
    => (float[batch,1,4] logits, float[batch,total,4] present_self, float[batch,k,4] present_cross)
    <float[4,4] table = {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1}, float[4] rank = {1, 2, 3, 4}> {
    present_self, present_cross = If(use_cache_branch) <
      then_branch = a () => (float[batch,total,4] s, float[batch,m,4] c) {
        own = Gather(table, input_ids)  s = Concat<axis=1>(past_self, own)  c = Identity(past_cross) },
      else_branch = b () => (float[batch,new,4] t, float[batch,n,4] d) {
        t = Gather(table, input_ids)  d = Identity(encoder_hidden_states) }>
    heard = ReduceMax<axes=[1]>(present_cross)  said = ReduceMax<axes=[1]>(present_self)
    left = Sub(heard, said)  logits = Mul(left, rank) })");
  Profile profile = exact_profile({{"input_ids", {1, 1}}, {"use_cache_branch", {1}}});
  profile["encoder_hidden_states"] = {{1, 2, 4}, {1, 5, 4}, {1, 5, 4}};
  profile["past_self"] = profile["past_cross"] = {{1, 0, 4}, {1, 5, 4}, {1, 5, 4}};
  const auto engine = build(model, profile);
  const Tensor heard = Tensor::floats({1, 3, 4}, {0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0});
  Decoder decoder(engine);
  State state;
  state.set("encoder_hidden_states", heard);
  Tally in_place(Counter::StepsInPlace);
  EXPECT_THAT(decoder.generate(state, {{0}}, {.max_tokens = 3})[0], ElementsAre(3, 2, 1));
  EXPECT_EQ(in_place.take(), 2);

  // A check makes its texts of the samples' tokens, and keeps what the encoder gave.
  const DecoderForm form = form_of(model);
  TensorMap sample = form.first_inputs({{2}}).value();
  sample["encoder_hidden_states"] = heard;
  OverTime check(engine, form, runner(open_emulator()->compile(model, {})));
  const auto found =
      check.compare(check.trials().at(0), samples_from({sample}, form.inputs), {Task::Tensor});
  EXPECT_EQ(found.value().worst_rms_error(), 0);
  EXPECT_EQ(in_place.take(), 5);
}

TEST_P(Steps, DrawTokensAsTheirLogitsSay) {
  const Model model = llama();
  const auto engine = build(model, 1);
  Session session(dynamic_cast<const OffersSteps&>(*engine).step_engine());
  const Tensor past = random_tensor({1, 2, 3, 24}, 1);
  std::vector<int64_t> suppressed(kWords);
  TensorMap inputs{{"input_ids", Tensor::integers({1, 1}, {5})},
                   {"position_ids", Tensor::integers({1, 1}, {0})},
                   {"attention_mask", Tensor::integers({1, 3}, {1, 1, 1})},
                   {"past_key", past},
                   {"past_value", past},
                   {kStepExtent, Tensor(DType::Bool, {0, 2, 1})}};
  std::vector<float> logits;
  const auto draw = [&](const std::vector<float>& sampling, float uniform) {
    inputs[kStepSuppressed] = cast(Tensor::integers({kWords}, suppressed), DType::Bool);
    inputs[kStepSampling] = Tensor::floats({3}, sampling);
    inputs[kStepDraws] = Tensor::floats({1, 3}, {0, 0, uniform});
    const TensorMap outputs = session.run(inputs);
    logits = to_floats(outputs.at("logits"));
    return to_integers(outputs.at(kStepTokens))[0];
  };
  const int64_t best = draw({0, 0, 1}, 0);
  Tokens ranked(kWords);
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::stable_sort(ranked, std::greater(), [&](int64_t token) { return logits[token]; });
  EXPECT_EQ(best, ranked[0]);
  suppressed[best] = 1;
  EXPECT_EQ(draw({0, 0, 1}, 0), ranked[1]);

  // Of the best five that are left, top-p keeps three.
  constexpr float kTemperature = 2;
  std::vector<float> sums{0};
  for (size_t i = 1; i <= 5; ++i)
    sums.push_back(sums.back() + std::exp(logits[ranked[i]] / kTemperature));
  constexpr int kDraws = 24;
  std::map<int64_t, float> counts;
  for (int i = 0; i < kDraws; ++i)
    ++counts[draw({kTemperature, 5, (sums[2] + sums[3]) / 2 / sums[5]},
                  (static_cast<float>(i) + 0.5F) / kDraws)];
  EXPECT_EQ(counts.size(), 3);
  for (size_t i = 1; i <= 3; ++i)
    EXPECT_NEAR(counts[ranked[i]], kDraws * (sums[i] - sums[i - 1]) / sums[3], 1);

  inputs["past_value"] = Tensor::floats(past.shape(), std::vector(past.size(), NAN));
  Session unguarded(dynamic_cast<const OffersSteps&>(*engine).step_engine(), true, false);
  EXPECT_THAT(to_integers(unguarded.run(inputs).at(kStepTokens)), ElementsAre(-1));
}

INSTANTIATE_TEST_SUITE_P(Cuda, Steps, testing::Values("simulator", "cuda"),
                         [](const auto& place) { return place.param; });

}  // namespace hone::test
