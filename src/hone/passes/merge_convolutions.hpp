#pragma once

// Linear layers that one convolution can do together, with weights that are sums of theirs. Sums of
// 8-bit weights do not fit 8 bits, so a graph that is to be quantised is merged first.

#include <functional>
#include <map>
#include <string>

#include "hone/graph/model.hpp"

namespace hone {

/// By a tensor's name, that of the tensor from before the pass whose values it has.
using Counterparts = std::map<std::string, std::string>;

/// Whether a Resize by a factor of 2 gives each pixel twice, as those of most decoders do.
bool repeats_when_doubling(const Node& resize);

/// Merges, among the nodes that are `wanted`:
/// - the sum of two convolutions of one image, where the filter of one is the other's middle tap,
///   as in RepVGG;
/// - a 3x3 convolution of an image whose pixels a Resize has doubled. That becomes a 2x2 one of
///   the image itself and a DepthToSpace, with 4/9 of the arithmetic.
Counterparts merge_convolutions(Model& model, const std::function<bool(const Node&)>& wanted);

/// Makes the sum of two 1x1 convolutions that widen their images, as a bottleneck and its shortcut
/// do, one convolution of the images joined. Neither's wide result then goes through memory.
bool merge_shortcuts(Model& model);

}  // namespace hone
