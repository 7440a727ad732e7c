// The runtime's promises, on every back end that works here.

#include <array>

#include "hone/base/parallel.hpp"
#include "hone/runtime/session.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

class Runtime : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const auto reason = missing(GetParam())) GTEST_SKIP() << *reason;
    backend_ = open_backend({.name = GetParam()});
  }

  std::shared_ptr<Engine> build(const Model& model, const ShapeRequest& shapes = {}) const {
    const BuildOptions options{.profiles = resolve_profiles(model.inputs(), shapes)};
    return backend_->load(backend_->build(model, options), options);
  }

  double tolerance() const { return backend_->info().forces_tf32 ? 5e-3 : 1e-4; }

  void expect_right(Session& session, uint64_t seed, int64_t batch) const {
    const TensorMap inputs = inputs_for(model_, seed, batch);
    EXPECT_LT(max_error(evaluate(model_, inputs), session.run(inputs)), tolerance())
        << "batch " << batch;
  }

  std::shared_ptr<Backend> backend_;
  Model model_ = small_classifier();
};

}  // namespace

TEST_P(Runtime, FollowsChangingShapesAndValuesAcrossProfiles) {
  Session session(
      build(model_, {{{"min-shape", "1x3x8x8"}, {"max-shape", "4x3x8x8"}, {"shape", "16x3x8x8"}}}));

  uint64_t seed = 0;
  for (const int64_t batch : {2, 2, 2, 2, 4, 16, 16, 16, 1, 2})
    expect_right(session, ++seed, batch);
  EXPECT_THAT(error_of([&] { session.run(inputs_for(model_, 1, 5)); }),
              HasSubstr("1x3x8x8 to 4x3x8x8"));
}

// TensorRT for RTX gets a new context on the way, which must take over the profile and the buffers.
TEST_P(Runtime, StaysRightThroughThousandsOfChangesOfShape) {
  Session session(
      build(model_, {{{"shape", "16x3x8x8"}, {"min-shape", "1x3x8x8"}, {"max-shape", "2x3x8x8"}}}));
  const std::array inputs = {inputs_for(model_, 1, 1), inputs_for(model_, 2, 2)};
  const std::array expected = {evaluate(model_, inputs[0]), evaluate(model_, inputs[1])};
  for (size_t run = 0; run < 4200; ++run) {
    const size_t which = run / 2 % 2;
    ASSERT_LT(max_error(expected[which], session.run(inputs[which])), tolerance()) << "run " << run;
  }
}

TEST_P(Runtime, RunsSeveralContextsFromSeveralThreads) {
  const auto engine = build(model_, {.dims = {"batch=1:2:4"}});
  parallel_for(
      4,
      [&](size_t thread) {
        Session session(engine);
        for (uint64_t i = 0; i < 10; ++i)
          expect_right(session, 100 * thread + i, static_cast<int64_t>(thread + 1));
      },
      4);
}

TEST_P(Runtime, UsesTheCallersMemoryAndStream) {
  const auto engine = build(model_);
  const Device& device = engine->device();
  const auto owned = device.create_stream();
  const auto stream = device.borrow_stream(owned->handle());
  const auto context = engine->create_context({});
  const std::array inputs = {device.allocate(768), device.allocate(768)};
  const std::array outputs = {device.allocate(40), device.allocate(40)};
  for (size_t i = 0; i < 8; ++i) {
    const TensorMap given = inputs_for(model_, i, 1);
    stream->copy(inputs[i / 4].data(), given.at("image").bytes().data(), 768);
    context->set_input("image", {{1, 3, 8, 8}, inputs[i / 4].data()});
    context->set_output("logits", outputs[i / 4].data(), 40);
    context->enqueue(*stream);
    Tensor result(DType::Float32, {1, 10});
    stream->copy(result.writable<char>().data(), outputs[i / 4].data(), 40);
    stream->synchronize();
    EXPECT_LT(max_error(evaluate(model_, given), {{"logits", result}}), tolerance());
  }
  context->set_output("logits", outputs[0].data(), 39);
  EXPECT_THAT(error_of([&] { context->enqueue(*stream); }), HasSubstr("needs 40 bytes"));
}

TEST_P(Runtime, ReturnsShapesThatDependOnTheData) {
  const Model model = model_of("(float[6] x) => (int64[1,?] y) { y = NonZero(x) }");
  if (const auto nodes = backend_->unsupported_nodes(model); !nodes.empty())
    GTEST_SKIP() << nodes[0].reason;
  Session session(build(model));
  const auto found = [&](const std::vector<float>& x) {
    return to_integers(session.run({{"x", Tensor::floats({6}, x)}}).at("y"));
  };
  EXPECT_THAT(found({0, 1, 0, 0, 2, 0}), ElementsAre(1, 4));
  EXPECT_THAT(found({0, 0, 0, 0, 0, 0}), ElementsAre());
  EXPECT_THAT(found({1, 1, 0, 1, 1, 1}), ElementsAre(0, 1, 3, 4, 5));
}

TEST_P(Runtime, ReturnsALengthThatIsComputedFromTheData) {
  const Model model = model_of(R"((float[6] x) => (float[?] y) <float zero = {0}> {
    g = Greater(x, zero)  c = Cast<to=7>(g)  k = ReduceSum(c)  y, places = TopK(x, k) })");
  std::optional<Session> session;
  try {
    session.emplace(build(model));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Unsupported) throw;
    GTEST_SKIP() << error.summary();
  }
  const auto positive = [&](const std::vector<float>& x) {
    return to_floats(session->run({{"x", Tensor::floats({6}, x)}}).at("y"));
  };
  EXPECT_THAT(positive({0, 1, 0, 0, 2, 0}), ElementsAre(2, 1));
  EXPECT_THAT(positive({5, 0, 0, 0, 0, 0}), ElementsAre(5));
  EXPECT_THAT(positive({1, 2, 0, 3, 4, 5}), ElementsAre(5, 4, 3, 2, 1));
}

TEST_P(Runtime, TakesSizesFromTheValuesOfAnInput) {
  const Model model = model_of(R"((float[1,2,4,4] x, float[2] size) => (float[1,2,?,?] y)
    <int64[2] front = {1, 2}> {
    sides = Cast<to=7>(size)  all = Concat<axis=0>(front, sides)
    y = Resize<mode="linear">(x, , , all) })");
  Session session(build(model));
  const auto inputs = [](float height, float width) {
    return TensorMap{{"x", random_tensor({1, 2, 4, 4}, 1)},
                     {"size", Tensor::floats({2}, {height, width})}};
  };
  // The repeats let a CUDA graph be recorded before the values change.
  const auto expect_right_at = [&](float height, float width) {
    const TensorMap wanted = evaluate(model, inputs(height, width));
    for (int i = 0; i < 3; ++i)
      EXPECT_LT(max_error(wanted, session.run(inputs(height, width))), tolerance()) << width;
  };
  expect_right_at(9, 12);
  expect_right_at(12, 9);
  expect_right_at(3, 2051);
  if (GetParam() != "tensorrt") return;
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(error_of([&] { session.run(inputs(3, 5000)); }),
                AllOf(HasSubstr("'size'"), HasSubstr("[4096, 4096]")));
  }
  EXPECT_THAT(error_of([&] { session.run(inputs(3, 7.5F)); }), HasSubstr("'size'"));
  expect_right_at(3, 2051);
}

TEST_P(Runtime, TakesAnInputThatIsBothASizeAndData) {
  const Model model = model_of(R"((int64 n) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
    steps = Range(zero, n, one)  y = Add(steps, n) })");
  Session session(build(model));
  const auto run = [&](int64_t n) {
    return to_integers(session.run({{"n", Tensor::integers({}, {n})}}).at("y"));
  };
  for (int i = 0; i < 3; ++i) EXPECT_THAT(run(3), ElementsAre(3, 4, 5));
  for (int i = 0; i < 3; ++i) EXPECT_THAT(run(2), ElementsAre(2, 3));
}

TEST_P(Runtime, InterpolatesInGridSampleOfOpset20) {
  const Model model = model_of(R"((float[1,2,5,5] x, float[1,3,3,2] grid) => (float[1,2,3,3] y) {
    y = GridSample<mode="linear">(x, grid) })",
                               20);
  if (const auto nodes = backend_->unsupported_nodes(model); !nodes.empty())
    GTEST_SKIP() << nodes[0].reason;
  const TensorMap inputs{{"x", random_tensor({1, 2, 5, 5}, 1)},
                         {"grid", random_tensor({1, 3, 3, 2}, 2, 0.4F)}};
  EXPECT_LT(max_error(evaluate(model, inputs), Session(build(model)).run(inputs)), tolerance());
}

TEST_P(Runtime, NamesEveryUnsupportedNode) {
  const Model model = model_of(
      "(float[2] x) => (float[2] y, float[2] z) { a = Relu(x) [odd] y = custom.Odd(a) [odder] z = "
      "custom.Odder(a) }");
  std::vector<std::string> names;
  for (const UnsupportedNode& node : backend_->unsupported_nodes(model)) names.push_back(node.name);
  EXPECT_THAT(names, ElementsAre("odd", "odder"));
  EXPECT_THAT(error_of([&] { build(model); }), AllOf(HasSubstr("'odd'"), HasSubstr("'odder'")));
}

TEST_P(Runtime, DescribesAndTimesItsLayers) {
  const auto engine = build(model_);
  EXPECT_THAT(engine->layers(), testing::Contains(testing::Field(&Layer::precision, "fp32")));
  Session session(engine);
  expect_right(session, 1, 1);
  EXPECT_THAT(session.context().profile(session.stream(), 3),
              testing::Contains(testing::Field(&LayerTime::milliseconds, testing::Gt(0))));
  expect_right(session, 2, 1);
}

INSTANTIATE_TEST_SUITE_P(Backends, Runtime, testing::Values("ort", "ort:cuda", "tensorrt", "cuda"),
                         [](const auto& info) {
                           return info.param == "ort:cuda" ? "ort_cuda" : info.param;
                         });

TEST(Providers, AMissingOneIsAnErrorEvenInAList) {
  for (const char* name : {"ort:nonesuch", "ort:nonesuch,cpu"}) {
    EXPECT_THAT(error_of([&] { open_backend({.name = name}); }),
                HasSubstr("no provider 'nonesuch'"));
  }
  EXPECT_THAT(error_of([] { open_backend({.name = "ort:/no/such/plugin.so"}); }),
              HasSubstr("cannot start"));
}

TEST(Providers, APluginThatTakesNoNodeIsNoQuietRunOnTheCpu) {
  const std::string plugin = "ort:" + (library_folder() / "libidle_provider.so").string();
  const Model model = small_classifier();
  EXPECT_THAT(error_of([&] { open_backend({.name = plugin})->compile(model, {}); }),
              HasSubstr("takes no node"));
  Session session(open_backend({.name = plugin + ",cpu"})->compile(model, {}));
  EXPECT_LT(max_error(evaluate(model, inputs_for(model)), session.run(inputs_for(model))), 1e-5);
}

}  // namespace hone::test
