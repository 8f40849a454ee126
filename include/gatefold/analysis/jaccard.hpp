// How alike two routings are.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../tensor/tensor.hpp"

namespace gatefold {

/// A row for each token and a column for each expert, which is not 0 where the token goes to the expert.
using RoutingGrid = Tensor<std::uint8_t, dynamic, dynamic>;

/// |A ∩ B| / |A ∪ B|, where two empty sets count as 1.
struct Jaccard {
  std::vector<double> per_token;  ///< of each row
  double mean = 1;                ///< of those
  double pooled = 1;              ///< of the whole grids
  std::size_t both = 0;           ///< cells that are set in both grids
  std::size_t either = 0;         ///< cells that are set in any
};

namespace detail {

inline double share_or_one(std::size_t part, std::size_t whole) {
  return whole == 0 ? 1 : static_cast<double>(part) / static_cast<double>(whole);
}

/// The mean index of two independent, uniform choices of `k` among `experts`. Their overlap is hypergeometric.
inline double chance_jaccard(std::size_t experts, std::size_t k) {
  const auto log_ways = [](std::size_t all, std::size_t chosen) {
    double sum = 0;
    for (std::size_t at = 1; at <= chosen; ++at) sum += std::log(share_or_one(all - chosen + at, at));
    return sum;
  };
  double mean = 0;
  for (std::size_t shared = 2 * k > experts ? 2 * k - experts : 0; shared <= k; ++shared) {
    const double chance = std::exp(log_ways(k, shared) + log_ways(experts - k, k - shared) - log_ways(experts, k));
    mean += chance * share_or_one(shared, 2 * k - shared);
  }
  return mean;
}

}  // namespace detail

/// Throws `MismatchError` for grids of unlike shape.
inline Jaccard jaccard(View<const std::uint8_t, dynamic, dynamic> a, View<const std::uint8_t, dynamic, dynamic> b) {
  detail::check_shape("the second grid", a.shape(), b.shape());
  const auto [rows, experts] = a.shape();
  Jaccard result;
  double sum = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    std::size_t both = 0;
    std::size_t either = 0;
    for (std::size_t at = row * experts; at < (row + 1) * experts; ++at) {
      both += a.data()[at] != 0 && b.data()[at] != 0 ? 1 : 0;
      either += a.data()[at] != 0 || b.data()[at] != 0 ? 1 : 0;
    }
    sum += result.per_token.emplace_back(detail::share_or_one(both, either));
    result.both += both;
    result.either += either;
  }
  if (rows != 0) result.mean = sum / static_cast<double>(rows);
  result.pooled = detail::share_or_one(result.both, result.either);
  return result;
}

}  // namespace gatefold
