// Sums along a lane, which the reductions and the norms share.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lane.hpp"

namespace gatefold::detail::ops {

/// Floats are added in `double`, so a long axis loses nothing. Whole numbers wrap around.
template <class T>
using SumOf = std::conditional_t<std::floating_point<T>, std::common_type_t<T, double>, std::uint64_t>;

/// Σ term(x).
template <class T, class Term>
SumOf<T> sum_along(const Lane<T>& lane, const Term& term) {
  SumOf<T> sums[4] = {};  // so that no addition waits for the one before
  lane.for_runs([&](const T* values, std::size_t, std::size_t count) {
    std::size_t at = 0;
    for (; at + 4 <= count; at += 4) {
      for (std::size_t i = 0; i < 4; ++i) sums[i] += term(static_cast<SumOf<T>>(values[at + i]));
    }
    for (; at < count; ++at) sums[0] += term(static_cast<SumOf<T>>(values[at]));
  });
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

template <class T>
SumOf<T> sum_along(const Lane<T>& lane) {
  return sum_along(lane, [](SumOf<T> x) { return x; });
}

template <class T>
SumOf<T> mean_along(const Lane<T>& lane) {
  return sum_along(lane) / static_cast<SumOf<T>>(lane.size);
}

/// Σ (x - centre)².
template <class T>
SumOf<T> squares_along(const Lane<T>& lane, SumOf<T> centre) {
  return sum_along(lane, [centre](SumOf<T> x) { return (x - centre) * (x - centre); });
}

}  // namespace gatefold::detail::ops
