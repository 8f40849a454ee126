// The router of DeepSeek-V3 and GLM: sigmoid scores, a bias that only selects, and groups of experts.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../core/finite.hpp"
#include "../nn/linear.hpp"
#include "routing.hpp"

namespace gatefold {

/// s = sigmoid(W x). It chooses the `K` largest of s + selection_bias, and weighs them by scale · s. Parameters:
/// `weight` (Experts, Width), `selection_bias` (Experts), and optionally `bias`.
///
/// With `groups`, the experts form so many runs of equal length, and only those of the best `kept_groups` are chosen. A
/// group counts as the sum of its best two. If those have too few experts, the other routes get the weight 0.
template <std::size_t Width, std::size_t Experts, std::size_t K>
class SigmoidRouter : public Counted<SigmoidRouter<Width, Experts, K>> {
  static_assert((K == dynamic ? 1 : K) <= Experts, "gatefold: a router cannot choose more experts than there are");

 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t experts = Experts;  ///< to choose from
  static constexpr std::size_t top_k = K;          ///< chosen, unless the session says otherwise
  static constexpr Traits<SigmoidRouter> traits{.kind = "SigmoidRouter", .row_wise = true};

  Linear<Width, Experts, Precision::kept> gate;  ///< gives the logits
  bool renormalize = true;                       ///< divide the kept weights by their sum
  double scale = 1;                              ///< multiplies them after that
  std::size_t groups = 1;                        ///< a divisor of `Experts`
  std::size_t kept_groups = 1;                   ///< from 1 to `groups`

  SigmoidRouter() = default;

  /// With the sizes that are dynamic.
  SigmoidRouter(std::size_t width, std::size_t count, std::size_t k)
      : gate(width, count), top_k_(k), selection_bias_(std::array{count}) {}

  static constexpr void visit(auto& visitor) {
    visitor("", &SigmoidRouter::gate);
    visitor("top_k", &SigmoidRouter::top_k_);
    visitor("selection_bias", &SigmoidRouter::selection_bias_);
    visitor("renormalize", &SigmoidRouter::renormalize);
    visitor("scale", &SigmoidRouter::scale);
    visitor("groups", &SigmoidRouter::groups);
    visitor("kept_groups", &SigmoidRouter::kept_groups);
  }

  [[nodiscard]] Sizes sizes() const {
    return {.input_width = gate.sizes().input_width, .experts = gate.sizes().output_width, .top_k = top_k_};
  }

  void plan(Plan& plan) const {
    plan.take_output(gate);
    plan.take_output(gate);
    plan.take<float>(selection_bias_.size());
  }

  /// Fills each row of `routing`, best expert first. Throws `InputError` if the groups do not fit.
  void route(Input<Width> x, Routing& routing, Pass pass) const {
    const RowSpan<float> scores = pass.apply(gate, x);
    if (kept_groups == 0 || kept_groups > groups || scores.width % groups != 0 ||
        selection_bias_.size() != scores.width)
      fail<InputError>("a router of ", scores.width, " experts cannot keep ", kept_groups, " of ", groups, " groups");
    auto biased = pass.take_rows<Experts>(scores.rows, scores.width);
    for (std::size_t at = 0; at < biased.size(); ++at) {
      scores.data[at] = 1 / (1 + std::exp(-scores.data[at]));
      biased.data()[at] = scores.data[at] + selection_bias_.data()[at % scores.width];
    }
    const std::span<float> sums = pass.take<float>(groups);
    for (std::size_t row = 0; kept_groups < groups && row < scores.rows; ++row)
      keep_best_groups(RowSpan<float>(biased)[row], routing, sums);
    routing.choose(biased, ScoreKind::shares);

    const RowSpan<float> weights = routing.weights;
    for (std::size_t row = 0; row < scores.rows; ++row) {
      if (is_nan(weights[row][0])) continue;
      float total = 1e-20F;  // every score can underflow
      for (const std::uint32_t* expert = routing.experts.data() + row * weights.width; float& weight : weights[row]) {
        total += weight = is_minus_infinity(weight) ? 0 : scores[row][*expert];
        ++expert;
      }
      for (float& weight : weights[row]) weight = (renormalize ? weight / total : weight) * static_cast<float>(scale);
    }
  }

 private:
  /// Sets to minus infinity all numbers outside the best groups. Of equal groups the first wins.
  void keep_best_groups(std::span<float> scores, const Routing& routing, std::span<float> sums) const {
    const std::size_t size = scores.size() / groups;
    for (std::size_t group = 0; group < groups; ++group) {
      float best = minus_infinity;
      float second = minus_infinity;
      for (std::size_t expert = group * size; expert < (group + 1) * size; ++expert) {
        if (routing.is_masked(expert) || is_nan(scores[expert]) || scores[expert] <= second) continue;
        second = std::min(best, scores[expert]);
        best = std::max(best, scores[expert]);
      }
      sums[group] = is_minus_infinity(second) ? best : best + second;
    }
    for (std::size_t group = 0; group < groups; ++group) {
      std::size_t better = 0;
      for (std::size_t other = 0; other < groups; ++other) {
        if (other < group ? sums[other] >= sums[group] : sums[other] > sums[group]) ++better;
      }
      if (better < kept_groups) continue;
      for (float& score : scores.subspan(group * size, size)) score = is_nan(score) ? score : minus_infinity;
    }
  }

  Size<K> top_k_;
  Tensor<float, Experts> selection_bias_;
};

}  // namespace gatefold
