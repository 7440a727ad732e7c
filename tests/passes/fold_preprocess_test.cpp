// The pass, the choice of inputs, and the host's side of a fold.

#include "hone/passes/fold_preprocess.hpp"
#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/data/preprocess/folding.hpp"
#include "hone/data/preprocess/pixels.hpp"
#include "hone/precision/recipe.hpp"
#include "hone/verify/reference.hpp"
#include "support/simulator.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// The padding would show a mean that went into the bias.
constexpr const char* kPadded =
    R"((float[n,3,6,8] x, float[4,3,3,3] w, float[4] wb) => (float[] y) {
    y = Conv<pads=[1,1,1,1]>(x, w, wb) })";

const Preprocess kImagenet{.preset = "imagenet"};

Model relu_of(const std::string& type) {
  return model_of("(" + type + " x) => (" + type + " y) { y = Relu(x) }");
}

Model folded(const Model& model, const Folds& folds) {
  Model copy = model.clone();
  fold_preprocess(copy, folds);
  return copy;
}

Tensor photo_for(const TensorSpec& input, const Preprocess& options) {
  Placement placement;
  const Image photo = read_image(tests_folder() / "data/plain.png");
  return cast(Preprocessor(options, input).apply(photo, placement), input.type);
}

std::vector<std::string> chosen(const Model& model, const std::vector<std::string>& names = {}) {
  std::vector<std::string> result;
  for (const FoldedInput& fold : plan_folds(model, kImagenet, names)) result.push_back(fold.name);
  return result;
}

struct Case {
  const char* name;
  const char* graph;
  Preprocess options;
  const char* ops;
  const char* dims;
};

void PrintTo(const Case& given, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << given.name;
}

const Case kCases[] = {
    {"Padded", kPadded, kImagenet, "Cast Transpose Sub Mul Conv", "n 6 8 3"},
    {"Bgr",
     kPadded,
     {.preset = "imagenet", .bgr = true},
     "Cast Transpose Gather Sub Mul Conv",
     "n 6 8 3"},
    {"NoMean", kPadded, {.preset = "yolo"}, "Cast Transpose Mul Conv", "n 6 8 3"},
    {"Raw", kPadded, {.preset = "raw"}, "Cast Transpose Conv", "n 6 8 3"},
    {"Grey",
     "(float[1,1,6,8] x) => (float[] y) { y = Neg(x) }",
     {.mean = {0.13F}, .deviation = {0.31F}, .bgr = true},
     "Cast Transpose Sub Mul Neg",
     "1 6 8 1"},
    {"NhwcBgr",
     "(float[n,6,8,3] x) => (float[] y) { y = Neg(x) }",
     {.preset = "clip", .bgr = true},
     "Cast Gather Sub Mul Neg",
     "n 6 8 3"},
    {"AllFree",
     "(float[n,c,h,v] x) => (float[] y, int64[] s) { y = Neg(x) s = Shape(x) }",
     {.preset = "imagenet", .size = {5, 7}},
     "Cast Transpose Sub Mul Neg Shape",
     "n h v 3"},
    {"Double", "(double[n,3,6,8] x) => (double[] y) { y = Neg(x) }", kImagenet,
     "Cast Transpose Sub Mul Cast Neg", "n 6 8 3"},
};

class FoldCases : public testing::TestWithParam<Case> {};

}  // namespace

TEST_P(FoldCases, GiveWhatTheHostWouldHaveGiven) {
  const Preprocess& options = GetParam().options;
  const Model before = model_of(GetParam().graph);
  const Folds folds = plan_folds(before, options);
  const Model after = folded(before, folds);

  EXPECT_EQ(ops_of(after), GetParam().ops);
  EXPECT_EQ(checker_complaint(after), std::nullopt);
  EXPECT_EQ(folds_of(after), folds);
  const TensorSpec input = after.inputs().at(0);
  std::string dims;
  for (const Dim& dim : input.dims.value())
    dims += (dims.empty() ? "" : " ") + (dim.fixed() ? std::to_string(dim.size) : dim.name);
  EXPECT_EQ(dims, GetParam().dims);
  EXPECT_EQ(input.type, DType::UInt8);

  const Tensor values = photo_for(before.inputs()[0], options);
  const Tensor pixels = photo_for(input, options_for(folds[0], {.size = options.size}, true));
  EXPECT_LT(max_error(evaluate(before, {{"x", values}}), evaluate(after, {{"x", pixels}})), 1e-6);
  EXPECT_EQ(to_pixels(values, folds[0]), pixels);
  EXPECT_LT(max_error({{"x", values}}, {{"x", to_values(pixels, folds[0])}}), 1e-7);
}

INSTANTIATE_TEST_SUITE_P(FoldPreprocess, FoldCases, testing::ValuesIn(kCases),
                         [](const auto& info) { return info.param.name; });

TEST(FoldPreprocess, RoundsOnceForANarrowGraphAndNeverForAWideOne) {
  const Model source = model_of(kPadded);
  const Folds folds = plan_folds(source, kImagenet);
  const Tensor values = photo_for(source.inputs()[0], kImagenet);
  for (const auto& [recipe, ops] : std::vector<std::pair<Recipe, std::string>>{
           {{.precision = Precision::Fp16}, "Cast Conv Cast"},
           {{.precision = Precision::Bf16}, "Cast Conv Cast"},
           {{.precision = Precision::Fp16, .half_io = true}, "Cast Conv"},
           {{.precision = Precision::Fp32, .half_io = true}, "Conv Cast"}}) {
    const Model plain = apply_recipe(prepare(source, recipe, constant_evaluator()), recipe).model;
    const Model after = folded(plain, folds);
    EXPECT_EQ(ops_of(after), "Cast Transpose Sub Mul " + ops);
    EXPECT_EQ(node_named(after, "x/scaled").output()->type, DType::Float32);
    EXPECT_EQ(after.outputs(), plain.outputs());
    EXPECT_LT(max_error(evaluate(plain, {{"x", values}}),
                        evaluate(after, {{"x", to_pixels(values, folds[0])}})),
              1e-3);
  }
}

TEST(FoldPreprocess, IsCompiledRightByTheCudaBackEnd) {
  const Recipe recipe{.precision = Precision::Fp16};
  const Model source = model_of(R"((float[2,3,16,16] x, float[16,3,7,7] w) => (float[] y) {
      a = Conv<pads=[3,3,3,3], strides=[2,2]>(x, w)  y = Relu(a) })");
  const Model model =
      folded(apply_recipe(prepare(source, recipe, constant_evaluator()), recipe).model,
             plan_folds(source, {.preset = "imagenet", .bgr = true}));
  const TensorMap inputs = inputs_for(model);
  const compiler::Program program = compiler::compile(
      compiler::prepare_for_lowering(model, false).model, shapes_of(inputs), {.effort = 0});
  const Simulator simulator({&program});
  for (const auto way : {Simulator::Way::OwnKernels, Simulator::Way::Candidates})
    EXPECT_LT(max_error(evaluate(model, inputs), simulator.run(program, inputs, way)), 4e-3);
}

TEST(FoldPreprocess, LeavesMasksAndOtherInputsAloneUnlessTheyAreNamed) {
  const Model model = model_of(
      R"((float[n,3,4,4] left, float[n,1,4,4] mask, float[n,3,4,4] right, float[1] gain) => (float[] y) {
    a = Sub(left, right)  b = Mul(a, mask)  y = Mul(b, gain) })");
  EXPECT_THAT(chosen(model), ElementsAre("left", "right"));
  EXPECT_THAT(chosen(model, {"mask", "left", "mask"}), ElementsAre("left", "mask"));
  const Model after = folded(model, plan_folds(model, kImagenet));
  EXPECT_EQ(after.inputs()[1], model.inputs()[1]);
  EXPECT_EQ(after.inputs()[3], model.inputs()[3]);
  EXPECT_THAT(error_of([&] { chosen(model, {"lift"}); }), HasSubstr("'left'"));
  EXPECT_THAT(error_of([&] { chosen(model, {"gain"}); }), HasSubstr("four axes"));
}

TEST(FoldPreprocess, RefusesWhatIsNoFloatImage) {
  const auto refusal = [](const Model& model, const Preprocess& options = kImagenet) {
    return error_of([&] { plan_folds(model, options); });
  };
  EXPECT_THAT(refusal(relu_of("float[n,8,4,4]")), HasSubstr("1 or 3 channels"));
  EXPECT_THAT(refusal(relu_of("float[n,3,16]")), HasSubstr("four axes"));
  EXPECT_THAT(refusal(relu_of("int8[n,3,4,4]")), HasSubstr("takes int8"));
  EXPECT_THAT(refusal(relu_of("float[n,3,4,4]"), {.layout = "nhwc"}), HasSubstr("`layout`"));
  EXPECT_THAT(refusal(relu_of("float[n,3,4,4]"), {.preset = "unit", .deviation = {0}}),
              HasSubstr("not positive"));
  EXPECT_THAT(refusal(relu_of("float[n,3,4,4]"), {.preset = "unit", .mean = {NAN}}),
              HasSubstr("not finite"));
  EXPECT_THAT(
      refusal(model_of("(float[n,1,4,4] a, float[n,1,4,4] b) => (float[] y) { y = Add(a, b) }")),
      HasSubstr("`fold_input`"));
  Model echo = relu_of("float[n,3,4,4]");
  echo.graph->set_outputs({echo.graph->outputs()[0], echo.graph->inputs()[0]});
  EXPECT_THAT(refusal(echo), HasSubstr("also an output"));
  const Model once = model_of(kPadded);
  EXPECT_THAT(refusal(folded(once, plan_folds(once, kImagenet))), HasSubstr("folded already"));
}

TEST(FoldPreprocess, FindsEveryLevelAgainInEveryFloatType) {
  std::vector<uint8_t> levels;
  for (int i = 0; i < 3 * 256; ++i) levels.push_back(static_cast<uint8_t>(i / 3));
  const Tensor pixels = Tensor::from(DType::UInt8, {1, 16, 16, 3}, levels);
  FoldedInput fold = plan_folds(relu_of("float[1,3,16,16]"), kImagenet)[0];
  for (const DType type : {DType::Float32, DType::Float16, DType::BFloat16}) {
    fold.type = type;
    EXPECT_EQ(to_pixels(to_values(pixels, fold), fold), pixels) << to_string(type);
  }
  for (const float stray : {0.005F, 9.0F, NAN}) {
    EXPECT_THAT(
        error_of([&] { to_pixels(Tensor::floats({1, 3, 1, 1}, {stray, stray, stray}), fold); }),
        HasSubstr("no pixel gives"));
  }
}

TEST(FoldPreprocess, RefusesARecordThatDoesNotFitTheModel) {
  const Model source = model_of(kPadded);
  Folds folds = plan_folds(source, kImagenet);
  Model unfolded = source.clone();
  record_folds(unfolded, folds);
  EXPECT_THAT(error_of([&] { folds_of(unfolded); }), HasSubstr("no input 'x' takes such pixels"));
  Model model = folded(source, folds);
  folds[0].deviation.pop_back();
  record_folds(model, folds);
  EXPECT_THAT(error_of([&] { folds_of(model); }), HasSubstr("is damaged"));
}

}  // namespace hone::test
