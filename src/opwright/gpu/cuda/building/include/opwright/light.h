// In place of torch/extension.h: tensors, their dispatch and a small binder. An operator's header comes when it is named.
#define AT_PER_OPERATOR_HEADERS
#include <Python.h>

#include <ATen/core/Tensor.h>
#include <ATen/AccumulateType.h>
#include <ATen/Dispatch.h>
#include <ATen/TensorOperators.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>
#include <cuda.h>
#include <cuda_runtime.h>

#include <cfloat>
#include <iostream>
#include <map>
#include <numeric>

namespace at {
inline std::optional<Device> device_of(const Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor.device()) : std::nullopt;
}
}  // namespace at

namespace torch {
using namespace at;
using Dtype = ScalarType;
inline constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
inline constexpr Dtype kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
inline constexpr Dtype kU8 = kByte, kI8 = kChar, kI16 = kShort, kI32 = kInt, kI64 = kLong;
inline constexpr Dtype kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;

template <typename Function>
Function wrap_pybind_function(Function function) { return function; }
}  // namespace torch

#include <opwright/binder.h>
