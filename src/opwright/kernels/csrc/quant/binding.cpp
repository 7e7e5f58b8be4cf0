#include "operands.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace opwright::quant {
namespace {

// One float32 for each channel, or None.
class PerChannel {
  const float* data;
  int64_t stride = 0;
  float missing;

 public:
  PerChannel(PyObject* description, int64_t channels, float missing) : data(nullptr), missing(missing) {
    if (description == Py_None) return;
    const Buffer buffer = read_buffer(description);
    require(buffer.dtype == Dtype::Float32 && buffer.rank == 1 && buffer.shape[0] == channels,
            "a parameter is not one float32 for each channel");
    data = reinterpret_cast<const float*>(buffer.data), stride = buffer.strides[0];
  }
  double operator[](int64_t channel) const { return data ? data[channel * stride] : missing; }
};

Conversion conversion(PyObject* floats, PyObject* bytes, Grid grid) {
  const Dense wide(floats, Dtype::Float32), narrow(bytes, Dtype::UInt8);
  wide.require_like(narrow);
  check(grid);
  return {reinterpret_cast<float*>(wide.data), narrow.bytes(), size_of(wide), grid};
}

// A kernel of 0 makes the axis adaptive.
struct Geometry {
  long long kernel, stride, padding, dilation;
};

std::vector<Window> windows_of(const Geometry& g, int64_t input, int64_t output, bool counts_padding) {
  constexpr int64_t kLimit = INT32_MAX;
  require(g.kernel >= 0 && g.stride > 0 && g.padding >= 0 && g.dilation > 0 && (g.kernel || g.dilation == 1) &&
              std::max<int64_t>({g.kernel, g.stride, g.padding, g.dilation, input, output}) <= kLimit,
          "a pooling window is out of range");
  std::vector<Window> windows(output);
  for (int64_t at = 0; at < output; ++at) {
    const int64_t start = g.kernel ? at * g.stride - g.padding : at * input / output;
    const int64_t stop = g.kernel ? start + (g.kernel - 1) * g.dilation + 1 : pieces_of((at + 1) * input, output);
    const int64_t first = start < 0 ? start + pieces_of(-start, g.dilation) * g.dilation : start;
    const int64_t count = pieces_of(larger(0, smaller(stop, input) - first), g.dilation);
    const int64_t divisor = counts_padding ? smaller(stop, input + g.padding) - start : count;
    windows[at] = {count ? first : 0, count, larger(1, divisor)};
  }
  return windows;
}

}  // namespace

void run_batch_norm(const InstructionSet& kernels, int threads, PyObject* arguments) {
  PyObject *input, *output, *weights, *biases, *means, *variances;
  Grid from, to;
  double eps;
  int relu;
  parse(arguments, "OOdiOOOOddip", &input, &output, &from.scale, &from.zero_point, &weights, &biases, &means,
        &variances, &eps, &to.scale, &to.zero_point, &relu);
  const Dense x(input, Dtype::UInt8), out(output, Dtype::UInt8);
  x.require_like(out);
  require(x.rank >= 2, "batch norm needs a dimension of channels");
  check(from), check(to);
  const int64_t channels = x.shape[1], inner = x.channels_last ? 1 : size_of(x, 2);
  const PerChannel weight(weights, channels, 1), bias(biases, channels, 0);
  const PerChannel mean(means, channels, 0), variance(variances, channels, 1);
  std::vector<float> factors(channels), offsets(channels);
  WithoutGil released;
  const double zero = from.zero_point * from.scale, steps = 1 / to.scale;
  for (int64_t c = 0; c < channels; ++c) {
    const double gain = weight[c] * steps / std::sqrt(variance[c] + eps);
    const double offset = bias[c] * steps - (zero + mean[c]) * gain + to.zero_point;
    require(std::isfinite(offset), "a channel's parameters are not finite, or its variance plus eps is not positive");
    factors[c] = bounded(gain * from.scale), offsets[c] = bounded(offset);
  }
  kernels.affine({x.bytes(), out.bytes(), size_of(x) / channels / inner, channels, inner, factors.data(),
                  offsets.data(), float(relu ? to.zero_point : 0)},
                 threads);
}

void run_add(const InstructionSet& kernels, int threads, PyObject* arguments) {
  PyObject *first, *second, *output;
  Grid a, b, to;
  int relu;
  parse(arguments, "OOOdididip", &first, &second, &output, &a.scale, &a.zero_point, &b.scale, &b.zero_point, &to.scale,
        &to.zero_point, &relu);
  const Dense x(first, Dtype::UInt8), y(second == Py_None ? first : second, Dtype::UInt8), out(output, Dtype::UInt8);
  x.require_like(y), x.require_like(out);
  Add job = sum_of(a, b, to, relu, second != Py_None);
  job.x = x.bytes(), job.y = y.bytes(), job.out = out.bytes(), job.size = size_of(x);
  WithoutGil released;
  kernels.add(job, threads);
}

void run_quantize(const InstructionSet& kernels, int threads, PyObject* arguments) {
  PyObject *input, *output;
  Grid grid;
  parse(arguments, "OOdi", &input, &output, &grid.scale, &grid.zero_point);
  const Conversion job = conversion(input, output, grid);
  WithoutGil released;
  kernels.quantize(job, threads);
}

void run_dequantize(const InstructionSet& kernels, int threads, PyObject* arguments) {
  PyObject *input, *output;
  Grid grid;
  parse(arguments, "OOdi", &input, &output, &grid.scale, &grid.zero_point);
  const Conversion job = conversion(output, input, grid);
  WithoutGil released;
  kernels.dequantize(job, threads);
}

void run_pool(const InstructionSet& kernels, int threads, PyObject* arguments) {
  PyObject *input, *output, *geometries;
  int averages, counts_padding;
  Pool job;
  parse(arguments, "OOO!ppdidi", &input, &output, &PyTuple_Type, &geometries, &averages, &counts_padding,
        &job.from.scale, &job.from.zero_point, &job.to.scale, &job.to.zero_point);
  const Dense x(input, Dtype::UInt8), out(output, Dtype::UInt8);
  const int count = x.rank - 2;
  require(count >= 1 && count <= 3 && PyTuple_Size(geometries) == count, "pooling takes one to three dimensions");
  require(out.rank == x.rank && std::equal(x.shape, x.shape + 2, out.shape) && is_laid_out(out, x.channels_last),
          "the output has the wrong shape or layout");
  check(job.from), check(job.to);
  job.x = x.bytes(), job.out = out.bytes(), job.averages = averages;
  job.channels = x.channels_last ? x.shape[1] : 1, job.images = x.shape[0] * x.shape[1] / job.channels;
  std::vector<Window> windows[3];
  for (int axis = 0; axis < 3; ++axis) {
    const int own = axis - (3 - count);
    Geometry geometry{1, 1, 0, 1};
    if (own >= 0) {
      PyObject* given = PyTuple_GetItem(geometries, own);
      require(PyTuple_Check(given), "a window's geometry is not a tuple");
      parse(given, "LLLL", &geometry.kernel, &geometry.stride, &geometry.padding, &geometry.dilation);
    }
    const int64_t from = own < 0 ? 1 : x.shape[2 + own], to = own < 0 ? 1 : out.shape[2 + own];
    windows[axis] = windows_of(geometry, from, to, counts_padding);
    job.axes[axis] = {from, to, geometry.dilation, windows[axis].data()};
  }
  WithoutGil released;
  kernels.pool(job, threads);
}

}  // namespace opwright::quant
