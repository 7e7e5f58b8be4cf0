// Each kernel has a fault unless `how` is 0. The line that should be named ends in the kernel's name.
#include "launcher.cuh"

#define T threadIdx.x

KERNEL(past_global) {
  y[T] = x[T + how];  // past_global
}

KERNEL(past_shared) {
  __shared__ float tile[64], other[64];
  other[T] = tile[T] = x[T];
  __syncthreads();
  y[T] = tile[T + how] + 0 * other[63 - T];  // past_shared
}

KERNEL(past_dynamic_shared) {
  extern __shared__ float dynamic[];
  dynamic[T + how] = x[T];  // past_dynamic_shared
  __syncthreads();
  y[T] = dynamic[T];
}

KERNEL(past_local) {
  float own[8];
  for (int k = 0; k < 8; k++) own[k] = x[(T + k) % 64];
  y[T] = own[8 * how];  // past_local
}

KERNEL(misaligned) {
  if (T < 15) ((float4*)y)[T] = *(const float4*)(x + 4 * T + how);  // misaligned
  if (T >= 60) y[T] = x[T];
}

KERNEL(unwritten_shared) {
  __shared__ float tile[64];
  if (T < 64 - how) tile[T] = x[63 - T];
  __syncthreads();
  y[T] = tile[63 - T];  // unwritten_shared
}

KERNEL(unwritten_local) {
  float own[8];
  for (int k = 0; k < 8 - how; k++) own[k] = x[T];
  y[T] = own[(T + how) % 8];  // unwritten_local
}

KERNEL(race_of_warps) {
  __shared__ float tile[64];
  tile[T] = x[63 - T];
  if (!how) __syncthreads();
  y[T] = tile[63 - T];  // race_of_warps
}

KERNEL(race_in_a_warp) {
  __shared__ float tile[64];
  tile[T] = x[T ^ 1];
  if (!how) __syncwarp();
  y[T] = tile[T ^ 1];  // race_in_a_warp
}

KERNEL(overwritten_too_soon) {
  __shared__ float tile[64];
  tile[T] = x[63 - T];
  __syncthreads();
  float own = tile[63 - T];
  if (!how) __syncthreads();
  tile[T] = own;  // overwritten_too_soon
  __syncthreads();
  y[T] = tile[T];
}

KERNEL(colliding_stores) {
  y[T >> how] = x[T];  // colliding_stores
}

KERNEL(race_of_blocks) {
  int i = blockIdx.x * 32 * (1 - how) + T;
  y[i] = x[blockIdx.x * 32 + T];  // race_of_blocks
}

KERNEL(read_before_atomics_end) {
  __shared__ int count;
  if (T == 0) count = 0;
  __syncthreads();
  atomicAdd(&count, 1);
  if (!how) __syncthreads();
  y[T] = x[T] * count / 64;  // read_before_atomics_end
}

KERNEL(skipped_barrier) {
  __shared__ float tile[64];
  tile[T] = x[T];
  if (T < 64 - 32 * how) __syncthreads();  // skipped_barrier
  y[T] = *(volatile float*)&tile[T];
}

KERNEL(skipped_shuffle) {
  float own = x[T ^ 1];
  if (T % 32 < 32 - how) own = __shfl_xor_sync(~0u, own, 1);  // skipped_shuffle
  __syncthreads();
  y[T] = own;
}

KERNEL(shuffle_from_nobody) {
  if (T >= 64 - how) return;
  y[T] = __shfl_xor_sync(__activemask(), x[T ^ 1], 1);  // shuffle_from_nobody
}

KERNEL(copy_not_awaited) {
  __shared__ float tile[64];
  unsigned address = __cvta_generic_to_shared(tile + T);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address), "l"(x + 63 - T));  // copy_not_awaited
  if (!how) asm volatile("cp.async.wait_all;");
  __syncthreads();
  y[T] = tile[63 - T];
}

KERNEL(asserting) {
  assert(how == 0);  // asserting
  y[T] = x[T];
}

KERNEL(endless) {
  for (unsigned k = 1; k % 64; k += 1 + how) y[T] = *(volatile const float*)(x + T);  // endless
}

KERNEL(copy) {
  y[T % 64] = x[T % 64];
}

KERNEL(unknown_instruction) {
  if (how) asm volatile("wgmma.fence.sync.aligned;");
  y[T] = x[T];
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  BIND(past_global), BIND(past_shared), BIND(past_dynamic_shared), BIND(past_local), BIND(misaligned);
  BIND(unwritten_shared), BIND(unwritten_local), BIND(race_of_warps), BIND(race_in_a_warp), BIND(overwritten_too_soon);
  BIND(colliding_stores), BIND(race_of_blocks), BIND(read_before_atomics_end), BIND(skipped_barrier);
  BIND(skipped_shuffle), BIND(shuffle_from_nobody), BIND(copy_not_awaited), BIND(asserting), BIND(endless), BIND(copy);
  BIND(unknown_instruction);
}
