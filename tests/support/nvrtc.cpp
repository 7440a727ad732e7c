#include "support/nvrtc.hpp"

#include <gmock/gmock.h>

#include <set>

#include "hone/backends/cuda/libraries/nvrtc.hpp"

namespace hone::test {

void expect_to_compile(std::span<const compiler::Kernel> kernels,
                       [[maybe_unused]] int compute_capability) {
  ASSERT_FALSE(kernels.empty());
#ifdef HONE_HAS_NVRTC
  std::set<std::string> sources;
  for (const compiler::Kernel& kernel : kernels) {
    if (!sources.insert(kernel.source).second) continue;
    EXPECT_THAT(cuda::compile_kernel(kernel, compute_capability), testing::StartsWith("\177ELF"));
  }
#else
  GTEST_SKIP() << "built without the cuda module";
#endif
}

}  // namespace hone::test
