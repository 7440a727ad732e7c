find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_library(idle_provider MODULE support/idle_provider.cpp)
target_include_directories(idle_provider SYSTEM PRIVATE ${ORT_INCLUDE_DIR})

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
add_dependencies(hone_tests hone_cli idle_provider)
gtest_discover_tests(hone_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# This suite comes with the onnx package, and reports a skip without it.
find_program(HONE_PYTHON python python3 HINTS ${PROJECT_SOURCE_DIR}/.deps/python/bin)
add_test(NAME OnnxNodeTests
         COMMAND ${HONE_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/onnx_node_tests.py $<TARGET_FILE:hone_cli>)
set_tests_properties(OnnxNodeTests PROPERTIES SKIP_RETURN_CODE 77 COST 100)
