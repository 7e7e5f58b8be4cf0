// What the bindings of the int8 kernels ask of their operands.
#pragma once

#include <algorithm>
#include <cmath>

#include "../binding.h"

namespace opwright::quant {

inline int64_t size_of(const Buffer& buffer, int first_dim = 0) {
  int64_t size = 1;
  for (int dim = first_dim; dim < buffer.rank; ++dim) size *= buffer.shape[dim];
  return size;
}

inline bool is_laid_out(const Buffer& buffer, bool channels_last) {
  if (channels_last && buffer.rank < 2) return false;
  int64_t expected = channels_last ? buffer.shape[1] : 1;
  for (int dim = buffer.rank - 1; dim >= 0; --dim) {
    const bool is_innermost = channels_last && dim == 1;
    if (buffer.shape[dim] > 1 && buffer.strides[dim] != (is_innermost ? 1 : expected)) return false;
    if (!is_innermost) expected *= buffer.shape[dim];
  }
  return true;
}

// A tensor that is contiguous or channels-last.
struct Dense : Buffer {
  bool channels_last;

  Dense(PyObject* description, Dtype wanted) : Buffer(read_buffer(description)) {
    require(dtype == wanted, "an operand has the wrong dtype");
    channels_last = !is_laid_out(*this, false);
    require(is_laid_out(*this, channels_last), "an operand is neither contiguous nor channels-last");
  }

  void require_like(const Dense& other) const {
    require(rank == other.rank && std::equal(shape, shape + rank, other.shape) && channels_last == other.channels_last,
            "two operands differ in shape or layout");
  }

  uint8_t* bytes() const { return reinterpret_cast<uint8_t*>(data); }
};

inline void check(const Grid& grid) {
  require(grid.scale > 0 && std::isfinite(grid.scale) && grid.zero_point >= 0 && grid.zero_point <= 255,
          "a scale or a zero point is out of range");
}

// Beyond this, every byte saturates anyway, and a product could overflow into NaN.
inline float bounded(double factor) { return float(std::clamp(factor, -1e30, 1e30)); }

// The factors of an add, without its operands. With no second operand, it moves the first to another grid.
inline Add sum_of(const Grid& a, const Grid& b, const Grid& to, bool relu, bool has_second = true) {
  check(a), check(b), check(to);
  const double x_factor = a.scale / to.scale, y_factor = has_second ? b.scale / to.scale : 0;
  const double offset = to.zero_point - a.zero_point * x_factor - b.zero_point * y_factor;
  return {nullptr, nullptr, nullptr, 0, bounded(x_factor), bounded(y_factor), bounded(offset), float(relu ? to.zero_point : 0)};
}

}  // namespace opwright::quant
