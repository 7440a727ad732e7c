#pragma once

#include "hone/data/samples.hpp"

namespace hone {

/// One sample for each line or row of the file `source`, or for each of the files in that folder.
std::shared_ptr<const Dataset> open_texts(const std::vector<Path>& files, const Path& source,
                                          const std::vector<TensorSpec>& inputs,
                                          const Preprocess& options);

/// One sample for each text, named by itself.
std::shared_ptr<const Dataset> open_texts(const std::vector<std::string>& texts,
                                          const std::vector<TensorSpec>& inputs,
                                          const Preprocess& options);

}  // namespace hone
