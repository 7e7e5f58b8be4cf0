// Installs the simulated GPU as PyTorch's CUDA device. Python calls the functions at the end through ctypes.
#include <ATen/SDPBackend.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/Copy.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "on_cpu.h"
#include "runtime.h"

namespace opwright {
namespace {

using at::IntArrayRef;
using c10::DispatchKey;
using std::optional;
using Dtype = optional<c10::ScalarType>;

const c10::DispatchKeySet CUDA(DispatchKey::CUDA);
// Their one kernel for all devices chooses a device's own code for itself.
const Names CHOOSE_FOR_THEMSELVES = {
    "copy_", "convolution", "_convolution", "convolution_backward", "native_group_norm", "_index_put_impl_",
    "_unsafe_index_put", "_stack", "_linalg_check_errors", "_trilinear", "_euclidean_dist", "linalg_lstsq", "bernoulli",
    "kaiser_window",
};

void check_options(optional<c10::Device> device, optional<bool> is_pinned) {
  check_index(device ? device->index() : 0);
  TORCH_CHECK(!is_pinned.value_or(false), "Only dense CPU tensors can be pinned");
}

Tensor empty(IntArrayRef size, Dtype dtype, optional<c10::Layout>, optional<c10::Device> device,
             optional<bool> is_pinned, optional<c10::MemoryFormat> format) {
  check_options(device, is_pinned);
  return at::detail::empty_generic(size, &Allocator::instance(), CUDA, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(IntArrayRef size, IntArrayRef stride, Dtype dtype, optional<c10::Layout>,
                     optional<c10::Device> device, optional<bool> is_pinned) {
  check_options(device, is_pinned);
  return at::detail::empty_strided_generic(size, stride, &Allocator::instance(), CUDA, c10::dtype_or_default(dtype));
}

Tensor zero_tensor(IntArrayRef size, Dtype dtype, optional<c10::Layout>, optional<c10::Device>, optional<bool>) {
  static auto* no_memory = new at::native::ZeroTensorAllocator(GPU);
  return at::detail::empty_generic(size, no_memory, CUDA.add(DispatchKey::ZeroTensor), c10::dtype_or_default(dtype), {});
}

void make_room(const Tensor& tensor) {
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  size_t size = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  if (size > storage.nbytes()) {
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    reallocate(storage, size, storage.data(), storage.nbytes());
  }
}

const Tensor& resize(const Tensor& self, IntArrayRef size, optional<c10::MemoryFormat> format) {
  at::detail::check_size_nonnegative(size);
  if (self.sizes() != size) {
    // Room is made first, so that a tensor which cannot grow stays as it was.
    Tensor resized = like(self, self.storage(), DispatchKey::CUDA);
    resized.unsafeGetTensorImpl()->set_sizes_contiguous(size);
    make_room(resized);
    self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  }
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return self;
}

Tensor& set_storage(Tensor& self, c10::Storage storage, int64_t offset, IntArrayRef size, IntArrayRef stride) {
  at::native::checkSetStorage(self, std::move(storage), offset, size, stride, false);
  self.unsafeGetTensorImpl()->set_storage_offset(offset);
  if (stride.data()) {
    self.unsafeGetTensorImpl()->set_sizes_and_strides(size, stride);
  } else {
    self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  }
  make_room(self);
  return self;
}

Tensor& set_nothing(Tensor& self) { return set_storage(self, c10::Storage({}, 0, &Allocator::instance(), true), 0, {0}, {}); }

void record_stream(Tensor&, c10::Stream) {}

// The fused kernels for attention are a real GPU's.
int64_t plain_attention(const Tensor&, const Tensor&, const Tensor&, const optional<Tensor>&, double, bool,
                        optional<double>, bool) {
  return int64_t(at::SDPBackend::math);
}

// Libraries that replace `copy_` call PyTorch's general one for the cases that they leave to it.
void copy_elements(at::TensorIterator& iterator, bool non_blocking) {
  static auto copy = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
  torch::jit::Stack stack{iterator.tensor(0), iterator.tensor(1), non_blocking};
  run_on_cpu(copy, &stack);
}

void register_kernels() {
  // It is never destroyed, and so its kernels stay.
  auto& library = *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten") continue;
    bool has_own_kernel = op->hasKernelForDispatchKey(DispatchKey::CPU) || op->hasKernelForDispatchKey(DispatchKey::CUDA);
    bool chooses = CHOOSE_FOR_THEMSELVES.count(std::string_view(name.name).substr(std::strlen("aten::"))) &&
                   !op->hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
    if (has_own_kernel || chooses || !op->hasComputedKernelForDispatchKey(DispatchKey::CUDA)) {
      library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
    }
  }
  // These allocate, or only describe memory.
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_efficientzerotensor", zero_tensor);
  library.impl("resize_", resize);
  library.impl("set_", set_nothing);
  library.impl("set_.source_Storage_storage_offset", set_storage);
  library.impl("set_.source_Storage", static_cast<Tensor& (*)(Tensor&, c10::Storage)>(at::native::set_));
  library.impl("set_.source_Tensor", at::native::set_tensor_);
  library.impl("is_set_to", at::native::is_set_to);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("record_stream", record_stream);
  library.impl("_fused_sdp_choice", plain_attention);
  at::native::copy_stub.set_cuda_dispatch_ptr(copy_elements);
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(plain_attention);
}

struct Quiet final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

// An exception must not cross into ctypes, so its message is returned.
template <typename Function>
const char* error_of(Function function) {
  static thread_local std::string message;
  try {
    function();
    return nullptr;
  } catch (const c10::Error& error) {
    return (message = error.what_without_backtrace()).c_str();
  }
}

}  // namespace

extern "C" {

const char* opwright_install(int64_t capacity, int64_t host_limit) {
  return error_of([&] {
    Allocator::instance().capacity = capacity;
    Allocator::instance().host_limit = host_limit;
    c10::SetAllocator(c10::kCUDA, &Allocator::instance(), UINT8_MAX);
    c10::impl::device_guard_impl_registry[size_t(c10::kCUDA)].store(new Guard);
    // PyTorch chooses its hooks once, as it is imported, and has no way to change them.
    new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
    // Replacing a kernel warns.
    Quiet quiet;
    c10::WarningUtils::WarningHandlerGuard guard(&quiet);
    register_kernels();
  });
}

const char* opwright_resize(c10::StorageImpl* storage, int64_t size) {
  return error_of([&] {
    TORCH_CHECK(storage->resizable(), "Trying to resize storage that is not resizable");
    reallocate(*storage, size, storage->data(), storage->nbytes());
  });
}

void opwright_set_visible(bool value) { is_visible = value; }
void opwright_draw_as_cpu(bool value) { draws_as_cpu = value; }
void opwright_note_write(void* data, State state) { Allocator::instance().note_write(data, state); }
int64_t opwright_allocations() { return Allocator::instance().serial; }

bool opwright_find(int64_t address, Block* block) {
  auto found = Allocator::instance().find(address);
  if (found) *block = *found;
  return found.has_value();
}

bool opwright_take_damage(Damage* damage) {
  auto found = Allocator::instance().take_damage();
  if (found) *damage = *found;
  return found.has_value();
}

void opwright_set_default_generator(c10::GeneratorImpl* generator) {
  Generator::default_one() = at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(generator));
}
}

}  // namespace opwright
