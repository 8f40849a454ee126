// The usual activations. Each may write to its own argument. xtensor has the other functions of one value, such as
// `xt::tanh` and `xt::exp`.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <numbers>

#include "../core/finite.hpp"
#include "../kernels/table.hpp"
#include "loops/apply.hpp"
#include "loops/kernels.hpp"

namespace gatefold {
namespace detail::ops {

template <class T>
T logistic(T x) {
  const T power = std::exp(-std::abs(x));  // which cannot overflow
  return (x < 0 ? power : 1) / (1 + power);
}

struct Relu {
  template <class T>
  static void run(const Call& /*call*/, T* values, std::size_t count) {
    for (std::size_t at = 0; at < count; ++at) {
      const BitsOf<T> kept = BitsOf<T>{values[at] < 0} - 1;  // g++ would make `?:` a branch, which it mispredicts
      values[at] = std::bit_cast<T>(bits_of(values[at]) & kept);
    }
  }
};

struct Softplus {
  template <class T>
  static void run(const Call& /*call*/, T* values, std::size_t count) {
    for (std::size_t at = 0; at < count; ++at)
      values[at] = (values[at] < 0 ? 0 : values[at]) + std::log1p(std::exp(-std::abs(values[at])));
  }
};

/// One that the SIMD kernels have for `float`.
template <Activation F>
struct OfKernels {
  template <class T>
  static void run([[maybe_unused]] const Call& call, T* values, std::size_t count) {
    if constexpr (std::same_as<T, float>) {
      kernels_for<T>(call)->activate(F, nullptr, values, count);
    } else {
      for (std::size_t at = 0; at < count; ++at) values[at] = plain(values[at]);
    }
  }

  template <class T>
  static T plain(T x) {
    if (F == Activation::sigmoid) return logistic(x);
    if (F == Activation::silu) return x * logistic(x);
    if (F == Activation::gelu) return x * std::erfc(-x / std::numbers::sqrt2_v<T>) / 2;
    return x * logistic(2 * std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T> * (x + 0.044715 * x * x * x));
  }
};

template <class F, class T>
void activate_values(const Call& call, const Values<T>& in, const Values<T>& out) {
  copy_values(call, in, out, [&](T* values, std::size_t count) { F::run(call, values, count); });
}

template <class F, class P, class X>
auto activated(const char* name, const X& x, P& place) {
  using T = ComputedReal<ValueOf<X>>;
  const auto fill = [&](Call& call, const Values<T>& out) {
    activate_values<F>(call, input<T, P>(call, x, InPlace::yes), out);
  };
  return apply_rule<T, ValueOf<X>, SameShape{}>(name, place, fill, x);
}

}  // namespace detail::ops

/// max(x, 0).
template <detail::ops::Argument X, Place P = detail::ops::Heap>
auto relu(const X& x, P&& place = {}) {
  return detail::ops::activated<detail::ops::Relu>("relu", x, place);
}

/// 1 / (1 + exp(-x)).
template <detail::ops::Argument X, Place P = detail::ops::Heap>
auto sigmoid(const X& x, P&& place = {}) {
  return detail::ops::activated<detail::ops::OfKernels<Activation::sigmoid>>("sigmoid", x, place);
}

/// log(1 + exp(x)).
template <detail::ops::Argument X, Place P = detail::ops::Heap>
auto softplus(const X& x, P&& place = {}) {
  return detail::ops::activated<detail::ops::Softplus>("softplus", x, place);
}

/// x · sigmoid(x).
template <detail::ops::Argument X, Place P = detail::ops::Heap>
auto silu(const X& x, P&& place = {}) {
  return detail::ops::activated<detail::ops::OfKernels<Activation::silu>>("silu", x, place);
}

/// x (1 + erf(x / √2)) / 2.
template <detail::ops::Argument X, Place P = detail::ops::Heap>
auto gelu(const X& x, P&& place = {}) {
  return detail::ops::activated<detail::ops::OfKernels<Activation::gelu>>("gelu", x, place);
}

/// x (1 + tanh(√(2 / π) (x + 0.044715 x³))) / 2.
template <detail::ops::Argument X, Place P = detail::ops::Heap>
auto gelu_tanh(const X& x, P&& place = {}) {
  return detail::ops::activated<detail::ops::OfKernels<Activation::gelu_tanh>>("gelu_tanh", x, place);
}

}  // namespace gatefold
