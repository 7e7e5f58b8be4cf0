// The part of cuBLAS that is computed on the CPU. Its own headers come only with hundreds of megabytes of library.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <library_types.h>

#define CUBLASAPI

using cublasHandle_t = struct cublasContext*;
using cublasDataType_t = cudaDataType;
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_INVALID_VALUE = 7 };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 };
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC = 69,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_32F_FAST_16F = 74,
  CUBLAS_COMPUTE_32F_FAST_16BF = 75,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
};

// Older code names the type of the sums by a type of data.
struct OpwrightComputeType {
  int value;
  OpwrightComputeType(cublasComputeType_t type) : value(type) {}
  OpwrightComputeType(cudaDataType type) : value(type == CUDA_R_16F ? 64 : type == CUDA_R_64F ? 70 : 68) {}
};

#define OPWRIGHT_SIZES cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int
#define OPWRIGHT_GEMM(T) OPWRIGHT_SIZES, const T*, const T*, int, const T*, int, const T*, T*, int
#define OPWRIGHT_BATCHED(T) \
  OPWRIGHT_SIZES, const T*, const T*, int, long long, const T*, int, long long, const T*, T*, int, long long, int

extern "C" {
cublasStatus_t CUBLASAPI cublasCreate(cublasHandle_t*);
cublasStatus_t CUBLASAPI cublasDestroy(cublasHandle_t);
cublasStatus_t CUBLASAPI cublasSetStream(cublasHandle_t, cudaStream_t);
cublasStatus_t CUBLASAPI cublasSetMathMode(cublasHandle_t, cublasMath_t);
cublasStatus_t CUBLASAPI cublasSgemm(OPWRIGHT_GEMM(float));
cublasStatus_t CUBLASAPI cublasDgemm(OPWRIGHT_GEMM(double));
cublasStatus_t CUBLASAPI cublasHgemm(OPWRIGHT_GEMM(__half));
cublasStatus_t CUBLASAPI cublasSgemmStridedBatched(OPWRIGHT_BATCHED(float));
cublasStatus_t CUBLASAPI cublasDgemmStridedBatched(OPWRIGHT_BATCHED(double));
cublasStatus_t CUBLASAPI cublasHgemmStridedBatched(OPWRIGHT_BATCHED(__half));
cublasStatus_t CUBLASAPI cublasSgemv(cublasHandle_t, cublasOperation_t, int, int, const float*, const float*, int,
                                     const float*, int, const float*, float*, int);
cublasStatus_t CUBLASAPI cublasGemmEx(OPWRIGHT_SIZES, const void*, const void*, cudaDataType, int, const void*,
                                      cudaDataType, int, const void*, void*, cudaDataType, int, OpwrightComputeType,
                                      cublasGemmAlgo_t);
cublasStatus_t CUBLASAPI cublasGemmStridedBatchedEx(OPWRIGHT_SIZES, const void*, const void*, cudaDataType, int, long long,
                                                    const void*, cudaDataType, int, long long, const void*, void*,
                                                    cudaDataType, int, long long, int, OpwrightComputeType,
                                                    cublasGemmAlgo_t);
}
