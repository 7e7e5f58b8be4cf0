#pragma once

#include <c10/cuda/CUDAException.h>
#include <cublas_v2.h>

#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define TORCH_CUDABLAS_CHECK(call) TORCH_CHECK((call) == CUBLAS_STATUS_SUCCESS, "cuBLAS has refused `" #call "`")
