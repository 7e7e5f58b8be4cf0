// What is gathered about each slice. A statistic has:
//   kFill, kReads   what stands in for a masked-out element, and which operands it needs
//   of(block)       its value on one block
//   merge(other)    takes in the statistic of further elements
//   value()         the reduction's result
//   gradient()      a function from an included element and the cotangent to that element's gradient
#pragma once

#include "block.h"

namespace opwright::masked {
namespace {

// A running sum that keeps what each addition rounds away, so that its error does not grow with the length.
template <class V>
struct Total {
  V head, tail = {};

  ALWAYS_INLINE void merge(const Total& other) {
    const V sum = head + other.head, added = sum - head;
    tail += (head - (sum - added)) + (other.head - added) + other.tail;
    head = sum;
  }
  ALWAYS_INLINE Total times(V factor) const { return {head * factor, tail * factor}; }
  // Beside an infinite head, the tail is NaN.
  ALWAYS_INLINE V value() const { return tail == tail ? head + tail : head; }
};

template <class V>
struct NoStatistic {
  static constexpr double kFill = 0;
  static constexpr Reads kReads = kNothing;

  template <class B>
  static NoStatistic of(const B&) { return {}; }
  void merge(const NoStatistic&) {}
  auto gradient(const Parameters&) const {
    return [](V cotangent, V) { return cotangent; };
  }
};

template <class V>
struct Count {
  static constexpr double kFill = 0;
  static constexpr Reads kReads = kOnlyMask;
  Total<V> count;

  template <class B>
  static Count of(const B& block) { return {{block.count()}}; }
  void merge(const Count& other) { count.merge(other.count); }
  // Of the mean.
  auto gradient(const Parameters&) const {
    return [share = 1 / count.value()](V cotangent, V) { return cotangent * share; };
  }
};

// The sum of Term::of(elements).
template <class V, class Term, Reads Operands = kX>
struct SumOf {
  static constexpr double kFill = 0;
  static constexpr Reads kReads = Operands;
  Total<V> total;

  template <class B>
  static SumOf of(const B& block) {
    return {{block.sum([](const Elements<V>& each) { return Term::of(each); })}};
  }
  void merge(const SumOf& other) { total.merge(other.total); }
  V value(const Parameters&) const { return total.value(); }
};

struct Input {
  template <class V>
  static ALWAYS_INLINE V of(const Elements<V>& each) { return each.x; }
};
struct Cotangent {
  template <class V>
  static ALWAYS_INLINE V of(const Elements<V>& each) { return each.g; }
};
struct Product {
  template <class V>
  static ALWAYS_INLINE V of(const Elements<V>& each) { return each.or_else(each.x * each.g, 0); }
};
struct Magnitude {
  template <class V>
  static ALWAYS_INLINE V of(const Elements<V>& each) { return magnitude(each.x); }
};

template <class V, class First, class Second>
struct Both {
  static constexpr double kFill = First::kFill;
  static constexpr Reads kReads = Reads(First::kReads | Second::kReads);
  First first;
  Second second;

  template <class B>
  static Both of(const B& block) { return {First::of(block), Second::of(block)}; }
  void merge(const Both& other) {
    first.merge(other.first);
    second.merge(other.second);
  }
};

template <class V>
struct Mean {
  static constexpr double kFill = 0;
  static constexpr Reads kReads = kX;
  Both<V, SumOf<V, Input>, Count<V>> parts;

  template <class B>
  static Mean of(const B& block) { return {decltype(parts)::of(block)}; }
  void merge(const Mean& other) { parts.merge(other.parts); }
  V value(const Parameters&) const { return parts.first.total.value() / parts.second.count.value(); }
};

// The variance or the standard deviation. Blocks are merged by the pairwise update
// of Chan, Golub and LeVeque.
template <class V>
struct Spread {
  static constexpr double kFill = 0;
  static constexpr Reads kReads = kX;
  V count, mean, squares;

  template <class B>
  static Spread of(const B& block) {
    const V count = block.count(), share = 1 / maximum(count, splat<V>(1));
    const Pair<V> raw = block.sum([](const Elements<V>& each) { return Pair<V>{each.x, each.x * each.x}; });
    const V mean = raw.first * share, squares = raw.second - raw.first * mean;
    // One pass will do while the subtraction leaves more digits than the result has.
    const bool is_wide = block.job.dtypes[kOutput] == Dtype::Float64;
    const V cancels = (count > 1) & (squares < raw.second * 0x1p-20) ? splat<V>(1) : V{};
    if (!is_wide && across_lanes(cancels, [](V a, V b) { return a + b; })[0] == 0) return {count, mean, squares};
    const Spread centred = around(block, count, mean);
    if (is_wide) return centred;
    return {count, cancels != 0 ? centred.mean : mean, cancels != 0 ? centred.squares : squares};
  }

  // The sum of the differences undoes the rounding of `guess`, so that a constant slice has no spread.
  template <class B>
  static NEVER_INLINE Spread around(const B& block, V count, V guess) {
    const Pair<V> sums = block.sum([&](const Elements<V>& each) {
      const V difference = each.or_else(each.x - guess, 0);
      return Pair<V>{difference, difference * difference};
    });
    const V error = sums.first / maximum(count, splat<V>(1)), squares = sums.second - sums.first * error;
    return {count, guess + error, squares == squares ? maximum(V{}, squares) : sums.second};
  }

  void merge(const Spread& other) {
    const V gap = other.mean - mean, weight = other.count / maximum(count + other.count, splat<V>(1));
    squares += other.squares + (gap * weight) * (gap * count);
    mean += gap * weight;
    count += other.count;
  }

  V freedom(const Parameters& parameters) const { return maximum(count - splat<V>(parameters.correction), V{}); }

  V value(const Parameters& parameters) const {
    const V variance = squares / (count == 0 ? V{} : freedom(parameters));
    return parameters.takes_root ? square_root(variance) : variance;
  }

  auto gradient(const Parameters& parameters) const {
    const V free = freedom(parameters), chain = parameters.takes_root ? value(parameters) : splat<V>(0.5);
    const V divisor = free == 0 ? V{} : free * chain;
    return [mean = mean, scale = 1 / divisor, divisor](V x, V g) { return divisor == 0 ? V{} : (x - mean) * scale * g; };
  }
};

// The largest or the smallest Term::of(elements). NaN wins. Tied elements share the gradient.
template <class V, class Term, bool Largest, bool CountsTies>
struct Extreme {
  static constexpr bool kOfMagnitudes = std::is_same_v<Term, Magnitude>;
  static constexpr double kFill = !Largest ? kInfinity : kOfMagnitudes ? 0 : -kInfinity;
  static constexpr Reads kReads = kX;
  V best;
  Total<V> ties;

  static ALWAYS_INLINE V better(V a, V b) { return a != a ? a : Largest ? maximum(a, b) : minimum(a, b); }

  template <class B>
  static Extreme of(const B& block) {
    auto term = [](const Elements<V>& each) { return Term::of(each); };
    const V best = block.fold(splat<V>(kFill), term, [](V a, V b) { return better(a, b); });
    auto tied = [&](const Elements<V>& each) { return each.or_else(term(each) == best ? splat<V>(1) : V{}, 0); };
    return {best, {CountsTies ? block.sum(tied) : V{}}};
  }

  void merge(const Extreme& other) {
    const V winner = better(best, other.best);
    if constexpr (CountsTies) {
      ties = ties.times(best == winner ? splat<V>(1) : V{});
      ties.merge(other.ties.times(other.best == winner ? splat<V>(1) : V{}));
    }
    best = winner;
  }

  V value(const Parameters&) const { return best; }

  auto gradient(const Parameters&) const {
    return [best = best, share = 1 / ties.value()](V x, V g) {
      const V slope = kOfMagnitudes ? (magnitude(x) == best ? sign(x) : V{}) : (x == best ? splat<V>(1) : V{});
      return slope * share * g;
    };
  }
};

// The norm of a finite order.
template <class V, bool Euclidean>
struct PowerNorm {
  static constexpr double kFill = 0;
  static constexpr Reads kReads = kX;
  Total<V> total;

  template <class B>
  static PowerNorm of(const B& block) {
    return {{block.sum([&](const Elements<V>& each) {
      if constexpr (Euclidean) return each.x * each.x;
      const double order = block.job.parameters.order;
      if (order == 0) return each.x != 0 ? splat<V>(1) : V{};
      return order == 1 ? magnitude(each.x) : each.or_else(power(magnitude(each.x), order), 0);
    })}};
  }

  void merge(const PowerNorm& other) { total.merge(other.total); }

  V value(const Parameters& parameters) const {
    if constexpr (Euclidean) return square_root(total.value());
    return parameters.order == 0 ? total.value() : power(total.value(), 1 / parameters.order);
  }

  auto gradient(const Parameters& parameters) const {
    return [norm = value(parameters), order = parameters.order](V x, V g) {
      if constexpr (Euclidean) return norm == 0 ? V{} : x / norm * g;
      if (order == 0 || order == 1) return order == 0 ? V{} : sign(x) * g;
      return (x == 0) | (norm == 0) ? V{} : sign(x) * power(magnitude(x) / norm, order - 1) * g;
    };
  }
};

// The peak and the sum of exp(x - peak). With Weighted, also that sum weighted by the cotangent.
template <class V, bool Weighted = false>
struct Exponentials {
  static constexpr double kFill = -kInfinity;
  static constexpr Reads kReads = Weighted ? kXAndG : kX;
  V peak;
  Total<V> total, weighted;

  // An infinite peak counts as the nearest finite number, so that it makes no NaN.
  static ALWAYS_INLINE V finite(V peak) {
    const V limit = splat<V>(kIsDouble<V> ? __DBL_MAX__ : __FLT_MAX__);
    return minimum(maximum(peak, -limit), limit);
  }

  template <class B>
  static Exponentials of(const B& block) {
    // A NaN is passed over here, and reaches the total.
    const V peak = block.template fold<false>(splat<V>(kFill), [](const Elements<V>& each) { return each.x; },
                                              [](V best, V next) { return maximum(next, best); });
    auto term = [shift = finite(peak)](const Elements<V>& each) {
      return exp_of_nonpositive(minimum(V{}, each.x - shift));
    };
    auto weighted_term = [&](const Elements<V>& each) { return term(each) * each.g; };
    return {peak, {block.sum(term)}, {Weighted ? block.sum(weighted_term) : V{}}};
  }

  void merge(const Exponentials& other) {
    const V gap = finite(other.peak) - finite(peak), shrink = exp_of_nonpositive(-magnitude(gap));
    const V mine = gap > 0 ? shrink : splat<V>(1), theirs = gap > 0 ? splat<V>(1) : shrink;
    total = total.times(mine);
    total.merge(other.total.times(theirs));
    if constexpr (Weighted) {
      weighted = weighted.times(mine);
      weighted.merge(other.weighted.times(theirs));
    }
    peak = maximum(peak, other.peak);
  }

  V value(const Parameters&) const { return peak + logarithm(total.value()); }

  auto gradient(const Parameters&) const {
    return [peak = peak, share = 1 / total.value()](V x, V g) { return exp_of_nonpositive(x - peak) * share * g; };
  }

  // An infinite peak makes a whole softmax NaN, as in torch.softmax.
  V denominator() const { return total.value() + (peak - peak); }

  auto softmax() const {
    return [peak = peak, share = 1 / denominator()](V x) { return exp_of_nonpositive(x - peak) * share; };
  }
};

}  // namespace
}  // namespace opwright::masked
