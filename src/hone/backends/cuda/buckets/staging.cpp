#include "hone/backends/cuda/buckets/staging.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "hone/backends/cuda/buckets/cover.hpp"
#include "hone/backends/cuda/passes/pipeline.hpp"
#include "hone/base/bytes.hpp"
#include "hone/base/log.hpp"
#include "hone/base/progress.hpp"
#include "hone/runtime/backend.hpp"

namespace hone::compiler {
namespace {

// That a build makes for one profile. A run compiles any other that it needs.
constexpr size_t kMostPrograms = 12;

size_t input_dimensions(const Program& program) {
  return program.measurements.empty() ? program.bucket->hints().dimensions().size()
                                      : program.measurements[0].first;
}

// Axes that are empty in `given` become so, though their dimension is not. Such an input stands in
// for one that the run's branch does not read, as the past does in a merged decoder's first step.
template <typename Shapes>
Shapes with_placeholders(Shapes shapes, const ShapeMap& given) {
  for (auto& [name, shape] : shapes) {
    for (size_t i = 0; i < shape.size(); ++i) {
      if (given.at(name).at(i) == 0 && Size(shape[i]).hint() != 0) shape[i] = 0;
    }
  }
  return shapes;
}

// The same run, up to one of its first conditions, which goes the other way.
std::vector<Trace> other_branches(const Program& program, const Trace& trace) {
  constexpr size_t kMost = 3;
  std::vector<Trace> all;
  Trace so_far{trace.shapes, {}};
  for (const Measurement& measurement : program.measurements) {
    const Shape values = hints(measurement.values);
    if (all.size() < kMost && measurement.buffer && measurement.are_sizes &&
        (values == Shape{0} || values == Shape{1}))
      all.emplace_back(so_far).measured[measurement.key] = {1 - values[0]};
    so_far.measured[measurement.key] = values;
  }
  return all;
}

}  // namespace

Staging::Staging(const Model& prepared, const std::optional<Profile>& profile)
    : prepared_(prepared),
      profile_(profile),
      dimensions_(profile ? dimensions_within(prepared, *profile) : Dimensions()) {}

// Nothing for shapes that break the relations between the axes.
std::optional<Shape> Staging::input_values(const ShapeMap& shapes) const {
  if (!profile_ || !holds(*profile_, shapes)) return std::nullopt;
  Shape values = dimensions_.values(shapes);
  if (with_placeholders(dimensions_.shapes(values), shapes) != shapes) return std::nullopt;
  return values;
}

Program Staging::compile(const Trace& trace, const Target& target) const {
  const auto with_width = [&](Bucket::Width width) {
    const auto bucket = std::make_shared<Bucket>(width);
    SizeMap shapes(trace.shapes.begin(), trace.shapes.end());
    if (const auto hints = input_values(trace.shapes)) {
      const Shape low = dimensions_.values(shapes_at(profile_.value(), &ShapeRange::min));
      const Shape high = dimensions_.values(shapes_at(profile_.value(), &ShapeRange::max));
      Sizes values;
      for (size_t i = 0; i < low.size(); ++i)
        values.push_back(
            bucket->add_dimension(dimensions_.free[i].name, {low[i], high[i]}, (*hints)[i]));
      shapes = with_placeholders(shapes_from(dimensions_, values), trace.shapes);
    }
    return compile_in_stages(prepared_, shapes, bucket, target, trace.measured);
  };
  try {
    return with_width(Bucket::Width::Narrow);
  } catch (const Bucket::TooNarrow&) {
    return with_width(Bucket::Width::Wide);
  }
}

std::optional<Shape> Staging::match(const Program& program, const Trace& trace) const {
  Shape values = program.bucket->hints().dimensions();
  size_t known = input_dimensions(program);
  if (known > 0) {
    const auto given = input_values(trace.shapes);
    if (!given) return std::nullopt;
    std::ranges::copy(*given, values.begin());
  }
  for (const Measurement& measurement : program.measurements) {
    const auto found = trace.measured.find(measurement.key);
    if (found == trace.measured.end() || found->second.size() != measurement.values.size()) break;
    std::ranges::copy(found->second, values.begin() + known);
    known += found->second.size();
  }
  Point point(values);
  const bool fits = std::ranges::all_of(program.input_shapes, [&](const auto& input) {
    return shape_at(input.second, point) == trace.shapes.at(input.first);
  });
  return fits && program.bucket->holds(point, known) ? std::optional(values) : std::nullopt;
}

// All sizes that vary change by one factor, which keeps those equal that were. A model need not
// take them.
std::vector<Trace> Staging::variations(const Program& program, const Trace& trace) const {
  std::vector<Trace> all;
  for (const double factor : {0.5, 2.0, 0.25, 4.0, 0.7, 1.4, 0.1, 8.0, 0.0}) {
    const auto scaled = [&](int64_t size) {
      return std::llround(factor * static_cast<double>(size));
    };
    Trace next = trace;
    for (const Measurement& measurement : program.measurements) {
      if (!measurement.are_sizes) continue;
      next.measured[measurement.key] = hints(measurement.values);
      for (size_t i = 0; i < measurement.values.size(); ++i) {
        const Size& size = measurement.values[i];
        if (size.hint() > 1 && !size.constant())
          next.measured.at(measurement.key).at(i) = scaled(size.hint());
      }
    }
    all.push_back(next);
    auto values = input_values(trace.shapes);
    if (!values || values->empty() || factor == 0) continue;
    for (size_t i = 0; i < values->size(); ++i) {
      if (!dimensions_.free[i].is_batch)
        (*values)[i] = dimensions_.free[i].nearest(scaled((*values)[i]));
    }
    next.shapes = with_placeholders(dimensions_.shapes(*values), trace.shapes);
    if (input_values(next.shapes)) all.push_back(next);
  }
  return all;
}

std::vector<SampledProgram> Staging::cover(const std::vector<Trace>& traces,
                                           const Target& target) const {
  std::vector<SampledProgram> all;
  // Returns the program that serves the trace, or null.
  const auto add = [&](const Trace& trace) -> const Program* {
    for (auto& [program, samples] : all) {
      const auto values = match(program, trace);
      if (!values) continue;
      if (Point point(*values);
          program.bucket->holds(point) && std::ranges::count(samples, *values) == 0)
        samples.push_back(*values);
      return &program;
    }
    if (all.size() == kMostPrograms) return nullptr;
    try {
      Program program = compile(trace, target);
      if (program.is_probe || !match(program, trace)) return nullptr;
      const Shape hints = program.bucket->hints().dimensions();
      return &all.emplace_back(SampledProgram{std::move(program), {hints}}).program;
    } catch (const Error& error) {
      log_debug("no program at {}: {}", shapes_text(trace.shapes), error.summary());
      return nullptr;
    }
  };
  // In this order they get the places that there are.
  std::vector<Trace> branches;
  std::vector<Trace> other_sizes;
  const auto add_and_vary = [&](const Trace& trace) -> const Program* {
    const size_t before = all.size();
    const Program* program = add(trace);
    if (program == nullptr || all.size() == before) return nullptr;
    std::ranges::move(variations(*program, trace), std::back_inserter(other_sizes));
    return program;
  };
  for (const Trace& trace : traces) {
    if (const Program* program = add_and_vary(trace))
      std::ranges::move(other_branches(*program, trace), std::back_inserter(branches));
  }
  for (const Trace& trace : branches) add_and_vary(trace);
  for (const Trace& trace : other_sizes) add(trace);
  return all;
}

Shape StageRunner::run_part(const HostPart& part, Point& point) {
  if (!sessions_.contains(part.node))
    sessions_.emplace(part.node, open_backend({.name = "ort"})->compile(*part.model, {}));
  const Stopwatch clock;
  hone::TensorMap inputs;
  for (const Value* input : part.model->graph->inputs()) {
    const HostPart::Input& given = part.inputs[inputs.size()];
    const Shape shape = shape_at(given.shape, point);
    const size_t bytes = byte_size(input->type, shape);
    inputs.emplace(input->name(), Tensor(input->type, shape,
                                         Blob(nullptr, host_memory(given.buffer, bytes), bytes)));
  }
  const hone::TensorMap outputs = sessions_.at(part.node).run(inputs);
  Shape values;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs.at(part.model->graph->outputs()[i]->name());
    values.push_back(static_cast<int64_t>(output.rank()));
    values.insert(values.end(), output.shape().begin(), output.shape().end());
    if (i < part.outputs.size())
      copy_bytes(output.bytes(), host_memory(part.outputs[i], output.bytes().size()));
  }
  host_milliseconds_[part.node] = 1000 * clock.seconds();
  return values;
}

Shape StageRunner::read(const Measurement& measurement, Point point) {
  await_stage();
  if (measurement.part) return run_part(*measurement.part, point);
  const size_t count = measurement.values.size();
  const auto* first =
      static_cast<const int64_t*>(host_memory(measurement.buffer.value(), count * sizeof(int64_t)));
  return {first, first + count};
}

bool StageRunner::run_stages(const Staging& staging, Trace& trace) {
  // Each new start knows more, unless two programs round so differently that they measure other
  // values.
  constexpr size_t kSpareStarts = 16;
  for (size_t starts = 0; starts < 2 * trace.measured.size() + kSpareStarts; ++starts) {
    const Program* chosen = select(trace);
    if (chosen == nullptr) return false;
    const Program& program = *chosen;
    Shape values = staging.match(program, {trace.shapes, {}}).value();
    const auto passes = [&](size_t stage) {
      if (!run_stage(stage, values)) return false;
      if (stage == program.measurements.size()) return !program.is_probe;
      const Measurement& measurement = program.measurements[stage];
      Shape& found = trace.measured[measurement.key];
      if (measurement.buffer || measurement.part) found = read(measurement, Point(values));
      if (found.size() != measurement.values.size()) return false;
      std::ranges::copy(found, values.begin() + measurement.first);
      Point point(values);
      return program.bucket->holds(point, measurement.first + found.size());
    };
    size_t stage = 0;
    while (stage <= program.measurements.size() && passes(stage)) ++stage;
    if (stage > program.measurements.size()) return true;
  }
  throw failure(
      "the sizes that the model computes from these inputs change from one try to the next",
      "use a wider precision");
}

}  // namespace hone::compiler
