#include "hone/workflows/files/shipping.hpp"

#include <fmt/format.h>
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/onnxruntime/forms.hpp"

namespace hone {
namespace {

constexpr const char* kFormat = "hone-name-map";
constexpr int kVersion = 1;

NameMap kept_names(const Path& path) {
  std::error_code missing;
  return is_regular_file(path, missing) && file_size(path) > 0 ? read_name_map(path) : NameMap();
}

// What is in the file stays: an engine that has been shipped may need it.
void keep_names(NameMap names, const Path& path) {
  if (path.empty()) return;
  const FileLock lock(with_suffix(path, ".lock"));
  names.merge(kept_names(path));
  Json json = new_document(kFormat, kVersion);
  json["names"] = names;
  AtomicFile file(path);
  file.keep_private();
  file.write(to_text(json) + "\n");
  file.commit();
}

// Built up from what may stay, so that a field which is added later does not leak.
Manifest anonymous_manifest(const Manifest& whole) {
  Manifest manifest{.hone_version = whole.hone_version,
                    .build_seconds = whole.build_seconds,
                    .backend = whole.backend,
                    .backend_version = whole.backend_version,
                    .device = whole.device,
                    .precision = whole.precision,
                    .options = whole.options,
                    .inputs = whole.inputs,
                    .outputs = whole.outputs,
                    .domains = whole.domains,
                    .usual_profiles = whole.usual_profiles,
                    .engine_size = whole.engine_size,
                    .engine_hash = whole.engine_hash,
                    .folds = whole.folds,
                    .anonymized = true,
                    .plugins = whole.plugins,
                    .verification = anonymous(whole.verification),
                    .preprocess = whole.preprocess,
                    .guards = whole.guards};
  manifest.findings.accuracy = whole.findings.accuracy;  // it names outputs alone
  return manifest;
}

}  // namespace

void check_shipping(const Job& job, const Path& output) {
  if (job.name_map.empty()) return;
  if (!job.anonymize)
    throw bad_input(fmt::format("{} keeps the names that {} replaces, which is not given",
                                "name_map"_option, "anonymize"_option),
                    "add it");
  for (const Path& path : {output, with_suffix(output, ".json")}) {
    if (weakly_canonical(absolute(path)) == weakly_canonical(absolute(job.name_map)))
      throw bad_input(
          fmt::format("the name map '{}' would be a file that is shipped", job.name_map.string()),
          "choose another name");
  }
  kept_names(job.name_map);
  check_writable(job.name_map);
}

void ship_model(const Model& model, const Job& job, const Path& path, bool for_cpu) {
  Model shipped = model.clone();
  harden_for_onnxruntime(shipped, for_cpu);
  if (job.anonymize) keep_names(anonymize(shipped), job.name_map);
  save_model(shipped, path);
}

void ship_engine(const EngineFile& file, const NameMap& names, const Job& job, const Path& path) {
  EngineFile shipped = file;
  if (job.anonymize) {
    keep_names(names, job.name_map);
    shipped.manifest = anonymous_manifest(file.manifest.value());
  } else if (job.build.verbosity == Verbosity::None) {
    const bool hides = file.plan && !file.plan->header.is_rtx();
    log_warning("{} leaves the model's names in {}; add {}, and inspect it with {}",
                "profiling_verbosity"_option("none"),
                hides ? "the manifest" : "the engine's bytes and its manifest", "anonymize"_option,
                "exposure"_option);
  }
  write_engine(path, shipped);
}

// The reason for a pass names an output, and any other may name a node.
Verification anonymous(Verification verification) {
  verification.data.clear();
  if (!verification.verified() && !verification.timing_only) verification.reason.clear();
  return verification;
}

NameMap read_name_map(const Path& path) {
  const Json json =
      parse_document(read_file(path, "name map").view(), kFormat, kVersion, path.string());
  try {
    return json.at("names").get<NameMap>();
  } catch (const Json::exception& error) {
    throw bad_input(fmt::format("the name map '{}' is damaged: {}", path.string(), error.what()),
                    "restore it");
  }
}

Error with_real_names(const Error& error, const NameMap& names) {
  const ErrorDetail& detail = error.detail();
  return {error.code(),
          {restore_names(detail.node, names), restore_names(detail.cause, names),
           restore_names(detail.fix, names)}};
}

}  // namespace hone
