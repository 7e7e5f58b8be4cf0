// Running an ATen operator on the device: the CPU's kernel is given aliases of the same memory.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>

#include <set>

#include "generator.h"

namespace opwright {

using at::Tensor;
using Names = std::set<std::string_view>;

// The kit compares random answers with the CPU's, so it has the device draw from the CPU's generator.
inline std::atomic<bool> draws_as_cpu = false;

// These arguments may be on the host, whatever their shape.
inline const Names HOST_ARGUMENTS = {"input_lengths", "target_lengths", "scalars"};
// A GPU sums these in float32. So does the CPU, but most CPUs take a hundred times as long over half types.
inline const Names SUMMED_IN_FLOAT = {"mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward"};
// Given all of a tensor, these may still write only some of it.
inline const Names SCATTERING = {"_index_put_impl_", "index_copy_", "index_fill_", "masked_fill_", "masked_scatter_",
                                 "put_", "scatter_"};

inline bool is_half(c10::ScalarType type) { return type == at::kHalf || type == at::kBFloat16; }

// The same elements of another storage.
inline Tensor like(const Tensor& tensor, c10::Storage storage, c10::DispatchKey key) {
  Tensor other = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key), tensor.dtype());
  other.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  other._set_conj(tensor.is_conj());
  other._set_neg(tensor.is_neg());
  return other;
}

template <typename Change>
void change_tensors(c10::IValue& value, Change change) {
  auto changed = [&](const Tensor& tensor) { return tensor.defined() ? change(tensor) : tensor; };
  if (value.isTensor()) {
    value = changed(value.toTensor());
  } else if (value.isTensorList()) {
    c10::List<Tensor> list;
    for (const Tensor& each : value.toTensorVector()) list.push_back(changed(each));
    value = list;
  } else if (value.isOptionalTensorList()) {
    c10::List<std::optional<Tensor>> list;
    for (const auto& each : value.toOptionalTensorVector()) list.push_back(each ? changed(*each) : each);
    value = list;
  }
}

// The aliases of one call. Tensors that share a storage get aliases that do, so the CPU's checks for overlap work.
class Aliases {
 public:
  Tensor on_host(const Tensor& tensor) {
    for (auto& [device, host] : tensors_) {
      if (device.is_same(tensor)) return host;
    }
    int64_t needed = tensor.numel() ? tensor.storage_offset() + 1 : 0;
    for (int64_t dim = 0; needed && dim < tensor.dim(); dim++) needed += (tensor.size(dim) - 1) * tensor.stride(dim);
    TORCH_CHECK(needed * tensor.itemsize() <= tensor.storage().nbytes(),
                "CUDA error: an illegal memory access was encountered. A tensor is used after its storage was freed");
    return tensors_.emplace_back(tensor, like(tensor, host_storage(tensor.storage()), c10::DispatchKey::CPU)).second;
  }

  // The kernel may have resized its arguments.
  void write_back() {
    for (auto& [device, host] : storages_) {
      if (host.data() != device.data()) {
        reallocate(*device.unsafeGetStorageImpl(), host.nbytes(), host.data(), host.nbytes());
      }
    }
    for (auto& [device, host] : tensors_) {
      auto* own = device.unsafeGetTensorImpl();
      if (auto storage = device_storage(host.storage()); !storage.is_alias_of(device.storage())) {
        own->set_storage_keep_dtype(storage);
      }
      if (host.sizes() != device.sizes() || host.strides() != device.strides() ||
          host.storage_offset() != device.storage_offset()) {
        own->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
      }
      if (host.is_conj() != device.is_conj()) device._set_conj(host.is_conj());
    }
  }

  Tensor on_device(const Tensor& tensor) {
    for (auto& [device, host] : tensors_) {
      if (host.is_same(tensor)) return device;
    }
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
                                "The simulated GPU has no sparse, nested or quantized tensors");
    return like(tensor, device_storage(tensor.storage()), c10::DispatchKey::CUDA);
  }

 private:
  c10::Storage host_storage(const c10::Storage& storage) {
    for (auto& [device, host] : storages_) {
      if (device.is_alias_of(storage)) return host;
    }
    c10::DataPtr data(const_cast<void*>(storage.data()), c10::Device(c10::kCPU));
    c10::Storage alias({}, storage.nbytes(), std::move(data), c10::GetCPUAllocator(), storage.resizable());
    return storages_.emplace_back(storage, alias).second;
  }

  // What the CPU's kernel allocated is copied into the device's memory.
  c10::Storage device_storage(const c10::Storage& storage) {
    for (auto& [device, host] : storages_) {
      if (host.is_alias_of(storage)) return device;
    }
    c10::Storage copy({}, 0, &Allocator::instance(), true);
    reallocate(*copy.unsafeGetStorageImpl(), storage.nbytes(), storage.data(), storage.nbytes());
    return storages_.emplace_back(copy, storage).first;
  }

  std::vector<std::pair<Tensor, Tensor>> tensors_;
  std::vector<std::pair<c10::Storage, c10::Storage>> storages_;
};

inline bool is_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

// A GPU takes a number as a tensor on the host, and indices from there too.
inline void check_host_tensor(std::string_view op, const c10::Argument& argument, const Tensor& tensor) {
  bool are_indices = argument.name() == "indices" && argument.type()->kind() == c10::TypeKind::ListType;
  bool is_number = tensor.dim() == 0 && !is_written(argument);
  TORCH_CHECK(op == "copy_" || is_number || are_indices || HOST_ARGUMENTS.count(argument.name()),
              "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and ",
              tensor.device(), "! (when checking argument `", argument.name(), "` of ", op, ")");
}

inline void note_write(std::string_view op, const Tensor& tensor) {
  bool is_whole = tensor.is_non_overlapping_and_dense() && tensor.nbytes() == tensor.storage().nbytes();
  Allocator::instance().note_write(tensor.storage().data(), is_whole && !SCATTERING.count(op) ? WRITTEN : PARTLY_WRITTEN);
}

// None if the CPU's own default generator is to be used.
inline std::optional<at::Generator> cpu_generator(const c10::IValue& given) {
  bool is_given = given.isGenerator() && given.toGenerator().defined();
  if (!is_given && draws_as_cpu) return std::nullopt;
  at::Generator generator = is_given ? given.toGenerator() : Generator::default_one();
  TORCH_CHECK(generator.device().is_cuda(), "Expected a 'cuda' device type for generator but found '",
              generator.device().type(), "'");
  return generator.get<Generator>()->for_next_call();
}

// Some random operators take no generator, so the CPU's default one stands in for the device's while they run.
inline void call_drawing(const c10::OperatorHandle& op, torch::jit::Stack* stack, const std::optional<at::Generator>& generator) {
  if (!generator) return op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  at::Generator usual = at::detail::getDefaultCPUGenerator();
  auto restore = c10::make_scope_exit([&, state = usual.get_state()] { usual.set_state(state); });
  usual.set_state(generator->get_state());
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

// The half type of a call that is made in float32, having cast its arguments. And the type of its results.
inline std::optional<c10::ScalarType> widen(std::string_view op, c10::IValue* arguments, size_t count) {
  if ((op == "_softmax" || op == "_log_softmax") && count == 3 && arguments[2].toBool()) {
    // Only a GPU has `half_to_float`.
    arguments[0] = arguments[0].toTensor().to(at::kFloat);
    arguments[2] = false;
    return at::kFloat;
  }
  if ((op == "_softmax_backward_data" || op == "_log_softmax_backward_data") && count == 4) {
    auto wanted = arguments[3].toScalarType();
    arguments[3] = arguments[0].toTensor().scalar_type();
    return wanted;
  }
  if (!SUMMED_IN_FLOAT.count(op)) return std::nullopt;
  auto type = arguments[0].toTensor().scalar_type();
  auto is_other = [&](const c10::IValue& each) {
    return each.isTensor() && each.toTensor().defined() && each.toTensor().scalar_type() != type;
  };
  if (!is_half(type) || std::any_of(arguments, arguments + count, is_other)) return std::nullopt;
  for (size_t k = 0; k < count; k++) change_tensors(arguments[k], [](const Tensor& each) { return each.to(at::kFloat); });
  return type;
}

// A GPU may well do what is refused in these words.
inline bool is_lack_of_cpu(std::string_view message) {
  for (auto words : {"not implemented for '", "implemented on the CPU", "supported on CPU"}) {
    if (message.find(words) != message.npos) return true;
  }
  return false;
}

inline void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& schema = op.schema();
  std::string_view name = std::string_view(schema.name()).substr(std::strlen("aten::"));
  TORCH_CHECK_NOT_IMPLEMENTED(op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU),
                              "The simulated GPU has no kernel for ", schema.name(), ", since the CPU has none");
  // What the CPU's kernel calls is no work on the host, to a profiler or to the CPU's autocast.
  at::DisableRecordFunctionGuard unseen;
  c10::impl::ExcludeDispatchKeyGuard plain(c10::autocast_dispatch_keyset);
  size_t count = schema.arguments().size(), first = stack->size() - count;
  Aliases aliases;
  std::vector<Tensor> written;
  bool needs_generator = op.hasTag(at::Tag::nondeterministic_seeded), copies_to_host = false;
  for (size_t k = 0; k < count; k++) {
    const c10::Argument& argument = schema.arguments()[k];
    c10::IValue& value = (*stack)[first + k];
    if (argument.name() == "generator") {
      value = cpu_generator(value);
      needs_generator = false;
    } else if (value.isDevice()) {
      value = c10::Device(c10::kCPU);
    }
    change_tensors(value, [&](const Tensor& tensor) {
      if (!tensor.is_cuda()) {
        check_host_tensor(name, argument, tensor);
        copies_to_host |= is_written(argument);
        return tensor;
      }
      if (is_written(argument)) written.push_back(tensor);
      return aliases.on_host(tensor);
    });
  }
  auto type = schema.is_mutable() ? std::nullopt : widen(name, stack->data() + first, count);
  try {
    call_drawing(op, stack, needs_generator ? cpu_generator({}) : std::nullopt);
  } catch (const c10::Error& error) {
    TORCH_CHECK_NOT_IMPLEMENTED(!is_lack_of_cpu(error.msg()), error.msg(), ". The simulated GPU has only the CPU's kernels");
    throw;
  }
  aliases.write_back();
  for (const Tensor& tensor : written) note_write(name, tensor);
  for (size_t k = first; k < stack->size() && !copies_to_host; k++) {
    change_tensors((*stack)[k], [&](const Tensor& result) { return aliases.on_device(type ? result.to(*type) : result); });
  }
}

}  // namespace opwright
