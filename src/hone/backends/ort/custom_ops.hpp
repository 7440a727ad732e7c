#pragma once

#include <onnxruntime_cxx_api.h>

#include <list>
#include <vector>

#include "hone/graph/plugins.hpp"

namespace hone::ort {

/// The CPU references of plugins' operators, as ONNX Runtime's custom ops. It must outlive the
/// sessions that use it.
class CustomOps {
 public:
  /// Of the plugins that are loaded now.
  CustomOps();
  CustomOps(const CustomOps&) = delete;
  CustomOps& operator=(const CustomOps&) = delete;

  const std::vector<Ort::CustomOpDomain>& domains() const { return domains_; }

  /// An operator for one meaning of Type::Real.
  struct Variant : OrtCustomOp {
    Variant(const plugin::Operator& described, DType real_type);

    const plugin::Operator& op;
    DType real;
  };

 private:
  std::list<Variant> variants_;
  std::vector<Ort::CustomOpDomain> domains_;
};

}  // namespace hone::ort
