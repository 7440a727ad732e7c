add_custom_target(hone_modules)

# A module is a folder here, built to lib/hone/NAME.so, where the library looks for it.
function(hone_module name)
  add_library(hone_${name} MODULE ${ARGN})
  set_target_properties(hone_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/hone)
  target_link_libraries(hone_${name} PRIVATE hone_runtime)
  target_link_options(hone_${name} PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
  add_dependencies(hone_modules hone_${name})
endfunction()

sources_of(sources ort)
hone_module(ort ${sources})
target_include_directories(hone_ort SYSTEM PRIVATE ${ORT_INCLUDE_DIR})
target_compile_definitions(hone_ort PRIVATE ORT_API_MANUAL_INIT HONE_ORT_PATH="${ORT_LIBRARY}")

if(CUDAToolkit_FOUND)
  sources_of(sources gpu)
  hone_module(gpu ${sources})
  target_link_libraries(hone_gpu PRIVATE CUDA::cudart_static)
else()
  message(STATUS "Hone: no CUDA toolkit, so the GPU modules are NOT compiled")
endif()

add_subdirectory(cuda)

if(TensorRT_FOUND)
  message(STATUS "Hone: compiling the TensorRT module against ${TensorRT_INCLUDE_DIR}")
  sources_of(sources tensorrt)
  hone_module(tensorrt ${sources})
  target_include_directories(hone_tensorrt SYSTEM PRIVATE
                             ${TensorRT_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(hone_tensorrt PRIVATE HONE_TENSORRT_DIR="${TensorRT_LIBRARY_DIR}")
  # The builder's resources are found by it.
  set_target_properties(hone_tensorrt PROPERTIES BUILD_RPATH "${TensorRT_LIBRARY_DIR}")
  target_link_libraries(hone_tensorrt PRIVATE ${CMAKE_DL_LIBS})
  # What one family deprecates is the only way in another.
  target_compile_options(hone_tensorrt PRIVATE -Wno-deprecated-declarations)
else()
  message(STATUS "Hone: no TensorRT SDK, so the TensorRT module is NOT compiled (set TENSORRT_ROOT)")
endif()
