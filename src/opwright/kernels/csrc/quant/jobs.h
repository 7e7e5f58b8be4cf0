// The int8 operations, checked. Every tensor is dense, and the output is laid out as the input is.
#pragma once

#include "../buffer.h"

namespace opwright::quant {

// A byte q stands for (q - zero_point) * scale.
struct Grid {
  double scale;
  int zero_point;
};

// out = round(x * factor + offset), at least `lowest`, on [outer, channels, inner].
struct Affine {
  const uint8_t* x;
  uint8_t* out;
  int64_t outer, channels, inner;
  // One for each channel.
  const float *factors, *offsets;
  float lowest;
};

// out = round(x * x_factor + y * y_factor + offset), at least `lowest`.
struct Add {
  const uint8_t *x, *y;
  uint8_t* out;
  int64_t size;
  float x_factor, y_factor, offset, lowest;
};

struct Conversion {
  float* floats;
  uint8_t* bytes;
  int64_t size;
  Grid grid;
};

struct RowGrid {
  float scale;
  int32_t zero_point;
};

// Rounds x * factors + offsets to bytes. Those two, like each row of bytes, are padded to `stride`, a multiple of 64.
struct Rows {
  const float *x, *factors, *offsets;
  uint8_t* bytes;
  RowGrid* grids;
  int64_t rows, length, stride;
};

// out = sum((x - zero_point) * weight) * factor + offset, for each output position and channel.
struct Product {
  // The input of position (image, d, h, w) starts at x + dot(position, steps). From there it is `run` bytes, a
  // multiple of 4, at each of the offsets in `taps`.
  const uint8_t* x;
  int64_t extents[4], steps[4];
  const int64_t* taps;
  int64_t tap_count, run;
  int zero_point;
  // If there are any, each position has a zero point and a further factor of its own.
  const RowGrid* row_grids;
  // [panels, tap_count * run / 4, the panel's width, 4]. The arrays of outputs are padded to whole panels too.
  const int8_t* weights;
  // [panels, tap_count * run / 4]: whether the next step's products can join the 16-bit sums that this step's are in.
  const uint8_t* continues;
  const int32_t* weight_sums;
  const float *factors, *offsets;
  int64_t outputs;
  // One of these two gets the result.
  float* floats;
  uint8_t* bytes;
  // If this has one operand, the bytes of the result are its other, and the sum is written in their place.
  Add residual;
  bool has_vnni;
};

// [batch, heads, rows, columns], whose rows are contiguous.
struct Heads {
  float* data;
  int64_t strides[3];
};

// out = softmax(query * key^T * scale + mask) * value. The mask's data may be null.
struct Attention {
  Heads query, key, value, mask, out;
  int64_t batch, heads, queries, keys, features, outputs;
  float scale;
};

// One output position of one axis. It reads `count` inputs from `first` on, and divides by `divisor`.
struct Window {
  int64_t first, count, divisor;
};

struct PooledAxis {
  int64_t input, output, dilation;
  const Window* windows;
};

// On [images, depth, height, width, channels]. A contiguous tensor is one image for each channel.
struct Pool {
  const uint8_t* x;
  uint8_t* out;
  int64_t images, channels;
  PooledAxis axes[3];
  bool averages;
  Grid from, to;
};

}  // namespace opwright::quant
