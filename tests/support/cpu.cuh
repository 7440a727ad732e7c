// The names of kernels/common/gpu.cuh on the CPU. The threads of a block take turns as fibers,
// and hand over wherever a GPU's threads would meet.

#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#define DEVICE inline
#define KERNEL(...) void run(const Arguments a)
#define CLUSTER_KERNEL KERNEL
#define UNROLL
#define KEEP_LOOP
#define UNROLL_BY_4
#define __shared__ static

struct half {
  unsigned short bits;
};
struct bfloat {
  unsigned short bits;
};

struct fp8 {
  unsigned char bits;
};

struct Place {
  unsigned x;
};
static Place threadIdx, blockIdx, gridDim;

// The simulator's own conversions, and its block of shared memory.
struct Host {
  float (*widen)(bool brain, unsigned short bits);
  unsigned short (*narrow)(bool brain, float value);
  float (*widen_fp8)(unsigned char bits);
  unsigned char (*narrow_fp8)(float value);
  char* shared;
  unsigned long shared_bytes;
};
static Host host;

inline float widen(half x) { return host.widen(false, x.bits); }
inline float widen(bfloat x) { return host.widen(true, x.bits); }
inline unsigned narrow_pair(half, float low, float high) {
  return host.narrow(false, low) | unsigned(host.narrow(false, high)) << 16;
}
inline unsigned narrow_pair(bfloat, float low, float high) {
  return host.narrow(true, low) | unsigned(host.narrow(true, high)) << 16;
}
inline float widen(fp8 x) { return host.widen_fp8(x.bits); }
inline unsigned halves_of_fp8(unsigned short pair) {
  return narrow_pair(half(), host.widen_fp8(pair), host.widen_fp8(pair >> 8));
}
inline unsigned narrow_pair(fp8, float low, float high) {
  return host.narrow_fp8(low) | host.narrow_fp8(high) << 8;
}
inline unsigned narrow_pair(signed char, float low, float high) {
  const auto code = [](float x) { return isnan(x) ? 0 : int(rintf(fminf(fmaxf(x, -128), 127))); };
  return code(low) & 255 | (code(high) & 255) << 8;
}
inline int dot_of_bytes(unsigned x, unsigned y, int sum) {
  for (int i = 0; i < 32; i += 8)
    sum += static_cast<signed char>(x >> i) * static_cast<signed char>(y >> i);
  return sum;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  unsigned word = 0;
  for (int i = 0; i < 4; ++i) {
    const unsigned byte = choice >> 4 * i & 7;
    word |= ((byte < 4 ? low : high) >> byte % 4 * 8 & 255) << 8 * i;
  }
  return word;
}
template <class T>
unsigned larger_pair(T, unsigned x, unsigned y) {
  const auto larger = [](unsigned short a, unsigned short b) {
    return widen(T{a}) > widen(T{b}) || isnan(widen(T{a})) ? a : b;
  };
  return larger(x, y) | unsigned(larger(x >> 16, y >> 16)) << 16;
}
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline void load_once(unsigned (&words)[4], const void* source, bool wanted) {
  for (int i = 0; i < 4; ++i) words[i] = wanted ? static_cast<const unsigned*>(source)[i] : 0;
}
inline void touch(float) {}
inline float computed_here(float x) { return x; }
inline void launch_dependents() {}
inline void atomicAdd(unsigned* target, unsigned x) { *target += x; }
inline float quick_exp2(float x) { return exp2f(x); }
inline float rough_tanh(float x) { return tanhf(x); }
inline float quick_reciprocal(float x) { return 1 / x; }
template <class T>
T rsqrt(T x) {
  return 1 / sqrt(x);
}
template <class T>
T atomicCAS(T* target, T old, T next) {
  const T seen = *target;
  if (seen == old) *target = next;
  return seen;
}
inline void follow() {}
inline void prefetch_range(const void*, unsigned) {}
inline void prefetch(const char*, unsigned long long) {}
inline void prefetch_line(const void*) {}
inline char* shared_memory() { return host.shared; }
inline unsigned shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - host.shared;
}
// Where only one CTA of a cluster collects, they run one after another in the same shared memory,
// so the last finds what the others have left for it.
static int missing_bytes;
inline void open_mailbox(void*, int bytes) { missing_bytes += bytes; }
inline void send_to(int, unsigned place, unsigned, const unsigned (&words)[4]) {
  memcpy(host.shared + place, words, sizeof words);
  missing_bytes -= sizeof words;
}
inline void cluster_arrive() {}
inline void cluster_wait() {}

struct Meeting {
  unsigned waiting, round;
};
struct Copy {
  void* target;
  const void* source;
  unsigned group;
};
struct Fiber {
  jmp_buf place;
  bool started, done;
  const void* offer;
  Copy copies[256];
  unsigned copy_count, group;
  char stack[1 << 17];
};
static jmp_buf scheduler;
static unsigned block_size;
// CTAs that wait for each other run `together`, each in shared memory of its own. These point to
// the state of the one that is running.
static unsigned together;
static Fiber all_fibers[4096], *fibers;
static Meeting all_barriers[8][33], *warp_barriers;
static char* all_shared;
inline char* shared_of(unsigned rank) { return all_shared + rank * host.shared_bytes; }
inline void switch_to(unsigned block) {
  blockIdx.x = block;
  fibers = all_fibers + block % together * block_size;
  warp_barriers = all_barriers[block % together];
  host.shared = shared_of(block % together);
}
// Counts whatever may let a waiting thread go on.
static unsigned events;

// Unlike swapcontext(), this makes no system call.
inline void yield() {
  if (_setjmp(fibers[threadIdx.x].place) == 0) _longjmp(scheduler, 1);
}
inline void meet(Meeting& barrier, unsigned count) {
  const unsigned round = barrier.round;
  ++events;
  if (++barrier.waiting == count) barrier = {0, round + 1};
  while (barrier.round == round) yield();
}
inline void await_mailbox(void*) {
  while (missing_bytes != 0) yield();
}
inline void __syncthreads() { meet(warp_barriers[32], block_size); }
inline void __syncwarp() { meet(warp_barriers[threadIdx.x / 32], 32); }

// Each thread of a warp offers something, and `read` may look at what a lane offered.
template <class T, class Read>
void exchange(const T* offer, Read read) {
  fibers[threadIdx.x].offer = offer;
  __syncwarp();
  read([](int lane) { return static_cast<const T*>(fibers[threadIdx.x / 32 * 32 + lane].offer); });
  __syncwarp();
}

inline unsigned shuffle_word(unsigned word, int distance) {
  unsigned result = 0;
  exchange(&word, [&](auto of) { result = *of(threadIdx.x % 32 ^ distance); });
  return result;
}

inline unsigned lanes_where(bool x) {
  unsigned bits = 0;
  exchange(&x, [&](auto of) {
    for (int lane = 0; lane < 32; ++lane) bits |= unsigned(*of(lane)) << lane;
  });
  return bits;
}

// A copy lands as late as it may, so a missing wait shows.
inline void cp_async(void* target, const void* source, bool wanted) {
  Fiber& self = fibers[threadIdx.x];
  memset(target, 0xff, 16);
  self.copies[self.copy_count++] = {target, wanted ? source : nullptr, self.group};
}
inline void cp_async_commit() { ++fibers[threadIdx.x].group; }
template <int Pending>
void cp_async_wait() {
  Fiber& self = fibers[threadIdx.x];
  unsigned kept = 0;
  for (unsigned i = 0; i < self.copy_count; ++i) {
    const Copy copy = self.copies[i];
    if (copy.group + Pending >= self.group) {
      self.copies[kept++] = copy;
    } else {
      copy.source ? memcpy(copy.target, copy.source, 16) : memset(copy.target, 0, 16);
    }
  }
  self.copy_count = kept;
}

// The layouts of these two are those of the PTX manual.
template <bool Transposed>
void ldmatrix(unsigned (&m)[4], const void* row) {
  const int lane = threadIdx.x % 32;
  exchange(static_cast<const unsigned short*>(row), [&](auto of) {
    for (int i = 0; i < 4; ++i) {
      const auto at = [&](int column) {
        return Transposed ? of(8 * i + column)[lane / 4] : of(8 * i + lane / 4)[column];
      };
      m[i] = at(lane % 4 * 2) | unsigned(at(lane % 4 * 2 + 1)) << 16;
    }
  });
}

template <class T, class Sum>
void mma(T, Sum (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  constexpr int kInWord = 4 / sizeof(T);
  const int lane = threadIdx.x % 32;
  const unsigned words[] = {a[0], a[1], a[2], a[3], b0, b1};
  Sum elements[6 * kInWord];
  for (int i = 0; i < 6 * kInWord; ++i) {
    if constexpr (__is_class(T)) {
      elements[i] = widen(reinterpret_cast<const T*>(words)[i]);
    } else if constexpr (sizeof(T) == 4) {
      const unsigned tf32 = words[i] & 0xffffe000;
      memcpy(&elements[i], &tf32, sizeof tf32);
    } else {
      elements[i] = reinterpret_cast<const T*>(words)[i];
    }
  }
  exchange(elements, [&](auto of) {
    for (int i = 0; i < 4; ++i) {
      for (int word = 0; word < 8; ++word) {
        const Sum* row = of(lane / 4 * 4 + word % 4) + (i / 2 + word / 4 * 2) * kInWord;
        const Sum* column = of((lane % 4 * 2 + i % 2) * 4 + word % 4) + (4 + word / 4) * kInWord;
        for (int k = 0; k < kInWord; ++k) c[i] += row[k] * column[k];
      }
    }
  });
}

static void (*current_kernel)(const void*);
static const void* current_arguments;

// A fiber serves its thread in one block after another.
static void run_fiber() {
  for (;; yield()) {
    current_kernel(current_arguments);
    fibers[threadIdx.x].done = true;
    ++events;
  }
}

static void resume(Fiber& fiber) {
  if (_setjmp(scheduler) != 0) return;
  if (fiber.started) _longjmp(fiber.place, 1);
  fiber.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
  makecontext(&context, run_fiber, 0);
  setcontext(&context);
}

// A warp runs as far as it can before the next one starts, so a missing barrier shows. Returns
// whether any thread had not ended.
static bool advance_block() {
  bool busy = false;
  for (unsigned warp = 0; warp < block_size / 32; ++warp) {
    for (unsigned round = ~warp_barriers[warp].round; round != warp_barriers[warp].round;) {
      round = warp_barriers[warp].round;
      for (threadIdx.x = 32 * warp; threadIdx.x < 32 * warp + 32; ++threadIdx.x) {
        if (fibers[threadIdx.x].done) continue;
        busy = true;
        resume(fibers[threadIdx.x]);
      }
    }
  }
  return busy;
}

// With `ctas` of 0, no thread waits for another.
extern "C" void launch(void (*kernel)(const void*), const void* arguments, unsigned blocks,
                       unsigned threads, unsigned ctas, const Host* given) {
  host = *given, all_shared = host.shared, together = ctas > 0 ? ctas : 1;
  current_kernel = kernel, current_arguments = arguments, block_size = threads, gridDim.x = blocks;
  for (unsigned first = 0; first < blocks; first += together) {
    switch_to(first);
    for (threadIdx.x = 0; ctas == 0 && threadIdx.x < threads; ++threadIdx.x) kernel(arguments);
    for (unsigned i = 0; i < ctas * threads; ++i) all_fibers[i].done = all_fibers[i].copy_count = 0;
    for (bool busy = ctas > 0; busy;) {
      busy = false;
      const unsigned before = events;
      for (unsigned rank = 0; rank < ctas; ++rank) {
        switch_to(first + rank);
        busy |= advance_block();
      }
      if (busy && events == before) __builtin_trap();  // a deadlock
    }
  }
}
