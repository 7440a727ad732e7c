// ONNX's node tests, for every operator that the cuda back end claims. They come with the onnx
// package; HONE_NODE_TESTS names their folder.

#include <fmt/format.h>

#include <list>
#include <mutex>
#include <set>

#include "hone/backends/cuda/lower/lower.hpp"
#include "hone/base/parallel.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/onnx/proto.hpp"
#include "hone/graph/ops.hpp"
#include "hone/runtime/session.hpp"
#include "support/simulated_model.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

struct NodeTest {
  std::string name;
  Model model;
  TensorMap inputs;
  TensorMap expected;
};

TensorMap read_tensors(const Path& folder, const std::string& kind,
                       const std::vector<Value*>& values) {
  TensorMap tensors;
  for (size_t i = 0; i < values.size(); ++i) {
    onnx::TensorProto proto;
    ensure(proto.ParseFromString(
               contents(folder / "test_data_set_0" / fmt::format("{}_{}.pb", kind, i))),
           "no tensor");
    tensors[values[i]->name()] = read_tensor(proto, nullptr);
  }
  return tensors;
}

// Why the back end does not take the model, as far as it can tell before a run.
std::optional<std::string> refusal_of(const Model& model) {
  try {
    const auto refused =
        compiler::find_unsupported(compiler::prepare_for_lowering(model, false).model);
    if (refused.empty()) return std::nullopt;
    return refused[0].reason.ends_with("is no tensor") ? "it has sequences or optional values"
                                                       : refused[0].op + ": " + refused[0].reason;
  } catch (const Error& error) {
    return error.summary();
  }
}

bool agrees(const TensorMap& expected, const TensorMap& actual) {
  return std::ranges::all_of(expected, [&](const auto& entry) {
    const Tensor& wanted = entry.second;
    const Tensor& got = actual.at(entry.first);
    if (!is_float(wanted.type()) || got.type() != wanted.type() || got.shape() != wanted.shape())
      return got == wanted;
    const float step =
        wanted.type() == DType::BFloat16 ? 1e-2F : (is_half(wanted.type()) ? 2e-3F : 1e-3F);
    return std::ranges::equal(to_floats(wanted), to_floats(got), [&](float a, float b) {
      return a == b || (std::isnan(a) && std::isnan(b)) ||
             std::abs(a - b) <= step * (std::abs(a) + (is_half(wanted.type()) ? 0.1F : 1e-3F));
    });
  });
}

class NodeTests : public testing::Test {
 protected:
  void SetUp() override {
    const auto root = environment("HONE_NODE_TESTS");
    if (!root || !std::filesystem::is_directory(*root))
      GTEST_SKIP() << "HONE_NODE_TESTS names no folder; scripts/test sets it";
    for (const Path& folder : std::set<Path>(std::filesystem::directory_iterator(*root), {})) {
      if (!exists(folder / "model.onnx")) continue;
      NodeTest test{folder.filename().string(), load_model(folder / "model.onnx")};
      if (const auto reason = refusal_of(test.model)) {
        ++refusals_[*reason];
        continue;
      }
      test.inputs = read_tensors(folder, "input", test.model.graph->inputs());
      test.expected = read_tensors(folder, "output", test.model.graph->outputs());
      tests_.push_back(std::move(test));
    }
    ASSERT_FALSE(tests_.empty());
  }

  // Where ONNX's reference and ONNX Runtime differ, builds are checked against the latter.
  // False if `run` gives nothing yet.
  bool judge(const NodeTest& test, const std::function<std::optional<TensorMap>()>& run) {
    std::string verdict = "failed";
    try {
      const auto outputs = run();
      if (!outputs) return false;
      const TensorMap& actual = *outputs;
      if (agrees(test.expected, actual)) {
        verdict = "passed";
      } else if (std::ranges::any_of(test.model.graph->nodes(), [](const Node* node) {
                   return is_random(*node) && !node->is("Dropout");
                 })) {
        verdict = "random, so only their shapes are compared";
        EXPECT_EQ(shapes_of(actual), shapes_of(test.expected)) << test.name;
      } else if (agrees(evaluate(test.model, test.inputs), actual)) {
        verdict = "as ONNX Runtime, which differs";
        fmt::print("{} gives what ONNX Runtime gives\n", test.name);
      } else {
        ADD_FAILURE() << test.name << " gives other results";
      }
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Unsupported) {
        verdict = "refused at its first run: " + error.summary();
      } else {
        ADD_FAILURE() << test.name << ": " << error.what();
      }
    } catch (const std::exception& error) {
      ADD_FAILURE() << test.name << ": " << error.what();
    }
    const std::scoped_lock lock(mutex_);
    ++counts_[verdict];
    return true;
  }

  void TearDown() override {
    for (const auto& [reason, count] : refusals_) fmt::print("{:5} refused: {}\n", count, reason);
    for (const auto& [verdict, count] : counts_) fmt::print("{:5} {}\n", count, verdict);
  }

  std::vector<NodeTest> tests_;
  std::map<std::string, int> refusals_;
  std::map<std::string, int> counts_;
  std::mutex mutex_;
};

}  // namespace

TEST_F(NodeTests, PassInTheSimulator) {
  std::map<SimulatedModel*, const NodeTest*> left;
  std::list<SimulatedModel> models;
  for (const NodeTest& test : tests_) {
    left[&models.emplace_back(test.model)] = &test;
    models.back().start(test.inputs);
  }
  for (;;) {
    std::erase_if(left, [&](const auto& entry) {
      return judge(*entry.second, [&] { return entry.first->resume(); });
    });
    if (left.empty()) break;
    std::vector<SimulatedModel*> waiting;
    for (const auto& [model, test] : left) waiting.push_back(model);
    SimulatedModel::simulate_new_programs(waiting);
  }
  EXPECT_GE(counts_["passed"], 1400);
}

TEST_F(NodeTests, PassOnTheGpu) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  const auto backend = open_backend({.name = "cuda"});
  parallel_for(tests_.size(), [&](size_t i) {
    const NodeTest& test = tests_[i];
    const BuildOptions options{
        .profiles = {exact_profile(shapes_of(test.inputs))}, .effort = 0, .gpu_only = true};
    judge(test, [&] {
      return Session(backend->load(backend->build(test.model, options), options)).run(test.inputs);
    });
  });
  EXPECT_GE(counts_["passed"], 1400);
}

}  // namespace hone::test
