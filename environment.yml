# Everything that Hone needs besides a C++20 compiler. scripts/setup installs it into .deps/env.
name: hone
channels:
  - conda-forge
dependencies:
  - ccache ==4.14
  - cli11 ==2.7.2
  - cmake ==4.4.4
  - flatbuffers ==25.12.19
  - fmt ==12.2.0
  - gmock ==1.17.0
  - gtest ==1.17.0
  - libboost-headers ==1.91.0
  - libjpeg-turbo ==3.2.0
  - libonnx ==1.22.0
  - libpng ==1.6.59
  - libprotobuf ==7.35.1
  - libsndfile ==1.2.2
  - libzip ==1.12.1
  - ninja ==1.13.2
  - nlohmann_json ==3.12.0
  - onnxruntime-cpp ==1.24.2 *cpu
  - rapidcheck ==2023.4.13
  - soxr ==0.1.3
  - xxhash ==0.8.3
  - zlib ==1.3.2
