#include "hone/workflows/convert.hpp"
#include "hone/base/log.hpp"
#include "hone/base/os/file.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/onnxruntime/forms.hpp"
#include "hone/precision/calibrate/int8_cache.hpp"
#include "hone/precision/conversion.hpp"
#include "hone/precision/quantize/quantize.hpp"
#include "hone/verify/check.hpp"
#include "hone/workflows/files/outputs.hpp"
#include "hone/workflows/files/shipping.hpp"

namespace hone {

ConvertResult execute(const ConvertRequest& request) {
  const Job& job = request.job;
  const Path& output = request.output;
  const bool for_gpu = request.for_gpu;
  Workload workload(job, {}, Workload::Guess::Small);
  check_output(job, output, OutputKind::Model);
  check_shipping(job, output);
  const auto backend =
      needs_calibration(workload, job.convert) ? open_backend(job.backend) : nullptr;
  const bool on_gpu = backend && backend->info().targets_gpu;
  Conversion conversion = convert_model(
      workload, job.convert,
      {.gpu = for_gpu, .calibrator = on_gpu ? backend.get() : nullptr, .checked = job.verify});
  const Backend& emulator = workload.emulator();
  const auto load = [&] {
    Model written = conversion.model.clone();
    harden_for_onnxruntime(written, !for_gpu);
    return emulator.compile(written, {});
  };
  const CheckTarget target{
      emulator, {}, workload.model_batching(), load, [&](const auto& overflowed) {
        return plan_retry(workload, overflowed, conversion);
      }};
  Check check;
  do {
    check = verify(workload, job, conversion, target);
  } while (check.miss && widen_further(workload, *check.miss, conversion));

  ConvertResult result{findings_of(conversion, check), check.verification, workload.folds()};
  result.miss = check.miss;
  if (result.miss) return result;

  ship_model(conversion.model, job, output, !for_gpu);
  save_calibration(workload, job.convert, conversion.recipe, check.verification.verified());
  result.path = output;
  if (is_regular_file(output)) result.size_bytes = file_size(output);
  return result;
}

}  // namespace hone
