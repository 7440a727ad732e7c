#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>
#include <onnx/defs/parser.h>
#include <onnx/inliner/inliner.h>

#include <algorithm>
#include <climits>

#include "hone/base/bytes.hpp"
#include "hone/base/limits.hpp"
#include "hone/base/log.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/custom_call.hpp"
#include "hone/graph/edit.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/onnx/proto.hpp"
#include "hone/graph/onnx/schema.hpp"

namespace hone {
namespace {

// Whether the bytes would do, were protobuf to go deeper than it does.
bool is_only_too_deep(std::string_view bytes) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(&bytes.front()),
                                                static_cast<int>(bytes.size()));
  stream.SetRecursionLimit(1000);
  onnx::ModelProto proto;
  return proto.ParseFromCodedStream(&stream) && proto.has_graph() && proto.opset_import_size() > 0;
}

Proto parse_bytes(std::string_view bytes, const std::string& source) {
  if (bytes.size() > INT_MAX) {
    throw bad_input(
        fmt::format("'{}' is larger than the 2 GiB that one ONNX file can hold", source),
        "export the model with external data");
  }
  Proto proto;
  if (proto->ParseFromString(bytes) && proto->has_graph() && proto->opset_import_size() > 0)
    return proto;
  if (!bytes.empty() && is_only_too_deep(bytes)) throw nested_too_deeply();
  if (bytes.starts_with("PK")) {
    throw bad_input(
        fmt::format("'{}' is a zip archive, such as a PyTorch checkpoint, not an ONNX model",
                    source),
        "export the model with torch.onnx.export");
  }
  throw bad_input(
      fmt::format("'{}' is cut short or is not an ONNX model ({} bytes)", source, bytes.size()),
      "copy, download or export it again");
}

// Symbolic links may lead anywhere: Hugging Face's cache is made of them.
ExternalFiles files_beside(const Path& model, std::vector<Path>* opened = nullptr) {
  return [model, opened,
          mapped = std::map<std::string, Blob>()](const std::string& location) mutable {
    Blob& file = mapped[location];
    if (file.size() > 0) return file;
    const Path relative = Path(location).lexically_normal();
    if (relative.has_root_path() || *relative.begin() == "..") {
      throw bad_input(
          fmt::format("the external weights '{}' lie outside the model's folder", location),
          "save the model again with its weights beside it");
    }
    for (const Path& base : {model, std::filesystem::canonical(model)}) {
      const Path path = base.parent_path() / relative;
      if (!std::filesystem::exists(path)) continue;
      if (opened != nullptr) opened->push_back(path);
      return file = read_file(path, "external weights file");
    }
    throw bad_input(
        fmt::format("the external weights file '{}' of '{}' is missing", location, model.string()),
        "copy it into the model's folder");
  };
}

using Functions = std::multimap<std::string, const onnx::FunctionProto*>;

// libonnx's inliner drops an attribute that a call leaves to the function's default.
void pass_defaults(google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes,
                   const Functions& functions) {
  for (auto& node : nodes) {
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) pass_defaults(*attribute.mutable_g()->mutable_node(), functions);
    }
    for (auto [entry, end] = functions.equal_range(node.op_type()); entry != end; ++entry) {
      const onnx::FunctionProto& function = *entry->second;
      if (function.domain() != node.domain() || function.overload() != node.overload()) continue;
      for (const auto& fallback : function.attribute_proto()) {
        const auto given = [&](const auto& attribute) {
          return attribute.name() == fallback.name();
        };
        if (std::ranges::none_of(node.attribute(), given)) *node.add_attribute() = fallback;
      }
    }
  }
}

void inline_functions(onnx::ModelProto& proto) {
  if (proto.functions_size() == 0) return;
  std::map<std::string, int64_t> opsets;
  for (const auto& opset : proto.opset_import()) opsets[opset.domain()] = opset.version();
  for (const auto& function : proto.functions()) {
    for (const auto& opset : function.opset_import()) {
      if (opsets.emplace(opset.domain(), opset.version()).second) *proto.add_opset_import() = opset;
    }
  }
  Functions functions;
  for (const auto& function : proto.functions()) functions.emplace(function.name(), &function);
  pass_defaults(*proto.mutable_graph()->mutable_node(), functions);
  for (auto& function : *proto.mutable_functions())
    pass_defaults(*function.mutable_node(), functions);
  // What a plugin describes stays one node, though the exporter spelled it out too.
  auto& all = *proto.mutable_functions();
  all.erase(std::remove_if(all.begin(), all.end(),
                           [](const onnx::FunctionProto& function) {
                             return find_operator(function.domain(), function.name()) != nullptr;
                           }),
            all.end());
  try {
    onnx::inliner::InlineLocalFunctions(proto, /*convert_version=*/true);
  } catch (const std::exception& error) {
    throw bad_input(fmt::format("the model's functions cannot be inlined: {}", error.what()),
                    "export the model without functions");
  }
}

// An operator may mean something else there than in the definitions at hand.
void check_opset(const onnx::ModelProto& proto) {
  for (const auto& opset : proto.opset_import()) {
    if (!is_one_of(opset.domain(), {"", "ai.onnx"}) || opset.version() <= newest_opset()) continue;
    throw Error(ErrorCode::Unsupported,
                {.cause = fmt::format("the model has opset {}, and Hone knows those up to {}",
                                      opset.version(), newest_opset()),
                 .fix = fmt::format("export it with opset {} or older", newest_opset())});
  }
}

Model read_proto(Proto proto, const ExternalFiles& files) {
  check_opset(*proto);
  check_extent(*proto);
  sort_nodes(*proto);
  inline_functions(*proto);
  return from_proto(*proto, files);
}

Model import_model(Proto proto, const ExternalFiles& files, bool trace = false) {
  Model model = read_proto(std::move(proto), files);
  if (model.graph->outputs().empty())
    throw bad_input("the model has no outputs", "export it again");
  const std::vector<Node*> nodes = model.graph->all_nodes();
  drop_unused_domains(model);
  for (const Node* node : nodes) {
    if (trace) log_debug("read node '{}' ({})", node->name(), node->op);
    check_arguments(*node, model);
  }
  infer_shapes(model);
  for (const Node* node : nodes) {
    if (find_operator(*node) != nullptr) check_arguments(*node, model);  // now with its types
  }
  return model;
}

}  // namespace

Model load_model(const Path& path) {
  Proto proto = parse_bytes(read_file(path, "model").view(), path.string());
  return import_model(std::move(proto), files_beside(path), log_enabled(LogLevel::Debug));
}

std::vector<Path> weight_files(const Path& model) {
  std::vector<Path> files;
  read_proto(parse_bytes(read_file(model, "model").view(), model.string()),
             files_beside(model, &files));
  return files;
}

Model parse_model(const std::string& text) {
  Proto proto;
  const auto status = onnx::OnnxParser(text.c_str()).Parse(*proto);
  if (!status.IsOK()) throw bad_input(status.ErrorMessage(), "see ONNX's text syntax");
  return import_model(std::move(proto), nullptr);
}

Model unpack_model(const Blob& bytes) {
  const uint64_t size = bytes.size() < 8 ? UINT64_MAX : read_number<uint64_t>(bytes.view(), 0);
  if (size >= bytes.size() || size + 8 > bytes.size()) {
    throw bad_input("the model inside the engine is cut short", "build the engine again");
  }
  const size_t start = std::min(round_up(8 + size, 64), bytes.size());
  return import_model(parse_bytes(bytes.view().substr(8, size), "the model inside the engine"),
                      [&](const std::string&) { return bytes.slice(start, bytes.size() - start); });
}

}  // namespace hone
