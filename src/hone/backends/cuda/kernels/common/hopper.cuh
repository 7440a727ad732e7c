// Hopper's TMA, mbarrier and wgmma instructions. Shared memory is named by its 32-bit address.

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

DEVICE void sync_named_barrier(int count) {
  asm volatile("bar.sync 1, %0;" ::"r"(count) : "memory");
}

DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Tells the compiler that all threads of a warp have the same, and so do not diverge on it.
DEVICE int uniform(int x) { return __shfl_sync(~0U, x, 0); }
DEVICE int warp_number() { return uniform(threadIdx.x / 32); }

// These set a warpgroup's registers for each thread. The second waits until so many are free.
template <int Count>
DEVICE void give_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

struct MBarrier {
  u32 address;

  DEVICE MBarrier operator+(int offset) const { return {address + 8 * offset}; }
  DEVICE void start(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  // Makes the barriers that were initialised visible to the TMA.
  DEVICE static void publish() {
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::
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
  // The same, for what other CTAs have sent.
  DEVICE void wait_for_cluster(int parity) const {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%0], %1; "
        "@!p bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
  // Stores 16 bytes in the CTA of this rank, and counts them at its copy of the barrier.
  DEVICE void send(int rank, u32 place, const u32 (&words)[4]) const {
    send_to(rank, place, address, words);
  }
};

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define TMA_LOAD(kind, place, ...)                                                 \
  asm volatile("cp.async.bulk.tensor." kind                                        \
               ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], " place \
               ";" ::"r"(target),                                                  \
               "l"(&map), "r"(done.address), __VA_ARGS__                           \
               : "memory")

DEVICE void tma_load_2d(u32 target, const TensorMap& map, MBarrier done, int byte, int row) {
  TMA_LOAD("2d", "[%1, {%3, %4}], [%2]", "r"(byte), "r"(row));
}

DEVICE void tma_load_4d(u32 target, const TensorMap& map, MBarrier done, int byte, int row,
                        int line, int sample) {
  TMA_LOAD("4d", "[%1, {%3, %4, %5, %6}], [%2]", "r"(byte), "r"(row), "r"(line), "r"(sample));
}

// From the start of the three axes in the middle.
DEVICE void tma_load_5d(u32 target, const TensorMap& map, MBarrier done, int byte, int last) {
  TMA_LOAD("5d", "[%1, {%3, %4, %4, %4, %5}], [%2]", "r"(byte), "r"(0), "r"(last));
}

// One tap of each window, from the one with this corner on.
DEVICE void tma_load_im2col(u32 target, const TensorMap& map, MBarrier done, int byte, int left,
                            int top, int sample, u16 tap_x, u16 tap_y) {
  TMA_LOAD("4d.im2col", "[%1, {%3, %4, %5, %6}], [%2], {%7, %8}", "r"(byte), "r"(left), "r"(top),
           "r"(sample), "h"(tap_x), "h"(tap_y));
}

// Makes what this thread has stored in shared memory visible to wgmma.
DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of these registers across a wgmma's start or end.
DEVICE void pin(int& x) { asm volatile("" : "+r"(x)::"memory"); }
DEVICE void pin(u32& x) { asm volatile("" : "+r"(x)::"memory"); }
DEVICE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
template <class T, int N>
DEVICE void pin(T (&all)[N]) {
  UNROLL for (int i = 0; i < N; ++i) pin(all[i]);
}
