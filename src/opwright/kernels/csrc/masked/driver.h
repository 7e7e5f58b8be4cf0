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
    schedule<V>(job, {sizeof(Summary), Kernel::kMapReads != kNothing, summarise, merge, finish});
  }

 private:
  using Statistic = typename Kernel::Statistic;
  using Scratch = Tile<Lane<V>>;

  struct Summary {
    Statistic statistic;
    // Nonzero where the slice has an included element. Kept only if empty slices are replaced.
    V seen;
  };

  static void merge(void* into, const void* from) {
    static_cast<Summary*>(into)->statistic.merge(static_cast<const Summary*>(from)->statistic);
    static_cast<Summary*>(into)->seen += static_cast<const Summary*>(from)->seen;
  }

  static FLATTEN void summarise(const Job& job, Scratch& tile, Span span, void* memory) {
    if (Statistic::kReads == kNothing) return;
    Summary* summaries = static_cast<Summary*>(memory);
    for (int64_t step = span.begin; step < span.end; ++step) {
      tile.move_to(job, span.group, step);
      tile.read(job, Statistic::kReads, Statistic::kFill);
      for (int column = 0, columns = columns_of<V>(job, tile.width); column < columns; ++column) {
        const Block<V> block{tile, job, column * kLanes<V>};
        const Summary part{Statistic::of(block), job.parameters.replaces_empty ? count_apart(block) : V{}};
        if (step == span.begin) {
          new (summaries + column) Summary(part);
        } else {
          merge(summaries + column, &part);
        }
      }
    }
  }

  static V unless_empty(const Job& job, const Summary& summary, V value) {
    if (!job.parameters.replaces_empty) return value;
    return summary.seen == 0 ? splat<V>(job.parameters.empty) : value;
  }

  static FLATTEN void finish(const Job& job, Scratch& tile, Span span, const void* memory) {
    const Summary* summaries = static_cast<const Summary*>(memory);
    // A slice that fits one tile is still in it.
    const bool in_place = job.steps == 1 && Statistic::kReads != kNothing;
    if (!in_place) tile.move_to(job, span.group, span.begin);
    const int columns = columns_of<V>(job, tile.width);
    if constexpr (Kernel::kMapReads == kNothing) {
      for (int column = 0; column < columns; ++column) {
        const Summary& summary = summaries[column];
        store(tile.x + column * kLanes<V>, unless_empty(job, summary, summary.statistic.value(job.parameters)));
      }
      tile.rows = 1;
      if (job.along_slice) tile.width = 1;
      tile.write(job);
    } else {
      using Map = decltype(Kernel::map(summaries->statistic, job.parameters));
      // A lambda has no default constructor, and a union needs none.
      union Slot {
        Slot() {}
        Map map;
      } slots[kMostColumns];
      for (int column = 0; column < columns; ++column) {
        new (&slots[column].map) Map(Kernel::map(summaries[column].statistic, job.parameters));
      }
      const int missing = in_place ? Kernel::kMapReads & ~Statistic::kReads : Kernel::kMapReads;
      for (int64_t step = span.begin; step < span.end; ++step) {
        if (step > span.begin) tile.move_to(job, span.group, step);
        if (missing) tile.read(job, Reads(missing | kOnlyMask), Statistic::kFill);
        for (int column = 0; column < columns; ++column) {
          const Map map = slots[column].map;
          const V outside = unless_empty(job, summaries[column], splat<V>(Kernel::kOutside));
          Block<V>{tile, job, column * kLanes<V>}.for_each([&](int i, const Elements<V>& each) {
            const V mapped = map(each.x, each.g);
            store(tile.x + i, each.mask != 0 ? mapped : outside);
          });
        }
        tile.write(job);
      }
    }
  }
};

}  // namespace
}  // namespace opwright::masked
