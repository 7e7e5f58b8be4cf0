// The device's memory. It is the host's, with a guard zone on each side of a block and poison in what nothing wrote.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <malloc.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

namespace opwright {

inline const c10::Device GPU(c10::kCUDA, 0);
// As in gpu/poison.py.
constexpr size_t ZONE = 4096;
constexpr uint16_t POISON = 0x7FFA;
constexpr size_t ALIGNMENT = 512;
// Freed blocks keep their addresses for a while, so that a use after free finds them.
constexpr size_t QUARANTINE_BYTES = 64 << 20;
constexpr int64_t GROWTH_BETWEEN_TRIMS = 512 << 20;

// How much of a block PyTorch's operators have written. Python follows what simulated kernels write.
enum State : int64_t { UNTOUCHED, PARTLY_WRITTEN, WRITTEN, FREED };

// Python reads these two through ctypes.
struct Block {
  int64_t address, size, serial, state;
};
struct Damage {
  Block block;
  int64_t offset;
};

// `start` is the offset from the block's first byte, which decides the phase of the pattern.
inline void poison(char* block, int64_t start, size_t count) {
  char* at = block + start;
  if (start & 1 && count) {
    *at++ = POISON >> 8;
    count--;
  }
  std::fill_n(reinterpret_cast<uint16_t*>(at), count / 2, POISON);
  if (count & 1) at[count - 1] = char(POISON & 0xFF);
}

// The offset of the first byte in a zone that was written. The zone is then as new.
inline std::optional<int64_t> mend_zones(const Block& block) {
  static const std::vector<uint16_t> clean(ZONE / 2 + 1, POISON);
  char* data = reinterpret_cast<char*>(block.address);
  for (int64_t start : {-int64_t(ZONE), block.size}) {
    const char* expected = reinterpret_cast<const char*>(clean.data()) + (start & 1);
    if (std::memcmp(data + start, expected, ZONE)) {
      int64_t offset = std::mismatch(data + start, data + start + ZONE, expected).first - data;
      poison(data, start, ZONE);
      return offset;
    }
  }
  return std::nullopt;
}

class Allocator final : public c10::DeviceAllocator {
 public:
  // What the GPU has, and how much of the host's memory may stand in for it.
  int64_t capacity = 0, host_limit = 0;
  int64_t serial = 0, in_use = 0, peak = 0;

  c10::DataPtr allocate(size_t size) override { return allocate_as(size, UNTOUCHED); }

  c10::DataPtr allocate_as(size_t size, State state) {
    if (!size) return {nullptr, GPU};
    std::lock_guard lock(mutex_);
    TORCH_CHECK_WITH(OutOfMemoryError, size <= size_t(capacity - in_use),
                     "CUDA out of memory. Tried to allocate ", size >> 20, " MiB");
    void* whole = nullptr;
    bool fits = size <= size_t(host_limit - in_use) && !posix_memalign(&whole, ALIGNMENT, size + 2 * ZONE);
    TORCH_CHECK_WITH(OutOfMemoryError, fits, "CUDA out of memory. The simulated GPU may take only ", host_limit >> 20,
                     " MiB of this machine, and ", (in_use + size) >> 20, " MiB are needed");
    char* data = static_cast<char*>(whole) + ZONE;
    poison(data, -int64_t(ZONE), ZONE);
    poison(data, size, ZONE);
    if (state == UNTOUCHED) poison(data, 0, size);
    int64_t address = reinterpret_cast<int64_t>(data);
    blocks_[address] = {address, int64_t(size), ++serial, state};
    peak = std::max(peak, in_use += size);
    trim_as_it_grows();
    return {data, data, [](void* data) { instance().release(data); }, GPU};
  }

  void note_write(const void* data, State state) {
    std::lock_guard lock(mutex_);
    auto found = blocks_.find(reinterpret_cast<int64_t>(data));
    if (found != blocks_.end()) found->second.state = std::max<int64_t>(found->second.state, state);
  }

  // The block that holds an address, or in whose guard zone it lies.
  std::optional<Block> find(int64_t address) {
    std::lock_guard lock(mutex_);
    auto next = blocks_.upper_bound(address + ZONE);
    if (next == blocks_.begin()) return std::nullopt;
    const Block& block = std::prev(next)->second;
    return address < block.address + block.size + int64_t(ZONE) ? std::optional(block) : std::nullopt;
  }

  // A write to a guard zone since the last call, whether or not its block has been freed since.
  std::optional<Damage> take_damage() {
    std::lock_guard lock(mutex_);
    for (auto& [address, block] : blocks_) {
      if (block.state != FREED) note_damage(block);
    }
    return std::exchange(damage_, std::nullopt);
  }

  void copy_data(void* to, const void* from, size_t size) const override { std::memcpy(to, from, size); }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex) override { peak = in_use; }
  // Not marked as overriding, because torch 2.9 lacks it.
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) { return {capacity - in_use, capacity}; }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    for (auto* bytes : {&stats.allocated_bytes, &stats.reserved_bytes, &stats.active_bytes, &stats.requested_bytes}) {
      (*bytes)[0].current = in_use;
      (*bytes)[0].peak = peak;
    }
    return stats;
  }

  // It is never destroyed, since tensors may outlive any static object.
  static Allocator& instance() {
    static auto* allocator = new Allocator;
    return *allocator;
  }

 private:
  // glibc does not reuse the holes that aligned temporaries leave, and they can double what the process holds.
  void trim_as_it_grows() {
    least_since_trim_ = std::min(least_since_trim_, in_use);
    if (in_use < least_since_trim_ + GROWTH_BETWEEN_TRIMS) return;
    least_since_trim_ = in_use;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
  }

  int64_t least_since_trim_ = 0;

  void note_damage(const Block& block) {
    auto offset = mend_zones(block);
    if (offset && !damage_) damage_ = {block, *offset};
  }

  void release(void* data) {
    std::lock_guard lock(mutex_);
    Block& block = blocks_.at(reinterpret_cast<int64_t>(data));
    note_damage(block);
    block.state = FREED;
    in_use -= block.size;
    quarantine_.push_back(block.address);
    quarantined_ += block.size + 2 * ZONE;
    while (quarantined_ > QUARANTINE_BYTES) {
      auto oldest = blocks_.extract(quarantine_.front());
      quarantine_.pop_front();
      quarantined_ -= oldest.mapped().size + 2 * ZONE;
      std::free(reinterpret_cast<char*>(oldest.key()) - ZONE);
    }
  }

  std::mutex mutex_;
  std::map<int64_t, Block> blocks_;
  std::deque<int64_t> quarantine_;
  size_t quarantined_ = 0;
  std::optional<Damage> damage_;
};

// Host memory that a GPU could reach.
class PinnedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    void* data = nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, !posix_memalign(&data, ALIGNMENT, size + 1), "cannot pin ", size, " bytes");
    std::lock_guard lock(mutex_);
    sizes_[data] = size;
    return {data, data, [](void* data) { instance().release(data); }, c10::Device(c10::kCPU)};
  }

  bool holds(const void* data) {
    std::lock_guard lock(mutex_);
    auto next = sizes_.upper_bound(data);
    if (next == sizes_.begin()) return false;
    auto [start, size] = *std::prev(next);
    return data <= static_cast<const char*>(start) + size;
  }

  void copy_data(void* to, const void* from, size_t size) const override { std::memcpy(to, from, size); }

  static PinnedAllocator& instance() {
    static auto* allocator = new PinnedAllocator;
    return *allocator;
  }

 private:
  void release(void* data) {
    std::lock_guard lock(mutex_);
    sizes_.erase(data);
    std::free(data);
  }

  std::mutex mutex_;
  std::map<const void*, size_t> sizes_;
};

// Gives a storage other memory, under every tensor that views it. It keeps as many bytes from `source` as fit.
inline void reallocate(c10::StorageImpl& storage, size_t size, const void* source, size_t source_size) {
  size_t kept = source ? std::min(size, source_size) : 0;
  c10::DataPtr data = Allocator::instance().allocate_as(size, kept == size ? WRITTEN : UNTOUCHED);
  if (kept) {
    std::memcpy(data.get(), source, kept);
    Allocator::instance().note_write(data.get(), PARTLY_WRITTEN);
  }
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(size);
}

}  // namespace opwright
