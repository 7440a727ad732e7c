// If, Loop and Scan. A program holds the one branch that is taken, and a copy of a loop's body for
// each iteration.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "hone/backends/cuda/lower/ops/op.hpp"

namespace hone::compiler {
namespace {

constexpr int64_t kMostIterations = 1024;
// That one kernel reads.
constexpr size_t kMostParts = 32;

// Either answer is a condition of the bucket.
bool holds(const Op& op, const ArrayPtr& condition, std::optional<int64_t> guess) {
  require(condition->size() == 1, "its condition must be one value");
  if (const auto known = host_values(condition)) return pinned(known->front()) != 0;
  return op.measure().count(condition, op.node.name(), 1, guess) > 0;
}

Results branch(const Op& op) {
  const auto body = [&](bool taken, const ArrayPtr& when) {
    return op.run_body(*op.node.bodies.at(taken ? "then_branch" : "else_branch"), {}, when);
  };
  if (host_values(op[0]) || (op.measurer != nullptr && !runs_both_branches(op.node)))
    return body(holds(op, op[0], 1), op.taken);

  const ArrayPtr condition = reshape(op[0], {});
  const auto body_if = [&](bool taken) {
    const ArrayPtr outer = op.taken ? op.taken : filled({}, {1, DType::Bool}, DType::Bool);
    return body(taken, map(DType::Bool, {condition, outer},
                           [=](const Scalars& v) { return (taken ? v[0] : !v[0]) && v[1]; }));
  };
  Arrays results = body_if(true);
  const Arrays others = body_if(false);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!agree(results[i]->shape, others.at(i)->shape))
      throw unsupported("the shape of its result depends on data");
    results[i] = chosen(condition, results[i], others[i]);
  }
  return results;
}

// The results of all iterations along a new first axis. With none, the body declares their shape.
ArrayPtr stacked(Arrays parts, const Value& declared) {
  if (parts.empty()) {
    Sizes shape{0};
    for (const Dim& dim : declared.dims.value_or(Dims()))
      shape.emplace_back(std::max<int64_t>(dim.size, 0));
    return filled(shape, 0, declared.type);
  }
  for (ArrayPtr& part : parts) {
    Sizes shape = part->shape;
    shape.insert(shape.begin(), 1);
    part = reshape(part, shape);
  }
  while (parts.size() > kMostParts) {
    Arrays joined;
    for (size_t i = 0; i < parts.size(); i += kMostParts)
      joined.push_back(settled(
          concat({parts.begin() + i, parts.begin() + std::min(i + kMostParts, parts.size())}, 0)));
    parts = joined;
  }
  return concat(parts, 0);
}

void check_iterations(int64_t count) {
  if (count > kMostIterations)
    throw unsupported(fmt::format("it runs for over {} iterations", kMostIterations));
}

Results loop(const Op& op) {
  const Graph& body = *op.node.bodies.at("body");
  const ArrayPtr yes = filled({}, {1, DType::Bool}, DType::Bool);
  require(op.inputs.size() >= 2 && body.outputs().size() + 1 >= op.inputs.size(),
          "its body gives too few results");
  Arrays carried(op.inputs.begin() + 2, op.inputs.end());
  std::vector<Arrays> scans(body.outputs().size() - 1 - carried.size());
  const Sizes most = op.sizes(0);
  ArrayPtr condition = op.optional(1) ? op[1] : yes;
  // Past what is known, it guesses that the loop goes on for as long again, so that a run finds its
  // length with few programs.
  const auto guess = [&](int64_t done) {
    const size_t guessed = op.measurer != nullptr ? op.measurer->guesses() : 0;
    return std::cmp_less(2 * guessed, done + 4) ? std::optional<int64_t>(1) : std::nullopt;
  };
  for (int64_t i = 0; (most.empty() || i < most[0]) && holds(op, condition, guess(i)); ++i) {
    check_iterations(i + 1);
    Arrays inputs{filled({}, {Size(i), DType::Int64}, DType::Int64), yes};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Arrays results = op.run_body(body, inputs, op.taken);
    condition = results[0];
    std::copy_n(results.begin() + 1, carried.size(), carried.begin());
    for (size_t j = 0; j < scans.size(); ++j) scans[j].push_back(results[1 + carried.size() + j]);
  }
  const size_t first_scan = 1 + carried.size();
  for (size_t j = 0; j < scans.size(); ++j)
    carried.push_back(stacked(scans[j], *body.outputs()[first_scan + j]));
  return carried;
}

Results scan(const Op& op) {
  const Graph& body = *op.node.bodies.at("body");
  const auto scanned = static_cast<size_t>(op.integer("num_scan_inputs", 1));
  require(scanned > 0 && scanned <= op.inputs.size() &&
              body.outputs().size() + scanned >= op.inputs.size(),
          "its inputs do not fit its body");
  const auto entry = [&](const char* name, size_t i) {
    const Shape all = op.node.get(name, Shape());
    return i < all.size() ? all[i] : 0;
  };
  const size_t states = op.inputs.size() - scanned;
  const auto axis_of = [&](size_t i) {
    return axis_in(entry("scan_input_axes", i), op[states + i]->rank());
  };
  const int64_t length = op[states]->shape[axis_of(0)].pinned();
  check_iterations(length);

  Arrays carried(op.inputs.begin(), op.inputs.begin() + states);
  std::vector<Arrays> scans(body.outputs().size() - states);
  for (int64_t step = 0; step < length; ++step) {
    Arrays inputs = carried;
    for (size_t i = 0; i < scanned; ++i) {
      const ArrayPtr& x = op[states + i];
      require(x->shape[axis_of(i)] == length, "what it scans differs in length");
      Sizes shape = x->shape;
      shape.erase(shape.begin() + axis_of(i));
      inputs.push_back(
          reshape(slice(x, axis_of(i),
                        entry("scan_input_directions", i) != 0 ? length - 1 - step : step, 1),
                  shape));
    }
    const Arrays results = op.run_body(body, inputs, op.taken);
    std::copy_n(results.begin(), states, carried.begin());
    for (size_t i = 0; i < scans.size(); ++i) scans[i].push_back(results[states + i]);
  }
  for (size_t i = 0; i < scans.size(); ++i) {
    if (entry("scan_output_directions", i) != 0) std::ranges::reverse(scans[i]);
    const ArrayPtr all = stacked(scans[i], *body.outputs()[states + i]);
    Order axes = row_major(all->shape.size());
    std::rotate(axes.begin(), axes.begin() + 1,
                axes.begin() + 1 + axis_in(entry("scan_output_axes", i), all->rank()));
    carried.push_back(transpose(all, axes));
  }
  return carried;
}

}  // namespace

Rules control_flow_rules() { return {{"If", branch}, {"Loop", loop}, {"Scan", scan}}; }

}  // namespace hone::compiler
