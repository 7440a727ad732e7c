// GELU as a custom operator: `y = example.Gelu<approximate = "none" or "tanh">(x)`.

#include <cmath>
#include <string_view>

#include "kernel.hpp"

namespace {

using namespace hone::plugin;

bool wants_tanh(const Attributes& attributes) {
  return std::string_view(attributes.text("approximate")) == "tanh";
}

Problem check(const Attributes& attributes) {
  const std::string_view form = attributes.text("approximate", "none");
  return form == "none" || form == "tanh" ? nullptr : "approximate must be none or tanh";
}

Problem launch(const Call& call) {
  if (const Problem problem = check(call.attributes)) return problem;
  return queue_gelu(call.inputs[0], call.outputs[0], wants_tanh(call.attributes), call.stream);
}

// Plain and in double: it is what the kernel is judged by.
Problem reference(const Call& call) {
  if (const Problem problem = check(call.attributes)) return problem;
  const bool tanh = wants_tanh(call.attributes);
  for (int64_t i = 0, count = call.inputs[0].size(); i < count; ++i) {
    const double x = call.inputs[0].as<float>()[i];
    const double gate = tanh ? 1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))
                             : std::erfc(-x / std::sqrt(2.0));
    call.outputs[0].as<float>()[i] = static_cast<float>(0.5 * x * gate);
  }
  return nullptr;
}

constexpr Type kOneReal[] = {Type::Real};
constexpr Parameter kParameters[] = {{"approximate", Kind::String}};
constexpr Operator kOperators[] = {{.domain = "example",
                                    .name = "Gelu",
                                    .inputs = kOneReal,
                                    .outputs = kOneReal,
                                    .parameters = kParameters,
                                    .fp16 = true,
                                    .bf16 = true,
                                    .elementwise = true,
                                    .launch = launch,
                                    .reference = reference}};
constexpr Library kLibrary(kOperators);

}  // namespace

const Library* hone_plugin() { return &kLibrary; }
