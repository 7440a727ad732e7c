#pragma once

#include <cuda_runtime_api.h>

#include "hone/runtime/device.hpp"

namespace hone {

/// Whether launch_row_copies() takes it: it moves whole words.
bool suits_row_kernel(const RowCopy& copy);
/// Stream::copy_rows on a GPU, with one launch for dozens of copies.
void launch_row_copies(cudaStream_t stream, std::span<const RowCopy> copies);

}  // namespace hone
