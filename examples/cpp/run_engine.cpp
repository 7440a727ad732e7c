// Runs an engine on the inputs in a file, and prints the first value of each output.
//
//     run_engine model.engine inputs.npz

#include <iostream>

#include "hone/base/convert.hpp"
#include "hone/data/samples.hpp"
#include "hone/runtime/engine_file.hpp"
#include "hone/runtime/session.hpp"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: run_engine ENGINE INPUTS\n";
    return 2;
  }
  try {
    const hone::EngineFile file = hone::read_engine(argv[1]);
    const auto backend = hone::open_backend({.name = file.backend()});
    hone::Session session(hone::load_engine(file, *backend));
    const hone::TensorMap inputs = hone::read_run(argv[2], session.engine().info().inputs);
    for (const auto& [name, tensor] : session.run(inputs)) {
      std::cout << name << " " << hone::to_string(tensor.shape());
      if (tensor.size() > 0) std::cout << " " << hone::to_floats(tensor)[0];
      std::cout << "\n";
    }
  } catch (const hone::Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
