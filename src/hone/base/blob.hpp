#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace hone {

/// Read-only bytes that keep their owner alive: a string, a mapped file, a vendor's buffer.
/// Copies share the bytes.
class Blob {
 public:
  Blob() = default;
  Blob(std::shared_ptr<const void> owner, const void* data, size_t size)
      : owner_(std::move(owner)), data_(static_cast<const char*>(data)), size_(size) {}
  explicit Blob(std::string bytes) {
    auto owned = std::make_shared<const std::string>(std::move(bytes));
    *this = Blob(owned, owned->data(), owned->size());
  }

  const char* data() const { return data_; }
  size_t size() const { return size_; }
  std::string_view view() const { return {data_, size_}; }
  /// The caller has checked that the range lies inside.
  Blob slice(size_t offset, size_t size) const { return {owner_, data_ + offset, size}; }

 private:
  std::shared_ptr<const void> owner_;
  const char* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace hone
