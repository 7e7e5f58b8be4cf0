// What PyTorch's C++ asks of a GPU: its streams and events, and whether it is there. All work is done at once.
#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <chrono>

#include "generator.h"

namespace opwright {

inline std::atomic<bool> is_visible = true;

inline void check_index(c10::DeviceIndex index) { TORCH_CHECK(index <= 0, "CUDA error: invalid device ordinal"); }

class Guard final : public c10::impl::DeviceGuardImplInterface {
  using Device = c10::Device;
  using Stream = c10::Stream;
  using Time = std::chrono::steady_clock::time_point;

  static Stream stream(c10::StreamId id) { return Stream(Stream::UNSAFE, GPU, id); }
  static inline thread_local c10::StreamId current_ = 0;
  static inline std::atomic<c10::StreamId> streams_ = 0;

 public:
  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  Device getDevice() const override { return GPU; }
  void setDevice(Device device) const override { check_index(device.index()); }
  void uncheckedSetDevice(Device) const noexcept override {}
  Device exchangeDevice(Device device) const override { return setDevice(device), GPU; }
  void synchronizeDevice(const c10::DeviceIndex) const override {}

  Stream getStream(Device) const override { return stream(current_); }
  Stream getDefaultStream(Device) const override { return stream(0); }
  Stream getNewStream(Device, int) const override { return stream(++streams_); }
  Stream getStreamFromGlobalPool(Device, bool) const override { return stream(++streams_); }
  Stream exchangeStream(Stream next) const override { return stream(std::exchange(current_, next.id())); }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}

  void record(void** event, const Stream&, const c10::DeviceIndex, const c10::EventFlag) const override {
    if (!*event) *event = new Time;
    *static_cast<Time*>(*event) = std::chrono::steady_clock::now();
  }
  void destroyEvent(void* event, const c10::DeviceIndex) const noexcept override { delete static_cast<Time*>(event); }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
  double elapsedTime(void* start, void* end, const c10::DeviceIndex) const override {
    return std::chrono::duration<double, std::milli>(*static_cast<Time*>(end) - *static_cast<Time*>(start)).count();
  }
};

// It has no fields, so that it fits in the place of the object that PyTorch has made already.
struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasCUDA() const override { return is_visible; }
  bool isAvailable() const override { return is_visible; }
  int getNumGPUs() const override { return 1; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  c10::DeviceIndex current_device() const override { return 0; }
  void setCurrentDevice(c10::DeviceIndex index) const override { check_index(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override { return check_index(index), 0; }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override { return check_index(index), 0; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  void deviceSynchronize(c10::DeviceIndex) const override {}
  c10::Device getDeviceFromPtr(void*) const override { return GPU; }
  bool isPinnedPtr(const void* data) const override { return PinnedAllocator::instance().holds(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &PinnedAllocator::instance(); }
  c10::Allocator* getCUDADeviceAllocator() const override { return &Allocator::instance(); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override { return Generator::default_one(); }
  at::Generator getNewGenerator(c10::DeviceIndex) const override { return at::make_generator<Generator>(); }
  std::string showConfig() const override { return "  - CUDA is simulated by opwright\n"; }
  double batchnormMinEpsilonCuDNN() const override { return 0; }
  long versionCuDNN() const override { return 0; }
  long versionRuntimeCuDNN() const override { return 0; }
  long versionCUDART() const override { return 0; }
};
static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));

}  // namespace opwright
