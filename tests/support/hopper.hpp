#pragma once

// What the tests of Hopper's kernels share.

#include "hone/precision/recipe.hpp"
#include "support/support.hpp"

namespace hone::test {

/// Why Hopper's kernels cannot run here, if they cannot.
inline std::optional<std::string> missing_hopper() {
  if (auto reason = missing("cuda")) return reason;
  if (open_backend({.name = "cuda"})->info().device.value().compute_capability != 90)
    return "the GPU is no Hopper";
  return std::nullopt;
}

/// The max error that a few layers may have against ONNX Runtime.
inline double tolerance_in(Precision precision) {
  if (precision == Precision::Fp32) return 2e-6;
  return precision == Precision::Fp16 ? 4e-3 : 2e-2;
}

}  // namespace hone::test
