// Vectors as wide as the instruction set that this file is compiled for. x86-64's baseline and Arm share every line.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <new>
#include <type_traits>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline))
#define FLATTEN __attribute__((flatten))

namespace opwright {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int N>
struct VectorType {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kVectorBytes / sizeof(T)>
using Vector = typename VectorType<T, N>::type;

using Floats = Vector<float>;
using Doubles = Vector<double>;

template <class V>
using Lane = std::decay_t<decltype(V{}[0])>;
template <class V>
constexpr int kLanes = sizeof(V) / sizeof(Lane<V>);
template <class V>
constexpr bool kIsDouble = sizeof(Lane<V>) == 8;
// Unsigned lanes of the same size.
template <class V>
using Bits = Vector<std::conditional_t<kIsDouble<V>, uint64_t, uint32_t>>;

constexpr double kInfinity = __builtin_inf();

template <class V>
ALWAYS_INLINE V load(const void* from) {
  V loaded;
  __builtin_memcpy(&loaded, from, sizeof(V));
  return loaded;
}

template <class V>
ALWAYS_INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof(V));
}

// The address may lie outside the tensor, which a prefetch allows and pointer arithmetic does not.
ALWAYS_INLINE void prefetch(const void* base, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes), 0, 2);
}

// Heap memory, aligned for vectors and not initialised.
template <class T>
struct Scratch {
  T* const data;

  explicit Scratch(int64_t count)
      : data(static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t{kVectorBytes}))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { ::operator delete(data, std::align_val_t{kVectorBytes}); }
};

// Subtracting keeps the sign of a zero, which adding would lose.
template <class V>
ALWAYS_INLINE V splat(double value) {
  return static_cast<Lane<V>>(value) - V{};
}

// One byte into each lane.
template <class V>
ALWAYS_INLINE Bits<V> widen_bytes(const uint8_t* bytes) {
#if defined(__AVX2__)
  __m128i low{};
  if constexpr (kLanes<V> == 16) low = load<__m128i>(bytes);
  if constexpr (kLanes<V> == 8) low = _mm_cvtsi64_si128(load<int64_t>(bytes));
  if constexpr (kLanes<V> == 4) low = _mm_cvtsi32_si128(load<int32_t>(bytes));
#endif
#if defined(__AVX512F__)
  return Bits<V>(kIsDouble<V> ? _mm512_cvtepu8_epi64(low) : _mm512_cvtepu8_epi32(low));
#elif defined(__AVX2__)
  return Bits<V>(kIsDouble<V> ? _mm256_cvtepu8_epi64(low) : _mm256_cvtepu8_epi32(low));
#else
  if constexpr (kIsDouble<V>) {
    return Bits<V>{bytes[0], bytes[1]};
  } else {
    return Bits<V>{bytes[0], bytes[1], bytes[2], bytes[3]};
  }
#endif
}

// Lane i trades places with lane i ^ Distance.
template <int Distance, class V>
ALWAYS_INLINE V swap_lanes(V value) {
#if defined(__clang__)
  V swapped;
  for (int i = 0; i < kLanes<V>; ++i) swapped[i] = value[i ^ Distance];
  return swapped;
#else
  Bits<V> order{};
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<V>; ++i) order[i] = i ^ Distance;
  return __builtin_shuffle(value, order);
#endif
}

// Leaves the combination of all lanes in each lane.
template <int Distance = 1, class V, class Combine>
ALWAYS_INLINE V across_lanes(V value, Combine combine) {
  value = combine(value, swap_lanes<Distance>(value));
  if constexpr (2 * Distance < kLanes<V>) return across_lanes<2 * Distance>(value, combine);
  return value;
}

// For functions with no vector form. Lanes often hold one value, which is then computed once.
template <class V, class Function>
NEVER_INLINE V each_lane(V value, Function function) {
  V result = splat<V>(function(value[0]));
  for (int i = 1; i < kLanes<V>; ++i) result[i] = value[i] == value[i - 1] ? result[i - 1] : function(value[i]);
  return result;
}

template <class V>
ALWAYS_INLINE V magnitude(V value) {
  return V(Bits<V>(value) & ~Bits<V>(splat<V>(-0.0)));
}

template <class V>
ALWAYS_INLINE V sign(V value) {
  return value > 0 ? splat<V>(1) : value < 0 ? splat<V>(-1) : V{};
}

// These two return `b` if either is NaN, as one x86 instruction does.
template <class V>
ALWAYS_INLINE V maximum(V a, V b) {
  return a > b ? a : b;
}

template <class V>
ALWAYS_INLINE V minimum(V a, V b) {
  return a < b ? a : b;
}

template <class V>
NEVER_INLINE V square_root(V value) {
  for (int i = 0; i < kLanes<V>; ++i) value[i] = kIsDouble<V> ? __builtin_sqrt(value[i]) : __builtin_sqrtf(value[i]);
  return value;
}

template <class V>
V logarithm(V value) {
  return each_lane(value, [](double lane) { return __builtin_log(lane); });
}

template <class V>
V power(V value, double exponent) {
  return each_lane(value, [=](double lane) { return __builtin_pow(lane, exponent); });
}

// The terms of exp's Taylor series from r^Term / Term! on, divided by r^Term.
template <int Term, int Last, class V>
ALWAYS_INLINE V exp_series(V r, double coefficient) {
  if constexpr (Term == Last) {
    return splat<V>(coefficient);
  } else {
    return exp_series<Term + 1, Last>(r, coefficient / (Term + 1)) * r + splat<V>(coefficient);
  }
}

// exp(x) for x <= 0 or NaN, to about one ulp, subnormal results included.
template <class V>
ALWAYS_INLINE V exp_of_nonpositive(V x) {
  constexpr bool wide = kIsDouble<V>;
  // Lanes that come to 0 are set aside, because an underflow costs a hundred cycles and masks make many.
  const auto vanishes = x < splat<V>(wide ? -746 : -104);
  x = vanishes ? V{} : x;
  // x = n ln 2 + r. Adding `shifter` rounds n into the low bits, as the biased exponent of 2^(n + 64).
  const V shifter = splat<V>(wide ? 0x1.8p52 + 1023 + 64 : 0x1.8p23 + 127 + 64);
  const V shifted = x * splat<V>(1.4426950408889634) + shifter, n = shifted - shifter;
  constexpr double ln2_head = wide ? 0x1.62e42feep-1 : 0x1.62e4p-1;
  constexpr double ln2_tail = (0x1.62e42feep-1 - ln2_head) + 0x1.a39ef35793c76p-33;
  const V r = x - n * splat<V>(ln2_head) - n * splat<V>(ln2_tail);
  // The series carries the 2^-64, so that a subnormal result is rounded once.
  const V result = exp_series<0, wide ? 13 : 7>(r, 0x1p-64) * V(Bits<V>(shifted) << (wide ? 52 : 23));
  return vanishes ? V{} : result;
}

}  // namespace
}  // namespace opwright
