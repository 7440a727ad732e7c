# A project of its own: cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=HONES_PREFIX
cmake_minimum_required(VERSION 3.20)
project(run_engine LANGUAGES CXX)

find_package(hone REQUIRED)
add_executable(run_engine run_engine.cpp)
target_link_libraries(run_engine PRIVATE hone::hone)
