#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

#include <fmt/format.h>
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/os/platform.hpp"
#include "hone/graph/onnx/onnx.hpp"
#include "hone/graph/ops.hpp"
#include "hone/precision/quantize/blocks.hpp"
#include "hone/report/ranking.hpp"
#include "hone/runtime/decoding/form.hpp"
#include "hone/workflows/engines/candidates.hpp"
#include "hone/workflows/engines/layers.hpp"
#include "hone/workflows/engines/shared_builds.hpp"
#include "hone/workflows/export/triton.hpp"
#include "hone/workflows/files/optimize_folder.hpp"
#include "hone/workflows/files/outputs.hpp"
#include "hone/workflows/files/shipping.hpp"
#include "hone/workflows/optimize.hpp"

namespace hone {
namespace {

using Outcome = OptimizeCandidate::Outcome;

// A candidate, with what it takes to ship it. One that may still win is Slower until decide().
struct Entry : OptimizeCandidate {
  std::shared_ptr<Backend> builder;
  std::optional<EngineFile> file;
  NameMap names;
  /// From its build until it is timed.
  std::optional<Built> built;
  std::optional<Error> error;

  void set_aside(Outcome why, std::string how) {
    outcome = why;
    reason = std::move(how);
  }

  std::string kind() const {
    return to_string(precision) + (weights == DType::Undefined
                                       ? ""
                                       : fmt::format(" with {} weights", precision_name(weights)));
  }
  std::string label() const { return fmt::format("{} on {}", kind(), backend); }
  double time() const {
    if (tokens) return tokens->token_ms;
    return mixed ? mixed->repeated.latency.mean : timing.value().compute.latency.p50;
  }
  int bits() const {
    return bit_width(weights == DType::Undefined ? element_type(precision) : weights);
  }
};

class CandidateSearch {
 public:
  CandidateSearch(Workload& workload, Job job, TimingOptions timing, bool for_triton)
      : workload_(workload), job_(std::move(job)), timing_(timing), for_triton_(for_triton) {
    inputs_ = workload.typical_run();
    mix_ = workload.mixed_runs();
    const std::vector<TensorSpec> specs = workload.folding()(workload.model().inputs());
    batch_ = static_cast<int64_t>(batching_for(specs, {exact_profile(shapes_of(inputs_))}).least);
  }

  // The likely winners come first, with one engine in FP32 to set them against. How those fare
  // decides which of the others are worth building.
  void enter(const std::vector<std::shared_ptr<Backend>>& backends,
             const std::vector<Precision>& precisions, bool asked_for) {
    const size_t first = entries_.size();
    for (const auto& backend : backends) {
      for (const Precision precision : precisions) {
        const DType weights = job_in(job_, precision).convert.weights;
        entries_.push_back({{backend->info().name, precision, weights}, backend});
      }
      if (asked_for || !races_weights(backend->info())) continue;
      for (const DType weights : {DType::Int8, DType::Int4})
        entries_.push_back({{backend->info().name, Precision::Fp16, weights}, backend});
    }
    std::vector<Entry*> leading;
    std::vector<Entry*> others;
    for (Entry& entry : std::span(entries_).subspan(first)) {
      const bool leads = asked_for || entry.precision == Precision::Fp16 ||
                         entry.precision == Precision::Int8 ||
                         (entry.precision == Precision::Fp32 && entry.builder == backends[0]);
      (leads ? leading : others).push_back(&entry);
    }
    // Those that tune for every shape take longest to build.
    std::ranges::stable_sort(leading, std::greater(), [](const Entry* entry) {
      return entry->builder->info().serves_every_shape;
    });
    run(leading, asked_for);
    run(others, asked_for);
  }

  const Entry* decide() {
    Entry* winner = nullptr;
    std::vector<Entry*> able;
    const bool by_tokens = std::ranges::any_of(
        entries_, [](const Entry& e) { return e.outcome == Outcome::Slower && e.tokens; });
    for (Entry& entry : entries_) {
      if (entry.outcome == Outcome::Slower && by_tokens && !entry.tokens)
        entry.set_aside(Outcome::Skipped, "it cannot generate a text, and others can");
      if (entry.outcome == Outcome::Slower) able.push_back(&entry);
    }
    std::ranges::stable_sort(able, std::greater(), &Entry::bits);
    for (Entry* entry : able) {
      if (winner == nullptr ||
          entry->time() * (entry->bits() < winner->bits() ? kWorthwhile : 1) < winner->time())
        winner = entry;
    }
    for (Entry* entry : able) {
      if (entry == winner) entry->outcome = Outcome::Winner;
      const std::string ratio = fmt::format("{:.2f} times as long", entry->time() / winner->time());
      if (entry != winner) {
        entry->reason = entry->bits() < winner->bits()
                            ? fmt::format("no faster than {}: it takes {}", winner->label(), ratio)
                            : fmt::format("takes {} as {}", ratio, winner->label());
      }
    }
    return winner;
  }

  const std::vector<Entry>& entries() const { return entries_; }

  Results results() const {
    Results results;
    for (const Entry& entry : entries_) {
      if (!entry.timing) continue;
      const BackendInfo& info = entry.builder->info();
      Result& result =
          results.emplace_back(Result{fmt::format("{} {}", entry.backend, entry.kind()), info.name,
                                      info.version, device_name(info.device.value())});
      result.add(entry.file->manifest.value());
      result.add(*entry.timing, batch_);
      result.streams = timing_.streams;
      result.shapes = shapes_text(shapes_of(inputs_));
      result.winner = entry.outcome == Outcome::Winner;
    }
    mark_front(results);
    return results;
  }

  Error no_winner() const {
    if (for_triton_ && std::ranges::all_of(entries_, [](const Entry& e) {
          return e.outcome == Outcome::Skipped;
        })) {
      return {ErrorCode::Unavailable,
              {.cause = "none of these candidates is one that stock Triton loads",
               .fix = fmt::format(
                   "use TensorRT 8 to 11 or ONNX Runtime's CUDA build, or {} for the CPU",
                   "backend"_option("ort"))}};
    }
    if (first_error_ &&
        std::ranges::none_of(entries_, [](const Entry& entry) { return entry.file.has_value(); }))
      return *first_error_;
    return {ErrorCode::Inaccurate,
            {.cause = "no engine was verified within the budget",
             .fix = "see each candidate's reason, or state a looser budget"}};
  }
  bool needs_the_cpu() const {
    return first_error_ && first_error_->code() == ErrorCode::Unsupported &&
           std::ranges::none_of(
               entries_, [](const Entry& e) { return e.timing || !e.builder->info().targets_gpu; });
  }
  int64_t batch() const { return batch_; }

 private:
  // A decoder's step takes as long as its weights take to read, and `cuda` reads them narrow.
  bool races_weights(const BackendInfo& backend) const {
    const Model& model = workload_.model();
    return backend.name == "cuda" && job_.convert.weights == DType::Undefined &&
           workload_.data_split().test.real() &&
           DecoderForm::find(model.inputs(), model.outputs(), &model) &&
           !find_block_sites(model).empty();
  }

  // Builds overlap where there are cores and memory to spare. Timing has the machine to itself.
  void run(std::vector<Entry*> entries, bool asked_for) {
    constexpr size_t kMostWeightBytes = 256 << 20;
    const bool overlaps =
        core_count() >= 8 && count_weights(*workload_.model().graph).bytes <= kMostWeightBytes;
    std::erase_if(entries, [&](Entry* entry) {
      const auto reason = reason_to_skip(entry->builder->info(), entry->precision, asked_for);
      if (reason) entry->set_aside(Outcome::Skipped, *reason);
      return reason.has_value();
    });
    std::vector<std::function<void()>> builds;
    for (Entry* entry : entries) {
      // That takes longer than a build, and `accuracy` can tell it of a candidate that merely
      // loses.
      const bool blames = entry == entries_.data();
      builds.emplace_back(
          [this, entry, blames] { attempt(*entry, [&] { build(*entry, blames); }); });
    }
    if (overlaps) shared_.overlap(builds);
    for (size_t i = 0; i < entries.size(); ++i) {
      Entry& entry = *entries[i];
      if (!overlaps) builds[i]();
      if (entry.built) attempt(entry, [&] { measure(entry); });
      if (!first_error_) first_error_ = entry.error;
      log_info(
          "{}: {}", entry.label(),
          entry.outcome == Outcome::Slower ? fmt::format("{:.3f} ms", entry.time()) : entry.reason);
    }
  }

  static void attempt(Entry& entry, const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      // What is wrong with the user's input is wrong for every entry.
      if (error.code() == ErrorCode::BadInput) throw;
      entry.set_aside(Outcome::Failed, error.summary());
      entry.error = error;
    }
  }

  // What the conversion of a verified candidate in that precision says, if more than this share of
  // its work is narrow.
  std::optional<ConversionSummary> sound(Precision precision, double percent,
                                         const std::string& backend) const {
    for (const Entry& entry : entries_) {
      if (!entry.timing || entry.outcome != Outcome::Slower || entry.precision != precision ||
          (!backend.empty() && entry.backend != backend))
        continue;
      const ConversionSummary& summary = entry.manifest.value().findings.conversion.value();
      if (summary.flops_in_precision_percent.value_or(100) > percent) return summary;
    }
    return std::nullopt;
  }

  std::optional<std::string> reason_to_skip(const BackendInfo& backend, Precision precision,
                                            bool asked_for) const {
    if (auto obstacle = for_triton_ ? stock_triton_obstacle(backend, precision) : std::nullopt)
      return obstacle;
    const bool quantized = has_quantization(workload_.model());
    const bool has_cache =
        precision == Precision::Int8 && std::filesystem::exists(job_.convert.int8_cache);
    if (lacks_data_for(workload_, precision)) {
      return has_cache ? fmt::format("without {} its accuracy cannot be shown", "data"_option)
                       : fmt::format("it needs {} to calibrate with", "data"_option);
    }
    if (asked_for) return std::nullopt;
    if (quantized && is_8bit(precision))
      return "the model has Q/DQ nodes of its own, which every candidate keeps";
    if (!backend.targets_gpu && precision != Precision::Fp32 && precision != Precision::Int8)
      return "the CPU only emulates it";
    const int capability = backend.device.value_or(DeviceInfo()).compute_capability;
    if ((precision == Precision::Fp8 && capability < 89) ||
        (precision == Precision::Bf16 && capability < 80))
      return "this GPU lacks it";
    if (precision == Precision::Bf16 && sound(Precision::Fp16, 90, backend.name))
      return "FP16 works, and BF16 runs at the same rate with fewer digits";
    if (precision == Precision::Fp32 && sound(Precision::Fp16, 90, backend.name))
      return "FP16 works, at twice the rate or more";
    const auto int8 = precision == Precision::Fp8 ? sound(Precision::Int8, 80, "") : std::nullopt;
    if (int8 && int8->convolutions > int8->matrix_products)
      return "INT8 works, and convolutions are no faster in FP8";
    return std::nullopt;
  }

  void build(Entry& entry, bool blames) {
    Job job = job_in(job_, entry.precision);
    job.convert.weights = entry.weights;
    job.blames = blames;
    entry.built = build_engine(workload_, job, *entry.builder, shared_);
  }

  void measure(Entry& entry) {
    const Built built = std::exchange(entry.built, std::nullopt).value();
    if (const auto gap = precision_gap(built.manifest(), entry.precision)) {
      entry.set_aside(Outcome::Skipped, *gap);
      return;
    }
    entry.precision = built.manifest().precision;
    entry.names = built.names;
    entry.file = built.file;
    entry.manifest = built.manifest();
    const auto engine = built.engine ? built.engine : load_engine(built.file, *entry.builder);
    entry.timing = time_engine(engine, inputs_, timing_);
    entry.tokens = time_tokens(engine, inputs_);
    if (!mix_.empty() && !entry.tokens) {
      constexpr size_t kPasses = 4;
      size_t next = 0;
      entry.mixed =
          time_mixed(engine, [&] { return mix_[next++ % mix_.size()]; },
                     {.cuda_graph = timing_.cuda_graph, .mixed_runs = kPasses * mix_.size()});
    }
    if (built.manifest().verification.verified()) return;
    entry.set_aside(built.miss ? Outcome::Inaccurate : Outcome::Unverified,
                    built.miss ? built.miss->summary() : built.manifest().verification.reason);
  }

  Workload& workload_;
  Job job_;
  TimingOptions timing_;
  bool for_triton_;
  TensorMap inputs_;
  std::vector<TensorMap> mix_;
  int64_t batch_ = 1;
  std::vector<Entry> entries_;
  std::optional<Error> first_error_;
  SharedBuilds shared_{/*keeps=*/true};
};

OptimizeResult::Winner ship(const Entry& winner, const Job& job, const OptimizeFolder& files,
                            Workload& workload) {
  const EngineFile& file = winner.file.value();
  const Path onnx = files.model(winner.precision);
  check_output(job, onnx, OutputKind::Model);  // its precision may be none of those asked for
  ship_model(converted_model(workload.model(), file.manifest.value()), job, onnx,
             !winner.builder->info().targets_gpu);
  ship_engine(file, winner.names, job, files.engine());
  LayerProfile profile = profile_layers(workload, file, *winner.builder);
  if (profile.layers) {
    for (LayerCost& layer : *profile.layers) layer.name = restore_names(layer.name, winner.names);
  }
  return {.engine = files.engine(),
          .onnx = onnx,
          .report = files.report(".md"),
          .page = files.report(".html"),
          .layers = std::move(profile)};
}

}  // namespace

Path output_folder(const OptimizeRequest& request) {
  return request.folder.empty() ? request.job.subject.filename().replace_extension(".hone")
                                : request.folder;
}

OptimizeResult execute(const OptimizeRequest& request) {
  const Job& job = request.job;
  const std::vector<Precision>& precisions = request.precisions;
  const std::vector<Precision> all = {Precision::Fp32, Precision::Fp16, Precision::Bf16,
                                      Precision::Int8, Precision::Fp8};
  const std::vector<Precision>& tried = precisions.empty() ? all : precisions;
  Job shared = shared_job(job, tried);
  shared.kept_sample_bytes = 384 << 20;
  const auto backends = open_candidate_backends(builder_backend(job), request.backends);
  const auto serves_all = [](const auto& backend) { return backend->info().serves_every_shape; };
  Workload workload(
      shared, {},
      std::ranges::all_of(backends, serves_all) ? Workload::Guess::Usual : Workload::Guess::None);
  if (std::ranges::any_of(backends, serves_all)) workload.open_unbounded_axes();
  const OptimizeFolder files(job, output_folder(request), tried);

  CandidateSearch search(workload, shared, request.timing, request.for_triton);
  search.enter(backends, tried, !precisions.empty());
  if (request.backends.empty() && search.needs_the_cpu()) {
    log_warning("no GPU back end can run this model, so the CPU is tried too");
    search.enter(open_candidate_backends(job.backend, {"ort"}), tried, !precisions.empty());
  }
  const Entry* winner = search.decide();
  OptimizeResult result{.candidates = {search.entries().begin(), search.entries().end()},
                        .batch = search.batch(),
                        .results = search.results()};
  if (winner == nullptr) {
    result.miss = search.no_winner();
  } else {
    result.winner = ship(*winner, job, files, workload);
    result.winner->candidate = winner - search.entries().data();
  }
  std::set<std::string> devices;
  for (const Result& row : result.results) devices.insert(row.device);
  result.system = describe_system(devices, {});
  files.conclude(result);
  return result;
}

}  // namespace hone
