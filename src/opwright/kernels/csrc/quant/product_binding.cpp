#include <cstring>
#include <memory>
#include <vector>

#include "../parallel.h"
#include "operands.h"

namespace opwright::quant {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 40;

template <class T>
const T* array_of(PyObject* description, Dtype dtype, int64_t length) {
  const Dense array(description, dtype);
  require(!array.channels_last && size_of(array) == length, "a constant of a product has the wrong size");
  return reinterpret_cast<const T*>(array.data);
}

// From (the packed weights, their groups, their sums, the factors, the offsets), once the job's taps and outputs are known.
void read_layer(Product& job, PyObject* layer, int panel) {
  PyObject *weights, *groups, *sums, *factors, *offsets;
  require(panel > 0, "this instruction set has no product");
  parse(layer, "OOOOO", &weights, &groups, &sums, &factors, &offsets);
  const int64_t padded = pieces_of(job.outputs, panel) * panel;
  require(double(padded) * double(job.tap_count) * double(job.run) < kMostBytes, "a weight is too large");
  job.weights = array_of<int8_t>(weights, Dtype::Int8, padded * job.tap_count * job.run);
  job.continues = array_of<uint8_t>(groups, Dtype::UInt8, padded / panel * job.tap_count * job.run / 4);
  job.weight_sums = array_of<int32_t>(sums, Dtype::Int32, padded);
  job.factors = array_of<float>(factors, Dtype::Float32, padded);
  job.offsets = array_of<float>(offsets, Dtype::Float32, padded);
#if defined(__x86_64__)
  job.has_vnni = __builtin_cpu_supports("avx512vnni");
#endif
}

struct Axis {
  long long kernel = 1, stride = 1, padding = 0, dilation = 1;
  int64_t input = 1;

  int64_t padded() const { return input + 2 * padding; }
};

// A copy with the zero point around each image, and room after the last for a run that is rounded up.
std::unique_ptr<uint8_t[]> padded_copy(const Dense& x, const Axis (&axes)[3], uint8_t zero_point, int threads) {
  const auto& [depth, height, width] = axes;
  const int64_t channels = x.shape[1], line = width.padded() * channels, margin = width.padding * channels;
  require(double(x.shape[0]) * double(depth.padded()) * double(height.padded()) * double(line) < kMostBytes,
          "a padded input is too large");
  const int64_t lines = x.shape[0] * depth.padded() * height.padded();
  std::unique_ptr<uint8_t[]> copy(new uint8_t[lines * line + 4]);
  std::memset(copy.get() + lines * line, 0, 4);
  parallel_for(lines, lines * line < 8 * kElementsPerThread ? 1 : threads, [&](int64_t at, int64_t end) {
    for (; at < end; ++at) {
      const int64_t plane = at / axes[1].padded(), h = at % axes[1].padded() - axes[1].padding;
      const int64_t image = plane / axes[0].padded(), d = plane % axes[0].padded() - axes[0].padding;
      uint8_t* to = copy.get() + at * line;
      if (h < 0 || h >= axes[1].input || d < 0 || d >= axes[0].input) {
        std::memset(to, zero_point, line);
        continue;
      }
      const int64_t length = line - 2 * margin;
      std::memset(to, zero_point, margin), std::memset(to + margin + length, zero_point, margin);
      std::memcpy(to + margin, x.bytes() + ((image * axes[0].input + d) * axes[1].input + h) * length, length);
    }
  });
  return copy;
}

// From (the other operand, whether it is the first, three grids, whether a ReLU follows).
Add read_residual(PyObject* residual, const Buffer& out) {
  PyObject* operand;
  Grid a, b, to;
  int is_first, relu;
  require(PyTuple_Check(residual) && out.dtype == Dtype::UInt8, "only bytes take a residual");
  parse(residual, "Opdididip", &operand, &is_first, &a.scale, &a.zero_point, &b.scale, &b.zero_point, &to.scale,
        &to.zero_point, &relu);
  const Dense other(operand, Dtype::UInt8);
  require(other.rank == out.rank && std::equal(out.shape, out.shape + out.rank, other.shape) && is_laid_out(other, true),
          "a residual has the wrong shape or layout");
  Add add = sum_of(a, b, to, relu);
  (is_first ? add.x : add.y) = other.bytes();
  return add;
}

}  // namespace

// Fills `Product::continues` from packed weights, as [panels, steps, the panel's width * 4].
void run_group_steps(const InstructionSet&, int, PyObject* arguments) {
  // 255 times this much fits in 16 bits.
  constexpr int16_t kMostTotal = 128;
  PyObject *input, *output;
  parse(arguments, "OO", &input, &output);
  const Dense weights(input, Dtype::Int8), out(output, Dtype::UInt8);
  require(weights.rank == 3 && !weights.channels_last && size_of(out) == weights.shape[0] * weights.shape[1],
          "the groups of a product have the wrong size");
  const int64_t steps = weights.shape[1], lanes = weights.shape[2] / 2;
  // The sums of each lane's positive and negative weights in the present group.
  std::vector<int16_t> above(lanes), below(lanes);
  auto still_fits = [&](const int8_t* __restrict pairs, bool starts) {
    int16_t *__restrict up = above.data(), *__restrict down = below.data(), most = 0;
    if (starts) std::fill_n(up, lanes, 0), std::fill_n(down, lanes, 0);
    for (int64_t i = 0; i < lanes; ++i) {
      const int16_t a = pairs[2 * i], b = pairs[2 * i + 1], zero = 0;
      up[i] += std::max(a, zero) + std::max(b, zero), down[i] -= std::min(a, zero) + std::min(b, zero);
      most = std::max(most, std::max(up[i], down[i]));
    }
    return most <= kMostTotal;
  };
  std::memset(out.bytes(), 0, size_of(out));
  for (int64_t step = 0; step < size_of(out); ++step) {
    const int8_t* pairs = reinterpret_cast<const int8_t*>(weights.data) + step * weights.shape[2];
    if (step % steps && still_fits(pairs, false)) {
      out.bytes()[step - 1] = 1;
    } else {
      still_fits(pairs, true);
    }
  }
}

// The input and the output have their channels second and innermost. Linear is a convolution with no axes.
void run_product(const InstructionSet& kernels, int threads, PyObject* arguments) {
  PyObject *input, *output, *layer, *windows, *residual;
  Product job{};
  parse(arguments, "OOiO!O!O", &input, &output, &job.zero_point, &PyTuple_Type, &layer, &PyTuple_Type, &windows, &residual);
  const Dense x(input, Dtype::UInt8);
  const Buffer out = read_buffer(output);
  const int count = x.rank - 2;
  check({1, job.zero_point});
  require(count >= 0 && count <= 3 && PyTuple_Size(windows) == count, "a product takes up to three dimensions");
  require(is_laid_out(x, true) && is_laid_out(out, true) && out.rank == x.rank && out.shape[0] == x.shape[0] &&
              (out.dtype == Dtype::UInt8 || out.dtype == Dtype::Float32),
          "an operand of a product has the wrong shape, layout or dtype");
  Axis axes[3];
  const int64_t channels = x.shape[1];
  std::fill_n(job.extents, 4, 1);
  for (int own = 0; own < count; ++own) {
    Axis& axis = axes[3 - count + own];
    require(PyTuple_Check(PyTuple_GetItem(windows, own)), "a window's geometry is not a tuple");
    parse(PyTuple_GetItem(windows, own), "LLLL", &axis.kernel, &axis.stride, &axis.padding, &axis.dilation);
    require(std::min({axis.kernel, axis.stride, axis.dilation}) > 0 && axis.padding >= 0 &&
                std::max({axis.kernel, axis.stride, axis.dilation, axis.padding}) < (1 << 16),
            "a window is out of range");
    axis.input = x.shape[2 + own];
    const int64_t room = axis.padded() - (axis.kernel - 1) * axis.dilation - 1;
    require(room >= 0 && out.shape[2 + own] == room / axis.stride + 1, "the output does not fit the window");
    job.extents[4 - count + own] = out.shape[2 + own];
  }
  // With no dilation along the last axis, one run of bytes holds a whole row of the window.
  const int64_t across = axes[2].dilation == 1 ? 1 : axes[2].kernel, run = channels * axes[2].kernel / across;
  job.run = pieces_of(run, 4) * 4, job.tap_count = axes[0].kernel * axes[1].kernel * across;
  job.extents[0] = x.shape[0], job.outputs = out.shape[1];
  read_layer(job, layer, kernels.panel);
  if (residual != Py_None) job.residual = read_residual(residual, out);
  if (out.dtype == Dtype::UInt8) {
    job.bytes = reinterpret_cast<uint8_t*>(out.data);
  } else {
    job.floats = reinterpret_cast<float*>(out.data);
  }

  WithoutGil released;
  const bool is_padded = axes[0].padding || axes[1].padding || axes[2].padding || run != job.run;
  const auto copy = is_padded ? padded_copy(x, axes, uint8_t(job.zero_point), threads) : nullptr;
  job.x = copy ? copy.get() : x.bytes();
  std::vector<int64_t> taps{0};
  int64_t step = channels;
  for (int at = 2; at >= 0; step *= axes[at--].padded()) {
    job.steps[at + 1] = step * axes[at].stride;
    const size_t inner = taps.size();
    for (int64_t k = 1; k < (at == 2 ? across : axes[at].kernel); ++k) {
      for (size_t i = 0; i < inner; ++i) taps.push_back(taps[i] + k * axes[at].dilation * step);
    }
  }
  job.steps[0] = step, job.taps = taps.data();
  kernels.product(job, threads);
}

// Linear on float32 rows, each of which is scaled, shifted and rounded to a grid of its own.
void run_row_product(const InstructionSet& kernels, int threads, PyObject* arguments) {
  PyObject *input, *output, *layer, *factors, *offsets;
  parse(arguments, "OOO!OO", &input, &output, &PyTuple_Type, &layer, &factors, &offsets);
  const Dense x(input, Dtype::Float32), out(output, Dtype::Float32);
  require(x.rank == 2 && out.rank == 2 && x.shape[0] == out.shape[0] && !x.channels_last && !out.channels_last,
          "an operand of a product has the wrong shape or layout");
  const int64_t count = x.shape[0], length = x.shape[1], stride = pieces_of(length, 64) * 64, tap = 0;
  Product job{nullptr, {count, 1, 1, 1}, {stride, 0, 0, 0}, &tap, 1, pieces_of(length, 4) * 4};
  job.outputs = out.shape[1], job.floats = reinterpret_cast<float*>(out.data);
  read_layer(job, layer, kernels.panel);
  Rows rows{reinterpret_cast<const float*>(x.data), array_of<float>(factors, Dtype::Float32, stride),
            array_of<float>(offsets, Dtype::Float32, stride), nullptr, nullptr, count, length, stride};

  WithoutGil released;
  const std::unique_ptr<uint8_t[]> bytes(new uint8_t[count * stride]);
  std::vector<RowGrid> grids(count);
  job.x = rows.bytes = bytes.get(), job.row_grids = rows.grids = grids.data();
  kernels.quantize_rows(rows, threads);
  kernels.product(job, threads);
}

}  // namespace opwright::quant
