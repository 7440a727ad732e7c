#include "hone/workflows/engines/candidates.hpp"

#include <algorithm>

#include "hone/base/log.hpp"
#include "hone/graph/ops.hpp"

namespace hone {

std::vector<std::shared_ptr<Backend>> open_candidate_backends(
    BackendOptions options, const std::vector<std::string>& names) {
  std::vector<std::shared_ptr<Backend>> backends;
  for (const std::string& name : names.empty() ? std::vector<std::string>{"auto"} : names) {
    options.name = name;
    backends.push_back(open_backend(options));
  }
  if (!names.empty()) return backends;
  for (const char* name : {"cuda", "ort:cuda"}) {
    if (backends[0]->info().name == name) continue;
    try {
      options.name = name;
      const auto peer = open_backend(options);
      if (!backends[0]->info().targets_gpu) backends.clear();
      backends.push_back(peer);
    } catch (const Error& error) {
      log_debug("{} is not tried: {}", name, error.summary());
    }
  }
  return backends;
}

Job shared_job(Job job, const std::vector<Precision>& precisions) {
  job.convert.precision =
      std::ranges::any_of(precisions, is_8bit) ? Precision::Int8 : Precision::Fp32;
  return job;
}

Job job_in(Job job, Precision precision) {
  job.convert.precision = precision;
  if (precision != Precision::Int8) job.convert.int8_cache.clear();
  if (precision != Precision::Fp16) {
    job.convert.weights = DType::Undefined;
    job.convert.weight_block.reset();
  }
  if (!job.convert.quantizes()) job.convert.keep_fp16.clear();
  return job;
}

std::optional<std::string> precision_gap(const Manifest& manifest, Precision asked) {
  // FP32 asks for the model as it is.
  if (asked == Precision::Fp32 || manifest.precision == asked) return std::nullopt;
  return fmt::format("no node of the model can run in {}", to_string(asked));
}

bool lacks_data_for(Workload& workload, Precision precision) {
  return is_8bit(precision) && !has_quantization(workload.model()) &&
         !workload.data_split().test.real();
}

}  // namespace hone
