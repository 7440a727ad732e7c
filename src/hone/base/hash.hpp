#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace hone {

/// XXH3 with 128 bits. It finds damage and tells contents apart; it does not resist forgery.
class Hasher {
 public:
  Hasher();
  /// Adds one field. Field borders count: "ab", "c" differs from "a", "bc".
  Hasher& add(std::string_view bytes);
  std::string hex() const;

 private:
  std::unique_ptr<void, void (*)(void*)> state_;
};

/// The same 32 digits that `xxhsum -H128` prints for these bytes.
std::string hash_bytes(std::string_view bytes);

}  // namespace hone
