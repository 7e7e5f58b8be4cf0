// Convolution and linear. A tile of output positions and channels stays in registers while its whole sum is taken.
#pragma once

#include "elementwise.h"

namespace opwright::quant {
namespace {

#if defined(__AVX2__)

constexpr int kTileRows = 6, kTileVectors = kVectorBytes == 64 ? 4 : 2, kPanel = kTileVectors * kStep;
using Tile = Ints[kTileRows][kTileVectors];

// One panel of weights, and the memory that a tile fetches meanwhile: a line of the next panel at each step.
struct Panel {
  const int8_t* weights;
  const uint8_t* continues;
  const int8_t* ahead;
  int64_t ahead_step;
};

// Goes through the inputs of a tile and the weights of a panel, four bytes of each sum at a step.
template <int Rows, int Vectors>
struct Steps {
  const Product& job;
  Panel panel;
  const uint8_t* rows[Rows];
  const int64_t* tap = job.taps;
  int64_t at = *tap, end = at + job.run;

  ALWAYS_INLINE Steps(const Product& job, const uint8_t* const* inputs, Panel panel) : job(job), panel(panel) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) rows[row] = inputs[row];
  }

  // Calls `combine(sum, inputs, weights)` for each sum of the tile. Returns whether there is another step.
  template <class Combine>
  ALWAYS_INLINE bool take(Ints (&sums)[Rows][Vectors], Combine combine) {
    Ints weight[Vectors];
#pragma GCC unroll 4
    for (int i = 0; i < Vectors; ++i) weight[i] = load<Ints>(panel.weights + i * kVectorBytes);
    prefetch(panel.ahead, 0), panel.ahead += panel.ahead_step, panel.weights += 4 * kPanel;
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Ints four = load<int32_t>(rows[row] + at) + Ints{};
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i) combine(sums[row][i], four, weight[i]);
    }
    if (__builtin_expect((at += 4) < end, 1)) return true;
    if (++tap == job.taps + job.tap_count) return false;
    at = *tap, end = at + job.run;
    return true;
  }
};

// The instructions are written out, because GCC otherwise copies each sum to another register and back.
ALWAYS_INLINE void add_fours(Ints& sums, Ints inputs, Ints weights) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
}

ALWAYS_INLINE void start_pairs(Ints& pairs, Ints inputs, Ints weights) {
  asm("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(inputs), "v"(weights));
}

ALWAYS_INLINE void add_pairs(Ints& pairs, Ints inputs, Ints weights) {
  Ints more;
  asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+v"(pairs), "=&v"(more) : "v"(inputs), "v"(weights));
}

ALWAYS_INLINE Ints widened(Ints pairs) {
  asm("vpmaddwd %1, %0, %0" : "+v"(pairs) : "v"(0x10001 + Ints{}));
  return pairs;
}

// Without VNNI, products come in 16-bit pairs. Widening them at each step would take a third of the time, so they
// are added up as they are for as long as the weights rule out an overflow.
template <bool Vnni, int Rows, int Vectors>
NEVER_INLINE void sum_tile(const Product& job, const uint8_t* const* inputs, Panel panel, Tile& tile) {
  Steps<Rows, Vectors> steps(job, inputs, panel);
  Ints sums[Rows][Vectors] = {};
  auto to_tile = [&](auto combine) __attribute__((always_inline)) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i) tile[row][i] = combine(tile[row][i], sums[row][i]);
    }
  };
  if constexpr (Vnni) {
    while (steps.take(sums, add_fours)) {}
  }
  to_tile([](Ints, Ints sum) { return sum; });
  for (bool has_more = !Vnni; has_more;) {
    has_more = steps.take(sums, start_pairs);
    while (*panel.continues++ && has_more) has_more = steps.take(sums, add_pairs);
    to_tile([](Ints total, Ints pairs) { return total + widened(pairs); });
    // The totals must stay in memory, or they would take the registers of the pairs.
    asm("" : "+m"(tile));
  }
}

template <bool Vnni, int Rows = kTileRows, int Vectors = kTileVectors>
ALWAYS_INLINE void sum_part(int rows, int vectors, const Product& job, const uint8_t* const* inputs, Panel panel, Tile& tile) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return sum_part<Vnni, Rows - 1, Vectors>(rows, vectors, job, inputs, panel, tile);
  }
  if constexpr (Vectors > 2) {
    if (vectors <= Vectors / 2) return sum_tile<Vnni, Rows, Vectors / 2>(job, inputs, panel, tile);
  }
  sum_tile<Vnni, Rows, Vectors>(job, inputs, panel, tile);
}

// Keeps a product from being fused with a sum, so that it rounds as it does on every other path.
ALWAYS_INLINE Floats unfused(Floats value) {
  asm("" : "+v"(value));
  return value;
}

ALWAYS_INLINE Ints nearest_byte(Floats value, float lowest) {
  value = minimum(maximum(value, splat<Floats>(lowest)), splat<Floats>(255));
#if defined(__AVX512F__)
  return Ints(_mm512_cvtps_epi32(value));
#else
  return Ints(_mm256_cvtps_epi32(value));
#endif
}

ALWAYS_INLINE Vector<uint8_t, kStep> narrowed(Ints bytes) {
#if defined(__AVX512F__)
  return Vector<uint8_t, kStep>(_mm512_cvtepi32_epi8(__m512i(bytes)));
#else
  const __m128i words = _mm_packus_epi32(_mm256_castsi256_si128(__m256i(bytes)), _mm256_extracti128_si256(__m256i(bytes), 1));
  return Vector<uint8_t, kStep>(_mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
#endif
}

ALWAYS_INLINE Floats plus_residual(const Add& add, Ints result, Floats given) {
  const Floats own = __builtin_convertvector(result, Floats);
  return (add.x ? given : own) * add.x_factor + ((add.x ? own : given) * add.y_factor + add.offset);
}

// Writes `count` channels, at most one vector of them, for each row of a tile.
template <bool Whole>
ALWAYS_INLINE void write_channels(const Product& job, const Tile& tile, int vector, int rows, int64_t first_row,
                                  int64_t channel, int64_t count) {
  const Floats factor = load<Floats>(job.factors + channel), offset = load<Floats>(job.offsets + channel);
  const Ints weight_sum = load<Ints>(job.weight_sums + channel);
  const int64_t size = Whole ? kStep : count, outputs = job.outputs;
  int64_t at = first_row * outputs + channel;
  if (job.row_grids) {
    for (int row = 0; row < rows; ++row, at += outputs) {
      const RowGrid grid = job.row_grids[first_row + row];
      const Floats sum = __builtin_convertvector(tile[row][vector] - weight_sum * grid.zero_point, Floats);
      const Floats value = sum * factor * grid.scale + offset;
      __builtin_memcpy(job.floats + at, &value, size * sizeof(float));
    }
    return;
  }
  const Ints zeros = weight_sum * job.zero_point;
  const Add add = job.residual;
  float* const floats = job.floats;
  uint8_t* const bytes = job.bytes;
  for (int row = 0; row < rows; ++row, at += outputs) {
    const Floats value = unfused(__builtin_convertvector(tile[row][vector] - zeros, Floats) * factor) + offset;
    if (floats) {
      __builtin_memcpy(floats + at, &value, size * sizeof(float));
      continue;
    }
    Ints result = nearest_byte(value, 0);
    if (add.x || add.y) {
      uint8_t other[kStep] = {};
      __builtin_memcpy(other, (add.x ? add.x : add.y) + at, size);
      result = nearest_byte(plus_residual(add, result, floats_from(other)), add.lowest);
    }
    const auto narrow = narrowed(result);
    __builtin_memcpy(bytes + at, &narrow, size);
  }
}

// The same for a whole panel of bytes, where that is one run.
template <bool HasResidual>
ALWAYS_INLINE void write_panel(const Product& job, const Tile& tile, int rows, int64_t first_row, int64_t channel) {
  Floats factor[kTileVectors], offset[kTileVectors];
  Ints zeros[kTileVectors];
#pragma GCC unroll 4
  for (int i = 0; i < kTileVectors; ++i) {
    factor[i] = load<Floats>(job.factors + channel + i * kStep), offset[i] = load<Floats>(job.offsets + channel + i * kStep);
    zeros[i] = load<Ints>(job.weight_sums + channel + i * kStep) * job.zero_point;
  }
  const Add add = job.residual;
  const int64_t outputs = job.outputs;
  uint8_t* const bytes = job.bytes;
  for (int64_t row = 0, at = first_row * outputs + channel; row < rows; ++row, at += outputs) {
    write_run(bytes + at, HasResidual ? add.lowest : 0, [&](int lane) {
      const int i = lane / kStep;
      const Floats value = unfused(__builtin_convertvector(tile[row][i] - zeros[i], Floats) * factor[i]) + offset[i];
      if constexpr (!HasResidual) return value;
      return plus_residual(add, nearest_byte(value, 0), floats_from((add.x ? add.x : add.y) + at + lane));
    });
  }
}

// The inputs of a block of rows stay in the second-level cache while each panel of weights passes over them.
constexpr int64_t kMostBlockRows = 32 * kTileRows, kBlockBytes = 160 << 10;

void multiply_block(const Product& job, int64_t begin, int64_t end, int64_t first_panel, int64_t end_panel) {
  const uint8_t* inputs[kMostBlockRows];
  int64_t place[4];
  for (int64_t axis = 3, rest = begin; axis >= 0; rest /= job.extents[axis--]) place[axis] = rest % job.extents[axis];
  for (int64_t row = 0; row < end - begin; ++row) {
    inputs[row] = job.x;
    for (int axis = 0; axis < 4; ++axis) inputs[row] += place[axis] * job.steps[axis];
    for (int axis = 3; axis >= 0 && ++place[axis] == job.extents[axis]; --axis) place[axis] = 0;
  }
  const int64_t panels = pieces_of(job.outputs, kPanel), panel_bytes = kPanel * job.tap_count * job.run;
  for (int64_t panel = first_panel; panel < end_panel; ++panel) {
    const int8_t* weights = job.weights + panel * panel_bytes;
    const int64_t width = smaller(kPanel, job.outputs - panel * kPanel);
    for (int64_t first = begin; first < end; first += kTileRows) {
      const int rows = int(smaller(kTileRows, end - first)), vectors = int(pieces_of(width, kStep));
      // The results are written in short pieces of long rows, which the hardware does not foresee.
      for (int row = 0; row < rows; ++row) {
        const int64_t at = (first + row) * job.outputs + panel * kPanel;
        for (int i = 0; i < (job.floats ? vectors : 0); ++i) prefetch(job.floats + at, i * kVectorBytes);
        if (job.bytes) prefetch(job.bytes, at);
        if (job.residual.x || job.residual.y) prefetch(job.residual.x ? job.residual.x : job.residual.y, at);
      }
      const int64_t number = (first - begin) / kTileRows;
      const bool fetches = panel + 1 < panels && number < kTileVectors;
      const int8_t* ahead = fetches ? weights + panel_bytes + number * kVectorBytes : weights;
      const Panel own{weights, job.continues + panel * (panel_bytes / (4 * kPanel)), ahead, fetches ? 4 * kPanel : 0};
      Tile tile;
      if (kVectorBytes == 64 && job.has_vnni) {
        sum_part<kVectorBytes == 64>(rows, vectors, job, inputs + (first - begin), own, tile);
      } else {
        sum_part<false>(rows, vectors, job, inputs + (first - begin), own, tile);
      }
      if constexpr (kPanel == kRun) {
        if (width == kPanel && job.bytes) {
          job.residual.x || job.residual.y ? write_panel<true>(job, tile, rows, first, panel * kPanel)
                                           : write_panel<false>(job, tile, rows, first, panel * kPanel);
          continue;
        }
      }
      for (int i = 0; i < vectors; ++i) {
        const int64_t channel = panel * kPanel + i * kStep, count = width - i * kStep;
        count >= kStep ? write_channels<true>(job, tile, i, rows, first, channel, count)
                       : write_channels<false>(job, tile, i, rows, first, channel, count);
      }
    }
  }
}

void product(const Product& job, int threads) {
  constexpr int64_t kProductsPerThread = 1 << 20;
  const int64_t rows = job.extents[0] * job.extents[1] * job.extents[2] * job.extents[3], depth = job.tap_count * job.run;
  const int64_t most_rows = larger(16 * kTileRows, smaller(kMostBlockRows, kBlockBytes / depth / kTileRows * kTileRows));
  const int64_t length = pieces_of(pieces_of(rows, pieces_of(rows, most_rows)), kTileRows) * kTileRows;
  const int64_t panels = pieces_of(job.outputs, kPanel);
  const bool is_small = double(rows) * double(depth) * double(job.outputs) < kProductsPerThread;
  parallel_for(pieces_of(rows, length) * panels, is_small ? 1 : threads, [&](int64_t task, int64_t end) {
    while (task < end) {
      const int64_t block = task / panels, stop = smaller(end, (block + 1) * panels);
      multiply_block(job, block * length, smaller(rows, (block + 1) * length), task % panels, stop - block * panels);
      task = stop;
    }
  });
}

#else

constexpr int kPanel = 0;
void product(const Product&, int) {}

#endif

// Each row gets a grid of its own, which covers its values and 0. A row that is not finite gets a scale of NaN.
void quantize_rows(const Rows& job, int threads) {
  parallel_for(job.rows, job.rows * job.length < 2 * kElementsPerThread ? 1 : threads, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      const float* x = job.x + row * job.length;
      auto values = [&](const float* from, int64_t at) {
        return load<Floats>(from) * load<Floats>(job.factors + at) + load<Floats>(job.offsets + at);
      };
      Floats low{}, high{}, poison{};
      float last[kRun] = {};
      const int64_t whole = job.length / kRun * kRun;
      __builtin_memcpy(last, x + whole, (job.length - whole) * sizeof(float));
      for (int64_t at = 0; at < job.length; at += kStep) {
        const Floats value = values(at < whole ? x + at : last + (at - whole), at);
        low = minimum(value, low), high = maximum(value, high), poison += value * 0.0f;
      }
      const float least = across_lanes(low, minimum<Floats>)[0], most = across_lanes(high, maximum<Floats>)[0];
      const float scale = maximum(most / 255 - least / 255, 0x1p-100f), steps = 1 / scale;
      const bool is_finite = across_lanes(poison, [](Floats a, Floats b) { return a + b; })[0] == 0;
      const float zero = is_finite ? __builtin_rintf(-least * steps) : 0;
      job.grids[row] = {is_finite ? scale : __builtin_nanf(""), int32_t(zero)};
      for (int64_t at = 0; at < job.length; at += kRun) {
        const float* from = at < whole ? x + at : last;
        write_run(job.bytes + row * job.stride + at, 0, [&](int i) { return values(from + i, at + i) * steps + zero; });
      }
    }
  });
}

}  // namespace
}  // namespace opwright::quant
