#include "hone/base/json.hpp"

#include <fmt/format.h>

#include "hone/base/error.hpp"

namespace hone {

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json new_document(std::string_view format, int version) {
  return {{"format", format}, {"version", version}};
}

Json parse_document(std::string_view text, std::string_view format, int version,
                    const std::string& source) {
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object() || json["format"] != format || !json["version"].is_number_integer()) {
    throw bad_input(fmt::format("'{}' is damaged or is no {} document", source, format),
                    "restore it, or make it again");
  }
  if (json["version"] > version) {
    throw bad_input(fmt::format("'{}' has format version {}, and this Hone reads up to {}", source,
                                json["version"].dump(), version),
                    "upgrade Hone");
  }
  return json;
}

const char* hone_version() { return HONE_VERSION; }

}  // namespace hone
