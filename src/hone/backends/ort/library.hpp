#pragma once

#include <onnxruntime_cxx_api.h>

#include <memory>
#include <string>

namespace hone::ort {

/// The one copy of ONNX Runtime that this process uses.
struct Library {
  std::string version;
  int api_version = 0;
  /// Whether it is that of a program which has Hone as its provider.
  bool hosts = false;
};

/// The host's if there is one, else HONE_ORT_LIBRARY, else the copy that is installed with Hone or
/// that it was built with.
const Library& library();
/// A host's is held only as long as it is used, so that the host can end it.
std::shared_ptr<Ort::Env> shared_environment();

/// ONNX Runtime's message without its source positions and C++ signatures.
std::string plain_message(const Ort::Exception& error);

}  // namespace hone::ort
