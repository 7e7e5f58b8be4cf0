// What nvcc gives the host's half of a file. A kernel's stub notes its arguments, and `launch` then hands them over.
#pragma once

#include <cuda_runtime.h>
#include <math.h>

#include <cassert>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <tuple>
#include <type_traits>
#include <typeinfo>

#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __cluster_dims__
#define __cluster_dims__(...)
#undef __maxnreg__
#define __maxnreg__(...)
#undef __grid_constant__
#define __grid_constant__

template <typename A, typename B, typename = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>>>
constexpr std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <typename A, typename B, typename = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>>>
constexpr std::common_type_t<A, B> max(A a, B b) { return a < b ? b : a; }
#if !defined(__GLIBC__) || __GLIBC__ * 100 + __GLIBC_MINOR__ < 242
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
#endif

// CUDA's headers have these overloads only for nvcc.
#define OPWRIGHT_BY_KERNEL(name)                             \
  template <typename... Parameter, typename... Rest>         \
  cudaError_t name(void (*kernel)(Parameter...), Rest... rest) { \
    return name(reinterpret_cast<const void*>(kernel), rest...); \
  }
OPWRIGHT_BY_KERNEL(cudaFuncSetAttribute)
OPWRIGHT_BY_KERNEL(cudaFuncSetCacheConfig)
template <typename... Parameter>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, void (*kernel)(Parameter...)) {
  return cudaFuncGetAttributes(found, reinterpret_cast<const void*>(kernel));
}
template <typename T>
cudaError_t cudaGetSymbolAddress(void** found, const T& symbol) {
  return cudaGetSymbolAddress(found, static_cast<const void*>(&symbol));
}
#define OPWRIGHT_BY_SYMBOL(suffix)                                                                      \
  template <typename T, typename... Rest>                                                               \
    requires(!std::is_same_v<T, const void*>)                                                           \
  cudaError_t cudaMemcpyToSymbol##suffix(const T& symbol, const void* source, size_t size, Rest... rest) { \
    return opwright_to_symbol(&symbol, source, size, rest...);                                          \
  }                                                                                                     \
  template <typename T, typename... Rest>                                                               \
    requires(!std::is_same_v<T, const void*>)                                                           \
  cudaError_t cudaMemcpyFromSymbol##suffix(void* target, const T& symbol, size_t size, Rest... rest) {  \
    return opwright_from_symbol(target, &symbol, size, rest...);                                        \
  }
template <typename... Rest>
cudaError_t opwright_to_symbol(const void* symbol, const void* source, size_t size, size_t offset = 0, Rest...) {
  return cudaMemcpyToSymbol(symbol, source, size, offset, cudaMemcpyDefault);
}
template <typename... Rest>
cudaError_t opwright_from_symbol(void* target, const void* symbol, size_t size, size_t offset = 0, Rest...) {
  return cudaMemcpyFromSymbol(target, symbol, size, offset, cudaMemcpyDefault);
}
OPWRIGHT_BY_SYMBOL()
OPWRIGHT_BY_SYMBOL(Async)

// PyTorch's headers have it only for nvcc. The name of a kernel that takes an accessor spells its namespace.
#if __has_include(<torch/headeronly/core/TensorAccessor.h>)
namespace torch::headeronly {
#else
namespace at {
#endif
template <typename T>
struct RestrictPtrTraits {
  using PtrType = T*;
};
}
#if __has_include(<torch/headeronly/core/TensorAccessor.h>)
namespace at {
using torch::headeronly::RestrictPtrTraits;
}
#endif

namespace opwright {

// Python reads these two through ctypes.
struct Argument {
  const char* name;
  const void* bytes;
  int64_t size;
  // For a pointer, the size of what it points to, and whether that is made of integers and is constant.
  int64_t element, is_integer, is_const;
};
struct Launch {
  const char* kernel;
  int64_t count;
  Argument arguments[256];
  char bytes[32768];
};

static thread_local Launch pending;

// Passing by value drops `__restrict__`, with which no trait knows a pointer.
template <typename T>
T unqualified(T);

template <typename Given>
Argument argument(const char* name, const Given& value) {
  using T = decltype(unqualified(value));
  using Element = std::remove_cv_t<std::remove_pointer_t<T>>;
  if constexpr (std::is_pointer_v<T> && requires { sizeof(Element); } && !std::is_void_v<Element>) {
    return {name, &value, sizeof(T), sizeof(Element), std::is_integral_v<Element>, std::is_const_v<std::remove_pointer_t<T>>};
  } else {
    return {name, &value, sizeof(T), 0, 0, 0};
  }
}

static void enter(const std::type_info& kernel, std::initializer_list<Argument> arguments) {
  char* free = pending.bytes;
  pending.kernel = kernel.name();
  pending.count = 0;
  for (Argument each : arguments) {
    each.bytes = std::memcpy(free, each.bytes, each.size);
    free += each.size;
    pending.arguments[pending.count++] = each;
  }
}

extern "C" int64_t opwrightLaunch(const Launch*, const char* file, int64_t line, const dim3*, const dim3*, size_t shared,
                                  int64_t is_cooperative);

static void launch(const char* file, int line, dim3 grid, dim3 block, size_t shared = 0, cudaStream_t = nullptr) {
  opwrightLaunch(&pending, file, line, &grid, &block, shared, false);
}

// For the runtime's functions that launch. The kernel's type is needed, so its cast to `void*` is taken out of the source.
template <bool is_cooperative, typename... Parameter>
static cudaError_t launch_by_address(const char* file, int line, void (*kernel)(Parameter...), dim3 grid, dim3 block,
                                     void** arguments, size_t shared = 0, cudaStream_t = nullptr) {
  std::apply(kernel, std::tuple<Parameter...>{*static_cast<Parameter*>(*arguments++)...});
  opwrightLaunch(&pending, file, line, &grid, &block, shared, is_cooperative);
  return cudaSuccess;
}

}  // namespace opwright
