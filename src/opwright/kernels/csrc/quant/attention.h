// Attention in float32, for sequences so short that one head's keys and values stay in the cache.
#pragma once

#include "elementwise.h"

namespace opwright::quant {
namespace {

constexpr int kQueries = 6, kColumns = 2 * kStep;

// out[row] = left[row] times `right`, which is [depth, width]. The width is a multiple of kColumns.
ALWAYS_INLINE void multiply_rows(const float* const (&left)[kQueries], const float* right, int64_t depth, int64_t width,
                                 float* out) {
  for (int64_t column = 0; column < width; column += kColumns) {
    Floats sums[kQueries][2] = {};
    for (int64_t k = 0; k < depth; ++k) {
      const Floats a = load<Floats>(right + k * width + column), b = load<Floats>(right + k * width + column + kStep);
#pragma GCC unroll 6
      for (int row = 0; row < kQueries; ++row) sums[row][0] += left[row][k] * a, sums[row][1] += left[row][k] * b;
    }
#pragma GCC unroll 6
    for (int row = 0; row < kQueries; ++row) {
      store(out + row * width + column, sums[row][0]), store(out + row * width + column + kStep, sums[row][1]);
    }
  }
}

// Turns a row of scores into weights, and returns the factor that makes their sum 1. With no key to see, it is 0.
ALWAYS_INLINE float exponentiate(float* scores, const float* mask, float scale, int64_t keys) {
  const Floats nothing = splat<Floats>(-kInfinity);
  Floats top = nothing, total{};
  int64_t at = 0;
  for (; at + kStep <= keys; at += kStep) {
    const Floats score = load<Floats>(scores + at) * scale + (mask ? load<Floats>(mask + at) : Floats{});
    store(scores + at, score), top = maximum(score, top);
  }
  if (at < keys) {
    Floats score = nothing;
    for (int i = 0; at + i < keys; ++i) score[i] = scores[at + i] * scale + (mask ? mask[at + i] : 0);
    store(scores + at, score), top = maximum(score, top);
  }
  top = across_lanes(top, maximum<Floats>);
  top = top == nothing ? Floats{} : top;
  for (at = 0; at < keys; at += kStep) {
    const Floats weight = exp_of_nonpositive(load<Floats>(scores + at) - top);
    store(scores + at, weight), total += weight;
  }
  const float sum = across_lanes(total, [](Floats a, Floats b) { return a + b; })[0];
  return sum == 0 ? 0 : 1 / sum;
}

void attention(const Attention& job, int threads) {
  const int64_t keys = job.keys, features = job.features;
  const int64_t across = pieces_of(keys, kColumns) * kColumns, width = pieces_of(job.outputs, kColumns) * kColumns;
  parallel_for(job.batch * job.heads, threads, [&](int64_t task, int64_t end) {
    const int64_t size = (features + kQueries) * across + (keys + kQueries) * width;
    const Scratch<float> memory(size);
    __builtin_memset(memory.data, 0, size * sizeof(float));
    float *const by_feature = memory.data, *const scores = by_feature + features * across;
    float *const values = scores + kQueries * across, *const sums = values + keys * width;
    for (; task < end; ++task) {
      auto row_of = [item = task / job.heads, head = task % job.heads](const Heads& x, int64_t row) {
        return x.data + item * x.strides[0] + head * x.strides[1] + row * x.strides[2];
      };
      for (int64_t key = 0; key < keys; ++key) {
        const float* from = row_of(job.key, key);
        for (int64_t i = 0; i < features; ++i) by_feature[i * across + key] = from[i];
        __builtin_memcpy(values + key * width, row_of(job.value, key), job.outputs * sizeof(float));
      }
      for (int64_t first = 0; first < job.queries; first += kQueries) {
        const int rows = int(smaller(kQueries, job.queries - first));
        const float *queries[kQueries], *weights[kQueries];
        for (int row = 0; row < kQueries; ++row) {
          const int own = row < rows ? row : 0;
          queries[row] = row_of(job.query, first + own), weights[row] = scores + own * across;
        }
        multiply_rows(queries, by_feature, features, across, scores);
        float factors[kQueries];
        for (int row = 0; row < rows; ++row) {
          const float* mask = job.mask.data ? row_of(job.mask, first + row) : nullptr;
          factors[row] = exponentiate(scores + row * across, mask, job.scale, keys);
        }
        multiply_rows(weights, values, keys, width, sums);
        for (int row = 0; row < rows; ++row) {
          float* __restrict to = row_of(job.out, first + row);
          for (int64_t i = 0; i < job.outputs; ++i) to[i] = sums[row * width + i] * factors[row];
        }
      }
    }
  });
}

}  // namespace
}  // namespace opwright::quant
