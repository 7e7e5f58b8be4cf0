// Each operator's forward and backward kernel. A backward kernel gathers its statistic again, so autograd saves only
// the input and the mask.
#pragma once

#include "driver.h"

namespace opwright::masked {
namespace {

// InPlace compiles a kernel once more for each dtype, which only the most used are worth.
template <class S, Reads MapReads = kNothing, bool InPlace = false>
struct Kernel {
  static constexpr bool kReadsInPlace = InPlace;
  using Statistic = S;
  static constexpr Reads kMapReads = MapReads;
  // What a masked-out slot of a mapped slice holds.
  static constexpr double kOutside = 0;
};

template <class V, class S>
using CheapReduction = Kernel<S, kNothing, !kIsDouble<V>>;

template <class S, Reads MapReads = kXAndG, bool InPlace = false>
struct Gradient : Kernel<S, MapReads, InPlace> {
  static auto map(const S& statistic, const Parameters& parameters) { return statistic.gradient(parameters); }
};

template <class V, class S>
using LinearGradient = Gradient<S, kX, !kIsDouble<V>>;

template <class V>
struct Softmax : Kernel<Exponentials<V>, kX, !kIsDouble<V>> {
  static auto map(const Exponentials<V>& statistic, const Parameters&) {
    return [softmax = statistic.softmax()](V x, V) { return softmax(x); };
  }
};

template <class V>
struct SoftmaxGradient : Kernel<Exponentials<V, true>, kXAndG> {
  static auto map(const Exponentials<V, true>& statistic, const Parameters&) {
    const V expected = statistic.weighted.value() / statistic.total.value();
    return [softmax = statistic.softmax(), expected](V x, V g) { return softmax(x) * (g - expected); };
  }
};

template <class V>
struct LogSoftmax : Kernel<Exponentials<V>, kX> {
  static constexpr double kOutside = -kInfinity;
  static auto map(const Exponentials<V>& statistic, const Parameters&) {
    return [peak = statistic.peak, offset = logarithm(statistic.denominator())](V x, V) { return x - peak - offset; };
  }
};

template <class V, class S = Both<V, Exponentials<V>, SumOf<V, Cotangent, kG>>>
struct LogSoftmaxGradient : Kernel<S, kXAndG> {
  static auto map(const S& both, const Parameters& parameters) {
    return [softmax = both.first.softmax(), sum = both.second.value(parameters)](V x, V g) {
      return g - softmax(x) * sum;
    };
  }
};

template <class V, class Norm>
struct Normalize : Kernel<Norm, kX> {
  static auto map(const Norm& norm, const Parameters& parameters) {
    return [divisor = maximum(splat<V>(parameters.eps), norm.value(parameters))](V x, V) { return x / divisor; };
  }
};

template <class V, class Norm, class S = Both<V, Norm, SumOf<V, Product, kXAndG>>>
struct NormalizeGradient : Kernel<S, kXAndG> {
  static auto map(const S& both, const Parameters& parameters) {
    const V norm = both.first.value(parameters), eps = splat<V>(parameters.eps), divisor = maximum(eps, norm);
    const V pull = norm < eps ? V{} : both.second.value(parameters) / divisor;
    return [through_norm = both.first.gradient(parameters), divisor, pull](V x, V g) {
      return (g - through_norm(x, pull)) / divisor;
    };
  }
};

template <class V, class Forward, class Backward>
void run_either(const Job& job) {
  job.backward ? Driver<V, Backward>::run(job) : Driver<V, Forward>::run(job);
}

template <class V, class S>
void run_reduction(const Job& job) {
  run_either<V, Kernel<S>, Gradient<S>>(job);
}

template <class V, bool Largest>
void run_extreme(const Job& job) {
  run_either<V, CheapReduction<V, Extreme<V, Input, Largest, false>>, Gradient<Extreme<V, Input, Largest, true>>>(job);
}

void run_spread(const Job& job) { run_either<Doubles, Kernel<Spread<Doubles>, kNothing, true>, Gradient<Spread<Doubles>>>(job); }

template <class V, class Norm>
void run_with_norm(const Job& job) {
  if (job.op == Operator::Norm) return run_reduction<V, Norm>(job);
  run_either<V, Normalize<V, Norm>, NormalizeGradient<V, Norm>>(job);
}

template <class V>
void run_in(const Job& job) {
  const double order = job.parameters.order;
  switch (job.op) {
    case Operator::Sum: return run_either<V, CheapReduction<V, SumOf<V, Input>>, LinearGradient<V, NoStatistic<V>>>(job);
    case Operator::Mean: return run_either<V, CheapReduction<V, Mean<V>>, LinearGradient<V, Count<V>>>(job);
    case Operator::Var:
    case Operator::Std: return run_spread(job);
    case Operator::Amax: return run_extreme<V, true>(job);
    case Operator::Amin: return run_extreme<V, false>(job);
    case Operator::LogSumExp: return run_reduction<V, Exponentials<V>>(job);
    case Operator::Softmax: return run_either<V, Softmax<V>, SoftmaxGradient<V>>(job);
    case Operator::LogSoftmax: return run_either<V, LogSoftmax<V>, LogSoftmaxGradient<V>>(job);
    case Operator::Norm:
    case Operator::Normalize:
      if (order == 2) return run_with_norm<V, PowerNorm<V, true>>(job);
      if (order == kInfinity) return run_with_norm<V, Extreme<V, Magnitude, true, true>>(job);
      if (order == -kInfinity) return run_with_norm<V, Extreme<V, Magnitude, false, true>>(job);
      return run_with_norm<V, PowerNorm<V, false>>(job);
  }
}

void run(const Job& job) { job.wide ? run_in<Doubles>(job) : run_in<Floats>(job); }

}  // namespace
}  // namespace opwright::masked
