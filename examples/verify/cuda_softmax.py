"""A softmax in CUDA C++. `ModelNew` lacks a barrier, and `Mended` has it."""

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
template <bool kMended>
__global__ void softmax(const float* x, float* y, int columns) {
  __shared__ float partial[128];
  const float* row = x + (long long)blockIdx.x * columns;
  int t = threadIdx.x;

  float largest = -INFINITY;
  for (int k = t; k < columns; k += 128) largest = fmaxf(largest, row[k]);
  partial[t] = largest;
  __syncthreads();
  for (int step = 64; step; step /= 2) {
    if (t < step) partial[t] = fmaxf(partial[t], partial[t + step]);
    __syncthreads();
  }
  largest = partial[0];
  if (kMended) __syncthreads();

  float sum = 0;
  for (int k = t; k < columns; k += 128) sum += expf(row[k] - largest);
  partial[t] = sum;
  __syncthreads();
  for (int step = 64; step; step /= 2) {
    if (t < step) partial[t] += partial[t + step];
    __syncthreads();
  }
  for (int k = t; k < columns; k += 128) y[row - x + k] = expf(row[k] - largest) / partial[0];
}

torch::Tensor forward(torch::Tensor given, bool is_mended) {
  TORCH_CHECK(given.dim() == 2 && given.scalar_type() == torch::kFloat32, "it takes a matrix of float32");
  auto x = given.contiguous(), y = torch::empty_like(x);
  auto kernel = is_mended ? softmax<true> : softmax<false>;
  if (x.numel()) kernel<<<x.size(0), 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
  return y;
}
"""
extension = load_inline("softmax", "torch::Tensor forward(torch::Tensor, bool);", SOURCE, functions=["forward"])


class Model(torch.nn.Module):
    def forward(self, x):
        return x.softmax(1)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.forward(x, False)


class Mended(torch.nn.Module):
    def forward(self, x):
        return extension.forward(x, True)


def get_inputs():
    return [torch.randn(8, 300)]
