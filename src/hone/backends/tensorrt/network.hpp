#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hone/backends/tensorrt/library.hpp"
#include "hone/base/os/file.hpp"

namespace hone::tensorrt {

/// A model as TensorRT's parser read it.
class Network {
 public:
  explicit Network(Model model);

  /// In the form that the parser was given.
  const Model& model() const { return model_; }
  bool parsed() const { return parsed_; }
  /// What the parser objected to. Empty if it named no node.
  std::vector<UnsupportedNode> refusals() const;
  nvinfer1::IBuilder& builder() const { return *builder_; }
  nvinfer1::INetworkDefinition& definition() const { return *definition_; }

 private:
  Model model_;
  std::map<const Node*, std::string> gaps_;
  // The network points into these until it is built.
  std::optional<std::string> bytes_;
  std::optional<TemporaryFolder> folder_;
  std::unique_ptr<nvinfer1::IBuilder> builder_;
  std::unique_ptr<nvinfer1::INetworkDefinition> definition_;
  std::unique_ptr<nvonnxparser::IParser> parser_;
  bool parsed_ = false;
};

/// TensorRT takes only integers as an input that decides a shape, so one of floats becomes INT64.
std::unique_ptr<Network> parse_network(const Model& model);

}  // namespace hone::tensorrt
