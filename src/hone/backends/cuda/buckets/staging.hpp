#pragma once

// Programs for a model whose sizes depend on data, and how a run finds the one that serves it.
//
// A run starts with a program whose bucket holds the inputs' shapes. After each stage it reads a
// Measurement. If the bucket does not hold that, it starts again with a program that holds all that
// it has read so far.

#include "hone/backends/cuda/ir/program.hpp"
#include "hone/graph/model.hpp"
#include "hone/runtime/dimensions.hpp"
#include "hone/runtime/session.hpp"

namespace hone::compiler {

/// What is known of a run.
struct Trace {
  ShapeMap shapes;
  Measured measured;
};

/// A program with values of its dimensions that it serves. The first are its hints.
struct SampledProgram {
  Program program;
  std::vector<Shape> samples;
};

/// Safe to use from several threads.
class Staging {
 public:
  /// With no profile, each program is for the shapes of one run's inputs. The model must outlive
  /// it.
  Staging(const Model& prepared, const std::optional<Profile>& profile);

  /// It serves the trace, and others like it.
  Program compile(const Trace& trace, const Target& target) const;
  /// The values of the program's dimensions, with hints past what the trace knows, if it serves
  /// that.
  std::optional<Shape> match(const Program& program, const Trace& trace) const;
  /// Programs for these whole runs, and for some whose sizes are smaller, larger and 0.
  std::vector<SampledProgram> cover(const std::vector<Trace>& traces, const Target& target) const;

 private:
  std::optional<Shape> input_values(const ShapeMap& shapes) const;
  std::vector<Trace> variations(const Program& program, const Trace& trace) const;

  const Model& prepared_;
  std::optional<Profile> profile_;
  Dimensions dimensions_;
};

/// Runs programs stage by stage, on whatever device a subclass has.
class StageRunner {
 public:
  virtual ~StageRunner() = default;
  /// The trace has the inputs' shapes and the values of kDrawKey, and gains what is measured.
  /// False if it gave up, as select() had no program.
  bool run_stages(const Staging& staging, Trace& trace);

  /// By HostPart::node, how long each took when it last ran.
  const std::map<std::string, double>& host_milliseconds() const { return host_milliseconds_; }

 protected:
  /// Makes a program that serves the trace the current one.
  virtual const Program* select(const Trace& trace) = 0;
  /// Starts a stage of that. False if the results of earlier stages had to be given up.
  virtual bool run_stage(size_t stage, const Shape& values) = 0;
  virtual void await_stage() = 0;
  /// Of a buffer on the host. If it has that many bytes already, it keeps its contents.
  virtual void* host_memory(size_t buffer, size_t bytes) = 0;

 private:
  Shape read(const Measurement& measurement, Point point);
  Shape run_part(const HostPart& part, Point& point);

  std::map<std::string, Session> sessions_;
  std::map<std::string, double> host_milliseconds_;
};

}  // namespace hone::compiler
