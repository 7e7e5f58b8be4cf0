// Batch norm, add, quantize and dequantize. Each turns a run of bytes into floats, and rounds the result to even.
#pragma once

#include "../parallel.h"
#include "../simd.h"
#include "jobs.h"

namespace opwright::quant {
namespace {

// The bytes of one vector, which make four vectors of floats.
constexpr int kRun = kVectorBytes, kStep = kLanes<Floats>;
using Ints = Vector<int32_t>;

ALWAYS_INLINE Floats floats_from(const uint8_t* bytes) {
  return __builtin_convertvector(Ints(widen_bytes<Floats>(bytes)), Floats);
}

// Writes one run. `value(i)` gives the floats from element i of it on.
template <class Value>
ALWAYS_INLINE void write_run(uint8_t* to, float lowest, Value value) {
  const Floats top = splat<Floats>(255);
#if defined(__AVX512F__)
  auto at = [&](int i) { return _mm512_cvtps_epi32(minimum(value(i * kStep), top)); };
  const __m512i packed = _mm512_packus_epi16(_mm512_packs_epi32(at(0), at(1)), _mm512_packs_epi32(at(2), at(3)));
  const __m512i order = __m512i(Ints{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
  store(to, _mm512_max_epu8(_mm512_permutexvar_epi32(order, packed), _mm512_set1_epi8(char(int(lowest)))));
#elif defined(__AVX2__)
  auto at = [&](int i) { return _mm256_cvtps_epi32(minimum(value(i * kStep), top)); };
  const __m256i packed = _mm256_packus_epi16(_mm256_packs_epi32(at(0), at(1)), _mm256_packs_epi32(at(2), at(3)));
  const __m256i order = __m256i(Ints{0, 4, 1, 5, 2, 6, 3, 7});
  store(to, _mm256_max_epu8(_mm256_permutevar8x32_epi32(packed, order), _mm256_set1_epi8(char(int(lowest)))));
#else
  // Adding 2^23 leaves the rounded value in the lowest byte.
  Vector<uint32_t, kRun> words;
  for (int i = 0; i < 4; ++i) {
    store(reinterpret_cast<Floats*>(&words) + i, maximum(minimum(value(i * kStep), top), splat<Floats>(lowest)) + 0x1p23f);
  }
  store(to, __builtin_convertvector(__builtin_convertvector(words, Vector<uint16_t, kRun>), Vector<uint8_t, kRun>));
#endif
}

// Calls `run(at, x, y, out)` on whole runs of elements [begin, end). The last few go through padded copies.
template <class In, class Out, class Run>
ALWAYS_INLINE void each_run(const In* x, const In* y, Out* out, int64_t begin, int64_t end, Run run) {
  constexpr int kBytesAhead = 2048;
  int64_t at = begin;
  for (; at + kRun <= end; at += kRun) {
    prefetch(x + at, kBytesAhead), prefetch(out + at, kBytesAhead);
    run(at, x + at, y + at, out + at);
  }
  if (at == end) return;
  In last_x[kRun] = {}, last_y[kRun] = {};
  Out last_out[kRun];
  __builtin_memcpy(last_x, x + at, (end - at) * sizeof(In));
  __builtin_memcpy(last_y, y + at, (end - at) * sizeof(In));
  run(at, last_x, last_y, last_out);
  __builtin_memcpy(out + at, last_out, (end - at) * sizeof(Out));
}

// Shares `size` elements among threads, in whole runs.
template <class Work>
void over_elements(int64_t size, int threads, const Work& work) {
  const int64_t pieces = pieces_of(size, kElementsPerThread);
  parallel_for(pieces, pieces < 4 ? 1 : threads, [&](int64_t begin, int64_t end) {
    work(begin * kElementsPerThread, smaller(size, end * kElementsPerThread));
  });
}

// Each channel is a long stretch of memory.
void affine_by_rows(const Affine& job, int threads) {
  over_elements(job.outer * job.channels * job.inner, threads, [&](int64_t begin, int64_t end) {
    const uint8_t* x = job.x;
    uint8_t* out = job.out;
    const float lowest = job.lowest;
    int64_t row = begin / job.inner, channel = row % job.channels;
    for (; begin < end; ++row, channel = channel + 1 < job.channels ? channel + 1 : 0) {
      const Floats factor = splat<Floats>(job.factors[channel]), offset = splat<Floats>(job.offsets[channel]);
      const int64_t stop = smaller(end, (row + 1) * job.inner);
      // A row's last run may spill into the next rows, which are written afterwards.
      const int64_t spilt = smaller(end, begin + pieces_of(stop - begin, kRun) * kRun);
      each_run(x, x, out, begin, spilt, [=](int64_t, const uint8_t* from, const uint8_t*, uint8_t* to) {
        write_run(to, lowest, [=](int i) { return floats_from(from + i) * factor + offset; });
      });
      begin = stop;
    }
  });
}

// Takes kRows rows of `period` elements at a time, so that each vector of factors is loaded once for all of them.
// Returns where it stopped.
NEVER_INLINE int64_t affine_by_blocks(const Affine& job, const float* factors, const float* offsets, int64_t period,
                                      int64_t begin, int64_t end) {
  constexpr int kRows = 4;
  const float lowest = job.lowest;
  const uint8_t* x = job.x;
  uint8_t* out = job.out;
  for (int64_t first = begin % period; begin + kRows * period <= end; begin += kRows * period) {
    for (int64_t at = begin, place = first; at < begin + period; at += kRun) {
      Floats factor[4], offset[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        factor[i] = load<Floats>(factors + place + i * kStep), offset[i] = load<Floats>(offsets + place + i * kStep);
      }
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const int64_t index = at + row * period;
        prefetch(x + index, kRows * period), prefetch(out + index, kRows * period);
        write_run(out + index, lowest,
                  [&](int i) { return floats_from(x + index + i) * factor[i / kStep] + offset[i / kStep]; });
      }
      place = place + kRun < period ? place + kRun : 0;
    }
  }
  return begin;
}

// Channels change from one element to the next, so the factors are laid out as the elements are.
void affine_by_table(const Affine& job, int threads) {
  constexpr int kShortestPeriod = 512;
  const int64_t image = job.channels * job.inner, period = image * pieces_of(kShortestPeriod, image);
  const Scratch<float> table(2 * (period + kRun));
  float *factors = table.data, *offsets = table.data + period + kRun;
  for (int64_t i = 0, channel = 0, inside = 0; i < period + kRun; ++i) {
    factors[i] = job.factors[channel], offsets[i] = job.offsets[channel];
    if (++inside == job.inner) inside = 0, channel = channel + 1 < job.channels ? channel + 1 : 0;
  }
  over_elements(job.outer * image, threads, [&](int64_t begin, int64_t end) {
    if (period % kRun == 0) begin = affine_by_blocks(job, factors, offsets, period, begin, end);
    auto run = [=, lowest = job.lowest, place = begin % period](int64_t, const uint8_t* from, const uint8_t*,
                                                                uint8_t* to) mutable {
      write_run(to, lowest, [&](int i) {
        return floats_from(from + i) * load<Floats>(factors + place + i) + load<Floats>(offsets + place + i);
      });
      place += kRun;
      if (place >= period) place -= period;
    };
    each_run(job.x, job.x, job.out, begin, end, run);
  });
}

void affine(const Affine& job, int threads) {
  job.inner < kStep ? affine_by_table(job, threads) : affine_by_rows(job, threads);
}

void add(const Add& job, int threads) {
  over_elements(job.size, threads, [&](int64_t begin, int64_t end) {
    each_run(job.x, job.y, job.out, begin, end, [job](int64_t, const uint8_t* x, const uint8_t* y, uint8_t* to) {
      write_run(to, job.lowest, [&](int i) {
        return floats_from(x + i) * job.x_factor + (floats_from(y + i) * job.y_factor + job.offset);
      });
    });
  });
}

void quantize(const Conversion& job, int threads) {
  const float factor = float(1 / job.grid.scale), zero = float(job.grid.zero_point);
  over_elements(job.size, threads, [&](int64_t begin, int64_t end) {
    each_run(job.floats, job.floats, job.bytes, begin, end, [=](int64_t, const float* x, const float*, uint8_t* to) {
      write_run(to, 0, [=](int i) {
        const Floats value = load<Floats>(x + i);
        return (value == value ? value : Floats{}) * factor + zero;
      });
    });
  });
}

void dequantize(const Conversion& job, int threads) {
  const float scale = float(job.grid.scale), zero = float(job.grid.zero_point);
  over_elements(job.size, threads, [&](int64_t begin, int64_t end) {
    each_run(job.bytes, job.bytes, job.floats, begin, end, [=](int64_t, const uint8_t* x, const uint8_t*, float* to) {
      for (int i = 0; i < kRun; i += kStep) store(to + i, (floats_from(x + i) - zero) * scale);
    });
  });
}

}  // namespace
}  // namespace opwright::quant
