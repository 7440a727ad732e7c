// Stands in for libnvinfer, and under an odd soname for its builder's resource.

#include <dlfcn.h>

extern "C" bool finds_resource() {
  return dlopen("libnvinfer_builder_resource.so.0.1", RTLD_NOW) != nullptr;
}
