#pragma once

// A model repository for Triton Inference Server.

#include "hone/workflows/export/triton_config.hpp"
#include "hone/workflows/job.hpp"

namespace hone {

struct TritonOptions {
  Path repository;
  /// The model's, by default the subject's without its ending.
  std::string name;
  int64_t version = 1;
  /// A sweep's JSON report, which chooses the batch sizes.
  Path sweep;
  /// How long a request may wait for others to fill a batch.
  std::optional<int64_t> queue_microseconds;
  /// Serve an engine through Hone's Python package, even if Triton has a back end for it.
  bool python = false;
};

struct ExportRequest {
  /// Its subject is an engine, or an ONNX file with the job's shapes.
  Job job;
  TritonOptions triton;
};

struct ExportResult {
  TritonConfig config;
  /// Why Triton will not batch requests, if it will not.
  std::optional<std::string> no_batching;
  Path config_path, model_folder;
};

ExportResult execute(const ExportRequest& request);

/// Why Triton with nothing added would not load such an engine, if it would not.
std::optional<std::string> stock_triton_obstacle(const BackendInfo& backend, Precision precision);

}  // namespace hone
