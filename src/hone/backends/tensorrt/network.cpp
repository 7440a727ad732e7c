#include "hone/backends/tensorrt/network.hpp"

#include <algorithm>
#include <set>

#include "hone/backends/tensorrt/plugins.hpp"
#include "hone/backends/tensorrt/reorder.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/emulate.hpp"
#include "hone/passes/expand/expand.hpp"
#include "hone/passes/legalize.hpp"
#include "hone/passes/pass.hpp"

namespace hone::tensorrt {
namespace {

#if HONE_TRT_8
constexpr auto kCreationFlag = nvinfer1::NetworkDefinitionCreationFlag::kEXPLICIT_BATCH;
#else
constexpr auto kCreationFlag = nvinfer1::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED;
#endif

// What RTX's parser takes and its builder then fails on, with an error that names no node.
const char* known_gap(const Node& node) {
  if (!HONE_TRT_RTX) return nullptr;
  const int minor = library_version().minor;
  if (node.is("NonMaxSuppression") && minor <= 7) return "it has no kernel for it";
  if (node.is_any({"Conv", "ConvTranspose"}) && minor <= 6 && precision_name(node) == "int8") {
    return "INT8 convolution needs release 1.7";
  }
  return nullptr;
}

const char* plugin_gap(const plugin::Operator& op) {
  if (op.launch == nullptr) return "its plugin has no CUDA launch";
  if (HONE_TRT_8) return "custom operators need TensorRT 10";
  return HONE_TRT_RTX && library_version().minor <= 6 ? "plugins need release 1.7" : nullptr;
}

// To add a plugin, RTX 1.7's parser opens the library by a name that NVIDIA's wheel lacks, and
// aborts the process if it cannot.
void check_plain_name(const Model& model) {
  constexpr const char* kName = "libtensorrt_rtx.so";
  if (!HONE_TRT_RTX || library_version().minor < 7 || plugins_for(model, true).empty() ||
      exists(library_directory() / kName))
    return;
  try {
    [[maybe_unused]] const SharedLibrary found(kName);
  } catch (const Error&) {
    throw Error(
        ErrorCode::Unavailable,
        {.cause = fmt::format("for plugins, {} needs its library under the name {} too",
                              to_string(library_version()), kName),
         .fix = fmt::format("in the folder of its libraries, run: ln -s {0}.1 {0}", kName)});
  }
}

}  // namespace

Network::Network(Model model)
    : model_(std::move(model)),
      builder_(create_builder()),
      definition_(builder_->createNetworkV2(1U << static_cast<uint32_t>(kCreationFlag))) {
  if (!definition_) throw failure("TensorRT cannot create a network: " + take_errors());
  // First, as TensorRT 8's parser links the plugin library and has no path to find it by.
  register_plugins();
  parser_ = create_parser(*definition_);
  hoist_shortcuts(model_);
  use_old_grid_sample_modes(model_);
  run_pass(model_, {"dequantize_offset_weights", dequantize_offset_weights});
  if (!HONE_TRT_RTX) add_initial_states(model_);
  const TensorRtVersion& version = library_version();
  if (!HONE_TRT_RTX && std::pair(version.major, version.minor) < std::pair(10, 9))
    spell_out_group_norms(model_);
  // RTX 1.6 crashes as it decomposes one that gets a tensor twice.
  expand_functions(model_, [](const Node& node) {
    return node.is("Attention") && std::set{node.input(0), node.input(1), node.input(2)}.size() < 3;
  });
  check_plain_name(model_);
  for (Node* node : model_.graph->all_nodes()) {
    // Else the build fails for any type or head size that has no fused kernel.
    if (node->is("Attention")) node->attributes.try_emplace("TRT_decomposable", int64_t{1});
    const plugin::Operator* custom = find_operator(*node);
    if (custom == nullptr) continue;
    if (const char* gap = plugin_gap(*custom)) gaps_[node] = gap;
#if !HONE_TRT_8
    address_to_creator(*node, *custom);
#endif
  }
#if HONE_TRT_8
  spell_out_weight_quantization(model_);
#endif
#if HONE_TRT_8 && !HONE_TRT_8_5
  parser_->setFlag(nvonnxparser::OnnxParserFlag::kNATIVE_INSTANCENORM);  // needs no plugin
#endif
  bytes_ = serialize_model(model_);
  if (bytes_) {
    parsed_ = parser_->parse(bytes_->data(), bytes_->size());
    return;
  }
  const Path path = folder_.emplace().path() / "model.onnx";
  save_model(model_, path);
  parsed_ = parser_->parseFromFile(path.string().c_str(),
                                   static_cast<int>(nvinfer1::ILogger::Severity::kERROR));
}

std::vector<UnsupportedNode> Network::refusals() const {
  const std::vector<Node*> top = model_.graph->nodes();
  const std::vector<Node*> all = model_.graph->all_nodes();
  std::map<const Node*, std::string> reasons = gaps_;
  for (int i = 0; i < parser_->getNbErrors(); ++i) {
    const nvonnxparser::IParserError& error = *parser_->getError(i);
    const Node* node =
        error.node() >= 0 && error.node() < std::ssize(top) ? top[error.node()] : nullptr;
#if !HONE_TRT_8
    const auto named = std::ranges::find(all, error.nodeName(), &Node::name);
    if (named != all.end()) node = *named;
#endif
    reasons.emplace(node, trim(error.desc()));
  }
  std::vector<UnsupportedNode> found;
  for (const Node* node : all) {
#if HONE_TRT_8
    // This parser stops at its first error.
    if (!parsed_ && !parser_->supportsOperator(node->op.c_str()))
      reasons.emplace(node, "the parser lacks it");
#endif
    if (const char* gap = known_gap(*node)) reasons.emplace(node, gap);
    if (reasons.contains(node)) found.push_back({node->name(), node->op, reasons[node]});
  }
  return found;
}

std::unique_ptr<Network> parse_network(const Model& model) {
  const Model retyped = model.clone();
  const auto values = values_by_name(retyped);
  // The parser stops at the first such input that it meets.
  for (;;) {
    auto network = std::make_unique<Network>(retyped.clone());
    bool changed = false;
    for (int i = 0; i < network->definition().getNbInputs(); ++i) {
      const nvinfer1::ITensor& input = *network->definition().getInput(i);
      Value& value = *values.at(input.getName());
      if (!is_float(value.type) || !input.isShapeTensor()) continue;
      retype_input(value, DType::Int64);
      changed = true;
    }
    if (!changed) return network;
    take_errors();
  }
}

}  // namespace hone::tensorrt
