// What only a GPU can do. The tests give the same names a meaning on the CPU.

#define DEVICE __device__ __forceinline__
// Whoever compiles a kernel defines its name.
#define KERNEL(...)                                         \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) \
      KERNEL_NAME(const __grid_constant__ Arguments a)
// The same for one whose CTAs run in clusters, which takes compute capability 9.0.
#define CLUSTER_KERNEL(ctas, ...)                                                        \
  extern "C" __global__ void __cluster_dims__(ctas, 1, 1) __launch_bounds__(__VA_ARGS__) \
      KERNEL_NAME(const __grid_constant__ Arguments a)
#define UNROLL _Pragma("unroll")
#define KEEP_LOOP _Pragma("unroll 1")
#define UNROLL_BY_4 _Pragma("unroll 4")

struct half {
  unsigned short bits;
};
struct bfloat {
  unsigned short bits;
};

struct fp8 {
  unsigned char bits;
};

DEVICE float widen(half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
DEVICE float widen(bfloat x) { return __uint_as_float(unsigned(x.bits) << 16); }

DEVICE unsigned halves_of_fp8(unsigned short pair) {
  unsigned halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
}
DEVICE float widen(fp8 x) {
  return widen(half{static_cast<unsigned short>(halves_of_fp8(x.bits))});
}

// Two floats, rounded, as one word; `low` comes first in memory.
DEVICE unsigned narrow_pair(half, float low, float high) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
DEVICE unsigned narrow_pair(bfloat, float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
// In 8 bits they saturate.
DEVICE unsigned narrow_pair(fp8, float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE unsigned narrow_pair(signed char, float low, float high) {
  unsigned word;
  asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;"
      : "=r"(word)
      : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
  return word;
}

DEVICE float larger(float x, float y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}
DEVICE float smaller(float x, float y) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

DEVICE unsigned larger_pair(half, unsigned x, unsigned y) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  return x;
}
DEVICE unsigned larger_pair(bfloat, unsigned x, unsigned y) {
  asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  return x;
}

// The sum of four products of signed bytes, and `sum`.
DEVICE int dot_of_bytes(unsigned x, unsigned y, int sum) { return __dp4a(int(x), int(y), sum); }

// Good to about 2 units in the last place.
DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Good to 11 bits, which is enough for a result in 8.
DEVICE float rough_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Programmatic dependent launch: lets the next kernel start, and waits for the results of the one
// before. Under a plain launch it does nothing. No pointer may be __restrict__, or its loads could
// be moved in front of this.
DEVICE void follow() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#endif
}

// Only lets the next kernel start.
DEVICE void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Starts to bring memory that later kernels will read into the L2 cache. `size` is a multiple
// of 16.
DEVICE void prefetch_range(const void* first, unsigned size) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(size));
#endif
}

// The same, shared among the grid's CTAs.
DEVICE void prefetch(const char* first, unsigned long long size) {
#if __CUDA_ARCH__ >= 900
  constexpr unsigned kPiece = 1 << 14;
  if (threadIdx.x != 0) return;
  for (auto at = 1ULL * blockIdx.x * kPiece; at < size; at += 1ULL * gridDim.x * kPiece)
    prefetch_range(first + at, size - at < kPiece ? unsigned(size - at) : kPiece);
#endif
}

// The same of the cache line that has this byte.
DEVICE void prefetch_line(const void* place) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(place));
}

// Loads 16 bytes that no kernel writes and nothing reads again, or zeros if they are not wanted.
// The load stays where it is written.
DEVICE void load_once(unsigned (&words)[4], const void* source, bool wanted) {
  words[0] = words[1] = words[2] = words[3] = 0;
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; "
      "@p ld.global.nc.L1::no_allocate.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
      : "l"(source), "r"(int(wanted)));
}

// Has `x` computed, and so its loads done, for nothing. No arithmetic gives these bits.
DEVICE void touch(float x) {
  if (__float_as_uint(x) == 0xffc0dead) __nanosleep(0);
}

// `x`, which the compiler may then not compute any later than here.
DEVICE float computed_here(float x) {
  asm volatile("" : "+f"(x));
  return x;
}

DEVICE unsigned shuffle_word(unsigned word, int distance) {
  return __shfl_xor_sync(~0U, word, distance);
}

// A bit for each thread of the warp.
DEVICE unsigned lanes_where(bool x) { return __ballot_sync(~0U, x); }

DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}

DEVICE unsigned shared_address(const void* pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
}

// The barrier of a cluster. Every warp must arrive, even one that then ends without waiting.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// A mailbox is an mbarrier that counts the bytes which a cluster sends to one CTA's shared memory.
DEVICE void open_mailbox(void* mailbox, int bytes) {
  asm volatile(
      "mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1; "
      "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(mailbox)),
      "r"(bytes)
      : "memory");
}
// `place` and `mailbox` are in this CTA, and stand for the same in that of `rank`.
DEVICE void send_to(int rank, unsigned place, unsigned mailbox, const unsigned (&words)[4]) {
  asm volatile(
      "{ .reg .u32 p, m; mapa.shared::cluster.u32 p, %0, %2; mapa.shared::cluster.u32 m, %1, %2; "
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [p], {%3, %4, %5, %6}, "
      "[m]; }" ::"r"(place),
      "r"(mailbox), "r"(rank), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
      : "memory");
}
DEVICE void await_mailbox(void* mailbox) {
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%0], 0; "
      "@!p bra again; }" ::"r"(shared_address(mailbox))
      : "memory");
}

// Starts a copy of 16 bytes to shared memory, or of zeros if they are not wanted.
DEVICE void cp_async(void* target, const void* source, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(source), "r"(wanted ? 16 : 0)
               : "memory");
}
DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Four 8x8 matrices of 16-bit elements. Thread 8i + r names row r of matrix i.
template <bool Transposed>
DEVICE void ldmatrix(unsigned (&m)[4], const void* row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row)));
  }
}

// c (16x8) += a (16 rows of 32 bytes) b (8 columns of 32 bytes), spread over a warp.
#define MMA(type, Sum, sum, instruction)                                                \
  DEVICE void mma(type, Sum(&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { \
    asm("mma.sync.aligned." instruction                                                 \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"              \
        : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3])                                    \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                \
  }
MMA(half, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
MMA(bfloat, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
MMA(float, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
MMA(fp8, float, "+f", "m16n8k32.row.col.f32.e4m3.e4m3.f32")
MMA(signed char, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
