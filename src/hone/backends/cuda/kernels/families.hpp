#pragma once

// A kernel family is a folder here: a template in a .cuh, and an emitter that says which
// contractions and GPUs it takes and writes the source of each of its configurations.

#include "hone/backends/cuda/codegen/generate.hpp"
#include "hone/backends/cuda/ir/contraction.hpp"

namespace hone::compiler {

/// A contraction that wants kernels.
struct Request {
  ArrayPtr array;
  /// A quantized copy to write as well, or null.
  ArrayPtr twin;
  Target target;
  /// Whether cuDNN and cuBLASLt may do it, which takes constant sizes.
  bool has_call = false;
  /// Numbers a draft's buffers and settles its numbers.
  std::function<Kernel(Draft)> finish;
  /// Whether to take the tiles from the last to the first, if the family can.
  bool backwards = false;

  const Contraction& contraction() const { return *array->contraction; }
  /// Whether to offer few configurations, from a short list.
  bool is_untuned() const { return target.generic || target.effort == 0; }
  Candidate candidate(const std::string& label, const std::function<Draft()>& draft,
                      bool reserve = false) const;
};

/// The problem as the first family that takes it sees it. Its kind names the types and the epilogue
/// too. With no such family it has no candidates.
Problem problem_of(const Request& request);

// The families. Each gives nothing for what it does not take. All that decides this must be settled
// in the call: candidates are written later, and may add no condition to the bucket.
std::optional<Problem> stem_problem(const Request& request);
std::optional<Problem> attention_problem(const Request& request);
std::optional<Problem> depthwise_problem(const Request& request);
std::optional<Problem> gemm_problem(const Request& request);
std::optional<Problem> gather_problem(const Request& request);

/// The rung for a GEMM's M: 1, 4, 16, 64, 128, 192, 256, 384 and so on. From about `most` on, the
/// GPU is full and the best kernel stays the same, so all share that rung.
int64_t rung_of_rows(int64_t rows, int64_t most);
/// That bound for rows of so many FLOPs and bytes.
int64_t most_rows(int64_t flops, int64_t bytes);

}  // namespace hone::compiler
