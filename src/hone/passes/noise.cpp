#include "hone/passes/noise.hpp"

#include <fmt/format.h>

#include "hone/base/hash.hpp"
#include "hone/base/random.hpp"
#include "hone/passes/expand/builder.hpp"
#include "hone/passes/pass.hpp"

namespace hone {
namespace {

// A prime, as the step between rows is, so rows start all over the table.
constexpr int64_t kTableSize = 65537;

}  // namespace

Tensor frozen_noise_table(const Node& node) {
  const std::string hash = hash_bytes(fmt::format("{} {}", node.name(), node.get("seed", 0.0F)));
  Random random(std::stoull(hash.substr(0, 15), nullptr, 16));
  const bool normal = node.op.starts_with("RandomNormal");
  const double start = normal ? node.get("mean", 0.0F) : node.get("low", 0.0F);
  const double scale = normal ? node.get("scale", 1.0F) : node.get("high", 1.0F) - start;
  Tensor table(DType::Float32, {kTableSize});
  for (float& x : table.writable<float>())
    x = static_cast<float>(start + scale * (normal ? random.normal() : random.uniform()));
  return table;
}

bool draws_noise(const Node& node) {
  return node.is_any({"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"});
}

bool freeze_noise(Model& model) {
  return rewrite(model, [&](Node& node) {
    if (!draws_noise(node) || node.output()->type == DType::Undefined || model.opset() < 11)
      return false;
    const expand::Builder b(node, model.opset());
    Value* shape =
        b[0] != nullptr ? b("Shape", {b[0]}, {}, DType::Int64) : b.list(node.get("shape", Shape()));
    Value* sizes = b.concat({b.list({1, 1}), shape}, 0);
    Value* rows = b("ReduceProd", {b.slice(sizes, 0, b.list({0}), b.list({-1}))});
    Value* starts = b("Mul", {b.reshape(b.positions(rows), {-1, 1}), b.list({kNoiseRowStep})});
    Value* places = b.add(starts, b.positions(b.slice(sizes, 0, b.list({-1}), nullptr)));
    Value* noise = b(
        "Gather", {b.constant(frozen_noise_table(node)), b("Mod", {places, b.list({kTableSize})})});
    replace_value(*node.output(), *b.cast(b("Reshape", {noise, shape}), node.output()->type));
    return true;
  });
}

}  // namespace hone
