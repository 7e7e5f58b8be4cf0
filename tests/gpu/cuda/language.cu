// Right kernels that use much of CUDA C++.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "launcher.cuh"

#define T threadIdx.x

__constant__ float weights[4], start;
__device__ unsigned finished = 0;

template <typename scalar_t, int kPower>
__global__ void power(torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x, scalar_t* y) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= x.size(0) || column >= x.size(1)) return;
  scalar_t result = 1;
  for (int k = 0; k < kPower; k++) result = result * x[row][column];
  y[row * x.size(1) + column] = result;
}

torch::Tensor cube(const torch::Tensor& x) {
  TORCH_CHECK(x.is_cuda() && x.dim() == 2, "x must be a matrix on the GPU");
  const c10::cuda::CUDAGuard guard(x.device());
  auto y = torch::empty(x.sizes(), x.options());
  dim3 block(8, 4), grid((x.size(1) + 7) / 8, (x.size(0) + 3) / 4);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "cube", [&] {
    power<scalar_t, 3><<<grid, block, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), y.data_ptr<scalar_t>());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

KERNEL(functions) {
  float a = x[T];
  y[T] = expf(a) + __expf(a) + tanhf(a) + erff(a) + powf(fabsf(a), 1.5f) + rsqrtf(1 + a * a) + floorf(a) + fminf(a, 0.5f) +
         __fdividef(a, 3) + log1pf(a * a) + sin(a);
}

KERNEL(halves) {
  __half2 pair = __float22half2_rn(((const float2*)x)[T]);
  pair = __hfma2(pair, pair, __float2half2_rn(1));
  y[2 * T] = __low2float(pair);
  y[2 * T + 1] = __bfloat162float(__hmul(__float2bfloat16(x[2 * T + 1]), __float2bfloat16(3)));
}

KERNEL(collatz) {
  int steps = 0;
  for (long long n = x[T]; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
  y[T] = steps;
}

__device__ __noinline__ float warp_sum(float value) {
  for (int step = 16; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
  return value;
}

KERNEL(votes) {
  y[T] = __popc(__ballot_sync(~0u, x[T] > 0)) + 100 * __syncthreads_count(x[T] > 0) + 10000 * __any_sync(~0u, x[T] > 9);
}

KERNEL(atomic_sum) {
  float sum = warp_sum(x[blockIdx.x * blockDim.x + T]);
  if (T % 32 == 0) atomicAdd(y, sum);
}

KERNEL(maximum_by_swapping) {
  int old = *(volatile int*)y, seen;
  do {
    seen = old;
    old = atomicCAS((int*)y, seen, __float_as_int(fmaxf(__int_as_float(seen), x[blockIdx.x * blockDim.x + T])));
  } while (old != seen);
}

KERNEL(maximum_with_plain_first_read) {
  int old = *(int*)y, seen;
  do {
    seen = old;
    old = atomicCAS((int*)y, seen, __float_as_int(fmaxf(__int_as_float(seen), x[blockIdx.x * blockDim.x + T])));
  } while (old != seen);
}

KERNEL(histogram) {
  __shared__ int counts[8];
  if (T < 8) counts[T] = 0;
  __syncthreads();
  atomicAdd(&counts[int(x[blockIdx.x * blockDim.x + T])], 1);
  __syncthreads();
  if (T < 8) atomicAdd(y + T, counts[T]);
}

KERNEL(last_block_sums) {
  __shared__ bool is_last;
  float sum = warp_sum(x[blockIdx.x * 32 + T]);
  if (T == 0) {
    y[1 + blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  sum = warp_sum(T < gridDim.x ? y[1 + T] : 0);
  if (T == 0) y[0] = sum;
}

KERNEL(filter) {
  y[T] = start;
  for (int k = 0; k < how; k++) y[T] += weights[k] * x[T + k];
}

torch::Tensor filtered(torch::Tensor x, torch::Tensor given) {
  auto y = torch::empty({x.numel() - 3}, x.options());
  float *scratch, one = 1;
  cudaMemcpyToSymbolAsync(start, &one, sizeof(one));
  cudaFuncSetAttribute(filter, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536);
  cudaMalloc(&scratch, y.nbytes());
  cudaMemcpyToSymbol(weights, given.data_ptr(), given.nbytes(), 0, cudaMemcpyDeviceToDevice);
  filter<<<1, y.numel(), 65536>>>(x.data_ptr<float>(), scratch, 4);
  cudaMemcpyAsync(y.data_ptr(), scratch, y.nbytes(), cudaMemcpyDeviceToDevice);
  cudaFree(scratch);
  return y;
}

torch::Tensor product(torch::Tensor a, torch::Tensor b) {
  auto c = torch::empty({a.size(0), b.size(1)}, a.options());
  float one = 1, zero = 0;
  cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_N, b.size(1), a.size(0), a.size(1), &one,
              b.data_ptr<float>(), b.size(1), a.data_ptr<float>(), a.size(1), &zero, c.data_ptr<float>(), b.size(1));
  return c;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("cube", &cube, "The cube of each element", py::arg("x"));
  m.def("filtered", &filtered).def("product", &product);
  m.def("warp_size", [] { return at::cuda::getCurrentDeviceProperties()->warpSize; });
  BIND(functions), BIND(halves), BIND(collatz), BIND(votes), BIND(atomic_sum), BIND(maximum_by_swapping);
  BIND(maximum_with_plain_first_read), BIND(histogram), BIND(last_block_sums);
}
