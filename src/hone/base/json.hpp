#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace hone {

using Json = nlohmann::ordered_json;

/// Indented text. Bytes that are not UTF-8, as names in a model may hold, are replaced.
std::string to_text(const Json& json, int indent = 2);

/// The start of a document in one of our formats.
Json new_document(std::string_view format, int version);
/// Parses a document and checks that it is of `format` and no newer than `version`.
Json parse_document(std::string_view text, std::string_view format, int version,
                    const std::string& source);

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

const char* hone_version();

}  // namespace hone
