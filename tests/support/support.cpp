#include "support/support.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <cmath>
#include <limits>

#include "hone/base/random.hpp"
#include "hone/data/seeded.hpp"
#include "hone/verify/reference.hpp"

namespace hone::test {

Path tests_folder() { return environment("HONE_TESTS_DIR").value_or(HONE_TESTS_DIR); }

Tensor random_tensor(const Shape& shape, uint64_t seed, float scale) {
  Random random(seed);
  Tensor tensor(DType::Float32, shape);
  for (float& value : tensor.writable<float>()) value = scale * static_cast<float>(random.normal());
  return tensor;
}

Model model_of(const std::string& graph, int opset) {
  Model model = parse_model(fmt::format(
      R"(<ir_version: 8, opset_import: ["": {}, "custom": 1, "com.microsoft": 1]> g {})", opset,
      graph));
  std::vector<Value*> inputs;
  uint64_t seed = 100;
  for (Value* input : model.graph->inputs()) {
    if (!input->name().starts_with('w')) {
      inputs.push_back(input);
      continue;
    }
    const Shape shape = fixed_shape(input->dims).value();
    const int64_t fan_in = shape.size() > 2 ? element_count(shape) / shape[0] : shape[0];
    input->constant =
        cast(random_tensor(shape, seed++, 1 / std::sqrt(static_cast<float>(fan_in))), input->type);
  }
  model.graph->set_inputs(inputs);
  return model;
}

std::string ops_of(const Model& model) {
  std::string ops;
  for (const Node* node : model.graph->all_nodes()) ops += (ops.empty() ? "" : " ") + node->op;
  return ops;
}

Node& node_named(const Model& model, const std::string& name) {
  for (Node* node : model.graph->all_nodes()) {
    if (node->name() == name) return *node;
  }
  throw failure("no node " + name + " in " + to_text(model));
}

TensorMap inputs_for(const Model& model, uint64_t seed, int64_t size) {
  ShapeMap shapes;
  for (const TensorSpec& input : model.inputs()) {
    Shape& shape = shapes[input.name];
    for (const Dim& dim : input.dims.value()) shape.push_back(dim.fixed() ? dim.size : size);
  }
  return seeded_inputs(model.inputs(), shapes, infer_domains(model), seed);
}

TensorMap evaluate(const Model& model, const TensorMap& inputs) {
  return runner(open_emulator(1)->compile(model, {}))(inputs);
}

double max_error(const TensorMap& expected, const TensorMap& actual,
                 std::optional<int64_t> row_axis) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  double worst = 0;
  for (const auto& [name, wanted] : expected) {
    if (!actual.contains(name)) return kWrong;
    const Tensor& got = actual.at(name);
    if (got.shape() != wanted.shape() || got.type() != wanted.type() ||
        (!is_float(got.type()) && got != wanted))
      return kWrong;
    const std::vector<float> a = to_floats(wanted);
    const std::vector<float> b = to_floats(got);
    const AxisView view(wanted.shape(), row_axis.value_or(99));
    std::vector<double> peaks(view.channels, 1e-30);
    for (size_t i = 0; i < a.size(); ++i) {
      double& peak = peaks[i / view.inner % view.channels];
      peak = std::max<double>(peak, std::abs(a[i]));
    }
    for (size_t i = 0; i < a.size(); ++i) {
      if (!std::isfinite(b[i])) return kWrong;
      worst = std::max(worst, std::abs(a[i] - b[i]) / peaks[i / view.inner % view.channels]);
    }
  }
  return worst;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

std::string contents(const Path& path) { return std::string(map_file(path).view()); }

Outcome CliTest::shell(const std::string& command) const {
  const std::string line = fmt::format(
      "cd '{0}' && export HONE_CACHE='{0}/cache' PATH='{1}':\"$PATH\" && ({2}) >.out 2>.err",
      folder_.path().string(), (library_folder() / "../bin").string(), command);
  const int status =
      std::system(line.c_str());  // NOLINT(bugprone-command-processor): as a user would
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, contents(path(".out")),
          contents(path(".err"))};
}

Json CliTest::report(const std::string& arguments) const {
  const Outcome outcome = hone(arguments + " --json");
  if (outcome.status != 0)
    throw failure(
        fmt::format("'hone {}' ended with {}: {}", arguments, outcome.status, outcome.err));
  return outcome.json();
}

std::string CliTest::refusal(const std::string& arguments, int status) const {
  const Outcome outcome = hone(arguments);
  EXPECT_EQ(outcome.status, status) << arguments << "\n" << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("fix: "));
  return outcome.err;
}

std::optional<std::string> missing(const std::string& backend) {
  try {
    open_backend({.name = backend})->check_runs();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Unavailable) throw;
    return error.summary();
  }
  return std::nullopt;
}

Model small_classifier() {
  return model_of(
      R"((float[batch,3,8,8] image, float[16,3,3,3] w1, float[16] wb1, float[16,16,3,3] w2, float[1024,10] w3)
      => (float[batch,10] logits) {
    [first] a = Conv<pads=[1,1,1,1]>(image, w1, wb1)
    b = Relu(a)
    [second] c = Conv<pads=[1,1,1,1]>(b, w2)
    d = Relu(c)
    e = Flatten(d)
    [head] logits = Gemm(e, w3)
  })");
}

}  // namespace hone::test
