// In place of PyTorch's header of this name, which needs its CUDA library. So it is with the others in these folders.
#pragma once

#include <c10/util/Exception.h>
#include <cuda_runtime.h>

#define C10_CUDA_CHECK(call)                                                                          \
  do {                                                                                                \
    cudaError_t opwright_status = (call);                                                             \
    TORCH_CHECK(opwright_status == cudaSuccess, "CUDA error: ", cudaGetErrorString(opwright_status)); \
  } while (false)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
