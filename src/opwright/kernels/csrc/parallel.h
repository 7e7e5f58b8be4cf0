#pragma once

#include <stddef.h>
#include <stdint.h>

namespace opwright {

// Calls `work(context, begin, end)` on ranges that cover [0, count). Results must not depend on the ranges.
void run_in_parallel(int64_t count, int threads, void (*work)(const void*, int64_t, int64_t), const void* context);

template <class Work>
static void parallel_for(int64_t count, int threads, const Work& work) {
  auto call = [](const void* context, int64_t begin, int64_t end) { (*static_cast<const Work*>(context))(begin, end); };
  run_in_parallel(count, threads, call, &work);
}

// Waking a thread costs about as much as this many elements do.
constexpr int64_t kElementsPerThread = 32768;

}  // namespace opwright
