// A tensor as the kernels see it. Nothing here depends on torch's headers.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace opwright {

constexpr int kMaxRank = 64;

// In the order of `_DTYPES` in kernels/__init__.py.
enum class Dtype { Float32, Float64, Float16, BFloat16, Bool, UInt8, Int8, Int32, Count };

constexpr int kItemSizes[] = {4, 8, 2, 2, 1, 1, 1, 4};

// Every element of a Buffer is known to lie inside its storage. Strides count elements, and are not negative.
struct Buffer {
  char* data;
  Dtype dtype;
  int rank;
  int64_t shape[kMaxRank];
  int64_t strides[kMaxRank];
};

// Becomes a ValueError in Python.
struct Refusal {
  const char* reason;
};

static inline void require(bool condition, const char* reason) {
  if (!condition) throw Refusal{reason};
}

// These are static, like all code that is compiled for several instruction sets: the linker must not hand one
// set's copy of a function to another.
static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t pieces_of(int64_t length, int64_t piece) { return (length + piece - 1) / piece; }

}  // namespace opwright
