#pragma once

// Finds the preprocessing that a model calls for, where the user has not named it.

#include <map>
#include <string>
#include <vector>

#include "hone/base/json.hpp"
#include "hone/data/preprocess/preprocess.hpp"
#include "hone/graph/model.hpp"

namespace hone {

/// The file of that name in the model's folder or, if that is called "onnx", in the one above.
std::optional<Path> file_beside(const Path& model, const char* name);

/// From the model's metadata, else from a preprocessor_config.json beside `path`, else ImageNet's
/// for a plain ImageNet classifier. The preset is empty if none of these tells.
Preprocess preprocess_of(const Model& model, const Path& path);

/// The same for an engine that has no record of its own.
Preprocess preprocess_of(const std::map<std::string, std::string>& metadata,
                         const std::vector<TensorSpec>& inputs,
                         const std::vector<TensorSpec>& outputs, const Path& path);

/// The user's options, with `found` for what they leave open. A preset that is given stands alone.
Preprocess completed(Preprocess given, const Preprocess& found, const Path& model);

/// The record in reports and manifests. Reading throws Json::exception if it is damaged.
Json to_json(const Preprocess& options);
Preprocess preprocess_from_json(const Json& json);

}  // namespace hone
