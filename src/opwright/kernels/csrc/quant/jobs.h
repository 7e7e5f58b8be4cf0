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
