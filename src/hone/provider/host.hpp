#pragma once

// The border with the program that has loaded the provider.

#include <onnxruntime_cxx_api.h>

#include <functional>

namespace hone::provider {

inline constexpr const char* kName = "HoneExecutionProvider";
inline constexpr uint32_t kNvidia = 0x10DE;

/// Takes the newest API that both sides know. Returns an error if there is none.
OrtStatus* adopt_host(const OrtApiBase& base) noexcept;
/// 23 or 24.
uint32_t api_version();

/// Runs `work` with Hone's log going to `logger`, or nowhere if it is null. Returns what it throws.
OrtStatus* guarded(const OrtLogger* logger, const std::function<void()>& work) noexcept;
/// The same where no status can be returned: a failure is logged.
void quietly(const OrtLogger* logger, const std::function<void()>& work) noexcept;

}  // namespace hone::provider
