#pragma once

// Reading and writing ONNX, and the services of libonnx.

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "hone/base/os/platform.hpp"
#include "hone/graph/model.hpp"

namespace hone {

/// Reads a model, sorts its nodes, inlines its functions and infers its types and shapes.
/// External weights are mapped, not copied.
Model load_model(const Path& path);
/// The files of external weights that loading it reads.
std::vector<Path> weight_files(const Path& model);
/// A model in ONNX's text syntax, treated as load_model() does.
Model parse_model(const std::string& text);

/// Writes atomically. Weights beyond protobuf's 2 GiB limit go to `path` + ".data".
void save_model(const Model& model, const Path& path);
/// The bytes of an ONNX file, or nothing if the model is too large for one.
std::optional<std::string> serialize_model(const Model& model);
std::string to_text(const Model& model);

/// An ONNX file whose large weights are marked as external and handed over apart.
struct SplitModel {
  std::string proto;
  std::vector<std::pair<std::string, Tensor>> weights;
};
SplitModel split_weights(const Model& model);

/// A model of any size as one block: the length of an ONNX file, the file, and its weights.
Blob pack_model(const Model& model);
Model unpack_model(const Blob& bytes);

/// Tells models apart by graph and weights, wherever those were stored.
std::string content_hash(const Model& model);

void infer_shapes(Model& model);
/// What ONNX's full checker objects to, if anything.
std::optional<std::string> checker_complaint(const Model& model);
/// Writes each GroupNormalization, whose scales changed their meaning in opset 21, as an
/// InstanceNormalization of the groups.
void spell_out_group_norms(Model& model);
/// Rewrites the nodes so that they keep their meaning in `opset`. A newer model is left alone.
void raise_opset(Model& model, int64_t opset);

}  // namespace hone
