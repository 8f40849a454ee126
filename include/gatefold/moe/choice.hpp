// The experts of one row, as a router's `step` gives them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../core/finite.hpp"
#include "../kernels/top_k.hpp"
#include "../module/fixed_row.hpp"

namespace gatefold {

/// `K` different experts, and their weights.
template <std::size_t K>
struct Choice {
  std::array<std::uint32_t, K> experts;  ///< indices
  std::array<float, K> weights;          ///< what each expert's output is multiplied by

  /// Whether that expert runs, which it does unless its weight is 0. Throws `InputError` if it is chosen twice.
  [[nodiscard]] bool is_used(std::size_t slot) const {
    for (std::size_t earlier = 0; earlier < slot; ++earlier) {
      if (experts[earlier] == experts[slot]) fail<InputError>("a router chooses expert ", experts[slot], " twice");
    }
    return !detail::is_zero(weights[slot]);
  }
};

namespace detail {

/// One row of `Routing::choose`, among the experts that `allowed(expert)` accepts.
template <class Allowed>
void choose_among(std::span<const float> scores, std::span<std::uint32_t> experts, std::span<float> weights,
                  const Allowed& allowed) {
  select_top(scores, experts, allowed);
  for (std::size_t slot = 0; slot < experts.size(); ++slot) weights[slot] = scores[experts[slot]];
  for (std::size_t expert = 0; expert < scores.size(); ++expert) {
    if (is_nan(scores[expert]) && allowed(expert)) std::ranges::fill(weights, scores[expert]);
  }
}

/// For scores that are tied, or not all finite.
template <std::size_t K>
[[gnu::cold, gnu::noinline]] Choice<K> choose_slowly(std::span<const float> scores) {
  Choice<K> choice{};
  choose_among(scores, choice.experts, choice.weights, [](std::size_t) { return true; });
  return choice;
}

}  // namespace detail

/// The `K` highest scores and their experts, as `Routing::choose` finds them.
template <std::size_t K, std::size_t Experts>
Choice<K> choose(const FixedRow<Experts>& scores) {
  static_assert(K <= Experts, "gatefold: a router cannot choose more experts than there are");
  Choice<K> choice{};
  if (detail::simd::select_distinct<detail::simd::Native, Experts, K>(scores.vectors, choice.experts.data(),
                                                                      choice.weights.data())) [[likely]]
    return choice;
  const FixedRow<Experts> copy = scores;
  return detail::choose_slowly<K>({copy.floats(), Experts});
}

}  // namespace gatefold
