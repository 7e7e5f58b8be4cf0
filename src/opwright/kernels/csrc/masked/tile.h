// Moves tiles between tensors and the cache. All that knows of dtypes, strides and vector tails is here, and a
// masked-out element is replaced before any arithmetic sees it.
#pragma once

#include "../formats.h"
#include "job.h"

namespace opwright::masked {
namespace {

// One row of a tensor. `ahead` is the distance in bytes to memory that will be wanted soon.
struct Row {
  char* data;
  int64_t stride;
  int length;
  int64_t ahead;
};

ALWAYS_INLINE int padded(int length) { return (length + kPadding - 1) / kPadding * kPadding; }

// Copies a row from `begin` on, and pads it with zeros.
template <class T>
ALWAYS_INLINE void gather(const Row& row, int begin, T* to) {
  const int length = row.length - begin;
  const char* from = row.data + begin * row.stride;
  __builtin_memset(to + padded(length) - kPadding, 0, kPadding * sizeof(T));
  if (row.stride == 0) {
    const T value = load<T>(from);
    for (int i = 0; i < length; ++i) to[i] = value;
  } else if (row.stride == sizeof(T)) {
    __builtin_memcpy(to, from, length * sizeof(T));
  } else {
    for (int64_t i = 0, stride = row.stride; i < length; ++i) to[i] = load<T>(from + i * stride);
  }
}

struct Ones {
  alignas(64) uint8_t bytes[kRunBytes / sizeof(float)];
  constexpr Ones() : bytes() {
    for (uint8_t& byte : bytes) byte = 1;
  }
};
constexpr Ones kOnes;

// A row's mask, readable up to the padded length. It is copied only if it has to be.
NEVER_INLINE const uint8_t* read_mask(const Row& row, uint8_t* scratch) {
  if (row.length % kPadding == 0) {
    if (row.stride == 1) return reinterpret_cast<const uint8_t*>(row.data);
    if (row.stride == 0 && *row.data) return kOnes.bytes;
  }
  gather(row, 0, scratch);
  return scratch;
}

template <class Format, class W>
NEVER_INLINE void read_as(const Row& row, const uint8_t* mask, int64_t mask_ahead, double fill, W* to) {
  using Stored = typename Format::Stored;
  using V = Vector<W>;
  const V filler = splat<V>(fill);
  auto convert = [=, ahead = row.ahead](const Stored* from, int begin, int end) {
#pragma GCC unroll 2
    for (int64_t i = begin; i < end; i += kPadding, from += kPadding) {
      prefetch(from, ahead);
      prefetch(mask + i, mask_ahead);
#pragma GCC unroll 8
      for (int j = 0; j < kPadding; j += kLanes<V>) {
        const V loaded = read_vector<V, Format>(from + j);
        store(to + i + j, widen_bytes<V>(mask + i + j) != 0 ? loaded : filler);
      }
    }
  };
  const int in_place = row.stride == sizeof(Stored) ? row.length / kPadding * kPadding : 0;
  convert(reinterpret_cast<const Stored*>(row.data), 0, in_place);
  if (in_place < row.length) {
    Stored gathered[kRunBytes / sizeof(W)];
    gather(row, in_place, gathered);
    convert(gathered, in_place, row.length);
  }
}

template <class Format, class W>
NEVER_INLINE void write_as(const W* from, const Row& row) {
  using Stored = typename Format::Stored;
  using V = Vector<W>;
  auto convert = [=, ahead = row.ahead](Stored* to, int begin, int end) {
#pragma GCC unroll 2
    for (int64_t i = begin; i < end; i += kLanes<V>, to += kLanes<V>) {
      prefetch(to, ahead);
      write_vector<Format>(to, load<V>(from + i));
    }
  };
  const int in_place = row.stride == sizeof(Stored) ? row.length / kPadding * kPadding : 0;
  convert(reinterpret_cast<Stored*>(row.data), 0, in_place);
  if (in_place < row.length) {
    Stored rest[kRunBytes / sizeof(W)];
    convert(rest, in_place, row.length);
    for (int i = in_place; i < row.length; ++i) store(row.data + i * row.stride, rest[i - in_place]);
  }
}

template <class W, class Use>
ALWAYS_INLINE void with_format(Dtype dtype, Use use) {
  if (dtype == Dtype::Float32) use(Native<float>{});
  if (dtype == Dtype::Float16) use(Float16{});
  if (dtype == Dtype::BFloat16) use(BFloat16{});
  if constexpr (sizeof(W) == 8) {
    if (dtype == Dtype::Float64) use(Native<double>{});
  }
}

// Which operands a pass over the tiles needs.
enum Reads { kNothing = 0, kOnlyMask = 1, kX = 3, kG = 5, kXAndG = 7 };

template <class W>
struct Tile {
  static constexpr int kCapacity = kFewestRows * (kRowBytes / sizeof(W) + kPadding);

  alignas(64) W x[kCapacity];
  alignas(64) W g[kCapacity];
  alignas(64) uint8_t mask_scratch[kCapacity];
  const uint8_t* masks[kMostRows];
  // Where the input's rows are, if they are read in place.
  const char* inputs[kMostRows];
  char* origin[kOperands];
  int rows, width;

  NEVER_INLINE void move_to(const Job& job, int64_t group, int64_t step) {
    for (int operand = 0; operand < kOperands; ++operand) origin[operand] = job.data[operand];
    const int64_t panel = split(group, job.panels), piece = split(step, job.pieces);
    advance(job.kept, group);
    advance(job.reduced, step);
    const int64_t first_lane = (job.along_slice ? piece : panel) * job.width;
    const int64_t first_row = job.along_slice ? 0 : piece * job.height;
    advance(job.lanes, first_lane);
    advance(job.rows, first_row);
    width = int(smaller(job.width, job.lanes.extent - first_lane));
    rows = int(smaller(job.height, job.rows.extent - first_row));
  }

  // A masked-out element of the input becomes `fill`, and one of the cotangent 0.
  NEVER_INLINE void read(const Job& job, Reads reads, double fill) {
    for (int r = 0; r < rows; ++r) {
      const Row mask = row_of(job, kMask, r);
      masks[r] = read_mask(mask, mask_scratch + r * job.pitch);
      const bool is_padding = mask.stride == 0 && !masks[r][0];
      auto read_row = [&](Operand operand, double filler, W* to) {
        if (is_padding) {
          for (int i = 0, end = padded(width); i < end; ++i) to[i] = W(filler);
          return;
        }
        with_format<W>(job.dtypes[operand], [&](auto format) {
          read_as<decltype(format)>(row_of(job, operand, r), masks[r], mask.ahead, filler, to);
        });
      };
      if ((reads & kX) == kX) read_row(kInput, fill, x + r * job.pitch);
      if ((reads & kG) == kG) read_row(kCotangent, 0, g + r * job.pitch);
    }
  }

  bool is_dense(const Job& job, Operand operand) const {
    return job.lanes.strides[operand] == kItemSizes[int(job.dtypes[operand])] && width % kPadding == 0;
  }

  // Leaves the input where it is. A row that is all padding is dropped, or else has no input.
  NEVER_INLINE void point_at_rows(const Job& job, bool drops_padding) {
    int kept = 0;
    for (int r = 0; r < rows; ++r) {
      const Row mask = row_of(job, kMask, r);
      const bool is_padding = mask.stride == 0 && !*mask.data;
      if (is_padding && drops_padding) continue;
      masks[kept] = is_padding ? nullptr : read_mask(mask, mask_scratch + r * job.pitch);
      inputs[kept++] = is_padding ? nullptr : row_of(job, kInput, r).data;
    }
    rows = kept;
  }

  ALWAYS_INLINE Row row_of(const Job& job, Operand operand, int r) const {
    const int64_t stride = job.lanes.strides[operand], row_stride = job.rows.strides[operand];
    const int64_t ahead = job.along_slice ? stride * kElementsAhead : row_stride * job.rows_ahead;
    return {origin[operand] + r * row_stride, stride, width, ahead};
  }

  // Results take the place of `x`.
  NEVER_INLINE void write(const Job& job) const {
    for (int r = 0; r < rows; ++r) {
      with_format<W>(job.dtypes[kOutput],
                     [&](auto format) { write_as<decltype(format)>(x + r * job.pitch, row_of(job, kOutput, r)); });
    }
  }

 private:
  // Returns index % extent, and leaves the quotient in `index`. Division is slow enough to be worth avoiding.
  static int64_t split(int64_t& index, int64_t extent) {
    if (extent == 1) return 0;
    const int64_t whole = index;
    index = whole < extent ? 0 : whole / extent;
    return whole - index * extent;
  }

  void advance(const Axis& axis, int64_t index) {
    for (int operand = 0; operand < kOperands; ++operand) origin[operand] += index * axis.strides[operand];
  }

  void advance(const Axes& all, int64_t index) {
    for (int i = 0; i < all.count; ++i) advance(all.axes[i], split(index, all.axes[i].extent));
  }
};

}  // namespace
}  // namespace opwright::masked
