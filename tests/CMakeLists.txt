find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_library(idle_provider MODULE support/idle_provider.cpp)
target_include_directories(idle_provider SYSTEM PRIVATE ${ORT_INCLUDE_DIR})
add_library(fake_nvml MODULE support/fake_nvml.cpp)
add_library(mock_gpu MODULE support/mock_gpu.cpp)
target_link_libraries(mock_gpu PRIVATE hone_runtime)
add_library(test_plugin MODULE support/test_plugin.cpp)
target_include_directories(test_plugin PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(CUDAToolkit_FOUND)
  target_link_libraries(test_plugin PRIVATE CUDA::cudart_static)
  target_compile_definitions(test_plugin PRIVATE HONE_HAS_CUDA)
endif()
if(TensorRT_FOUND)
  add_library(tensorrt_plugin MODULE support/tensorrt_plugin.cpp)
  target_include_directories(tensorrt_plugin SYSTEM PRIVATE ${TensorRT_INCLUDE_DIR})
  target_link_libraries(tensorrt_plugin PRIVATE CUDA::cudart_static)
endif()
# An unpacked TensorRT SDK in small.
set(fake_sdk ${CMAKE_CURRENT_BINARY_DIR}/fake_sdk)
add_library(fake_builder MODULE support/fake_builder.cpp)
add_library(fake_resource MODULE support/fake_builder.cpp)
set_target_properties(fake_builder fake_resource PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${fake_sdk})
set_target_properties(fake_resource PROPERTIES OUTPUT_NAME nvinfer_builder_resource SUFFIX .so.0.1
                      LINK_OPTIONS LINKER:-soname,do_not_link EXPORT_COMPILE_COMMANDS OFF)
add_executable(provider_host support/provider_host.cpp)
target_include_directories(provider_host SYSTEM PRIVATE ${ORT_INCLUDE_DIR})
target_compile_definitions(provider_host PRIVATE ORT_API_MANUAL_INIT)
target_link_libraries(provider_host PRIVATE ${CMAKE_DL_LIBS})

add_library(test_support OBJECT support/support.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC hone_cuda_compiler GTest::gmock_main)
target_compile_definitions(test_support PUBLIC HONE_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
# Optimising the tests would take longer than running them.
target_compile_options(test_support PUBLIC -O0)

# A test that needs a GPU says so in its name, and gets the label gpu.
set(needs_gpu *OnTheGpu*:*OnCuda*:*OnTensorRt/*:CudaEngine.*:*/cuda:*/ort_cuda:*/tensorrt:*/gpu
    GeluPlugin.ItsKernel*:Recording.*)
string(JOIN : needs_gpu ${needs_gpu})
function(add_tests_of target)
  set(how DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
  gtest_discover_tests(${target} ${how} TEST_FILTER -${needs_gpu})
  gtest_discover_tests(${target} ${how} TEST_FILTER ${needs_gpu} PROPERTIES LABELS gpu)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp backends/*/*_test.cpp)
add_executable(hone_tests ${sources} support/simulator.cpp support/simulated_model.cpp
               support/simulated_steps.cpp support/nvrtc.cpp
               ${PROJECT_SOURCE_DIR}/src/hone/provider/pool.cpp
               ${PROJECT_SOURCE_DIR}/src/hone/backends/tensorrt/reorder.cpp
               ${PROJECT_SOURCE_DIR}/src/hone/backends/tensorrt/resources.cpp)
set_source_files_properties(backends/tensorrt_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS HONE_FAKE_SDK="${fake_sdk}")
target_link_options(hone_tests PRIVATE LINKER:--enable-new-dtags LINKER:-rpath,${fake_sdk})
target_link_libraries(hone_tests PRIVATE test_support rapidcheck ONNX::onnx_proto protobuf::libprotobuf)
target_compile_definitions(hone_tests PRIVATE HONE_CXX="${CMAKE_CXX_COMPILER}")
if(TARGET hone_cuda)
  target_sources(hone_tests PRIVATE ${PROJECT_SOURCE_DIR}/src/hone/backends/cuda/libraries/nvrtc.cpp)
  target_link_libraries(hone_tests PRIVATE CUDA::nvrtc)
  target_compile_definitions(hone_tests PRIVATE HONE_HAS_NVRTC)

  # The oldest NVRTC that Hone supports compiles the kernels too, where scripts/test has installed it.
  set(old ${PROJECT_SOURCE_DIR}/.deps/nvrtc12/nvidia/cuda_nvrtc/lib)
  if(EXISTS ${old}/libnvrtc.so.12)
    add_executable(hone_nvrtc12_tests $<TARGET_OBJECTS:hone_tests>)
    target_link_libraries(hone_nvrtc12_tests PRIVATE test_support rapidcheck ONNX::onnx_proto
                          protobuf::libprotobuf ${old}/libnvrtc.so.12)
    add_test(NAME OldestNvrtc COMMAND hone_nvrtc12_tests
             --gtest_filter=*HopperKernels.Compile*:*Excitations.CompileWithNvrtc/In*:StepForm.Compiles*)
    set_tests_properties(OldestNvrtc PROPERTIES COST 100
                         ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${old})
  endif()

  # These choose what tuning would, and so need the inside of the module.
  add_executable(hone_plan_tests backends/cuda/exec/plan_test.cpp
                 backends/cuda/exec/recording_test.cpp $<TARGET_OBJECTS:hone_cuda>)
  target_link_libraries(hone_plan_tests PRIVATE test_support $<TARGET_PROPERTY:hone_cuda,LINK_LIBRARIES>)
  add_tests_of(hone_plan_tests)
endif()
target_precompile_headers(hone_tests PRIVATE <gmock/gmock.h> <fmt/format.h> <nlohmann/json.hpp> <filesystem>)
add_dependencies(hone_tests hone_cli idle_provider fake_builder fake_resource fake_nvml test_plugin)
add_tests_of(hone_tests)

# The parsers are compiled once more, with the sanitizers; the rest comes from the library.
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
include(CheckLinkerFlag)
check_linker_flag(CXX "${sanitizers}" HONE_HAS_SANITIZERS)
if(HONE_HAS_SANITIZERS)
  set(parsers base/shape base/tensor base/text backends/cuda/tuning_cache data/arrays
      data/formats/calibration_cache data/formats/calibration_table data/formats/image
      data/formats/npy data/formats/table data/labels/box_labels data/labels/label_table
      data/labels/labels data/labels/name_index timing/sensors/jetson runtime/engine_file
      runtime/findings runtime/manifest runtime/tensorrt_plan runtime/profile_request)
  list(TRANSFORM parsers REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/hone/\\0.cpp")
  add_library(checked_parsers OBJECT ${parsers})
  set_target_properties(checked_parsers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(checked_parsers SYSTEM PRIVATE ${FLATBUFFERS_INCLUDE_DIR} ${BOOST_INCLUDE_DIR})
  target_link_libraries(checked_parsers PUBLIC hone libjpeg-turbo::turbojpeg PNG::PNG libzip::zip)
  target_compile_options(checked_parsers PUBLIC -O0 -g1 -D_GLIBCXX_ASSERTIONS ${sanitizers})
  add_executable(hone_fuzz end_to_end/fuzz.cpp)
  target_link_libraries(hone_fuzz PRIVATE checked_parsers)
  target_link_options(hone_fuzz PRIVATE ${sanitizers})
  target_compile_definitions(hone_fuzz PRIVATE HONE_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
  add_test(NAME Fuzz COMMAND hone_fuzz)
endif()

# Most machines that build Hone have a CUDA toolkit, and would not notice that it had become a need.
add_test(NAME ConfiguresWithoutCuda
         COMMAND ${CMAKE_COMMAND} --fresh -S ${PROJECT_SOURCE_DIR} -B without_cuda -G ${CMAKE_GENERATOR}
                 -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}"
                 -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DHONE_GPU=OFF)

# These need Python packages, and report a skip without them.
find_program(HONE_PYTHON python python3 HINTS ${PROJECT_SOURCE_DIR}/.deps/python/bin)
function(python_test name module)
  add_test(NAME ${name} COMMAND ${HONE_PYTHON} -m ${module} $<TARGET_FILE:hone_cli> ${ARGN}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
python_test(Structure structure)
python_test(OnnxNodeTests end_to_end.onnx_node_tests)
python_test(ReportSchema report.schema)
python_test(TritonExport workflows.triton_export)
python_test(TritonServer workflows.triton_server)
python_test(PythonModule python.module)
python_test(RealFiles end_to_end.real_files)
python_test(Generate workflows.generate)
python_test(TaskLabels metrics.labels_and_samples)
python_test(TextsAndSounds end_to_end.texts_and_sounds)
foreach(release 1.23.2 1.24.4 1.32.0)
  python_test(StockOnnxRuntime/${release} precision.stock_onnxruntime)
  set_tests_properties(StockOnnxRuntime/${release} PROPERTIES ENVIRONMENT
    PYTHONPATH=${PROJECT_SOURCE_DIR}/.deps/onnxruntime/${release})
endforeach()
python_test(Examples end_to_end.examples)
set_tests_properties(Examples PROPERTIES ENVIRONMENT HONE_TEST_CMAKE=${CMAKE_COMMAND})
set_tests_properties(OnnxNodeTests PROPERTIES COST 100)

# The provider, in each release that scripts/test has installed and on each kind of device.
function(provider_test name module place)
  python_test(${name} ${module} ${place})
  set_tests_properties(${name} PROPERTIES COST 50)
  if(place MATCHES "cuda|tensorrt")
    set_tests_properties(${name} PROPERTIES LABELS gpu)
  endif()
endfunction()
provider_test(Provider/cuda provider.sessions cuda)
provider_test(Provider/tensorrt provider.sessions tensorrt)
provider_test(ProviderBesideTorch/cuda provider.beside_torch cuda)
provider_test(ProviderBesideTorch/tensorrt provider.beside_torch tensorrt)
# These read how much of the whole GPU's memory is free.
set_tests_properties(ProviderBesideTorch/cuda ProviderBesideTorch/tensorrt PROPERTIES RUN_SERIAL ON)
provider_test(ProviderBesideCuda provider.beside_cuda cuda)
provider_test(ProviderNodeTests/ort provider.node_tests ort)
provider_test(ProviderNodeTests/cuda provider.node_tests cuda)
foreach(release 1.23.2 1.24.4 1.32.0)
  foreach(place ort mock)
    provider_test(Provider/${place}/${release} provider.sessions ${place})
    set_tests_properties(Provider/${place}/${release} PROPERTIES ENVIRONMENT
      "HONE_TEST_ORT_VERSION=${release};PYTHONPATH=${PROJECT_SOURCE_DIR}/.deps/onnxruntime/${release}")
  endforeach()
endforeach()
