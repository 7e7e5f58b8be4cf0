// How each floating-point dtype becomes a vector, and comes back rounded to nearest even.
#pragma once

#include "simd.h"

namespace opwright {
namespace {

// A vector of doubles takes half as many elements as one of floats, so each conversion comes in two lengths.
template <int N>
ALWAYS_INLINE Vector<uint32_t, N> load_half_words(const uint16_t* from) {
  using Words = Vector<uint32_t, N>;
#if defined(__AVX2__)
  if constexpr (N == 16) return Words(_mm512_cvtepu16_epi32(load<Vector<long long, N / 4>>(from)));
  if constexpr (N == 8) return Words(_mm256_cvtepu16_epi32(load<__m128i>(from)));
  if constexpr (N == 4) return Words(_mm_cvtepu16_epi32(_mm_loadu_si64(from)));
#endif
  return __builtin_convertvector(load<Vector<uint16_t, N>>(from), Words);
}

template <class Words>
ALWAYS_INLINE void store_half_words(uint16_t* to, Words words) {
  store(to, __builtin_convertvector(words, Vector<uint16_t, kLanes<Words>>));
}

template <class T>
struct Native {
  using Stored = T;

  template <int N>
  static ALWAYS_INLINE Vector<T, N> read(const T* from) { return load<Vector<T, N>>(from); }
  template <int N>
  static ALWAYS_INLINE void write(T* to, Vector<T, N> value) { store(to, value); }
};

struct BFloat16 {
  using Stored = uint16_t;

  template <int N>
  static ALWAYS_INLINE Vector<float, N> read(const Stored* from) {
    return Vector<float, N>(load_half_words<N>(from) << 16);
  }

  template <int N>
  static ALWAYS_INLINE void write(Stored* to, Vector<float, N> value) {
    using Words = Vector<uint32_t, N>;
    const Words bits = Words(value), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    store_half_words(to, value == value ? rounded : Words{} + 0x7fc0);
  }
};

struct Float16 {
  using Stored = uint16_t;
  static constexpr uint32_t kBiasGap = (127 - 15) << 23;

  template <int N>
  static ALWAYS_INLINE Vector<float, N> read(const Stored* from) {
#if defined(__AVX2__)
    if constexpr (N == 16) return _mm512_cvtph_ps(load<Vector<long long, N / 4>>(from));
    if constexpr (N == 8) return _mm256_cvtph_ps(load<__m128i>(from));
    if constexpr (N == 4) return _mm_cvtph_ps(_mm_loadu_si64(from));
#endif
    using V = Vector<float, N>;
    using Words = Vector<uint32_t, N>;
    const Words half = load_half_words<N>(from), size = half & 0x7fff, normal = (size << 13) + kBiasGap;
    const V subnormal = __builtin_convertvector(Vector<int32_t, N>(size), V) * 0x1p-24f;
    return V((size < 0x400 ? Words(subnormal) : size < 0x7c00 ? normal : normal + kBiasGap) | (half ^ size) << 16);
  }

  template <int N>
  static ALWAYS_INLINE void write(Stored* to, Vector<float, N> value) {
#if defined(__AVX2__)
    if constexpr (N == 16) return store(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
    if constexpr (N == 8) return store(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#endif
    using Words = Vector<uint32_t, N>;
    const Words bits = Words(value) & 0x7fffffff, normal = (bits - kBiasGap + 0xfff + (bits >> 13 & 1)) >> 13;
    const auto size = Vector<float, N>(bits);
    // float32 numbers near 0.5, whose bits are 0x3f000000, are spaced as float16's subnormals are.
    const Words subnormal = Words(size + 0.5f) - 0x3f000000;
    const Words beyond = size == size ? Words{} + 0x7c00 : Words{} + 0x7e00;
    store_half_words(to, (size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : beyond) | (Words(value) ^ bits) >> 16);
  }
};

template <class V, class Format>
ALWAYS_INLINE V read_vector(const typename Format::Stored* from) {
  const auto loaded = Format::template read<kLanes<V>>(from);
#if defined(__AVX2__)
  // GCC would convert these in two halves.
  if constexpr (sizeof(loaded) == 32 && sizeof(V) == 64) return _mm512_cvtps_pd(loaded);
  if constexpr (sizeof(loaded) == 16 && sizeof(V) == 32) return _mm256_cvtps_pd(loaded);
#endif
  return __builtin_convertvector(loaded, V);
}

template <class Format, class V>
ALWAYS_INLINE void write_vector(typename Format::Stored* to, V value) {
  using Narrowed = decltype(Format::template read<kLanes<V>>(to));
  Format::template write<kLanes<V>>(to, __builtin_convertvector(value, Narrowed));
}

}  // namespace
}  // namespace opwright
