#include "hone/backends/tensorrt/library.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "hone/backends/tensorrt/resources.hpp"
#include "hone/base/hash.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/runtime/cache.hpp"

namespace hone::tensorrt {
namespace {

constexpr TensorRtVersion kHeaders{HONE_TRT_RTX != 0, NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR,
                                   NV_TENSORRT_PATCH};

class Logger final : public nvinfer1::ILogger {
 public:
  explicit Logger(LogLevel verbose) : verbose_(verbose) {}

  void log(Severity severity, const char* message) noexcept override {
    LogLevel level = severity == Severity::kINFO ? LogLevel::Debug : verbose_;
    if (severity == Severity::kWARNING) {
      // The parser says these of every 64-bit input and every empty constant.
      const bool idle = contains_any(message, {"has Int64 binding", "Empty initializer"});
      level = idle ? LogLevel::Debug : LogLevel::Warning;
    }
    if (severity <= Severity::kERROR) {
      level = quiet > 0 ? LogLevel::Debug : LogLevel::Error;
      const std::scoped_lock lock(mutex);
      if (errors.size() < 2000) errors.append(errors.empty() ? "" : "; ").append(trim(message));
    }
    if (log_enabled(level)) log_message(level, std::string("TensorRT: ").append(trim(message)));
  }

  static inline std::mutex mutex;
  static inline std::string errors;
  static inline std::atomic<int> quiet = 0;

 private:
  LogLevel verbose_;
};

struct Core {
  SharedLibrary library = open_library(HONE_TRT_RTX ? "libtensorrt_rtx" : "libnvinfer");
  TensorRtVersion version =
      TensorRtVersion::decode(library.symbol<int32_t()>("getInferLibVersion")(), kHeaders.rtx);

  Core() {
    if (can_call(kHeaders, version)) return;
    throw Error(ErrorCode::Unavailable,
                {.cause = fmt::format("Hone was compiled against {}, which cannot call {}",
                                      to_string(kHeaders), to_string(version)),
                 .fix = "build Hone again with TENSORRT_ROOT set to that SDK"});
  }
};

const Core& core() {
  static const Core instance;
  return instance;
}

template <typename T>
std::unique_ptr<T> own(void* object, const char* what) {
  if (object == nullptr) {
    const std::string errors = take_errors();
    throw Error(ErrorCode::Unavailable,
                {.cause = fmt::format("TensorRT cannot create its {}: {}", what, errors),
                 .fix = contains_any(errors, {"Unable to load library"})
                            ? "add the folder of TensorRT's libraries to LD_LIBRARY_PATH"
                            : "check that this TensorRT supports the GPU and its driver"});
  }
  return std::unique_ptr<T>(static_cast<T*>(object));
}

}  // namespace

// Never destroyed: TensorRT keeps the pointers until the process ends.
nvinfer1::ILogger* logger(bool parser) {
  static auto* const core = new Logger(LogLevel::Trace);
  static auto* const trace = new Logger(LogLevel::Debug);
  return parser ? trace : core;
}

SharedLibrary open_library(const std::string& stem) {
  const std::string name = fmt::format("{}.so.{}", stem, NV_TENSORRT_MAJOR);
  const bool chosen = environment("HONE_TENSORRT_LIBRARY_DIR").has_value();
  const Path beside = library_directory() / name;
  try {
    return SharedLibrary(chosen || std::filesystem::exists(beside) ? beside : Path(name));
  } catch (const Error& error) {
    throw Error(ErrorCode::Unavailable,
                {.cause = error.summary(),
                 .fix = fmt::format("set HONE_TENSORRT_LIBRARY_DIR to the libraries of {}",
                                    to_string(kHeaders))});
  }
}

Path library_directory() {
  return environment("HONE_TENSORRT_LIBRARY_DIR").value_or(HONE_TENSORRT_DIR);
}

const SharedLibrary& core_library() { return core().library; }

const TensorRtVersion& library_version() { return core().version; }

std::unique_ptr<nvinfer1::IBuilder> create_builder() {
  static std::once_flag opened;
  std::call_once(opened, [] { open_builder_resources(library_directory()); });
  const auto create = core().library.symbol<void*(void*, int32_t)>("createInferBuilder_INTERNAL");
  return own<nvinfer1::IBuilder>(create(logger(), NV_TENSORRT_VERSION), "builder");
}

std::unique_ptr<nvinfer1::IRuntime> create_runtime() {
  const auto create = core().library.symbol<void*(void*, int32_t)>("createInferRuntime_INTERNAL");
  return own<nvinfer1::IRuntime>(create(logger(), NV_TENSORRT_VERSION), "runtime");
}

std::unique_ptr<nvonnxparser::IParser> create_parser(nvinfer1::INetworkDefinition& network) {
  static const SharedLibrary library =
      open_library(HONE_TRT_RTX ? "libtensorrt_onnxparser_rtx" : "libnvonnxparser");
  const auto create = library.symbol<void*(void*, void*, int)>("createNvOnnxParser_INTERNAL");
  return own<nvonnxparser::IParser>(create(&network, logger(true), NV_ONNX_PARSER_VERSION),
                                    "ONNX parser");
}

std::string take_errors() {
  const std::scoped_lock lock(Logger::mutex);
  return Logger::errors.empty() ? "it gave no reason" : std::exchange(Logger::errors, "");
}

QuietErrors::QuietErrors() {
  if (Logger::quiet++ == 0) take_errors();
}

QuietErrors::~QuietErrors() { --Logger::quiet; }

nvinfer1::Dims to_native(const Shape& shape) {
  nvinfer1::Dims dims{};
  if (shape.size() > nvinfer1::Dims::MAX_DIMS) {
    throw Error(
        ErrorCode::Unsupported,
        {.cause = fmt::format("TensorRT takes at most 8 dimensions, not {}", to_string(shape)),
         .fix = fmt::format("choose another {}", "backend"_option)});
  }
  dims.nbDims = static_cast<int32_t>(shape.size());
  std::ranges::copy(shape, std::begin(dims.d));
  return dims;
}

Shape to_shape(const nvinfer1::Dims& dims) {
  return {std::begin(dims.d), std::begin(dims.d) + std::max(dims.nbDims, 0)};
}

DType to_dtype(nvinfer1::DataType type) {
  // Older headers lack the later names, but the numbers have never changed.
  constexpr DType kTypes[] = {DType::Float32, DType::Float16, DType::Int8,       DType::Int32,
                              DType::Bool,    DType::UInt8,   DType::Float8E4M3, DType::BFloat16,
                              DType::Int64,   DType::Int4};
  const auto index = static_cast<size_t>(type);
  return index < std::size(kTypes) ? kTypes[index] : DType::Undefined;
}

Path kernel_cache_path(const BackendOptions& options, const std::string& identity) {
  if (!options.kernel_cache.empty()) return options.kernel_cache;
  return EngineCache(options.cache_folder)
      .kernel_cache(Hasher().add(identity).add(to_string(library_version())).hex());
}

Blob read_kernel_cache(const Path& path) {
  return std::filesystem::is_regular_file(path) ? map_file(path) : Blob();
}

void write_kernel_cache(const Path& path, nvinfer1::IHostMemory* bytes) {
  const std::unique_ptr<nvinfer1::IHostMemory> owned(bytes);
  if (path.empty() || !owned) return;
  try {
    const std::string_view fresh(static_cast<const char*>(owned->data()), owned->size());
    const Blob stored = read_kernel_cache(path);
    constexpr size_t kMagicSize = 4;
    if (stored.size() > 0 && !fresh.starts_with(stored.view().substr(0, kMagicSize)))
      throw bad_input(fmt::format("'{}' is another kind of file", path.string()), "name a new one");
    if (stored.view() != fresh) write_file(path, fresh);
  } catch (const std::exception& error) {
    log_message(LogLevel::Warning,
                std::string("TensorRT's kernel cache was not saved: ") + error.what());
  }
}

}  // namespace hone::tensorrt
