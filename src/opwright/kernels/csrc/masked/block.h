// The part of a tile that one vector of statistics describes: a column of vectors, or a whole row along a slice.
#pragma once

#include "tile.h"

namespace opwright::masked {
namespace {

// The input, cotangent and mask at one place in a tile.
template <class V>
struct Elements {
  V x, g;
  Bits<V> mask;

  ALWAYS_INLINE V or_else(V value, double outside) const { return mask != 0 ? value : splat<V>(outside); }
};

// Two sums made in one pass.
template <class V>
struct Pair {
  V first, second;

  ALWAYS_INLINE Pair operator+(const Pair& other) const { return {first + other.first, second + other.second}; }
};

template <class V, class Combine>
ALWAYS_INLINE V all_lanes(V value, Combine combine) {
  return across_lanes(value, combine);
}

template <class V, class Combine>
ALWAYS_INLINE Pair<V> all_lanes(Pair<V> pair, Combine combine) {
  return {across_lanes(pair.first, combine), across_lanes(pair.second, combine)};
}

// The most terms that are added one after another. It is fixed, so that narrower vectors are no less accurate.
constexpr int kLongestChain = 32;

// With a Format, the input is read where it lies and there is no cotangent. That spares the cheapest kernels a copy.
template <class V, class Format = void>
struct Block {
  static constexpr bool kInPlace = !std::is_void_v<Format>;
  Tile<Lane<V>>& tile;
  const Job& job;
  int64_t column;
  double fill;

  // Each lane gets the combination of `term` over its slice. Of several folds, the slowest should prefetch.
  template <bool Prefetches = true, class T, class Term, class Combine>
  ALWAYS_INLINE T fold(T identity, Term term, Combine combine) const {
    T total = identity;
    if (!job.along_slice) {
      for (int64_t r = 0, i = column, pitch = job.pitch; r < tile.rows;) {
        T chain = identity;
#pragma GCC unroll 2
        for (const int64_t end = smaller(tile.rows, r + kLongestChain); r < end; ++r, i += pitch) {
          if (Prefetches) prefetch_beside(r);
          chain = combine(chain, term(at(i, column, tile.masks[r], r)));
        }
        total = combine(total, chain);
      }
      return total;
    }
    // Four chains hide the latency of `combine`, and shorten each sum.
    const uint8_t* mask = tile.masks[0];
    auto with = [&](T chain, int64_t i) { return combine(chain, term(at(i, i, mask, 0))); };
    constexpr int step = kLanes<V>;
    for (int64_t i = 0, width = tile.rows ? tile.width : 0; i < width;) {
      const int64_t end = smaller(width, i + kLongestChain * 4 * step);
      T a = identity, b = a, c = a, d = a;
      for (; i + 4 * step <= end; i += 4 * step) {
        if (Prefetches) prefetch_along(i, 4 * step);
        a = with(a, i), b = with(b, i + step), c = with(c, i + 2 * step), d = with(d, i + 3 * step);
      }
      for (; i < end; i += step) a = with(a, i);
      total = combine(total, combine(combine(a, b), combine(c, d)));
    }
    return all_lanes(total, combine);
  }

  template <class Term>
  ALWAYS_INLINE auto sum(Term term) const {
    return fold(decltype(term(Elements<V>{})){}, term, [](auto a, auto b) { return a + b; });
  }

  NEVER_INLINE V count() const {
    if (tile.rows == 0 || (kInPlace && job.lanes.strides[kMask] == 0)) {
      return splat<V>(job.along_slice ? tile.rows * tile.width : tile.rows);
    }
    if (job.along_slice) return splat<V>(count_nonzero(tile.masks[0], padded(tile.width)));
    V count{};
#pragma GCC unroll 4
    for (int r = 0; r < tile.rows; ++r) count = widen_bytes<V>(tile.masks[r] + column) != 0 ? count + 1 : count;
    return count;
  }

  ALWAYS_INLINE Elements<V> at(int64_t in_tile, int64_t in_row, const uint8_t* mask, int64_t row) const {
    const Bits<V> included = widen_bytes<V>(mask + in_row);
    if constexpr (kInPlace) {
      const V x = read_vector<V, Format>(input(row) + in_row);
      return {included != 0 ? x : splat<V>(fill), V{}, included};
    } else {
      return {load<V>(tile.x + in_tile), load<V>(tile.g + in_tile), included};
    }
  }

 private:
  ALWAYS_INLINE auto input(int64_t row) const {
    return reinterpret_cast<const typename Format::Stored*>(tile.inputs[row]);
  }

  ALWAYS_INLINE void prefetch_along(int64_t i, int length) const {
    if constexpr (kInPlace) {
      constexpr int item = sizeof(typename Format::Stored);
      constexpr int ahead = kRunBytes / sizeof(Lane<V>);
      prefetch(tile.masks[0] + i, ahead);
#pragma GCC unroll 4
      for (int byte = 0; byte < length * item; byte += 64) prefetch(input(0) + i, ahead * item + byte);
    }
  }

  // The same place in the next tile.
  ALWAYS_INLINE void prefetch_beside(int64_t row) const {
    if constexpr (kInPlace) {
      prefetch(input(row) + column, job.height * job.rows.strides[kInput]);
      prefetch(tile.masks[row] + column, job.height * job.rows.strides[kMask]);
    }
  }

  // Counting in bytes is quickest, and a row is too short for one to overflow.
  static int count_nonzero(const uint8_t* bytes, int length) {
    using Bytes = Vector<uint8_t>;
    constexpr int step = sizeof(Bytes);
    static_assert(kRunBytes / sizeof(float) / (2 * step) < 256);
    Bytes even{}, odd{};
    int i = 0, total = 0;
    for (; i + 2 * step <= length; i += 2 * step) {
      even = load<Bytes>(bytes + i) != 0 ? even + 1 : even;
      odd = load<Bytes>(bytes + i + step) != 0 ? odd + 1 : odd;
    }
    for (int j = 0; j < step; ++j) total += even[j] + odd[j];
    for (; i < length; ++i) total += bytes[i] != 0;
    return total;
  }
};

}  // namespace
}  // namespace opwright::masked
