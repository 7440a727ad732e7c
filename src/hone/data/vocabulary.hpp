#pragma once

#include <string>
#include <vector>

#include "hone/base/os/platform.hpp"
#include "hone/graph/model.hpp"

namespace hone {

/// The text of each of a model's symbols or tokens. CTC's blank has none.
using Vocabulary = std::vector<std::string>;

/// From PaddleOCR's list in the model's metadata, else from a vocab.json or tokenizer.json beside
/// `path`. Empty if none tells.
Vocabulary find_vocabulary(const Model& model, const Path& path);

/// A symbol that the vocabulary lacks is shown by its number.
std::string spelled(const std::vector<int64_t>& symbols, const Vocabulary& vocabulary);

}  // namespace hone
