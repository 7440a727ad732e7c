// The names of kernels/common/hopper.cuh on the CPU, and wgmma. A TMA load lands at once and a
// wgmma runs only as it is waited for, so a stage that is filled again too soon shows.

#pragma once

// As the simulator writes it. Steps of 0 are for a load that is not in im2col mode.
struct alignas(8) TensorMap {
  const char* first;
  i64 sizes[5], strides[4];
  int span, rows[4];
  int lower[2], upper[2], steps[2];
  char unused[4];
};

inline bool is_elected() { return threadIdx.x % 32 == 0; }
inline void sync_named_barrier(int count) {
  static Meeting meeting;
  meet(meeting, count);
}
inline int uniform(int x) { return x; }
inline int warp_number() { return threadIdx.x / 32; }

inline u32 __shfl_sync(u32, u32 word, int from, int width) {
  u32 result = 0;
  exchange(&word, [&](auto of) { result = *of(threadIdx.x % 32 / width * width + from % width); });
  return result;
}
inline int atomicAdd(int* target, int x) { return (*target += x) - x; }
inline void sync_cluster() {
  static Meeting meeting;
  meet(meeting, together * block_size);
}
template <int Count>
void give_registers() {}
template <int Count>
void take_registers() {}
inline void prefetch_map(const TensorMap&) {}
inline void fence_proxy_async() {}
template <class T>
void pin(T&) {}

struct MBarrier {
  struct State {
    u8 arrivals, missing, phase;
    int bytes;
  };

  u32 address;

  MBarrier operator+(int offset) const { return {address + 8 * offset}; }
  State& state() const { return *reinterpret_cast<State*>(host.shared + address); }
  void start(int arrivals) const { state() = {u8(arrivals), u8(arrivals), 0, 0}; }
  static void publish() {}
  void change(int arrivals, int bytes) const {
    State& own = state();
    if (own.missing < arrivals) __builtin_trap();
    own.missing -= arrivals, own.bytes += bytes, ++events;
    if (own.missing == 0 && own.bytes == 0) own.missing = own.arrivals, own.phase ^= 1;
  }
  void arrive() const { change(1, 0); }
  void expect(int bytes) const { change(1, bytes); }
  void wait(int parity) const {
    while (state().phase == parity) yield();
  }
  void wait_for_cluster(int parity) const { wait(parity); }
  void send(int rank, u32 place, const u32 (&words)[4]) const {
    char* const own = host.shared;
    host.shared = shared_of(rank);
    memcpy(host.shared + place, words, sizeof words);
    change(0, -int(sizeof words));
    host.shared = own;
  }
};

inline u32 swizzle(u32 address, int span) { return address ^ address / 128 % (span / 16) * 16; }

// One row of a box, with zeros for what lies outside the tensor.
inline void load_row(u32 target, const TensorMap& map, const int (&at)[5]) {
  bool inside = true;
  const char* source = map.first;
  for (int i = 1; i < 5; ++i) {
    inside &= at[i] >= 0 && at[i] < map.sizes[i];
    source += at[i] * map.strides[i - 1];
  }
  for (int byte = 0; byte < map.span; byte += 16) {
    char* const place = host.shared + swizzle(target + byte, map.span);
    inside&& at[0] + byte < map.sizes[0] ? memcpy(place, source + at[0] + byte, 16)
                                         : memset(place, 0, 16);
  }
}

inline void load_box(u32 target, const TensorMap& map, MBarrier done, const int (&corner)[5]) {
  if (target % 128 != 0) __builtin_trap();
  const int rows = map.rows[0] * map.rows[1] * map.rows[2] * map.rows[3];
  for (int row = 0; row < rows; ++row) {
    int at[5] = {corner[0]};
    for (int i = 0, rest = row; i < 4; rest /= map.rows[i++])
      at[i + 1] = corner[i + 1] + rest % map.rows[i];
    load_row(target + row * map.span, map, at);
  }
  done.change(0, -rows * map.span);
}

inline void tma_load_5d(u32 target, const TensorMap& map, MBarrier done, int byte, int last) {
  load_box(target, map, done, {byte, 0, 0, 0, last});
}
inline void tma_load_4d(u32 target, const TensorMap& map, MBarrier done, int byte, int row,
                        int line, int sample) {
  load_box(target, map, done, {byte, row, line, sample});
}
inline void tma_load_2d(u32 target, const TensorMap& map, MBarrier done, int byte, int row) {
  load_box(target, map, done, {byte, row});
}
inline void tma_load_im2col(u32 target, const TensorMap& map, MBarrier done, int byte, int left,
                            int top, int sample, u16 tap_x, u16 tap_y) {
  for (int i = 0; i < map.rows[0]; ++i) {
    load_row(target + i * map.span, map, {byte, left + tap_x, top + tap_y, sample});
    if ((left += map.steps[0]) < map.sizes[1] + map.upper[0]) continue;
    left = map.lower[0];
    if ((top += map.steps[1]) >= map.sizes[2] + map.upper[1]) top = map.lower[1], ++sample;
  }
  done.change(0, -map.rows[0] * map.span);
}

// What the text of an instruction says.
struct Instruction {
  explicit Instruction(const char* text) {
    char type[8];
    sscanf(strstr(text, "m64n"), "m64n%dk%d.%*3s.%7[a-z0-9]", &columns, &depth, type);
    kind = type[0];
    transposed = strstr(text, "p, 1, 1, 1;") != nullptr;
    for (int bits = 0; bits < 1 << 16 && depth >= 16; ++bits)
      values[bits] = depth == 16 ? host.widen(kind == 'b', bits)
                                 : (kind == 's' ? i8(bits) : host.widen_fp8(bits));
  }

  int columns, depth;
  char kind;
  bool transposed;
  float values[1 << 16];
};

// One thread's share of a wgmma: two rows, 8 apart.
struct Product {
  const Instruction* instruction;
  void* sums;
  u64 left, right;  // descriptors; `left` is 0 for rows that were in registers
  u32 rows[2][8];
  int add;
  unsigned group;
};
static Product products[1024][64];
static unsigned product_counts[1024], product_groups[1024];

#pragma GCC push_options
#pragma GCC optimize("O2")
// The 32 bytes along K of an operand's row, in the layouts of the PTX manual.
inline void read_operand(u32 (&words)[8], u64 descriptor, int row, bool transposed) {
  const u32 start = (descriptor & 0x3fff) * 16, leading = (descriptor >> 16 & 0x3fff) * 16;
  const u32 stride = (descriptor >> 32 & 0x3fff) * 16;
  const int mode = descriptor >> 62, span = mode == 0 ? 16 : 256 >> mode, mask = span / 16 - 1;
  for (int k = 0; k < 16; k += transposed ? 1 : 8) {
    const u32 address =
        start + (transposed
                     ? 2 * row / span * leading + 2 * row % span + k / 8 * stride + k % 8 * span
                     : row / 8 * stride + row % 8 * span + k / 8 * (mode == 0 ? leading : 16));
    memcpy(reinterpret_cast<u16*>(words) + k, host.shared + (address ^ (address / 128 & mask) * 16),
           transposed ? 2 : 16);
  }
}

inline void decode(float (&values)[32], const u32 (&words)[8], const Instruction& how) {
  for (int k = 0; k < how.depth; ++k) {
    const u32 tf32 = words[k % 8] & 0xffffe000;
    if (how.depth == 8) memcpy(values + k, &tf32, 4);
    if (how.depth == 16) values[k] = how.values[reinterpret_cast<const u16*>(words)[k]];
    if (how.depth == 32) values[k] = how.values[reinterpret_cast<const u8*>(words)[k]];
  }
}

inline void execute(Product& product) {
  const Instruction& how = *product.instruction;
  const int lane = threadIdx.x % 32;
  float rows[2][32], column[32];
  for (int r = 0; r < 2; ++r) {
    if (product.left != 0)
      read_operand(product.rows[r], product.left, threadIdx.x / 32 % 4 * 16 + lane / 4 + 8 * r,
                   false);
    decode(rows[r], product.rows[r], how);
  }
  for (int i = 0; i < how.columns / 4; ++i) {
    u32 words[8];
    read_operand(words, product.right, i / 2 * 8 + lane % 4 * 2 + i % 2, how.transposed);
    decode(column, words, how);
    for (int r = 0; r < 2; ++r) {
      float sum = 0;
      for (int k = 0; k < how.depth; ++k) sum += rows[r][k] * column[k];
      const int place = i / 2 * 4 + 2 * r + i % 2;
      int& whole = static_cast<int*>(product.sums)[place];
      float& real = static_cast<float*>(product.sums)[place];
      if (how.kind == 's')
        whole = (product.add != 0 ? whole : 0) + int(sum);
      else
        real = (product.add != 0 ? real : 0) + sum;
    }
  }
}
#pragma GCC pop_options

inline Product& issue(const Instruction& how, void* sums, u64 left, u64 right, int add) {
  if (product_counts[threadIdx.x] == 64) {
    execute(products[threadIdx.x][0]);
    memmove(products[threadIdx.x], products[threadIdx.x] + 1,
            --product_counts[threadIdx.x] * sizeof(Product));
  }
  return products[threadIdx.x][product_counts[threadIdx.x]++] = {
             &how, sums, left, right, {}, add, product_groups[threadIdx.x]};
}
inline void issue(const Instruction& how, void* sums, const u32 (&left)[4], u64 right, int add) {
  Product& product = issue(how, sums, u64(0), right, add);
  exchange(left, [&](auto of) {
    for (int i = 0; i < 16; ++i)
      product.rows[i / 8][i % 8] = of(threadIdx.x % 32 / 4 * 4 + i % 4)[i / 8 + i % 8 / 4 * 2];
  });
}

inline void wgmma_fence() {}
inline void wgmma_commit() { ++product_groups[threadIdx.x]; }
template <int Pending>
void wgmma_wait() {
  unsigned& count = product_counts[threadIdx.x];
  unsigned kept = 0;
  for (unsigned i = 0; i < count; ++i) {
    Product& product = products[threadIdx.x][i];
    if (product.group + Pending >= product_groups[threadIdx.x])
      products[threadIdx.x][kept++] = product;
    else
      execute(product);
  }
  count = kept;
  __syncwarp();
}

// The one assembly statement in a generated kernel is the wgmma of write_instruction().
#define asm
#define volatile(...)                         \
  static const Instruction how(#__VA_ARGS__); \
  issue(how, d, x, w, add)
