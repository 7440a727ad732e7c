#include "hone/cli/trtexec.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string_view>

namespace hone::cli {
namespace {

struct Counterpart {
  std::string_view flag, instead;
};

constexpr std::string_view kDefault = "nothing, as that is the default";
constexpr std::string_view kKeep = "--keep-fp32 NODES or --keep-fp16 NODES";
constexpr std::string_view kReport = "--report FILE.json";
constexpr std::string_view kAbsent = "nothing, as Hone has no such option";

// Those that mean the same in both, such as --shapes, are aliases in flags.cpp.
constexpr Counterpart kCounterparts[] = {
    {"--saveEngine", "hone build MODEL --output ENGINE"},
    {"--loadEngine", "hone benchmark ENGINE"},
    {"--skipInference", "hone build"},
    {"--buildOnly", "hone build"},
    {"--fp16", "--precision fp16"},
    {"--bf16", "--precision bf16"},
    {"--fp8", "--precision fp8 --data SAMPLES"},
    {"--int8", "--precision int8 with --data SAMPLES, --int8-cache FILE or --timing-only"},
    {"--best", "hone optimize MODEL --data SAMPLES"},
    {"--calib", "--int8-cache FILE"},
    {"--layerPrecisions", kKeep},
    {"--layerOutputTypes", kKeep},
    {"--precisionConstraints", kDefault},
    {"--stronglyTyped", kDefault},
    {"--explicitBatch", kDefault},
    {"--noTF32", kDefault},
    {"--useCudaGraph", kDefault},
    {"--inputIOFormats", "--io-type fp16"},
    {"--outputIOFormats", "--io-type fp16"},
    {"--memPoolSize", "--workspace MB"},
    {"--builderOptimizationLevel", "--optimization-level N"},
    {"--timingCacheFile", "--timing-cache FILE"},
    {"--versionCompatible", "--version-compatible"},
    {"--hardwareCompatibilityLevel", "--hardware-compatible"},
    {"--plugins", "--plugin FILE"},
    {"--staticPlugins", "--plugin FILE"},
    {"--dynamicPlugins", "--plugin FILE"},
    {"--profilingVerbosity", "--profiling-verbosity LEVEL"},
    {"--warmUp", "--warmup MILLISECONDS"},
    {"--infStreams", "--streams N"},
    {"--dumpProfile", "hone benchmark --profile"},
    {"--dumpLayerInfo", "hone inspect ENGINE"},
    {"--exportLayerInfo", "hone inspect ENGINE --json"},
    {"--exportTimes", kReport},
    {"--exportProfile", kReport},
    {"--loadInputs", "hone run ENGINE --inputs FILE"},
    {"--exportOutput", "hone run ENGINE --output FILE.npz"},
    {"--dumpOutput", "hone run ENGINE --output FILE.npz"},
    {"--noDataTransfers", kAbsent},
    {"--useSpinWait", kAbsent},
    {"--avgRuns", kAbsent},
    {"--separateProfileRun", kAbsent},
    {"--sparsity", kAbsent},
    {"--tacticSources", kAbsent},
    {"--useDLACore", kAbsent},
    {"--allowGPUFallback", kAbsent},
};

}  // namespace

std::optional<std::string> advice_on_trtexec_flags(const std::vector<std::string>& words) {
  std::vector<std::string> parts;
  for (const std::string_view word : words) {
    const auto* row =
        std::ranges::find(kCounterparts, word.substr(0, word.find('=')), &Counterpart::flag);
    if (row != std::end(kCounterparts))
      parts.push_back(fmt::format("for {}, write {}", row->flag, row->instead));
  }
  if (parts.empty()) return std::nullopt;
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace hone::cli
