#pragma once

#include <ATen/cuda/Exceptions.h>
#include <c10/cuda/CUDAStream.h>

namespace at::cuda {

inline cudaDeviceProp* getDeviceProperties(int) {
  static cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, 0);
  return &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
inline int warp_size() { return 32; }

inline cublasHandle_t getCurrentCUDABlasHandle() {
  cublasHandle_t handle;
  cublasCreate(&handle);
  return handle;
}

}  // namespace at::cuda
