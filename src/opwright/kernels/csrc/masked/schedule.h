// Shares a job's groups among threads. Segments are merged in a fixed order, so the threads do not show in the result.
#pragma once

#include "../parallel.h"
#include "tile.h"

namespace opwright::masked {
namespace {

constexpr int kMostColumns = kRowBytes / kVectorBytes, kMostSummaryVectors = 8;

// Some steps of one group.
struct Span {
  int64_t group, begin, end;
};

// A kernel with its types erased, so that the code here is compiled once. Each column of vectors has one summary.
template <class W>
struct Passes {
  size_t summary_bytes;
  bool finishes_every_step;
  void (*summarise)(const Job&, Tile<W>&, Span, void* summaries);
  void (*merge)(void* into, const void* from);
  void (*finish)(const Job&, Tile<W>&, Span, const void* summaries);
};

template <class V>
int columns_of(const Job& job, int width) {
  return job.along_slice ? 1 : (width + kLanes<V> - 1) / kLanes<V>;
}

template <class V>
void schedule_segments(const Job& job, const Passes<Lane<V>>& passes) {
  const size_t row = columns_of<V>(job, job.width) * passes.summary_bytes, bytes = job.groups * job.segments * row;
  const Scratch<char> memory(bytes);
  char* summaries = memory.data;
  // The last panel may leave columns unused, and they are merged with the rest.
  __builtin_memset(summaries, 0, bytes);
  auto of = [&](int64_t group, int64_t segment) { return summaries + (group * job.segments + segment) * row; };
  auto each_segment = [&](auto work) {
    parallel_for(job.groups * job.segments, job.threads, [&](int64_t begin, int64_t end) {
      Tile<Lane<V>> tile;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t segment = task % job.segments, first = job.steps * segment / job.segments;
        work(tile, Span{task / job.segments, first, job.steps * (segment + 1) / job.segments}, segment);
      }
    });
  };
  each_segment([&](auto& tile, Span span, int64_t segment) { passes.summarise(job, tile, span, of(span.group, segment)); });
  for (int64_t group = 0; group < job.groups; ++group) {
    for (int64_t segment = 1; segment < job.segments; ++segment) {
      for (size_t at = 0; at < row; at += passes.summary_bytes) passes.merge(of(group, 0) + at, of(group, segment) + at);
    }
  }
  each_segment([&](auto& tile, Span span, int64_t segment) {
    if (passes.finishes_every_step || segment == 0) passes.finish(job, tile, span, of(span.group, 0));
  });
}

template <class V>
NEVER_INLINE void schedule(const Job& job, const Passes<Lane<V>>& passes) {
  if (job.segments > 1) return schedule_segments<V>(job, passes);
  parallel_for(job.groups, job.threads, [&](int64_t begin, int64_t end) {
    Tile<Lane<V>> tile;
    alignas(kVectorBytes) char summaries[kMostColumns * kMostSummaryVectors * kVectorBytes];
    for (int64_t group = begin; group < end; ++group) {
      passes.summarise(job, tile, {group, 0, job.steps}, summaries);
      passes.finish(job, tile, {group, 0, job.steps}, summaries);
    }
  });
}

}  // namespace
}  // namespace opwright::masked
