// Runs a kernel over the tiles of one group. A kernel has a Statistic, and makes from it either each slice's value,
// or a function that maps the slice's elements.
#pragma once

#include <new>

#include "schedule.h"
#include "statistics.h"

namespace opwright::masked {
namespace {

template <class V, class Kernel>
class Driver {
 public:
  static void run(const Job& job) {
    static_assert(sizeof(Summary) <= kMostSummaryVectors * sizeof(V));
    if constexpr (Kernel::kMapReads == kNothing) {
      schedule<V>(job, {sizeof(Summary), false, summarise, merge, write_values});
    } else {
      schedule<V>(job, {sizeof(Summary), true, summarise, merge, write_mapped});
    }
  }

 private:
  using Statistic = typename Kernel::Statistic;
  using Cache = Tile<Lane<V>>;

  struct Summary {
    Statistic statistic;
    // Nonzero where the slice has an included element. Kept only if empty slices are replaced.
    V seen;
  };

  // Only float32 and the halves are read in place: float64 is rare, and each format costs compile time.
  static bool reads_in_place(const Job& job, const Cache& tile) {
    return Kernel::kReadsInPlace && job.dtypes[kInput] != Dtype::Float64 && tile.is_dense(job, kInput);
  }

  static void merge(void* into, const void* from) {
    static_cast<Summary*>(into)->statistic.merge(static_cast<const Summary*>(from)->statistic);
    static_cast<Summary*>(into)->seen += static_cast<const Summary*>(from)->seen;
  }

  template <class Format>
  static NEVER_INLINE FLATTEN void absorb(const Job& job, Cache& tile, bool is_first, Summary* summaries) {
    for (int column = 0, columns = columns_of<V>(job, tile.width); column < columns; ++column) {
      const Block<V, Format> block{tile, job, column * kLanes<V>, Statistic::kFill};
      const Summary part{Statistic::of(block), job.parameters.replaces_empty ? block.count() : V{}};
      if (is_first) {
        new (summaries + column) Summary(part);
      } else {
        merge(summaries + column, &part);
      }
    }
  }

  static void summarise(const Job& job, Cache& tile, Span span, void* memory) {
    if (Statistic::kReads == kNothing) return;
    Summary* summaries = static_cast<Summary*>(memory);
    for (int64_t step = span.begin; step < span.end; ++step) {
      const bool is_first = step == span.begin;
      tile.move_to(job, span.group, step);
      if constexpr (Kernel::kReadsInPlace) {
        if (reads_in_place(job, tile)) {
          tile.point_at_rows(job, true);
          if (tile.rows == 0 && !is_first) continue;
          with_format<float>(job.dtypes[kInput],
                               [&](auto format) { absorb<decltype(format)>(job, tile, is_first, summaries); });
          continue;
        }
      }
      tile.read(job, Statistic::kReads, Statistic::kFill);
      absorb<void>(job, tile, is_first, summaries);
    }
  }

  static V unless_empty(const Job& job, const Summary& summary, V value) {
    if (!job.parameters.replaces_empty) return value;
    return summary.seen == 0 ? splat<V>(job.parameters.empty) : value;
  }

  static void write_values(const Job& job, Cache& tile, Span span, const void* memory) {
    tile.move_to(job, span.group, span.begin);
    for (int column = 0, columns = columns_of<V>(job, tile.width); column < columns; ++column) {
      const Summary& summary = static_cast<const Summary*>(memory)[column];
      store(tile.x + column * kLanes<V>, unless_empty(job, summary, summary.statistic.value(job.parameters)));
    }
    tile.rows = 1;
    if (job.along_slice) tile.width = 1;
    tile.write(job);
  }

  template <class Map>
  struct Mapping {
    Map inside;
    V outside;
  };

  // With a Format, elements go straight from the input to the output.
  template <class Format, class Map>
  static NEVER_INLINE FLATTEN void map_tile(const Job& job, Cache& tile, const Mapping<Map>* mappings) {
    constexpr bool kInPlace = Block<V, Format>::kInPlace;
    const Block<V, Format> block{tile, job, 0, Statistic::kFill};
    const int64_t width = tile.width, next_mapping = !job.along_slice;
    for (int r = 0; r < tile.rows; ++r) {
      const Row input = tile.row_of(job, kInput, r), output = tile.row_of(job, kOutput, r);
      const uint8_t* mask = tile.masks[r];
      const int64_t mask_ahead = tile.row_of(job, kMask, r).ahead, first = r * job.pitch;
      const Mapping<Map>* mapping = mappings;
      for (int64_t i = 0; i < width; i += kLanes<V>, mapping += next_mapping) {
        V result = mapping->outside;
        if (!kInPlace || mask) {
          const Elements<V> each = block.at(first + i, i, mask, r);
          const V inside = mapping->inside(each.x, each.g);
          result = each.mask != 0 ? inside : result;
        }
        if constexpr (kInPlace) {
          using Stored = typename Format::Stored;
          if (mask) prefetch(input.data + i * sizeof(Stored), input.ahead), prefetch(mask + i, mask_ahead);
          prefetch(output.data + i * sizeof(Stored), output.ahead);
          write_vector<Format>(reinterpret_cast<Stored*>(output.data) + i, result);
        } else {
          store(tile.x + first + i, result);
        }
      }
    }
  }

  static void write_mapped(const Job& job, Cache& tile, Span span, const void* memory) {
    const Summary* summaries = static_cast<const Summary*>(memory);
    using Map = decltype(Kernel::map(summaries->statistic, job.parameters));
    // A lambda has no default constructor, so these start as raw memory.
    alignas(V) char room[kMostColumns * sizeof(Mapping<Map>)];
    Mapping<Map>* mappings = reinterpret_cast<Mapping<Map>*>(room);
    for (int64_t step = span.begin; step < span.end; ++step) {
      tile.move_to(job, span.group, step);
      for (int column = 0; step == span.begin && column < columns_of<V>(job, tile.width); ++column) {
        const V outside = unless_empty(job, summaries[column], splat<V>(Kernel::kOutside));
        new (mappings + column) Mapping<Map>{Kernel::map(summaries[column].statistic, job.parameters), outside};
      }
      if constexpr (Kernel::kReadsInPlace) {
        if (reads_in_place(job, tile) && tile.is_dense(job, kOutput) && job.dtypes[kOutput] == job.dtypes[kInput]) {
          tile.point_at_rows(job, false);
          with_format<float>(job.dtypes[kInput], [&](auto format) { map_tile<decltype(format)>(job, tile, mappings); });
          continue;
        }
      }
      // A slice that fits one tile is still in it.
      const int missing = Kernel::kMapReads & ~(job.steps == 1 && !reads_in_place(job, tile) ? Statistic::kReads : kNothing);
      if (missing) tile.read(job, Reads(missing | kOnlyMask), Statistic::kFill);
      map_tile<void>(job, tile, mappings);
      tile.write(job);
    }
  }
};

}  // namespace
}  // namespace opwright::masked
