if(CUDAToolkit_NVCC_EXECUTABLE)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "Compiles the examples")
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90-real CACHE STRING "GPUs of the examples")
  enable_language(CUDA)
  set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "")  # nvcc does not take the project's
  add_library(gelu_plugin MODULE gelu/gelu.cpp gelu/kernel.cu)
  set_target_properties(gelu_plugin PROPERTIES CUDA_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
  # Care for denormal numbers would double the cost of a division and of an exponential.
  target_compile_options(gelu_plugin PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--ftz=true>)
  target_include_directories(gelu_plugin PRIVATE ${PROJECT_SOURCE_DIR}/src)
else()
  message(STATUS "Hone: no nvcc, so the GELU plugin is NOT compiled")
endif()

add_executable(run_engine cpp/run_engine.cpp)
target_link_libraries(run_engine PRIVATE hone::hone)
