#include <onnx/defs/printer.h>

#include <climits>

#include "hone/base/bytes.hpp"
#include "hone/base/file.hpp"
#include "hone/base/hash.hpp"
#include "hone/graph/onnx.hpp"
#include "hone/graph/proto.hpp"

namespace hone {
namespace {

constexpr size_t kAlignment = 64;

std::string padding(size_t size) { return std::string(round_up(size, kAlignment) - size, '\0'); }

// The weights are described as lying one after another, each padded, in the file `location`.
SplitModel split_to(const Model& model, const std::string& location) {
  SplitModel split;
  size_t offset = 0;
  const auto describe = [&](const Value& value, onnx::GraphProto& graph) {
    const Tensor& tensor = value.constant.value();
    auto& proto = *graph.add_initializer();
    proto.set_name(value.name());
    proto.set_data_type(static_cast<int32_t>(tensor.type()));
    proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
    proto.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, text] : {std::pair{"location", location},
                                    {"offset", std::to_string(offset)},
                                    {"length", std::to_string(tensor.bytes().size())}}) {
      auto& entry = *proto.add_external_data();
      entry.set_key(key);
      entry.set_value(text);
    }
    offset += round_up(tensor.bytes().size(), kAlignment);
    split.weights.emplace_back(value.name(), tensor);
  };
  split.proto = to_proto(model, describe).SerializeAsString();
  return split;
}

size_t stored_size(const SplitModel& split) {
  size_t size = split.proto.size();
  for (const auto& [name, tensor] : split.weights)
    size += round_up(tensor.bytes().size(), kAlignment);
  return size;
}

}  // namespace

SplitModel split_weights(const Model& model) { return split_to(model, "weights"); }

std::optional<std::string> serialize_model(const Model& model) {
  if (stored_size(split_weights(model)) > INT_MAX - (1 << 20)) return std::nullopt;
  return to_proto(model).SerializeAsString();
}

void save_model(const Model& model, const Path& path) {
  if (const auto bytes = serialize_model(model)) {
    write_file(path, *bytes);
    return;
  }
  const Path data_path = with_suffix(path, ".data");
  const SplitModel split = split_to(model, data_path.filename().string());
  AtomicFile file(path);
  AtomicFile data(data_path);
  file.write(split.proto);
  for (const auto& [name, tensor] : split.weights) {
    data.write(tensor.bytes());
    data.write(padding(tensor.bytes().size()));
  }
  file.finish();
  data.commit();
  file.commit();
}

Blob pack_model(const Model& model) {
  const SplitModel split = split_weights(model);
  std::string bytes(bytes_of(uint64_t{split.proto.size()}));
  bytes.reserve(stored_size(split) + 2 * kAlignment);
  bytes += split.proto;
  for (const auto& [name, tensor] : split.weights) {
    bytes += padding(bytes.size());
    bytes += tensor.bytes();
  }
  return Blob(std::move(bytes));
}

std::string content_hash(const Model& model) {
  const SplitModel split = split_weights(model);
  Hasher hasher;
  hasher.add(split.proto);
  for (const auto& [name, tensor] : split.weights) hasher.add(tensor.bytes());
  return hasher.hex();
}

std::string to_text(const Model& model) { return onnx::ProtoToString(to_skeleton(model).graph()); }

}  // namespace hone
