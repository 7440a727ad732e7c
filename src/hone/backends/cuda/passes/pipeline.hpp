#pragma once

// From a prepared model to a program.

#include "hone/backends/cuda/lower/lower.hpp"

namespace hone::compiler {

/// Is given the name of each pass, and the IR as text after it.
using Observer = std::function<void(const std::string& pass, const std::string& text)>;

/// The program for all shapes that are left in `bucket` once compiling has added its conditions.
/// `shapes` are sizes of that bucket. Errors name the node, and the bucket then holds shapes that
/// fail alike. Throws Bucket::TooNarrow.
Program compile(const Model& prepared, const SizeMap& shapes, const std::shared_ptr<Bucket>& bucket,
                const Target& target, const Observer& observer = {});
/// The same for a model whose sizes may depend on data. Its measurements have the `known` values as
/// hints.
Program compile_in_stages(const Model& prepared, const SizeMap& shapes,
                          const std::shared_ptr<Bucket>& bucket, const Target& target,
                          const Measured& known);
/// The program for just these shapes.
Program compile(const Model& prepared, const ShapeMap& shapes, const Target& target = {},
                const Observer& observer = {});

}  // namespace hone::compiler
