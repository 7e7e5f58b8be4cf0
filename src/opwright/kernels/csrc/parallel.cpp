// Threads come from the OpenMP runtime that torch has already loaded, so the two share one pool.
#include "parallel.h"

#include <pthread.h>

#include "buffer.h"

namespace opwright {
namespace {

// A forked child inherits the pool's locks and none of its threads, and would wait for them for ever.
bool forked = false;
const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

void run_in_parallel(int64_t count, int threads, void (*work)(const void*, int64_t, int64_t), const void* context) {
  if (threads <= 1 || count <= 1 || forked) return work(context, 0, count);
  // Several ranges a thread, since padding makes some far cheaper than others.
  const int64_t length = pieces_of(count, int64_t{4} * threads), ranges = pieces_of(count, length);
#pragma omp parallel for num_threads(threads) schedule(dynamic)
  for (int64_t range = 0; range < ranges; ++range) work(context, range * length, smaller(count, (range + 1) * length));
}

}  // namespace opwright
