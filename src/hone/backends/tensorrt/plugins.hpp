#pragma once

#include <optional>
#include <string>

#include "hone/backends/tensorrt/library.hpp"

namespace hone::tensorrt {

/// Makes NVIDIA's stock plugins and all loaded ones known to TensorRT, each once.
void register_plugins();

#if !HONE_TRT_8
/// Of the IPluginV3 for an operator. It is never destroyed.
nvinfer1::IPluginCreatorV3One& creator_for(const plugin::Operator& op);
/// Rewrites the node so that the parser finds that creator.
void address_to_creator(Node& node, const plugin::Operator& op);
#endif

}  // namespace hone::tensorrt
