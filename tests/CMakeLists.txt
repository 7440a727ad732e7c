find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_library(idle_provider MODULE support/idle_provider.cpp)
target_include_directories(idle_provider SYSTEM PRIVATE ${ORT_INCLUDE_DIR})
add_library(fake_nvml MODULE support/fake_nvml.cpp)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(hone_tests ${sources} support/support.cpp support/simulator.cpp)
target_include_directories(hone_tests PRIVATE .)
target_link_libraries(hone_tests PRIVATE hone GTest::gmock_main rapidcheck
                      ONNX::onnx_proto protobuf::libprotobuf)
target_compile_definitions(hone_tests PRIVATE HONE_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}"
                                              HONE_CXX="${CMAKE_CXX_COMPILER}")
if(TARGET hone_cuda)
  target_sources(hone_tests PRIVATE ${PROJECT_SOURCE_DIR}/src/hone/backends/cuda/nvrtc.cpp)
  target_link_libraries(hone_tests PRIVATE CUDA::nvrtc)
  target_compile_definitions(hone_tests PRIVATE HONE_HAS_NVRTC)
endif()
# Optimising the tests would take longer than running them.
target_compile_options(hone_tests PRIVATE -O0)
target_precompile_headers(hone_tests PRIVATE <gmock/gmock.h> <fmt/format.h> <nlohmann/json.hpp> <filesystem>)
add_dependencies(hone_tests hone_cli idle_provider fake_nvml)
gtest_discover_tests(hone_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# These need Python packages, and report a skip without them.
find_program(HONE_PYTHON python python3 HINTS ${PROJECT_SOURCE_DIR}/.deps/python/bin)
function(python_test name file)
  add_test(NAME ${name}
           COMMAND ${HONE_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/${file} $<TARGET_FILE:hone_cli>)
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
python_test(OnnxNodeTests onnx_node_tests.py)
python_test(ReportSchema report_schema.py)
python_test(TritonExport triton_export.py)
set_tests_properties(OnnxNodeTests PROPERTIES COST 100)
