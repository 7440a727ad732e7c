list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX REQUIRED)
find_package(libjpeg-turbo REQUIRED)
find_package(PNG REQUIRED)
find_package(libzip REQUIRED)
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_path(BOOST_INCLUDE_DIR boost/token_functions.hpp REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
find_path(SNDFILE_INCLUDE_DIR sndfile.h REQUIRED)
find_library(SNDFILE_LIBRARY sndfile REQUIRED)
find_path(SOXR_INCLUDE_DIR soxr.h REQUIRED)
find_library(SOXR_LIBRARY soxr REQUIRED)

# ONNX Runtime is never linked: its symbols are versioned per release, so the module opens it.
find_path(ORT_INCLUDE_DIR onnxruntime_cxx_api.h
          PATH_SUFFIXES onnxruntime/core/session onnxruntime REQUIRED)
find_library(ORT_LIBRARY onnxruntime REQUIRED)

# Conda's libraries need the newer libstdc++ that lies beside them.
get_target_property(onnx_library ONNX::onnx LOCATION)
cmake_path(GET onnx_library PARENT_PATH onnx_library_dir)
link_directories(${onnx_library_dir})

if(HONE_GPU)
  find_package(CUDAToolkit QUIET)
endif()
if(CUDAToolkit_FOUND)
  find_package(TensorRT QUIET)
  find_package(CuDNN QUIET)
endif()
