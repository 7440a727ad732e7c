#include "hone/base/file.hpp"
#include "hone/base/log.hpp"
#include "hone/graph/onnx.hpp"
#include "hone/passes/quantize.hpp"
#include "hone/workflows/shipping.hpp"
#include "hone/workflows/verify.hpp"
#include "hone/workflows/workflows.hpp"

namespace hone {

Report convert(const Job& job, const Path& output, bool for_gpu) {
  Project project(job, {}, /*needs_shapes=*/false);
  project.check_output(output);
  check_shipping(job, output);
  const auto backend = project.calibrates(job.convert) ? open_backend(job.backend) : nullptr;
  const bool on_gpu = backend && backend->info().targets_gpu;
  Conversion conversion = convert_model(
      project, job.convert,
      {.gpu = for_gpu, .calibrator = on_gpu ? backend.get() : nullptr, .checked = job.verify});
  const Backend& emulator = project.emulator();
  const auto load = [&] { return emulator.compile(conversion.model, {}); };
  const Bench bench{emulator, {}, project.model_batching(), load};
  Verification verification = verify(project, job, conversion, bench);
  while (verification.miss && widen_further(project, *verification.miss, conversion))
    verification = verify(project, job, conversion, bench);

  Report report("convert");
  report.sections = conversion.sections;
  report.sections.update(verification.sections);
  report.miss = verification.miss;
  if (report.miss) return report;
  ship_model(conversion.model, job, output);
  save_calibration(project, job.convert, conversion.recipe);
  if (has_narrow_float_quantization(conversion.model)) {
    log_warning(
        "ONNX Runtime's own optimisers can spoil FP8 and FP16 scales; to run this file there "
        "without Hone, disable ReluQuantRewrite and WeightBiasQuantization, or convert to INT8 "
        "with --target cpu");
  }
  report["output"] = {
      {"path", output.string()},
      {"size_bytes",
       std::filesystem::is_regular_file(output) ? std::filesystem::file_size(output) : 0}};
  return report;
}

}  // namespace hone
