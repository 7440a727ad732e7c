// The instructions of compute capability 9.0 that a pipelined product needs. Shared memory is named
// by its 32-bit address.

#pragma once

struct alignas(64) TensorMap {
  u64 opaque[16];
};

DEVICE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

DEVICE void meet_threads(int count) { asm volatile("bar.sync 1, %0;" ::"r"(count) : "memory"); }
DEVICE void meet_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

struct Barrier {
  u32 address;

  DEVICE Barrier operator+(int offset) const { return {address + 8 * offset}; }
  DEVICE void start(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  // Lets the copy engine and the other blocks of the cluster see those that were started.
  DEVICE static void publish() {
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::
                     : "memory");
  }
  // At this barrier's place in the block with that rank in the cluster.
  DEVICE void arrive_in(int rank) const {
    asm volatile(
        "{ .reg .b32 r; mapa.shared::cluster.u32 r, %0, %1; "
        "mbarrier.arrive.shared::cluster.b64 _, [r]; }" ::"r"(address),
        "r"(rank)
        : "memory");
  }
  DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }
  DEVICE void expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // Until the last phase to end has this parity. A new barrier counts as past an odd one.
  DEVICE void wait(int parity) const {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; "
        "@!p bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// These two copy to the blocks in `mask`, or to this one if it is 0.
#define COPY_TENSOR(kind, place, ...)                                             \
  if (mask == 0) {                                                                \
    asm volatile("cp.async.bulk.tensor." kind                                     \
                 ".shared::cluster.global.mbarrier::complete_tx"                  \
                 "::bytes [%0], " place ";" ::"r"(target),                        \
                 "l"(&map), "r"(done.address), "h"(mask), __VA_ARGS__             \
                 : "memory");                                                     \
  } else {                                                                        \
    asm volatile("cp.async.bulk.tensor." kind                                     \
                 ".shared::cluster.global.mbarrier::complete_tx"                  \
                 "::bytes.multicast::cluster [%0], " place ", %3;" ::"r"(target), \
                 "l"(&map), "r"(done.address), "h"(mask), __VA_ARGS__             \
                 : "memory");                                                     \
  }

DEVICE void copy_rows(u32 target, const TensorMap& map, Barrier done, u16 mask, int byte,
                      int row){COPY_TENSOR("2d", "[%1, {%4, %5}], [%2]", "r"(byte), "r"(row))}

// One tap of each window, from the one with this corner on.
DEVICE void copy_windows(u32 target, const TensorMap& map, Barrier done, u16 mask, int byte,
                         int left, int top, int sample, u16 tap_x, u16 tap_y) {
  COPY_TENSOR("4d.im2col", "[%1, {%4, %5, %6, %7}], [%2], {%8, %9}", "r"(byte), "r"(left), "r"(top),
              "r"(sample), "h"(tap_x), "h"(tap_y))
}

// How wgmma is told of rows of `Span` bytes that the copy engine has swizzled.
template <int Span>
DEVICE u64 describe_rows(u32 address) {
  constexpr u64 kSwizzle = Span == 128 ? 1 : (Span == 64 ? 2 : 3);
  return kSwizzle << 62 | u64(8 * Span / 16) << 32 | 1 << 16 | (address & 0x3ffff) / 16;
}

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from reading a sum before the wait for it.
DEVICE void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }
DEVICE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
