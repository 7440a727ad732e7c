#pragma once

#include "hone/provider/host.hpp"
#include "hone/runtime/partition.hpp"

namespace hone::provider {

struct Imported {
  /// Its inputs are whatever its nodes read and do not write. It has no bodies: a node that owns
  /// some reads what they read.
  Model model;
  std::map<const Node*, const OrtNode*> natives;
  /// What no back end can take.
  Refusals left;
};

/// Unless it copies the weights, the model may be used only as long as the graph.
Imported import_graph(Ort::ConstGraph graph, bool copy_weights);
/// Whether it belongs to an If, a Loop or a Scan.
bool is_body(Ort::ConstGraph graph);
/// An input's type and shape, as far as ONNX Runtime knows them.
TensorSpec spec_of(Ort::ConstValueInfo info);

}  // namespace hone::provider
