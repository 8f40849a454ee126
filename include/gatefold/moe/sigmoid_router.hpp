// The router of DeepSeek-V3 and GLM: sigmoid scores, a bias that only selects, and groups of experts.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../core/finite.hpp"
#include "router.hpp"

namespace gatefold {
namespace detail {

/// Sets to minus infinity all numbers outside the best groups. A group counts as the sum of its best two.
inline void keep_best_groups(std::span<float> scores, const Routing& routing, std::span<float> sums,
                             std::span<std::uint32_t> kept) {
  constexpr float none = minus_infinity;
  const std::size_t size = scores.size() / sums.size();
  for (std::size_t group = 0; group < sums.size(); ++group) {
    float best = none;
    float second = none;
    for (std::size_t expert = group * size; expert < (group + 1) * size; ++expert) {
      if (routing.is_masked(expert) || is_nan(scores[expert]) || scores[expert] <= second) continue;
      second = std::min(best, scores[expert]);
      best = std::max(best, scores[expert]);
    }
    sums[group] = is_minus_infinity(second) ? best : best + second;
  }
  select_top(sums, kept, [](std::size_t) { return true; });
  for (std::size_t group = 0; group < sums.size(); ++group) {
    if (std::find(kept.begin(), kept.end(), group) != kept.end()) continue;
    for (float& score : scores.subspan(group * size, size)) score = is_nan(score) ? score : none;
  }
}

}  // namespace detail

/// s = sigmoid(W x). It chooses the `K` largest of s + selection_bias, and weighs them by scale · s. Parameters:
/// `weight` (Experts, Width), `selection_bias` (Experts), and optionally `bias`.
///
/// With `groups`, the experts form so many runs of equal length, and only those of the best `kept_groups` are chosen. A
/// group counts as the sum of its best two. If those have too few experts, the other routes get the weight 0.
template <std::size_t Width, std::size_t Experts, std::size_t K>
class SigmoidRouter : public Counted<SigmoidRouter<Width, Experts, K>> {
  static_assert(K <= Experts, "gatefold: a router cannot choose more experts than there are");

 public:
  using Exactly = SigmoidRouter;  ///< @private
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t experts = Experts;  ///< to choose from
  static constexpr std::size_t top_k = K;          ///< chosen, unless the session says otherwise

  Linear<Width, Experts, Precision::kept> gate;  ///< gives the logits
  bool renormalize = true;                       ///< divide the kept weights by their sum
  double scale = 1;                              ///< multiplies them after that
  std::size_t groups = 1;                        ///< a divisor of `Experts`
  std::size_t kept_groups = 1;                   ///< from 1 to `groups`

  static constexpr void visit(auto& visitor) {
    visitor("", &SigmoidRouter::gate);
    visitor.kind("SigmoidRouter");
    visitor.constant("top_k", K);
    visitor("selection_bias", &SigmoidRouter::selection_bias_);
    visitor("renormalize", &SigmoidRouter::renormalize);
    visitor("scale", &SigmoidRouter::scale);
    visitor("groups", &SigmoidRouter::groups);
    visitor("kept_groups", &SigmoidRouter::kept_groups);
  }

  void plan(Plan& plan) const {
    plan.take_rows<Experts>();
    plan.take_rows<Experts>();
    plan.take<float>(Experts);
    plan.take<std::uint32_t>(Experts);
  }

  /// Fills each row of `routing`, best expert first. Throws `InputError` if the groups do not fit.
  void route(Input<Width> in, Routing& routing, Pass pass) const {
    if (kept_groups == 0 || kept_groups > groups || Experts % groups != 0) {
      detail::fail<InputError>("a router of ", Experts, " experts cannot keep ", kept_groups, " of ", groups,
                               " groups");
    }
    const auto [rows, k] = routing.experts.shape();
    Output<Experts> scores = pass.take_rows<Experts>(rows);
    Output<Experts> biased = pass.take_rows<Experts>(rows);
    const std::span<float> sums = pass.take<float>(groups);
    const std::span<std::uint32_t> kept = pass.take<std::uint32_t>(kept_groups);
    gate.forward(in, scores, pass);
    for (std::size_t at = 0; at < rows * Experts; ++at) {
      scores.data()[at] = 1 / (1 + std::exp(-scores.data()[at]));
      biased.data()[at] = scores.data()[at] + selection_bias_.data()[at % Experts];
    }
    for (std::size_t row = 0; kept_groups < groups && row < rows; ++row) {
      detail::keep_best_groups({biased.data() + row * Experts, Experts}, routing, sums, kept);
    }
    routing.choose(biased, ScoreKind::shares);
    for (std::size_t row = 0; row < rows; ++row) {
      const std::span weights(routing.weights.data() + row * k, k);
      if (detail::is_nan(weights[0])) continue;
      float total = 1e-20F;  // every score can underflow
      for (std::size_t slot = 0; slot < k; ++slot) {
        const bool outside = detail::is_minus_infinity(weights[slot]);
        total += weights[slot] = outside ? 0 : scores.data()[row * Experts + routing.experts.data()[row * k + slot]];
      }
      for (float& weight : weights) weight = (renormalize ? weight / total : weight) * static_cast<float>(scale);
    }
  }

 private:
  Tensor<float, Experts> selection_bias_;
};

}  // namespace gatefold
