// Right kernels that use CUDA's libraries of device code, and the tensor cores.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "launcher.cuh"

#define T threadIdx.x

namespace cg = cooperative_groups;
using namespace nvcuda;

KERNEL(block_sum) {
  using Reduce = cub::BlockReduce<float, 128>;
  __shared__ Reduce::TempStorage storage;
  float sum = Reduce(storage).Sum(x[T]);
  if (T == 0) *y = sum;
}

KERNEL(block_scan) {
  using Scan = cub::BlockScan<float, 128>;
  __shared__ Scan::TempStorage storage;
  Scan(storage).InclusiveSum(x[T], y[T]);
}

KERNEL(tile_sums) {
  auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  y[T] = cg::reduce(tile, x[T], cg::plus<float>());
}

KERNEL(reverse_twice) {
  auto grid = cg::this_grid();
  int i = grid.thread_rank(), count = grid.size();
  y[i] = x[count - 1 - i];
  grid.sync();
  y[count + i] = y[count - 1 - i];
}

void across_the_grid(torch::Tensor x, torch::Tensor y) {
  float *from = x.data_ptr<float>(), *to = y.data_ptr<float>();
  int how = 0;
  void* arguments[] = {&from, &to, &how};
  cudaLaunchCooperativeKernel((void*)reverse_twice, x.numel() / 32, 32, arguments);
}

// x holds two matrices of 16 by 16 halves.
KERNEL(with_wmma) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
  wmma::fill_fragment(c, 0.5f);
  wmma::load_matrix_sync(a, (const half*)x, 16);
  wmma::load_matrix_sync(b, (const half*)x + 256, 16);
  wmma::mma_sync(c, a, b, c);
  wmma::store_matrix_sync(y, c, 16, wmma::mem_row_major);
}

KERNEL(with_mma) {
  __shared__ __align__(16) half tiles[32][16];
  for (int k = T; k < 64; k += 32) __pipeline_memcpy_async((float4*)tiles + k, (const float4*)x + k, 16);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  unsigned a[4], b[4], first = __cvta_generic_to_shared(&tiles[T % 16][T / 16 * 8]);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(first));
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"(first + 512));
  for (int side = 0; side < 2; side++) {
    float c[4] = {};
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * side]), "r"(b[2 * side + 1]));
    for (int k = 0; k < 4; k++) y[(T / 4 + k / 2 * 8) * 16 + side * 8 + T % 4 * 2 + k % 2] = c[k];
  }
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("across_the_grid", &across_the_grid);
  BIND(block_sum), BIND(block_scan), BIND(tile_sums), BIND(with_wmma), BIND(with_mma);
}
