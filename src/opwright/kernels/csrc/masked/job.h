// One masked operation, checked and cut into tiles.
//
// A slice is the set of elements that are reduced together. A tile is a few rows of elements that fit the L1 cache.
// Vectors run either along one slice, or across neighbouring slices with one in each lane. A group is the slices
// that share tiles, and a step is one of its tiles. The cut depends on shapes and strides alone, never on the number
// of threads.
#pragma once

#include "../buffer.h"

namespace opwright::masked {

enum class Operator { Sum, Mean, Var, Std, Amax, Amin, Norm, LogSumExp, Softmax, LogSoftmax, Normalize };
enum Operand { kInput, kMask, kCotangent, kOutput, kOperands };

// A row that runs across slices holds at most kRowBytes, and a tile at least kFewestRows of them.
constexpr int kRowBytes = 4096, kFewestRows = 8, kMostRows = 64;
// The length of a tile that runs along a slice.
constexpr int kRunBytes = 16384;
// How far a prefetch reaches.
constexpr int kElementsAhead = 1024;
// Rows are padded to whole vectors on every instruction set.
constexpr int kPadding = 16;

struct Parameters {
  double correction, order, eps;
  bool takes_root, replaces_empty;
  double empty;
};

// Strides are in bytes.
struct Axis {
  int64_t extent;
  int64_t strides[kOperands];
};

// Innermost first.
struct Axes {
  int count;
  Axis axes[kMaxRank];
};

struct Job {
  Operator op;
  bool backward;
  Parameters parameters;
  char* data[kOperands];
  Dtype dtypes[kOperands];
  // Whether tiles hold doubles.
  bool wide;
  bool along_slice;
  // The two axes of a tile, and the others.
  Axis lanes, rows;
  Axes kept, reduced;
  // The most elements in a row, the distance between rows in a tile, the most rows, and kElementsAhead in rows.
  int width, pitch, height, rows_ahead;
  // How many tiles cover the tile's kept axis, and how many its reduced axis.
  int64_t panels, pieces;
  // With few groups, each one's steps are cut into segments, to give every thread work.
  int64_t groups, steps, segments;
  int threads;
};

// A reduction's output and cotangent may lack the reduced dimensions. `cotangent` is null for a forward pass.
// Bit d of `dims` says that dimension d is reduced.
Job plan(const char* name, const Buffer& input, const Buffer& mask, const Buffer* cotangent, const Buffer& output,
         uint64_t dims, const Parameters& parameters, int threads);

}  // namespace opwright::masked
