#pragma once

#include <map>
#include <string>

#include "hone/graph/model.hpp"

namespace hone {

/// Real names by the made-up ones.
using NameMap = std::map<std::string, std::string, std::less<>>;

/// Renames every node, inner tensor and weight, and drops the producer and the metadata. The
/// inputs and outputs stay as they are, with what a caller must know of them. Names look like
/// "n12_3fa9c1"; the ending is the same for the same model, and tells one model's from another's.
NameMap anonymize(Model& model);

/// Whether the text holds a made-up name. Back ends join them, and add to them.
bool has_anonymous_name(std::string_view text);
/// The text with the real names, as far as the map has them.
std::string restore_names(std::string_view text, const NameMap& names);

}  // namespace hone
