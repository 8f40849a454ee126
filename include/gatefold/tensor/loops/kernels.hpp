// How the loops reach the SIMD kernels, and a softmax in runs, which several of them share.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>

#include "../../core/finite.hpp"
#include "../../kernels/paths.hpp"
#include "call.hpp"

namespace gatefold::detail::ops {

/// The pass's kernels or else the fastest. There are none for `double`.
template <class T>
const Kernels* kernels_for(const Call& call) {
  if constexpr (std::same_as<T, float>) {
    return call.work.kernels != nullptr ? call.work.kernels : &find_kernels();
  } else {
    return nullptr;
  }
}

template <class T>
[[gnu::noinline]] void scale_run(T* values, std::size_t count, T factor) {
  for (std::size_t at = 0; at < count; ++at) values[at] *= factor;
}

/// Σ exp(x) as total · exp(largest). The total is 0 if all x are minus infinity.
template <class T>
struct ExpSum {
  T largest = 0;
  T total = 0;

  /// How much of `whole` this part makes up.
  [[nodiscard]] T share_of(const ExpSum& whole) const {
    return (is_zero(total) ? 0 : total * std::exp(largest - whole.largest)) / whole.total;
  }

  [[nodiscard]] ExpSum plus(const ExpSum& other) const {
    if (is_zero(total)) return other;
    if (is_zero(other.total)) return *this;
    const T top = largest > other.largest ? largest : other.largest;
    return {top, total * std::exp(largest - top) + other.total * std::exp(other.largest - top)};
  }
};

/// The softmax of one run, or zeros if all is minus infinity. `to` may be `from`.
template <class T>
[[gnu::noinline]] ExpSum<T> softmax_run([[maybe_unused]] const Kernels* kernels, const T* from, T* to,
                                        std::size_t count) {
  if (count == 0) return {};
  std::size_t best = 0;
  T largest = from[0];
  for (std::size_t at = 1; at < count; ++at) {
    if (from[at] > largest) largest = from[best = at];
  }
  bool hidden = !is_finite(largest) && largest < 0;
  for (std::size_t at = 0; hidden && at < count; ++at) hidden = !is_nan(from[at]);
  if (hidden) {
    for (std::size_t at = 0; at < count; ++at) to[at] = 0;
    return {};
  }
  if constexpr (std::same_as<T, float>) {
    kernels->softmax(from, to, count);
    return {largest, 1 / to[best]};
  } else {
    T total = 0;
    for (std::size_t at = 0; at < count; ++at) total += to[at] = std::exp(from[at] - largest);
    scale_run(to, count, 1 / total);
    return {largest, total};
  }
}

}  // namespace gatefold::detail::ops
