// FP32 on tensor cores. An FP32 number is the sum of two TF32 ones, to 22 of its 24 bits, so three
// TF32 products give FP32's accuracy. Tensor cores round their sums toward zero, which would add up
// along K, so those sums start from 0 every few steps and are added up outside.

#pragma once

// The high part is rounded to nearest unless that could overflow; tensor cores cut the low part
// themselves. That of an infinite number is 0.
template <int N>
DEVICE void split_tf32(u32 (&high)[N], u32 (&low)[N]) {
  UNROLL for (int i = 0; i < N; ++i) {
    const float x = bits_as<float>(high[i]);
    high[i] = (high[i] + (fabsf(x) < 3e38F ? 0x1000 : 0)) & 0xffffe000;
    low[i] = fabsf(x) < infinity() ? bits_as<u32>(x - bits_as<float>(high[i])) : 0;
  }
}
