#include "job.h"

#include <algorithm>
#include <cstring>
#include <iterator>

#include "../parallel.h"

namespace opwright::masked {
namespace {

// In the order of Operator.
constexpr const char* kNames[] = {"sum",  "mean",      "var",     "std",         "amax",     "amin",
                                  "norm", "logsumexp", "softmax", "log_softmax", "normalize"};
constexpr int64_t kEnoughTasks = 32, kStepsPerSegment = 16;

Operator operator_called(const char* name) {
  auto found = std::find_if(std::begin(kNames), std::end(kNames), [=](auto each) { return !std::strcmp(each, name); });
  require(found != std::end(kNames), "no masked kernel has this name");
  return Operator(found - kNames);
}

int item_size(Dtype dtype) { return kItemSizes[int(dtype)]; }

// Shapes are aligned at their last dimension.
int64_t stride_broadcast_to(const Buffer& buffer, const Buffer& input, int dim) {
  const int own = dim - (input.rank - buffer.rank);
  if (own < 0 || buffer.shape[own] == 1) return 0;
  require(buffer.shape[own] == input.shape[dim], "an operand does not broadcast to the input");
  return buffer.strides[own] * item_size(buffer.dtype);
}

Buffer with_reduced_dims(const Buffer& buffer, int rank, uint64_t dims) {
  if (buffer.rank == rank) return buffer;
  require(buffer.rank + __builtin_popcountll(dims) == rank, "an output or a cotangent has the wrong rank");
  Buffer whole = buffer;
  whole.rank = rank;
  for (int dim = 0, own = 0; dim < rank; ++dim) {
    const bool is_reduced = dims >> dim & 1;
    whole.shape[dim] = is_reduced ? 1 : buffer.shape[own];
    whole.strides[dim] = is_reduced ? 0 : buffer.strides[own++];
  }
  return whole;
}

// Puts the axes in memory order, and joins those that every operand walks as one.
void simplify(Axes& all, Operand leader) {
  std::sort(all.axes, all.axes + all.count,
                   [=](const Axis& a, const Axis& b) { return a.strides[leader] < b.strides[leader]; });
  int count = 0;
  for (int i = 0; i < all.count; ++i) {
    bool joins = count > 0;
    for (int operand = 0; joins && operand < kOperands; ++operand) {
      const Axis& inner = all.axes[count - 1];
      joins = inner.strides[operand] * inner.extent == all.axes[i].strides[operand];
    }
    if (joins) {
      all.axes[count - 1].extent *= all.axes[i].extent;
    } else {
      all.axes[count++] = all.axes[i];
    }
  }
  all.count = count;
}

Axis innermost(const Axes& all) { return all.count ? all.axes[0] : Axis{1, {}}; }

Axis take_innermost(Axes& all) {
  const Axis taken = innermost(all);
  if (all.count) {
    std::copy(all.axes + 1, all.axes + all.count, all.axes);
    --all.count;
  }
  return taken;
}

int64_t size_of(const Axes& all) {
  int64_t size = 1;
  for (int i = 0; i < all.count; ++i) size *= all.axes[i].extent;
  return size;
}

// Rough cycles an element with vectors along `axis`: a gather is slow, and each row has a fixed cost.
double cost_of_lanes(const Axis& axis, int64_t step, double row_cost) {
  return (step <= 1 ? 0.5 : 1.5 + double(smaller(step, 16)) / 8) + row_cost / double(axis.extent);
}

void cut_into_tiles(Job& job, Operand leader, int threads) {
  const int64_t elements = size_of(job.kept) * size_of(job.reduced);
  const Axis reduced = innermost(job.reduced), kept = innermost(job.kept);
  const int item = item_size(job.dtypes[leader]), lane_size = job.wide ? 8 : 4;
  job.along_slice = cost_of_lanes(reduced, reduced.strides[leader] / item, 160) <
                    cost_of_lanes(kept, kept.strides[leader] / item, 60);
  job.lanes = take_innermost(job.along_slice ? job.reduced : job.kept);
  job.rows = job.along_slice ? Axis{1, {}} : take_innermost(job.reduced);
  job.width = int(smaller(job.lanes.extent, (job.along_slice ? kRunBytes : kRowBytes) / lane_size));
  // The extra vector keeps a column's rows out of one cache set.
  job.pitch = int(pieces_of(job.width, kPadding) + 1) * kPadding;
  job.height = int(smaller(kMostRows, kFewestRows * (kRowBytes / lane_size + kPadding) / job.pitch));
  job.rows_ahead = kElementsAhead / job.width;
  job.panels = job.along_slice ? 1 : pieces_of(job.lanes.extent, job.width);
  job.pieces = job.along_slice ? pieces_of(job.lanes.extent, job.width) : pieces_of(job.rows.extent, job.height);
  job.groups = size_of(job.kept) * job.panels;
  job.steps = size_of(job.reduced) * job.pieces;
  job.segments = larger(1, smaller(kEnoughTasks / job.groups, job.steps / kStepsPerSegment));
  job.threads = elements < 2 * kElementsPerThread ? 1 : threads;
}

}  // namespace

Job plan(const char* name, const Buffer& input, const Buffer& mask, const Buffer* cotangent, const Buffer& result,
         uint64_t dims, const Parameters& parameters, int threads) {
  Job job;
  job.op = operator_called(name);
  job.backward = cotangent != nullptr;
  job.parameters = parameters;
  job.parameters.takes_root = job.op == Operator::Std;
  // float32 squares overflow, and torch.var is right where they do.
  job.wide = job.op == Operator::Var || job.op == Operator::Std;
  require(input.rank == kMaxRank || dims >> input.rank == 0, "a dimension is out of range");
  const Buffer output = with_reduced_dims(result, input.rank, dims);
  const Buffer given = with_reduced_dims(cotangent ? *cotangent : input, input.rank, dims);
  // These gradients do not depend on the input, so the cotangent takes its place and its fast paths.
  const bool is_linear = job.op == Operator::Sum || job.op == Operator::Mean;
  const Buffer* operands[kOperands] = {is_linear ? &given : &input, &mask, &given, &output};
  for (int operand = 0; operand < kOperands; ++operand) {
    const Dtype dtype = job.dtypes[operand] = operands[operand]->dtype;
    require(operand == kMask ? dtype == Dtype::Bool : dtype <= Dtype::BFloat16, "an operand has the wrong dtype");
    require(operands[operand]->rank <= input.rank, "an operand has more dimensions than the input");
    job.data[operand] = operands[operand]->data;
    job.wide |= dtype == Dtype::Float64;
  }

  const bool keeps_shape = job.backward || job.op >= Operator::Softmax;
  job.kept.count = job.reduced.count = 0;
  for (int dim = 0; dim < input.rank; ++dim) {
    const bool is_reduced = dims >> dim & 1;
    Axis axis{input.shape[dim], {}};
    require(axis.extent > 0, "the input is empty");
    require(output.shape[dim] == (is_reduced && !keeps_shape ? 1 : axis.extent), "the output has the wrong shape");
    require(output.shape[dim] == 1 || output.strides[dim] > 0, "the output overlaps itself");
    for (int operand = 0; operand < kOperands; ++operand) {
      axis.strides[operand] = stride_broadcast_to(*operands[operand], input, dim);
    }
    Axes& home = is_reduced ? job.reduced : job.kept;
    if (axis.extent > 1) home.axes[home.count++] = axis;
  }
  const Operand leader = keeps_shape ? kOutput : kInput;
  simplify(job.kept, leader);
  simplify(job.reduced, leader);
  cut_into_tiles(job, leader, threads);
  return job;
}

}  // namespace opwright::masked
