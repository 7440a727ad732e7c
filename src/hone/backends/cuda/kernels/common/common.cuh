// What generated kernels are made of. A thread handles L elements at once, its lanes.

using i8 = signed char;
using i16 = short;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

#define EACH_LANE UNROLL for (int l = 0; l < L; ++l)
#define LANES(type, name, ...) \
  type name[L];                \
  EACH_LANE name[l] = __VA_ARGS__
#define STORE_LANES(target, ...) store_pack<L>(target, [&](int l) { return __VA_ARGS__; })

template <class To, class From>
DEVICE To bits_as(const From& from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

DEVICE float infinity() { return bits_as<float>(0x7f800000); }
DEVICE float not_a_number() { return bits_as<float>(0x7fc00000); }

// Whether floats become this type two at a time. For i8 that rounds and saturates.
template <class T>
constexpr bool kComesInPairs = false;
template <>
inline constexpr bool kComesInPairs<half> = true;
template <>
inline constexpr bool kComesInPairs<bfloat> = true;
template <>
inline constexpr bool kComesInPairs<fp8> = true;
template <>
inline constexpr bool kComesInPairs<i8> = true;

template <class T>
DEVICE T widen(T x) {
  return x;
}
template <class T, class Wide>
DEVICE T narrow(Wide x) {
  if constexpr (kComesInPairs<T> && sizeof(Wide) > sizeof(T)) {
    return bits_as<T>(narrow_pair(T(), x, 0));
  } else {
    return x;
  }
}
template <class T>
DEVICE float rounded(float x) {
  return widen(narrow<T>(x));
}

// Neighbouring elements, held two to a unit so that they move in one access.
template <class T, int N>
struct alignas(sizeof(T) * N > 16 ? 16 : sizeof(T) * N) Pack {
  static constexpr bool kPaired = kComesInPairs<T> && N > 1;
  template <int PairBytes, class = void>
  struct Unit {
    using Type = T;
  };
  template <class Void>
  struct Unit<2, Void> {
    using Type = u16;
  };
  template <class Void>
  struct Unit<4, Void> {
    using Type = u32;
  };

  DEVICE auto operator[](int l) const {
    if constexpr (kPaired) {
      return widen(bits_as<T>(u32(units[l / 2]) >> (l % 2 * 8 * sizeof(T))));
    } else {
      return widen(units[l]);
    }
  }

  typename Unit<kPaired ? 2 * sizeof(T) : 0>::Type units[kPaired ? N / 2 : N];
};

template <int N, class T>
DEVICE Pack<T, N> load_pack(const T* source, bool wanted = true) {
  Pack<T, N> pack{};
  if (wanted) pack = *reinterpret_cast<const Pack<T, N>*>(source);
  return pack;
}

template <class T, int N, class Lane>
DEVICE Pack<T, N> pack_of(Lane lane) {
  Pack<T, N> pack;
  if constexpr (!Pack<T, N>::kPaired) {
    UNROLL for (int l = 0; l < N; ++l) pack.units[l] = narrow<T>(lane(l));
  } else if constexpr (sizeof(lane(0)) == 1) {
    UNROLL for (int l = 0; l < N; l += 2) pack.units[l / 2] = u8(lane(l)) | u8(lane(l + 1)) << 8;
  } else {
    UNROLL for (int l = 0; l < N; l += 2) pack.units[l / 2] =
        narrow_pair(T(), lane(l), lane(l + 1));
  }
  return pack;
}

template <int N, class T, class Lane>
DEVICE void store_pack(T* target, Lane lane) {
  *reinterpret_cast<Pack<T, N>*>(target) = pack_of<T, N>(lane);
}

// Stores results as they are or, where Out is 8-bit, quantized with the output scale `gain(l)`.
template <class Out, class T, int N, class Gain>
DEVICE void store_results(Out* target, const Pack<T, N>& results, Gain gain) {
  if constexpr (sizeof(Out) == sizeof(T)) {
    *reinterpret_cast<Pack<T, N>*>(target) = results;
  } else {
    store_pack<N>(target, [&](int l) { return results[l] * gain(l); });
  }
}

template <class T>
DEVICE auto load(const T* source, bool wanted = true) {
  return load_pack<1>(source, wanted)[0];
}
template <class T, class Wide>
DEVICE void store(T* target, Wide x) {
  *target = narrow<T>(x);
}

// Replaces *target with change(*target), whatever other threads do to it or to its neighbours.
template <class T, class Change>
DEVICE void update(T* target, Change change) {
  const auto attempt = [&](auto* word, int shift) {
    using Word = decltype(+*word);
    const Word mask = Word(~u64(0) >> (64 - 8 * sizeof(T))) << shift;
    for (Word seen = *word, old = ~seen; seen != old;) {
      old = seen;
      const T next = narrow<T>(change(widen(bits_as<T>(old >> shift))));
      seen = atomicCAS(word, old, (old & ~mask) | bits_as<Word>(next) << shift);
    }
  };
  if constexpr (sizeof(T) == 8) {
    attempt(reinterpret_cast<u64*>(target), 0);
  } else {
    attempt(reinterpret_cast<u32*>(u64(target) & ~u64(3)), int(u64(target) & 3) * 8);
  }
}

// Where the 16 bytes at `offset` lie in shared memory, if its rows of `Span` bytes are swizzled as
// the TMA does it. A column of 8 rows then falls into different banks.
template <int Span>
DEVICE u32 swizzled(u32 offset) {
  return offset ^ (offset / 128 % (Span / 16) * 16);
}

// The item that this thread's thread group works on.
template <class T, int Block, int Members, int Spacing>
DEVICE T slot_of() {
  return T(blockIdx.x) * (Block / Members) + threadIdx.x / (Members * Spacing) * Spacing +
         threadIdx.x % Spacing;
}

template <class T>
DEVICE T shuffle(T x, int distance) {
  const u64 bits = bits_as<u64>(x);
  const u64 high = sizeof(T) > 4 ? shuffle_word(u32(bits >> 32), distance) : 0;
  return bits_as<T>(high << 32 | shuffle_word(u32(bits), distance));
}

// Gives every member of a thread group the combined totals. A thread group of several warps is a
// whole block.
template <int Members, int Spacing, class T, int N, class Combine>
DEVICE void share(T (&totals)[N], Combine combine) {
  UNROLL for (int distance = Spacing; distance < Members * Spacing && distance < 32;
              distance *= 2) {
    UNROLL for (int l = 0; l < N; ++l) totals[l] = combine(totals[l], shuffle(totals[l], distance));
  }
  if constexpr (constexpr int kWarps = Members * Spacing / 32; kWarps > 1) {
    __shared__ T partial[kWarps][N][Spacing];
    const int column = threadIdx.x % Spacing;
    __syncthreads();
    UNROLL for (int l = 0; l < N; ++l) {
      if (threadIdx.x % 32 < Spacing) partial[threadIdx.x / 32][l][column] = totals[l];
    }
    __syncthreads();
    UNROLL for (int l = 0; l < N; ++l) {
      totals[l] = partial[0][l][column];
      UNROLL for (int warp = 1; warp < kWarps; ++warp) totals[l] =
          combine(totals[l], partial[warp][l][column]);
    }
  }
}

// The CTAs of a cluster share a sum, and the last collects the parts. All threads make one of these
// as they start. It takes 16 bytes of shared memory, and after those the `bytes` of the parts.
template <int Ctas>
class Cluster {
 public:
  DEVICE Cluster(char* memory, int bytes) : mailbox_(memory) {
    if constexpr (Ctas > 1) {
      if (threadIdx.x == 0 && collects()) open_mailbox(mailbox_, bytes);
      __syncwarp();
      cluster_arrive();
    }
  }

  DEVICE static int rank() { return blockIdx.x % Ctas; }
  DEVICE static bool collects() { return rank() == Ctas - 1; }
  template <class T>
  DEVICE T* parts() const {
    return reinterpret_cast<T*>(mailbox_ + 16);
  }

  // For each thread that sends or collects, once: waits until the mailbox is open.
  DEVICE void join() const {
    if constexpr (Ctas > 1) cluster_wait();
  }
  template <class T>
  DEVICE void send(int place, const T& part) const {
    if constexpr (Ctas > 1) {
      const auto words = bits_as<Pack<Pack<u32, 4>, sizeof(T) / 16>>(part);
      UNROLL for (int i = 0; i < sizeof(T) / 16; ++i)
          send_to(Ctas - 1, shared_address(parts<T>() + place) + 16 * i, shared_address(mailbox_),
                  words.units[i].units);
    } else {
      parts<T>()[place] = part;
    }
  }
  // Waits for all parts.
  DEVICE void collect() const {
    if constexpr (Ctas > 1) {
      await_mailbox(mailbox_);
    } else {
      __syncthreads();
    }
  }

 private:
  char* mailbox_;
};

// For positions, which are never negative.
DEVICE int quotient(int x, int y) { return int(u32(x) / u32(y)); }
DEVICE int residue(int x, int y) { return int(u32(x) % u32(y)); }
DEVICE i64 quotient(i64 x, i64 y) { return i64(u64(x) / u64(y)); }
DEVICE i64 residue(i64 x, i64 y) { return i64(u64(x) % u64(y)); }

template <class T>
DEVICE T sum(T x, T y) {
  return x + y;
}
template <class T>
DEVICE T product(T x, T y) {
  return x * y;
}
template <class T>
DEVICE T larger(T x, T y) {
  return x > y || x != x ? x : y;
}
template <class T>
DEVICE T smaller(T x, T y) {
  return x < y || x != x ? x : y;
}
template <class T>
DEVICE T magnitude(T x) {
  return x <= 0 ? T(0 - x) : x;
}

// A load that is not wanted gives 0, which must not trap as a divisor.
template <class T>
DEVICE T divide(T x, T y) {
  return y == 0 ? 0 : x / y;
}
template <class T>
DEVICE T modulo(T x, T y) {
  return y == 0 ? 0 : x % y;
}
DEVICE float divide(float x, float y) { return x / y; }
DEVICE double divide(double x, double y) { return x / y; }
DEVICE float modulo(float x, float y) { return fmodf(x, y); }
DEVICE double modulo(double x, double y) { return fmod(x, y); }

// Sets its flag as the thread ends. A store any sooner would hold back the loads that follow it.
struct Alarm {
  // Doubling a float's bits drops its sign. These are of 65520, which FP16 rounds to infinity, and
  // of infinity itself.
  static constexpr u32 kTooLarge = 2 * 0x477ff000U, kInfinite = 2 * 0x7f800000U;

  const u32* flag;
  bool raised = false;
  u32 least_excess = ~0U;

  // Two instructions: a value that fits wraps round to a large excess.
  DEVICE void check_fits_half(float x) {
    least_excess = smaller(least_excess, 2 * bits_as<u32>(x) - kTooLarge);
  }
  DEVICE ~Alarm() {
    if (raised || least_excess < kInfinite - kTooLarge) *const_cast<u32*>(flag) = 1;
  }
};

// What tensor cores leave out of `x` as they cut it to TF32, rounded to that. Only 0 gives 0, so
// that the product with an infinite number is NaN only where that of `x` is.
DEVICE float tf32_rest(float x) {
  const float rest = x - bits_as<float>(bits_as<u32>(x) & 0xffffe000);
  const float kept = fabsf(rest) > 0 ? rest : x * 0x1p-30F;
  return fabsf(x) < infinity() ? bits_as<float>((bits_as<u32>(kept) + 0x1000) & 0xffffe000) : 0;
}

// Two floats as one element, for a kernel that has two results.
DEVICE double pair_of(double first, double second) {
  return bits_as<double>(u64(bits_as<u32>(float(second))) << 32 | bits_as<u32>(float(first)));
}
DEVICE double first_of(double pair) { return bits_as<float>(pair); }
DEVICE double second_of(double pair) { return bits_as<float>(u32(bits_as<u64>(pair) >> 32)); }

// Counter-based random numbers: SplitMix64's output for `place` in the stream that `key` names.
DEVICE u64 random_bits(u64 key, u64 place) {
  u64 bits = key + place * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
  return bits ^ bits >> 31;
}
DEVICE float random_uniform(u64 bits) { return float(u32(bits >> 40)) * 0x1p-24F; }
// By the Box-Muller transform.
DEVICE float random_normal(u64 bits) {
  return sqrtf(-2 * logf(1 - random_uniform(bits))) * cosf(6.2831853F * random_uniform(bits << 24));
}

constexpr float kLog2E = 1.4426950408889634F;
DEVICE float sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(-kLog2E * x)); }
DEVICE double sigmoid(double x) { return 1 / (1 + exp(-x)); }

// GELU is max(x, 0) - |x| Q(|x|), where Q is the normal distribution's tail. These fit log2 Q with
// a polynomial, and so take one special function where the tanh form takes two.

// Within 2^-13 of the result, which is a quarter of FP16's rounding.
DEVICE float quick_gelu(float x) {
  const float t = fabsf(x);
  const float high = (-0.000328538037F * t + 0.00592282088F) * t - 0.0486495122F;
  return larger(x, 0.0F) - t * quick_exp2(((high * t - 0.463346481F) * t - 1.14976335F) * t - 1);
}

// Within 0.00009, which quantizing to 8 bits hides.
DEVICE float rough_gelu(float x) {
  const float t = fabsf(x);
  return larger(x, 0.0F) -
         t * quick_exp2(((-0.02762878F * t - 0.48826134F) * t - 1.140916F) * t - 1);
}
