#pragma once

// Texts as tokens. The tokenizers library has no interface but Python's, so it runs in a child.

#include <vector>

#include "hone/data/preprocess/preprocess.hpp"

namespace hone {

struct Encoding {
  std::vector<int64_t> ids;
  std::vector<int64_t> types;
  std::vector<int64_t> mask;
};

bool is_text_name(const Path& path);

/// The lines or a table's rows of the files, or with `whole` each file as one text. They are cut
/// and padded to `lengths`.
std::vector<Encoding> encode_texts(const std::vector<Path>& files, bool whole,
                                   const Preprocess& options, Lengths lengths);

}  // namespace hone
