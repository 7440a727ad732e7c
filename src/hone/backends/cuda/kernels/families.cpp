#include "hone/backends/cuda/kernels/families.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace hone::compiler {
namespace {

std::string epilogue_of(const Request& request) {
  const Contraction& contraction = request.contraction();
  const auto type_of = [](const ArrayPtr& x) { return x ? to_string(x->type) : "-"; };
  return fmt::format(
      "{} to {} and {}, scale {} bias {} residual {}{} activation {} output scale {}",
      to_string(contraction.call.type), type_of(request.array), type_of(request.twin),
      type_of(contraction.scale), type_of(contraction.bias), type_of(contraction.residual),
      contraction.call.residual_last ? " last" : "", static_cast<int>(contraction.call.activation),
      type_of(contraction.output_scale));
}

}  // namespace

Candidate Request::candidate(const std::string& label, const std::function<Draft()>& draft,
                             bool reserve) const {
  return {label,
          [label, draft, finish = finish] {
            Kernel kernel = finish(draft());
            kernel.label = label;
            return kernel;
          },
          reserve};
}

Problem problem_of(const Request& request) {
  Problem problem{.kind = "library",
                  .candidates = [](const Shape&) { return std::vector<Candidate>(); }};
  for (const auto family :
       {stem_problem, attention_problem, depthwise_problem, gemm_problem, gather_problem}) {
    if (auto found = family(request)) {
      problem = std::move(*found);
      break;
    }
  }
  problem.kind += ", " + epilogue_of(request);
  return problem;
}

int64_t rung_of_rows(int64_t rows, int64_t most) {
  rows = std::min(rows, most);
  if (rows <= 64) return rows <= 1 ? 1 : (rows <= 4 ? 4 : (rows <= 16 ? 16 : 64));
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)));
  return power > 128 && rows <= power / 4 * 3 ? power / 4 * 3 : power;
}

int64_t most_rows(int64_t flops, int64_t bytes) {
  constexpr int64_t kMostFlops = 40'000'000'000;
  constexpr int64_t kMostBytes = 128 << 20;
  return std::max<int64_t>(std::min(kMostFlops / flops, kMostBytes / bytes), 1024);
}

}  // namespace hone::compiler
