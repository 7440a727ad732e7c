#include "hone/backends/cuda/launch.hpp"

namespace hone::cuda {

Stream::Replay record(Stream& stream, const std::function<void()>& work) {
  std::exception_ptr thrown;
  Stream::Replay replay = stream.capture([&] {
    try {
      work();
    } catch (...) {
      thrown = std::current_exception();
    }
    return !thrown;
  });
  if (thrown) std::rethrow_exception(thrown);
  if (!replay) throw failure("CUDA cannot record the engine as a graph", "pass --no-cuda-graph");
  return replay;
}

}  // namespace hone::cuda
