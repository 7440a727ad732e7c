// The only file that includes cuDNN's front end, which is slow to compile.

#include "hone/backends/cuda/libraries/cudnn.hpp"

#include <cudnn_frontend.h>
#include <fmt/format.h>

#include <cmath>
#include <mutex>
#include <set>

#include "hone/backends/cuda/ir/array.hpp"
#include "hone/base/log.hpp"

namespace hone::cuda {
namespace {

namespace fe = cudnn_frontend;
using compiler::Activation;
using Graph = fe::graph::Graph;
using Value = std::shared_ptr<fe::graph::Tensor_attributes>;
using Mode = fe::PointwiseMode_t;
using Knobs = std::unordered_map<fe::KnobType_t, int64_t>;

// The operands' numbers in a graph; inputs count from kInput.
enum Uid : int64_t {
  kOutput = 1,
  kBias,
  kResidual,
  kOnes,
  kInput,
  kScale = 16,
  kResidualScale,
  kOutputScale
};

// Which of cuDNN's engines take a convolution depends on how its epilogue is spelled.
enum class Form : char {
  Usual = 'u',   // the residual before the bias, for the precompiled engines
  Scaled = 's',  // times one first, for those that compile
};

constexpr int64_t kMostChannels = 1 << 14;

void check(const fe::error_t& status) {
  if (status.is_bad()) throw failure("cuDNN failed: " + status.err_msg);
}

// What the calls on one GPU share. Plans refer to their handles, so none is ever destroyed.
class Shared {
 public:
  static Shared& current() {
    static std::mutex mutex;
    static auto& all = *new std::map<int, Shared>;
    int device = 0;
    cuda::check(cudaGetDevice(&device), "selecting the GPU");
    const std::scoped_lock lock(mutex);
    return all.try_emplace(device).first->second;
  }

  Shared() {
    const std::vector<float> values(kMostChannels, 1);
    cuda::check(cudaMalloc(&ones, sizeof(float) * kMostChannels), "allocating");
    cuda::check(
        cudaMemcpy(ones, values.data(), sizeof(float) * kMostChannels, cudaMemcpyHostToDevice),
        "copying");
  }

  /// For one thread, until the last copy is gone.
  std::shared_ptr<cudnnContext> handle() {
    cudnnHandle_t handle = nullptr;
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
      handle = idle_.back();
      idle_.pop_back();
    }
    if (const auto status = handle == nullptr ? cudnnCreate(&handle) : CUDNN_STATUS_SUCCESS;
        status != CUDNN_STATUS_SUCCESS)
      throw Error(ErrorCode::Unavailable,
                  {.cause = fmt::format("cuDNN does not start: {}", cudnnGetErrorString(status)),
                   .fix = "put all of cuDNN's libraries on the loader's path"});
    return {handle, [this](cudnnHandle_t used) {
              cudnnSetStream(used, nullptr);
              const std::scoped_lock lock(mutex_);
              idle_.push_back(used);
            }};
  }

  void* ones = nullptr;

 private:
  std::mutex mutex_;
  std::vector<cudnnHandle_t> idle_;
};

fe::DataType_t native(DType type) {
  static const std::map<DType, fe::DataType_t> types = {
      {DType::Float32, fe::DataType_t::FLOAT},
      {DType::Float16, fe::DataType_t::HALF},
      {DType::BFloat16, fe::DataType_t::BFLOAT16},
      {DType::Int8, fe::DataType_t::INT8},
      {DType::Float8E4M3, fe::DataType_t::FP8_E4M3}};
  return types.at(type);
}

// Plain floats make FP8 twice as slow, and do not compile for INT8.
fe::DataType_t sum_type(DType type) {
  if (type == DType::Float8E4M3) return fe::DataType_t::FAST_FLOAT_FOR_FP8;
  return type == DType::Int8 ? fe::DataType_t::INT32 : fe::DataType_t::FLOAT;
}

class Builder {
 public:
  Builder(const Call& call, Form form) : call_(call) {
    graph->set_io_data_type(native(call.type))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    Value y = contraction();
    if (call.type == DType::Int8) y->set_data_type(fe::DataType_t::INT32);
    y = times(y, call.channel_scale, kScale);
    if (form == Form::Scaled) {
      Operand ones{.shape = Shape(call.output.shape.size(), 1), .type = DType::Float32};
      ones.shape[1] = call.output.shape[1];
      y = times(y, ones, kOnes);
    }
    const auto add_residual = [&](bool now) {
      if (!call.residual || !now) return;
      y = combine(Mode::ADD, y,
                  times(graph->tensor(describe(*call.residual, kResidual)), call.residual_scale,
                        kResidualScale));
    };
    // In INT8, a plan with the residual first builds and then crashes.
    const bool residual_first =
        form == Form::Usual && call.kind == Call::Kind::Convolution && call.is_uniform();
    add_residual(!call.residual_last && residual_first);
    if (call.bias) y = combine(Mode::ADD, y, graph->tensor(describe(*call.bias, kBias)));
    add_residual(!call.residual_last && !residual_first);
    y = activated(y);
    add_residual(call.residual_last);
    y = times(y, call.output_scale, kOutputScale);
    const auto output = describe(call.output, kOutput);
    y->set_output(true)
        .set_dim(output.get_dim())
        .set_stride(output.get_stride())
        .set_uid(kOutput)
        .set_data_type(native(call.output.type));
    check(graph->validate());
    check(graph->build_operation_graph(handle_.get()));
  }

  std::shared_ptr<Graph> graph = std::make_shared<Graph>();

 private:
  // cuDNN reads the layout from the strides, even those of axes of size 1.
  fe::graph::Tensor_attributes describe(const Operand& x, int64_t uid) const {
    Shape shape = x.shape;
    Shape strides = x.strides;
    if (call_.kind == Call::Kind::Matmul) {
      const MatrixLayout layout(x);
      strides = {shape[0] > 1 ? strides[0] : layout.pitch * shape[layout.row_major ? 1 : 2],
                 layout.row_major ? layout.pitch : 1, layout.row_major ? 1 : layout.pitch};
    } else if (call_.kind == Call::Kind::Attention) {
      int64_t beyond = 0;
      for (size_t i = 0; i < 4; ++i) beyond = std::max(beyond, shape[i] * strides[i]);
      for (size_t i = 0; i < 3; ++i) strides[i] = shape[i] > 1 ? strides[i] : beyond;
    } else {
      if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
      strides = pinned(compiler::strides_of(shape, compiler::channels_last(shape.size())));
    }
    return fe::graph::Tensor_attributes()
        .set_dim(shape)
        .set_stride(strides)
        .set_uid(uid)
        .set_data_type(native(x.type));
  }

  // One spatial axis becomes the second of two.
  template <typename Attributes>
  Attributes window() const {
    const auto axes = std::ssize(call_.strides);
    const auto widened = [&](Shape values, int64_t first) {
      if (axes == 1) values.insert(values.begin(), first);
      return values;
    };
    return Attributes()
        .set_compute_data_type(sum_type(call_.type))
        .set_pre_padding(widened({call_.pads.begin(), call_.pads.begin() + axes}, 0))
        .set_post_padding(widened({call_.pads.begin() + axes, call_.pads.end()}, 0))
        .set_stride(widened(call_.strides, 1))
        .set_dilation(widened(call_.dilations, 1));
  }

  Value contraction() const {
    std::vector<Value> x;
    for (const Operand& input : call_.inputs)
      x.push_back(graph->tensor(describe(input, kInput + std::ssize(x))));
    switch (call_.kind) {
      case Call::Kind::Convolution:
        return graph->conv_fprop(x[0], x[1], window<fe::graph::Conv_fprop_attributes>());
      case Call::Kind::TransposedConvolution: {
        Value y = graph->conv_dgrad(x[0], x[1], window<fe::graph::Conv_dgrad_attributes>());
        y->set_dim(describe(call_.output, kOutput).get_dim());
        return y;
      }
      case Call::Kind::Matmul:
        return graph->matmul(
            x[0], x[1], fe::graph::Matmul_attributes().set_compute_data_type(sum_type(call_.type)));
      default:
        return graph->sdpa(
            x[0], x[1], x[2],
            fe::graph::SDPA_attributes().set_generate_stats(false).set_attn_scale(call_.scale))[0];
    }
  }

  Value combine(Mode mode, const Value& a, const Value& b) const {
    return graph->pointwise(a, b, fe::graph::Pointwise_attributes().set_mode(mode));
  }

  Value times(const Value& x, const std::optional<Operand>& factor, Uid uid) const {
    return factor ? combine(Mode::MUL, x, graph->tensor(describe(*factor, uid))) : x;
  }

  Value clipped(const Value& x, float low, float high) const {
    auto relu = fe::graph::Pointwise_attributes().set_mode(Mode::RELU_FWD);
    if (low != 0) relu.set_relu_lower_clip(low);
    if (!std::isinf(high)) relu.set_relu_upper_clip(high);
    return graph->pointwise(x, relu);
  }

  Value activated(const Value& x) const {
    auto unary = fe::graph::Pointwise_attributes();
    const auto number = [&](float value) {
      const Shape ones(describe(call_.output, kOutput).get_dim().size(), 1);
      return graph->tensor(fe::graph::Tensor_attributes(value).set_dim(ones).set_stride(ones));
    };
    switch (call_.activation) {
      case Activation::None:
        return x;
      case Activation::Clip:
        return clipped(x, call_.low, call_.high);
      case Activation::LeakyRelu:
        return graph->pointwise(
            x, unary.set_mode(Mode::RELU_FWD).set_relu_lower_clip_slope(call_.low));
      case Activation::Sigmoid:
        return graph->pointwise(x, unary.set_mode(Mode::SIGMOID_FWD));
      case Activation::Tanh:
        return graph->pointwise(x, unary.set_mode(Mode::TANH_FWD));
      case Activation::Silu:
        return graph->pointwise(x, unary.set_mode(Mode::SWISH_FWD));
      case Activation::Gelu:
        return graph->pointwise(x, unary.set_mode(Mode::GELU_FWD));
      case Activation::GeluTanh:
        return graph->pointwise(x, unary.set_mode(Mode::GELU_APPROX_TANH_FWD));
      default:
        return combine(
            Mode::MUL, x,
            clipped(combine(Mode::ADD, combine(Mode::MUL, x, number(1.0F / 6)), number(0.5F)), 0,
                    1));
    }
  }

  const Call& call_;
  std::shared_ptr<cudnnContext> handle_ = Shared::current().handle();
};

Routine routine_of(const std::shared_ptr<Graph>& graph, Form form, const std::string& label) {
  int64_t workspace = 0;
  check(graph->get_workspace_size(workspace));
  const auto run = [=, mutex = std::make_shared<std::mutex>()](const Call& call,
                                                               const Launch& launch) {
    Shared& shared = Shared::current();
    std::unordered_map<int64_t, void*> addresses{{kOutput, launch.address(call.output)}};
    for (int64_t i = 0; i < std::ssize(call.inputs); ++i)
      addresses[kInput + i] = launch.address(call.inputs[i]);
    for (const auto& [uid, x] : {std::pair(kScale, &call.channel_scale),
                                 {kBias, &call.bias},
                                 {kResidual, &call.residual},
                                 {kResidualScale, &call.residual_scale},
                                 {kOutputScale, &call.output_scale}}) {
      if (*x) addresses[uid] = launch.address(**x);
    }
    if (form == Form::Scaled) addresses[kOnes] = shared.ones;
    const auto handle = shared.handle();
    cudnnSetStream(handle.get(), launch.stream);
    const std::scoped_lock lock(*mutex);
    check(graph->execute(handle.get(), addresses, launch.workspace));
  };
  const auto save = [=] {
    std::vector<uint8_t> plan;
    check(graph->serialize(plan, /*serialize_structure=*/false));
    return fmt::format("{}{}\n", static_cast<char>(form), label).append(plan.begin(), plan.end());
  };
  return {label, static_cast<size_t>(workspace), run, save};
}

// The front end reports some faults with exceptions of its own.
template <typename Work>
auto guarded(const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw failure(fmt::format("cuDNN failed: {}", error.what()));
  }
}

void exclude_inexact(Graph& graph, const Call& call, const Search& search) {
  using Note = fe::NumericalNote_t;
  std::vector notes{Note::NONDETERMINISTIC, Note::FFT, Note::WINOGRAD};
  if (call.type != DType::Float8E4M3) notes.push_back(Note::REDUCED_PRECISION_REDUCTION);
  if (call.type == DType::Float32 && !search.tf32)
    notes.insert(notes.end(), {Note::TENSOR_CORE, Note::DOWN_CONVERT_INPUTS});
  graph.deselect_numeric_notes(notes).deselect_workspace_greater_than(
      static_cast<int64_t>(search.workspace));
}

struct Configuration {
  int64_t engine = 0;
  Knobs knobs;

  std::string label(Form form) const {
    std::string text = fmt::format("cuDNN {}{}", static_cast<char>(form), engine);
    for (const auto& [knob, value] : std::map(knobs.begin(), knobs.end()))
      text += fmt::format(" k{}={}", static_cast<int>(knob), value);
    return text;
  }
};

// Compiling is what takes the time, so the effort counts those that need it.
std::vector<Configuration> configurations(const Call& call, Form form, const Search& search) {
  constexpr size_t kMostCompiled[] = {0, 2, 8, 64};
  const std::shared_ptr<Graph> graph = Builder(call, form).graph;
  check(graph->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
  std::vector<Configuration> found;
  std::set<int64_t> compiling;
  size_t compiled = 0;
  for (int64_t i = 0; i < graph->get_execution_plan_count(); ++i) {
    Configuration next;
    std::vector<fe::BehaviorNote_t> notes;
    if (graph->get_engine_and_knobs_at_index(i, next.engine, next.knobs).is_bad() ||
        graph->get_behavior_notes_for_plan_at_index(i, notes).is_bad())
      continue;
    if (std::ranges::count(notes, fe::BehaviorNote_t::RUNTIME_COMPILATION) > 0) {
      if (++compiled > kMostCompiled[search.effort]) continue;
      compiling.insert(next.engine);
    }
    found.push_back(next);
  }
  // The heuristics miss good tiles.
  for (const int64_t engine : search.effort == 3 ? compiling : std::set<int64_t>()) {
    std::vector<fe::Knob> knobs;
    check(graph->get_knobs_for_engine(engine, knobs));
    const auto tiles = std::ranges::find(knobs, fe::KnobType_t::KERNEL_CFG, &fe::Knob::type);
    for (int64_t tile = 0; tiles != knobs.end() && tile <= tiles->maxValue; ++tile)
      found.push_back({engine, {{tiles->type, tile}}});
  }
  return found;
}

}  // namespace

std::vector<RoutineBuilder> cudnn_candidates(const Call& call, const Search& search) {
  if (call.activation == Activation::Other) return {};
  const bool has_usual_engines =
      call.kind == Call::Kind::Convolution && call.output.shape[1] <= kMostChannels &&
      !call.residual_last && call.is_uniform() &&
      (call.activation == Activation::None || call.activation == Activation::Clip) && call.bias;
  std::vector<RoutineBuilder> candidates;
  std::set<std::string> labels;
  for (const Form form : {Form::Usual, Form::Scaled}) {
    if (form == Form::Scaled && (!has_usual_engines || search.effort == 0)) break;
    try {
      for (const Configuration& choice :
           guarded([&] { return configurations(call, form, search); })) {
        if (!labels.insert(choice.label(form)).second) continue;
        candidates.emplace_back([=] {
          return guarded([&] {
            const Builder builder(call, form);
            check(builder.graph->create_execution_plan(choice.engine, choice.knobs));
            exclude_inexact(*builder.graph, call, search);
            check(builder.graph->check_support());
            check(builder.graph->build_plans());
            return routine_of(builder.graph, form, choice.label(form));
          });
        });
      }
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Unavailable) throw;
      log_message(LogLevel::Trace, error.summary());
    }
  }
  return candidates;
}

Routine restore_cudnn(const Call& /*call*/, const Search& /*search*/, const std::string& saved) {
  return guarded([&] {
    const size_t end = saved.find('\n');
    ensure(end != std::string::npos, "a saved cuDNN plan has no label");
    const auto graph = std::make_shared<Graph>();
    check(graph->deserialize(Shared::current().handle().get(),
                             std::vector<uint8_t>(saved.begin() + end + 1, saved.end()),
                             /*enforce_precompiled=*/false, /*run_warmup=*/false));
    return routine_of(graph, static_cast<Form>(saved[0]), saved.substr(1, end - 1));
  });
}

std::string cudnn_version() {
  const size_t version = cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace hone::cuda
