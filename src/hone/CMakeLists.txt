# Two libraries, so that a change to the upper one leaves the back ends' modules alone:
# hone_runtime loads and runs engines, and hone makes and checks them. docs/internals has the layers.

function(sources_of result)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${found} PARENT_SCOPE)
endfunction()

function(precompile_common_headers target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <filesystem> <functional> <map> <set> <unordered_map> <unordered_set> <variant>
    <fmt/format.h> <fmt/ranges.h> <nlohmann/json.hpp>)
endfunction()

function(hone_library name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
  # The modules and the vendors' libraries stay loaded, so it must outlast the provider.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
  precompile_common_headers(${name})
endfunction()

sources_of(sources base graph passes data runtime)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/os/posix/")
else()
  list(FILTER sources EXCLUDE REGEX "/os/windows/")
endif()
hone_library(hone_runtime ${sources})
target_include_directories(hone_runtime PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_include_directories(hone_runtime SYSTEM PRIVATE
  ${XXHASH_INCLUDE_DIR} ${FLATBUFFERS_INCLUDE_DIR} ${SNDFILE_INCLUDE_DIR} ${SOXR_INCLUDE_DIR})
target_link_libraries(hone_runtime
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf libjpeg-turbo::turbojpeg PNG::PNG
          libzip::zip ${XXHASH_LIBRARY} ${SNDFILE_LIBRARY} ${SOXR_LIBRARY} ${CMAKE_DL_LIBS})
target_compile_definitions(hone_runtime PRIVATE HONE_VERSION="${PROJECT_VERSION}")

sources_of(sources metrics timing verify precision report workflows)
hone_library(hone ${sources})
add_library(hone::hone ALIAS hone)
target_link_libraries(hone PUBLIC hone_runtime)

# The loops over whole tensors gain several times from the vectoriser.
set_source_files_properties(
  base/convert.cpp data/preprocess/resize.cpp metrics/statistics.cpp precision/quantize/weights.cpp
  PROPERTIES COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3;-fno-trapping-math>"
             SKIP_PRECOMPILE_HEADERS ON)

# The libraries carry these files, each as a string to include.
foreach(path data/preprocess/run_tokenizer.py report/render/page.css workflows/export/triton_model.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  file(CONFIGURE OUTPUT made/hone/${path}.inc CONTENT "R\"text(@text@)text\"\n" @ONLY)
endforeach()
set(made_folder ${CMAKE_CURRENT_BINARY_DIR}/made)
set_source_files_properties(
  data/preprocess/tokenizer.cpp report/render/html.cpp workflows/export/triton.cpp
  PROPERTIES INCLUDE_DIRECTORIES ${made_folder})

add_subdirectory(backends)
add_subdirectory(provider)

sources_of(sources cli)
add_executable(hone_cli ${sources})
set_target_properties(hone_cli PROPERTIES OUTPUT_NAME hone)
target_link_libraries(hone_cli PRIVATE hone CLI11::CLI11)
add_dependencies(hone_cli hone_modules)

if(HONE_PYTHON_MODULE)
  add_subdirectory(python)
endif()
