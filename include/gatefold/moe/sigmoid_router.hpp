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
#include "choice.hpp"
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
  static constexpr Traits<SigmoidRouter> traits{
      .kind = "SigmoidRouter", .row_wise = true, .step = Experts <= max_fixed_width && K != dynamic};

  Linear<Width, Experts, Precision::kept> gate;  ///< gives the logits
  bool renormalize = true;                       ///< divide the kept weights by their sum
  double scale = 1;                              ///< multiplies them after that
  double epsilon = 1e-20;                        ///< is added to that sum, since every score can underflow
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
    visitor("epsilon", &SigmoidRouter::epsilon);
    visitor("groups", &SigmoidRouter::groups);
    visitor("kept_groups", &SigmoidRouter::kept_groups);
  }

  [[nodiscard]] Sizes sizes() const {
    return {.input_width = gate.sizes().input_width, .experts = gate.sizes().output_width, .top_k = top_k_};
  }

  void plan(Plan& plan) const {
    plan.take_output(gate);
    plan.take_output(gate);
    plan.take_output(gate);  // for the sums of the groups, which are no more than the experts
  }

  /// Fills each row of `routing`, best expert first. Throws `InputError` if the groups do not fit.
  void route(Input<Width> x, Routing& routing, Pass pass) const {
    const RowSpan<float> scores = pass.apply(gate, x);
    check_groups(scores.width);
    auto biased = pass.take_rows<Experts>(scores.rows, scores.width);
    const RowSpan<float> sums = pass.take_rows<dynamic>(scores.rows, groups);
    constexpr std::size_t cost_of_score = 16;  // `exp` is scalar, unlike most work on rows
    pass.for_each_row(scores.rows, cost_of_score * scores.width,
                      [&](std::size_t row) { score(scores[row], RowSpan<float>(biased)[row], sums[row], &routing); });
    routing.choose(biased, ScoreKind::shares);
    const RowSpan<float> weights = routing.weights;
    pass.for_each_row(scores.rows, cost_of_score * weights.width, [&](std::size_t row) {
      weigh(scores[row], routing.experts.data() + row * weights.width, weights[row]);
    });
  }

  /// See `Traits::step`.
  Choice<K> step(const FixedRow<Width>& x, Step& step) const {
    check_groups(Experts);
    std::array<float, Experts> scores;
    std::array<float, Experts> biased;
    std::array<float, Experts> sums;
    gate.step(x, step).copy_to(scores);
    score(scores, biased, sums, nullptr);
    Choice<K> choice = choose<K>(FixedRow<Experts>(biased));
    weigh(scores, choice.experts.data(), choice.weights);
    return choice;
  }

 private:
  void check_groups(std::size_t count) const {
    if (kept_groups == 0 || kept_groups > groups || count % groups != 0 || selection_bias_.size() != count)
      fail<InputError>("a router of ", count, " experts cannot keep ", kept_groups, " of ", groups, " groups");
  }

  // The next two are never inlined, so that they round alike for `route` and `step`.

  /// Turns a row's logits into s, and writes the numbers to choose by. Without `routing`, no expert is masked.
  [[gnu::noinline]] void score(std::span<float> scores, std::span<float> biased, std::span<float> sums,
                               const Routing* routing) const {
    for (std::size_t expert = 0; expert < scores.size(); ++expert) {
      scores[expert] = 1 / (1 + std::exp(-scores[expert]));
      biased[expert] = scores[expert] + selection_bias_.data()[expert];
    }
    if (kept_groups < groups) keep_best_groups(biased, routing, sums);
  }

  /// Replaces the numbers that a row's experts were chosen by with their weights.
  [[gnu::noinline]] void weigh(std::span<const float> scores, const std::uint32_t* chosen,
                               std::span<float> weights) const {
    if (is_nan(weights[0])) return;
    auto total = static_cast<float>(epsilon);
    for (std::size_t slot = 0; slot < weights.size(); ++slot)
      total += weights[slot] = is_minus_infinity(weights[slot]) ? 0 : scores[chosen[slot]];
    for (float& weight : weights) weight = (renormalize ? weight / total : weight) * static_cast<float>(scale);
  }

  /// Sets to minus infinity all numbers outside the best groups. Of equal groups the first wins.
  void keep_best_groups(std::span<float> scores, const Routing* routing, std::span<float> sums) const {
    const std::size_t size = scores.size() / groups;
    for (std::size_t group = 0; group < groups; ++group) {
      float best = minus_infinity;
      float second = minus_infinity;
      for (std::size_t expert = group * size; expert < (group + 1) * size; ++expert) {
        if ((routing != nullptr && routing->is_masked(expert)) || is_nan(scores[expert]) || scores[expert] <= second)
          continue;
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
