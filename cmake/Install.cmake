# One layout serves a prefix and the wheel: bin, lib, include and share, all found from each other.
# Libraries that came from a conda environment are bundled, as it may be gone afterwards.

include(CMakePackageConfigHelpers)

set(bundles OFF)
if(EXISTS ${onnx_library_dir}/../conda-meta)
  set(bundles ON)
endif()
set(HONE_BUNDLED_ORT ${ORT_LIBRARY} CACHE FILEPATH "The ONNX Runtime that is installed with Hone")

function(install_target target folder run_path)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "${run_path}")
    install(TARGETS ${target} DESTINATION ${folder})
  endif()
endfunction()

install_target(hone_runtime lib "$ORIGIN")
install_target(hone lib "$ORIGIN")
install_target(hone_ep lib "$ORIGIN")
install_target(hone_cli bin "$ORIGIN/../lib")
install_target(hone_tensorrt lib/hone "$ORIGIN/..;${TensorRT_LIBRARY_DIR}")
foreach(module ort shapes gpu)
  install_target(hone_${module} lib/hone "$ORIGIN/..")
endforeach()
if(TARGET hone_cuda)
  # NVIDIA's wheels come first, then the libraries that it was built with.
  cmake_path(GET CuDNN_LIBRARY PARENT_PATH cudnn_dir)
  set(wheels "$ORIGIN/../../../nvidia")
  set(toolkit ${wheels}/cu13/lib)
  if(CUDAToolkit_VERSION_MAJOR EQUAL 12)
    set(toolkit ${wheels}/cublas/lib ${wheels}/cuda_nvrtc/lib ${wheels}/cuda_runtime/lib)
  endif()
  install_target(hone_cuda lib/hone
    "$ORIGIN/..;${toolkit};${wheels}/cudnn/lib;${CUDAToolkit_LIBRARY_DIR};${cudnn_dir}")
endif()

set(source ${PROJECT_SOURCE_DIR}/src/hone)
install(FILES ${source}/plugin.hpp DESTINATION include/hone)
foreach(layer base graph passes data runtime metrics timing verify precision report workflows)
  install(DIRECTORY ${source}/${layer} DESTINATION include/hone
          FILES_MATCHING PATTERN *.hpp REGEX "/(proto|propagation|record|records|rows).hpp$" EXCLUDE)
endforeach()

if(SKBUILD)
  install_target(hone_python . "$ORIGIN/lib")
  install(DIRECTORY ${source}/backends/tensorrt DESTINATION share/hone/source/hone/backends)
endif()
if(HONE_BUNDLED_LICENCES)
  install(DIRECTORY ${HONE_BUNDLED_LICENCES}/ DESTINATION share/hone/licences)
endif()

if(bundles)
  install(DIRECTORY ${onnx_library_dir}/../include/fmt ${onnx_library_dir}/../include/nlohmann
          DESTINATION include/hone/bundled)
  file(REAL_PATH ${HONE_BUNDLED_ORT} ort)
  install(PROGRAMS ${ort} DESTINATION lib RENAME libonnxruntime.so.1)
  # Each under the name that is asked for: a wheel cannot hold links.
  install(CODE "set(environment \"${onnx_library_dir}\")")
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES LIBRARIES "$<TARGET_FILE:hone_runtime>" RESOLVED_DEPENDENCIES_VAR needed
         CONFLICTING_DEPENDENCIES_PREFIX conflicts)
    foreach(path IN LISTS needed)
      cmake_path(GET path FILENAME name)
      if(EXISTS "${environment}/${name}")
        file(REAL_PATH "${environment}/${name}" real)
        file(INSTALL "${real}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib" TYPE PROGRAM RENAME "${name}")
      endif()
    endforeach()
  ]])
endif()

configure_package_config_file(cmake/honeConfig.cmake.in honeConfig.cmake
                              INSTALL_DESTINATION lib/cmake/hone)
write_basic_package_version_file(honeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/honeConfig.cmake ${PROJECT_BINARY_DIR}/honeConfigVersion.cmake
        DESTINATION lib/cmake/hone)
