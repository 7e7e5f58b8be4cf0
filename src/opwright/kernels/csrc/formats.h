// How each floating-point dtype becomes a vector, and comes back rounded to nearest even.
#pragma once

#include "simd.h"

namespace opwright {
namespace {

using Words = Bits<Floats>;
using HalfWords = Vector<uint16_t, kLanes<Floats>>;

ALWAYS_INLINE Words load_half_words(const uint16_t* from) {
#if defined(__AVX512F__)
  return Words(_mm512_cvtepu16_epi32(load<__m256i>(from)));
#elif defined(__AVX2__)
  return Words(_mm256_cvtepu16_epi32(load<__m128i>(from)));
#else
  return __builtin_convertvector(load<HalfWords>(from), Words);
#endif
}

ALWAYS_INLINE void store_half_words(uint16_t* to, Words words) { store(to, __builtin_convertvector(words, HalfWords)); }

template <class T>
struct Native {
  using Stored = T;
  using V = Vector<T>;
  static ALWAYS_INLINE V read(const T* from) { return load<V>(from); }
  static ALWAYS_INLINE void write(T* to, V value) { store(to, value); }
};

struct BFloat16 {
  using Stored = uint16_t;
  using V = Floats;

  static ALWAYS_INLINE V read(const Stored* from) { return V(load_half_words(from) << 16); }

  static ALWAYS_INLINE void write(Stored* to, V value) {
    const Words bits = Words(value), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    store_half_words(to, value == value ? rounded : Words{} + 0x7fc0);
  }
};

struct Float16 {
  using Stored = uint16_t;
  using V = Floats;

#if defined(__AVX512F__)
  static ALWAYS_INLINE V read(const Stored* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
  static ALWAYS_INLINE void write(Stored* to, V value) { store(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)); }
#elif defined(__AVX2__)
  static ALWAYS_INLINE V read(const Stored* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
  static ALWAYS_INLINE void write(Stored* to, V value) { store(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)); }
#else
  static constexpr uint32_t kBiasGap = (127 - 15) << 23;

  static ALWAYS_INLINE V read(const Stored* from) {
    const Words half = load_half_words(from), size = half & 0x7fff, normal = (size << 13) + kBiasGap;
    const V subnormal = __builtin_convertvector(Vector<int32_t>(size), V) * 0x1p-24f;
    return V((size < 0x400 ? Words(subnormal) : size < 0x7c00 ? normal : normal + kBiasGap) | (half ^ size) << 16);
  }

  static ALWAYS_INLINE void write(Stored* to, V value) {
    const V size = magnitude(value);
    const Words bits = Words(size), normal = (bits - kBiasGap + 0xfff + (bits >> 13 & 1)) >> 13;
    // float32 numbers near 0.5 are spaced as float16's subnormals are.
    const Words subnormal = Words(size + 0.5f) - Words(splat<V>(0.5));
    const Words beyond = size == size ? Words{} + 0x7c00 : Words{} + 0x7e00;
    store_half_words(to, (size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : beyond) | (Words(value) ^ bits) >> 16);
  }
#endif
};

}  // namespace
}  // namespace opwright
