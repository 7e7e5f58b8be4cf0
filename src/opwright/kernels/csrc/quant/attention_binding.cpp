#include "operands.h"

namespace opwright::quant {
namespace {

Heads heads_of(const Buffer& x, const Attention& job, int64_t rows, int64_t columns) {
  const int64_t shape[] = {job.batch, job.heads, rows, columns};
  require(x.dtype == Dtype::Float32 && x.rank == 4 && std::equal(shape, shape + 4, x.shape) && size_of(x) > 0 &&
              (x.strides[3] == 1 || columns == 1),
          "an operand of attention has the wrong shape, layout or dtype");
  return {reinterpret_cast<float*>(x.data), {x.strides[0], x.strides[1], x.strides[2]}};
}

}  // namespace

// From (query, key, value, a mask to add or None, the output, the scale).
void run_attention(const InstructionSet& kernels, int threads, PyObject* arguments) {
  PyObject *queries, *keys, *values, *mask, *output;
  Attention job{};
  parse(arguments, "OOOOOf", &queries, &keys, &values, &mask, &output, &job.scale);
  const Buffer query = read_buffer(queries), value = read_buffer(values);
  require(query.rank == 4 && value.rank == 4, "attention takes four dimensions");
  job.batch = query.shape[0], job.heads = query.shape[1], job.queries = query.shape[2], job.features = query.shape[3];
  job.keys = value.shape[2], job.outputs = value.shape[3];
  require(std::max({job.keys, job.features, job.outputs}) < (1 << 16), "a head is too large");
  job.query = heads_of(query, job, job.queries, job.features);
  job.key = heads_of(read_buffer(keys), job, job.keys, job.features);
  job.value = heads_of(value, job, job.keys, job.outputs);
  job.out = heads_of(read_buffer(output), job, job.queries, job.outputs);
  if (mask != Py_None) job.mask = heads_of(read_buffer(mask), job, job.queries, job.keys);

  WithoutGil released;
  kernels.attention(job, threads);
}

}  // namespace opwright::quant
