// Random numbers. As on a GPU, a generator's state is a seed and an offset, which libraries read and set themselves.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include "allocator.h"

namespace opwright {

class Generator final : public c10::GeneratorImpl {
 public:
  Generator() : GeneratorImpl(GPU, c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}

  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_[0]; }
  uint64_t get_offset() const override { return state_[1]; }

  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % 4 == 0, "offset must be a multiple of 4");
    state_[1] = offset;
  }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state_[0];
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof state_, "RNG state is wrong size");
    std::memcpy(state_.data(), state.data(), sizeof state_);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    auto state = at::detail::empty_cpu({sizeof state_}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), state_.data(), sizeof state_);
    return state.getIntrusivePtr();
  }

  // The CPU's generator for one call. The first call after seeding draws what the CPU would.
  at::Generator for_next_call() {
    std::lock_guard lock(mutex_);
    uint64_t mixed = state_[0] + (state_[1] * 0x9E3779B97F4A7C15 >> 32);
    state_[1] += 4;
    return at::detail::createCPUGenerator(mixed);
  }

  static at::Generator& default_one() {
    static auto* generator = new at::Generator(at::make_generator<Generator>());
    return *generator;
  }

 private:
  Generator* clone_impl() const override {
    auto* copy = new Generator;
    copy->state_ = state_;
    return copy;
  }

  std::array<uint64_t, 2> state_{c10::default_rng_seed_val, 0};
};

}  // namespace opwright
