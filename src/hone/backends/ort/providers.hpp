#pragma once

#include <string>
#include <vector>

#include "hone/backends/ort/library.hpp"
#include "hone/runtime/backend.hpp"

namespace hone::ort {

/// Short names, such as "cuda", of the providers that the library was built with.
std::vector<std::string> available_providers();

/// The providers that a back end's name asks for, in order of priority.
class Providers {
 public:
  /// Throws ErrorCode::Unavailable if one is missing.
  explicit Providers(BackendOptions options);

  const BackendOptions& options() const { return options_; }
  Ort::Env& environment() const { return *environment_; }
  bool cpu_only() const { return names_ == std::vector<std::string>{"cpu"}; }
  /// Whether the user listed the CPU, and so accepts a model that runs wholly there.
  bool lists_cpu() const;
  /// Whether inputs and outputs live in CUDA memory.
  bool uses_cuda() const;
  void append_to(Ort::SessionOptions& session, const BuildOptions& build) const;

 private:
  void append(const std::string& name, Ort::SessionOptions& session,
              const BuildOptions& build) const;

  std::shared_ptr<Ort::Env> environment_ = shared_environment();
  BackendOptions options_;
  std::vector<std::string> names_;
};

}  // namespace hone::ort
