// One inference.

#include <algorithm>
#include <cmath>

#include "hone/base/convert.hpp"
#include "hone/base/file.hpp"
#include "hone/data/arrays.hpp"
#include "hone/report/sections.hpp"
#include "hone/workflows/engines.hpp"
#include "hone/workflows/workflows.hpp"

namespace hone {

Report run(const Job& job, const Path& inputs, const Path& output) {
  if (!output.empty()) check_writable(output);
  TensorMap values;
  if (!inputs.empty()) {
    const auto [specs, folds] = subject_intake(job);
    values = read_run(inputs, specs, job.data.preprocess, folds);
    check_shapes(specs, shapes_of(values));
  }
  const Subject subject = open_subject(job, exact_profile(shapes_of(values)));
  const EngineInfo& info = subject.engine->info();
  if (inputs.empty())
    values =
        seeded_inputs(info.inputs, wanted_shapes(job, subject), subject.domains, job.data.seed);
  const TensorMap results = Session(subject.engine).run(values);
  if (!output.empty()) write_arrays(output, results);

  Report report("run");
  report["subject"] = describe(subject, job.subject);
  report["inputs"] = shape_table(values, info.inputs);
  report["outputs"] = shape_table(results, info.outputs);
  for (size_t i = 0; i < info.outputs.size(); ++i) {
    std::vector<float> numbers = to_floats(results.at(info.outputs[i].name));
    const size_t non_finite =
        std::erase_if(numbers, [](float value) { return !std::isfinite(value); });
    if (!numbers.empty())
      report["outputs"][i].update(
          Json{{"min", std::ranges::min(numbers)}, {"max", std::ranges::max(numbers)}});
    report["outputs"][i]["nan_count"] = non_finite;
  }
  if (!output.empty()) report["output"] = {{"path", output.string()}};
  return report;
}

}  // namespace hone
