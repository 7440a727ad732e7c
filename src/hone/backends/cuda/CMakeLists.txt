# The compiler, from a graph to kernel text and a memory plan. It builds and is tested with no CUDA.
sources_of(sources sizes rewrite ir lower passes codegen kernels buckets)
add_library(hone_cuda_compiler STATIC ${sources} tuning_cache.cpp)
target_link_libraries(hone_cuda_compiler PUBLIC hone)
precompile_common_headers(hone_cuda_compiler)

# It carries the text of the kernels' headers, which NVRTC compiles at run time.
file(GLOB kernel_headers CONFIGURE_DEPENDS kernels/*/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_headers})
foreach(path ${kernel_headers})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND kernel_texts "{\"${name}\", R\"cuda(${text})cuda\"},\n")
endforeach()
configure_file(kernels/text.hpp.in ${made_folder}/hone/backends/cuda/kernels/text.hpp @ONLY)
set_source_files_properties(ir/program.cpp PROPERTIES INCLUDE_DIRECTORIES ${made_folder})

hone_module(shapes shapes_module.cpp)
target_link_libraries(hone_shapes PRIVATE hone_cuda_compiler)

if(NOT CuDNN_FOUND OR CUDAToolkit_VERSION VERSION_LESS 12.6)
  message(STATUS "Hone: no CUDA 12.6 or newer with cuDNN 9, so the cuda module is NOT compiled")
  return()
endif()
sources_of(sources libraries tune exec)
hone_module(cuda backend.cpp ${sources})
target_include_directories(hone_cuda SYSTEM PRIVATE ${CuDNN_INCLUDE_DIR} ${CuDNN_FRONTEND_DIR})
target_link_libraries(hone_cuda PRIVATE hone_cuda_compiler ${CuDNN_LIBRARY} CUDA::cublasLt
                      CUDA::nvrtc CUDA::cudart ${CMAKE_DL_LIBS})
# Optimising the front end takes minutes, and it runs only while plans are made.
set_source_files_properties(libraries/cudnn.cpp PROPERTIES COMPILE_OPTIONS -O0)
