#include "hone/workflows/files/outputs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/data/arrays.hpp"
#include "hone/data/formats/image.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/passes/anonymize.hpp"
#include "hone/precision/calibrate/int8_cache.hpp"
#include "hone/report/files.hpp"
#include "hone/runtime/engine_file.hpp"

namespace hone {
namespace {

namespace fs = std::filesystem;

// An empty file, as mktemp makes, or a device has nothing to lose.
bool has_contents(const Path& path) { return fs::is_regular_file(path) && fs::file_size(path) > 0; }

bool is_own_model(const Model& model) {
  const auto is_ours = [](const auto& entry) { return entry.first.starts_with("hone."); };
  const auto is_renamed = [](const Node* node) { return has_anonymous_name(node->name()); };
  return std::ranges::any_of(model.metadata, is_ours) ||
         std::ranges::any_of(model.graph->nodes(), is_renamed);
}

std::vector<Path> weights_of(const Path& subject) {
  try {
    return is_engine_file(subject) ? std::vector<Path>() : weight_files(subject);
  } catch (const Error&) {
    return {};  // the command says why as it opens it
  }
}

// An engine's manifest, and a model's weights, are written under these names if they are needed.
void check_companion(const Job& job, const Path& path, OutputKind kind,
                     const std::vector<Path>& also_read) {
  if (kind != OutputKind::Engine && kind != OutputKind::Model) return;
  const Path companion = with_suffix(path, kind == OutputKind::Engine ? ".json" : ".data");
  check_not_read(job, companion, also_read);
  if (!has_contents(companion) || job.overwrite) return;
  const bool own =
      kind == OutputKind::Engine ? is_manifest_file(companion) : is_own_file(path, kind);
  if (!own) throw foreign_file(companion);
}

}  // namespace

bool lies_within(const Path& path, const Path& folder) {
  const Path relative =
      weakly_canonical(absolute(path)).lexically_relative(weakly_canonical(absolute(folder)));
  return !relative.empty() && *relative.begin() != "..";
}

bool is_own_file(const Path& path, OutputKind kind) {
  try {
    if (!has_contents(path)) return false;
    switch (kind) {
      case OutputKind::Engine:
        return is_own_engine(path);
      case OutputKind::Model:
        return is_own_model(load_model(path));
      case OutputKind::Arrays:
        return std::ranges::all_of(
            open_arrays(path), [](const auto& array) { return array.second.written_by_hone(); });
      default:
        return is_report_file(path);
    }
  } catch (const Error&) {
    return false;
  }
}

void check_not_read(const Job& job, const Path& path, const std::vector<Path>& also_read) {
  const auto refusal = [&](const char* what) {
    return bad_input(fmt::format("the output '{}' is {}", path.string(), what),
                     "choose another name");
  };
  // These are written too, and need not exist yet.
  for (const Path& other : {job.convert.int8_cache, job.backend.kernel_cache}) {
    if (!other.empty() && lies_within(path, other)) throw refusal("a cache of this command");
  }
  if (!fs::is_regular_file(path)) return;
  if (is_same_file(path, job.subject)) throw refusal("the model itself");
  const auto file_of = [](const auto& source) { return source.memory ? Path() : source.path; };
  std::vector<Path> inputs = weights_of(job.subject);
  inputs.insert(inputs.end(), also_read.begin(), also_read.end());
  inputs.insert(inputs.end(), {file_of(job.data.source()), file_of(job.data.calibration_source()),
                               file_of(job.data.accuracy.label_source()), job.name_map,
                               job.data.preprocess.tokenizer, with_suffix(job.subject, ".json"),
                               companion_path(job.convert.int8_cache)});
  const auto holds_it = [&](const Path& input) {
    const bool sample = is_one_of(lowercase_extension(path), {".npy", ".npz", ".bin", ".raw"}) ||
                        image_format(path) != ImageFormat::None;
    return is_same_file(path, input) ||
           (sample && fs::is_directory(input) && lies_within(path, input));
  };
  if (std::ranges::any_of(inputs, holds_it)) throw refusal("an input of this command");
}

Error foreign_file(const Path& path) {
  return bad_input(
      fmt::format("the output would replace '{}', which is not such a file as Hone writes there",
                  path.string()),
      fmt::format("choose another name, remove the file, or add {}", "overwrite"_option));
}

void check_output(const Job& job, const Path& path, OutputKind kind,
                  const std::vector<Path>& also_read) {
  check_not_read(job, path, also_read);
  if (has_contents(path) && !job.overwrite && !is_own_file(path, kind)) throw foreign_file(path);
  check_companion(job, path, kind, also_read);
  check_writable(path);
}

void remove_own_file(const Path& path, OutputKind kind) {
  if (!is_own_file(path, kind)) return;
  const Path manifest = with_suffix(path, ".json");
  const Path weights = with_suffix(path, ".data");
  if (kind == OutputKind::Engine && is_manifest_file(manifest)) fs::remove(manifest);
  if (kind == OutputKind::Model && !weight_files(path).empty()) fs::remove(weights);
  fs::remove(path);
}

}  // namespace hone
