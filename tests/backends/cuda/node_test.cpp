// ONNX's node tests, for every operator that the cuda back end claims. They come with the onnx
// package; HONE_NODE_TESTS names their folder.

#include <fmt/format.h>

#include <list>
#include <mutex>
#include <set>

#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/base/parallel.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/onnx/proto.hpp"
#include "hone/runtime/session.hpp"
#include "support/simulator.hpp"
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

bool has_gaps(const Model& model) {
  // Scan from before opset 9 cannot even be prepared.
  if (std::ranges::count(model.graph->nodes(), "Scan", &Node::op) > 0) return true;
  return !compiler::find_gaps(compiler::prepare_for_lowering(model, false).model).empty();
}

// The tests pass shapes, axes and pads as inputs, which must be constants here.
std::optional<std::string> settle_shapes(NodeTest& test) {
  for (;;) {
    const auto refused =
        compiler::find_unsupported(compiler::prepare_for_lowering(test.model, false).model);
    if (refused.empty()) return std::nullopt;
    std::vector<Value*> inputs = test.model.graph->inputs();
    const auto blamed = std::ranges::find_if(inputs, [&](const Value* input) {
      return refused[0].reason.starts_with("'" + input->name() + "' must");
    });
    if (blamed == inputs.end()) return refused[0].op + ": " + refused[0].reason;
    (*blamed)->constant = test.inputs.extract((*blamed)->name()).mapped();
    inputs.erase(blamed);
    test.model.graph->set_inputs(inputs);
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
      // Such a test spells an operator out in others, with shapes that are computed from inputs.
      if (contains_any(test.name, {"_expanded"}) || has_gaps(test.model)) continue;
      test.inputs = read_tensors(folder, "input", test.model.graph->inputs());
      test.expected = read_tensors(folder, "output", test.model.graph->outputs());
      if (const auto reason = settle_shapes(test)) {
        ++refusals_[*reason];
      } else {
        tests_.push_back(std::move(test));
      }
    }
    ASSERT_FALSE(tests_.empty());
  }

  // Where ONNX's reference and ONNX Runtime differ, builds are checked against the latter.
  void judge(const NodeTest& test, const std::function<TensorMap()>& run) {
    const char* verdict = "failed";
    try {
      const TensorMap actual = run();
      if (agrees(test.expected, actual)) {
        verdict = "passed";
      } else if (agrees(evaluate(test.model, test.inputs), actual)) {
        verdict = "as ONNX Runtime, which differs";
        fmt::print("{} gives what ONNX Runtime gives\n", test.name);
      } else {
        ADD_FAILURE() << test.name << " gives other results";
      }
    } catch (const std::exception& error) {
      ADD_FAILURE() << test.name << ": " << error.what();
    }
    const std::scoped_lock lock(mutex_);
    ++counts_[verdict];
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
  ASSERT_GT(tests_.size(), 800U);
  std::list<compiler::Program> programs;
  std::vector<const compiler::Program*> all;
  for (const NodeTest& test : tests_) {
    all.push_back(&programs.emplace_back());
    ASSERT_NO_THROW(programs.back() =
                        compiler::compile(compiler::prepare_for_lowering(test.model, false).model,
                                          shapes_of(test.inputs), {.effort = 0}))
        << test.name;
  }
  const Simulator simulator(all);
  for (size_t i = 0; i < tests_.size(); ++i)
    judge(tests_[i], [&] { return simulator.run(*all[i], tests_[i].inputs); });
}

TEST_F(NodeTests, PassOnTheGpu) {
  if (const auto reason = missing("cuda")) GTEST_SKIP() << *reason;
  const auto backend = open_backend({.name = "cuda"});
  parallel_for(tests_.size(), [&](size_t i) {
    const NodeTest& test = tests_[i];
    const BuildOptions options{.profiles = {exact_profile(shapes_of(test.inputs))}, .effort = 0};
    judge(test, [&] {
      return Session(backend->load(backend->build(test.model, options), options)).run(test.inputs);
    });
  });
}

}  // namespace hone::test
