#pragma once

#include <onnxruntime_cxx_api.h>

#include <string>

namespace hone::ort {

/// The one copy of ONNX Runtime that this process uses.
struct Library {
  std::string version;
  int api_version = 0;
  Ort::Env env{nullptr};
};

/// Opens HONE_ORT_LIBRARY if it is set, else the copy that Hone was built with.
Library& library();

/// ONNX Runtime's message without its source positions and C++ signatures.
std::string plain_message(const Ort::Exception& error);

}  // namespace hone::ort
