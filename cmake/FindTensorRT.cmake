# Finds the headers of TensorRT 8.5 to 11 or of TensorRT for RTX, under TENSORRT_ROOT (a CMake or
# environment variable) or in the system's folders. The libraries are opened at run time, so they
# are optional here.
#
# Sets TensorRT_FOUND, TensorRT_INCLUDE_DIR and TensorRT_LIBRARY_DIR (empty if none was found).

if(DEFINED ENV{TENSORRT_ROOT})
  set(TENSORRT_ROOT $ENV{TENSORRT_ROOT} CACHE PATH "The TensorRT SDK" FORCE)
endif()

find_path(TensorRT_INCLUDE_DIR NvOnnxParser.h HINTS ${TENSORRT_ROOT} PATH_SUFFIXES include NO_CACHE)
find_path(TensorRT_LIBRARY_DIR
          NAMES libtensorrt_rtx.so.1 libnvinfer.so.11 libnvinfer.so.10 libnvinfer.so.8
          HINTS ${TENSORRT_ROOT} PATH_SUFFIXES lib lib64 NO_DEFAULT_PATH NO_CACHE)
if(NOT TensorRT_LIBRARY_DIR)
  set(TensorRT_LIBRARY_DIR "")
endif()
if(TENSORRT_ROOT AND NOT TensorRT_INCLUDE_DIR)
  message(FATAL_ERROR "TENSORRT_ROOT is ${TENSORRT_ROOT}, which has no include/NvOnnxParser.h")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(TensorRT REQUIRED_VARS TensorRT_INCLUDE_DIR)
