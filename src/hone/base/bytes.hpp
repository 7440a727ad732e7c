#pragma once

#include <bit>
#include <cstring>
#include <string_view>

#include "hone/base/error.hpp"

namespace hone {

static_assert(std::endian::native == std::endian::little, "Hone's formats are little-endian");

/// The number at `offset`, which need not be aligned.
template <typename T>
T read_number(std::string_view bytes, size_t offset) {
  ensure(offset <= bytes.size() && sizeof(T) <= bytes.size() - offset, "read past the end");
  T value{};
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

/// The bytes of `value`, valid while it lives.
template <typename T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Returns the end of the copy. Before GCC 14.3, std::ranges::copy would take a byte at a time.
inline char* copy_bytes(std::string_view bytes, void* target) {
  char* first = static_cast<char*>(target);
  return first + bytes.copy(first, bytes.size());
}

constexpr size_t round_up(size_t size, size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

}  // namespace hone
