#pragma once

// Texts as tokens. The tokenizers library has no interface but Python's, so it runs in a child.

#include <string>
#include <vector>

#include "hone/data/preprocess/preprocess.hpp"

namespace hone {

struct Encoding {
  std::vector<int64_t> ids;
  std::vector<int64_t> types;
  std::vector<int64_t> mask;
};

bool is_text_name(const Path& path);

/// The lines or a table's rows of the files, or with `whole` each file as one text. They are padded
/// to `lengths`, and where the options allow it cut to those and to the model's own limit.
std::vector<Encoding> encode_files(const std::vector<Path>& files, bool whole,
                                   const Preprocess& options, Lengths lengths);
std::vector<Encoding> encode_texts(const std::vector<std::string>& texts, const Preprocess& options,
                                   Lengths lengths);
/// Without the special tokens.
std::vector<std::string> decode_tokens(const std::vector<std::vector<int64_t>>& rows,
                                       const Preprocess& options);

}  // namespace hone
