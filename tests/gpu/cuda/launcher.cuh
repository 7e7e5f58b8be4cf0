// Every kernel of these tests takes two tensors and a number, so one function launches them all.
#pragma once

#include <torch/extension.h>

#define KERNEL(name) __global__ void name(const float* __restrict__ x, float* y, int how)
#define BIND(kernel)                                                                                   \
  m.def(#kernel, [](torch::Tensor x, torch::Tensor y, int how, int blocks, int threads, int shared) { \
    kernel<<<blocks, threads, shared>>>((const float*)x.data_ptr(), (float*)y.data_ptr(), how);        \
  })
