#pragma once

#include <string>
#include <string_view>

#include "hone/base/error.hpp"
#include "hone/base/text.hpp"

namespace hone {

/// One row of a table that spells an enumeration. A value's first row is its usual name.
template <typename T>
struct Named {
  std::string_view name;
  T value;
};

template <typename T, size_t N>
std::string name_of(const Named<T> (&table)[N], T value) {
  for (const auto& row : table) {
    if (row.value == value) return std::string(row.name);
  }
  return "unknown";
}

template <typename T, size_t N>
T parse_name(const Named<T> (&table)[N], std::string_view name, const std::string& what) {
  std::string choices;
  for (const auto& row : table) {
    if (row.name == lowercase(name)) return row.value;
    choices.append(choices.empty() ? "" : ", ").append(row.name);
  }
  throw bad_input("unknown " + what + " '" + std::string(name) + "'", "use one of: " + choices);
}

}  // namespace hone
