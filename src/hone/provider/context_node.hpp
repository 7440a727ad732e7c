#pragma once

// EPContext nodes, which hold an engine or name the file that does.

#include "hone/provider/host.hpp"
#include "hone/provider/settings.hpp"
#include "hone/runtime/engine_file.hpp"

namespace hone::provider {

bool is_context_node(const Node& node);
/// Whether Hone wrote it.
bool is_own_context(const Node& node);

/// What an engine is bound to.
struct Machine {
  std::string device;
  std::string version;
};

/// The node's inputs and outputs are the manifest's, in its order. `model_path` may be empty.
Ort::Node write_context(const EngineFile& file, const std::string& name, const Settings& settings,
                        const Path& model_path);
/// Throws if it is damaged, or if its file is outside the model's folder.
EngineFile read_context(const Node& node, const Settings& settings, const Path& model_path);
/// Throws unless the node and its engine were made for this device, and for this version if given.
void check_machine(const Node& node, const Manifest& manifest, const Machine& here);

}  // namespace hone::provider
