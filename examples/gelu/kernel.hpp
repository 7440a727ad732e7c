#pragma once

#include "hone/plugin.hpp"

/// Queues y = GELU(x) on the cudaStream_t.
hone::plugin::Problem queue_gelu(const hone::plugin::Tensor& x, const hone::plugin::Tensor& y,
                                 bool tanh, void* stream);
