// Pooling, one output row at a time: first down the window's rows, then along it. The compiler vectorises the loops.
#pragma once

#include "../parallel.h"
#include "../simd.h"
#include "jobs.h"

namespace opwright::quant {
namespace {

// Sum is uint8_t for a maximum, and else wide enough for a window's total.
template <class Sum>
ALWAYS_INLINE Sum pooled(Sum a, Sum b) {
  return sizeof(Sum) == 1 ? (a > b ? a : b) : Sum(a + b);
}

template <class Sum, class From>
ALWAYS_INLINE void take_in(Sum* __restrict into, const From* __restrict from, int64_t length) {
  for (int64_t i = 0; i < length; ++i) into[i] = pooled<Sum>(into[i], from[i]);
}

template <class Sum>
void pool_row(const Pool& job, const uint8_t* image, const Window& deep, const Window& high, Sum* __restrict columns,
              Sum* __restrict totals, uint8_t* __restrict out) {
  const auto& [depth, height, width] = job.axes;
  const int64_t channels = job.channels, row = width.input * channels;
  __builtin_memset(columns, 0, row * sizeof(Sum));
  for (int64_t d = 0; d < deep.count; ++d) {
    for (int64_t h = 0; h < high.count; ++h) {
      const int64_t index = (deep.first + d * depth.dilation) * height.input + high.first + h * height.dilation;
      take_in(columns, image + index * row, row);
    }
  }
  const double ratio = job.from.scale / job.to.scale / double(deep.divisor * high.divisor);
  const float zero = float(job.to.zero_point);
  for (int64_t w = 0; w < width.output; ++w, out += channels) {
    const Window& wide = width.windows[w];
    const Sum* first = columns + wide.first * channels;
    if (channels == 1) {
      Sum total = 0;
      for (int64_t k = 0; k < wide.count; ++k) total = pooled(total, first[k * width.dilation]);
      totals[0] = total;
    } else {
      for (int64_t c = 0; c < channels; ++c) totals[c] = 0;
      for (int64_t k = 0; k < wide.count; ++k) take_in(totals, first + k * width.dilation * channels, channels);
    }
    if constexpr (sizeof(Sum) == 1) {
      for (int64_t c = 0; c < channels; ++c) out[c] = totals[c];
    } else {
      const Sum zeros = Sum(deep.count * high.count * wide.count * job.from.zero_point);
      const float factor = float(ratio / double(wide.divisor));
      for (int64_t c = 0; c < channels; ++c) {
        const float value = minimum(maximum(float(totals[c] - zeros) * factor + zero, 0.0f), 255.0f);
        // Adding and taking away 2^23 rounds to even.
        out[c] = uint8_t(int32_t(value + 0x1p23f - 0x1p23f));
      }
    }
  }
}

template <class Sum>
void pool_in(const Pool& job, int threads) {
  const PooledAxis &depth = job.axes[0], &height = job.axes[1], &width = job.axes[2];
  const int64_t row = width.input * job.channels, image = depth.input * height.input * row;
  const int64_t rows = job.images * depth.output * height.output;
  // Each task has scratch memory of its own, since no allocation may fail inside a thread.
  const int64_t tasks = job.images * image < 4 * kElementsPerThread ? 1 : smaller(rows, threads);
  const int64_t room = row + job.channels + kVectorBytes;
  const Scratch<Sum> scratch(tasks * room);
  parallel_for(tasks, threads, [&](int64_t task, int64_t end) {
    Sum* columns = scratch.data + task * room;
    for (int64_t at = rows * task / tasks; at < rows * end / tasks; ++at) {
      const int64_t plane = at / height.output;
      pool_row(job, job.x + plane / depth.output * image, depth.windows[plane % depth.output],
               height.windows[at % height.output], columns, columns + row, job.out + at * width.output * job.channels);
    }
  });
}

void pool(const Pool& job, int threads) {
  if (!job.averages) return pool_in<uint8_t>(job, threads);
  const bool fits = job.axes[0].input * job.axes[1].input * job.axes[2].input < INT32_MAX / 255;
  fits ? pool_in<int32_t>(job, threads) : pool_in<int64_t>(job, threads);
}

}  // namespace
}  // namespace opwright::quant
