// What is the same on every system. The rest is in posix/ and windows/.

#include "hone/base/platform.hpp"

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace hone {

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool cpu_saturates_int8() {
#ifdef __x86_64__
  return !__builtin_cpu_supports("avx512vnni") && !__builtin_cpu_supports("avxvnni");
#else
  return false;
#endif
}

std::string system_error_text() { return std::generic_category().message(errno); }

}  // namespace hone
