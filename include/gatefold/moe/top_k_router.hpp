// The usual router: the largest shares of a softmax.
#pragma once

#include <cstddef>

#include "../core/finite.hpp"
#include "../nn/functional/rows.hpp"
#include "../nn/linear.hpp"
#include "choice.hpp"
#include "routing.hpp"

namespace gatefold {

/// p = softmax(W x + b), of which the `K` largest are kept. Parameters: `weight` (Experts, Width), and optionally
/// `bias`. A masked expert counts as absent: it has no share in the softmax.
template <std::size_t Width, std::size_t Experts, std::size_t K>
class TopKRouter : public Counted<TopKRouter<Width, Experts, K>> {
  static_assert((K == dynamic ? 1 : K) <= Experts, "gatefold: a router cannot choose more experts than there are");

 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t experts = Experts;  ///< to choose from
  static constexpr std::size_t top_k = K;          ///< chosen, unless the session says otherwise
  static constexpr Traits<TopKRouter> traits{
      .kind = "TopKRouter", .row_wise = true, .step = Experts <= max_fixed_width && K != dynamic};

  Linear<Width, Experts, Precision::kept> gate;  ///< gives the logits
  bool renormalize = true;                       ///< divide the kept weights by their sum

  TopKRouter() = default;

  /// With the sizes that are dynamic.
  TopKRouter(std::size_t width, std::size_t count, std::size_t k) : gate(width, count), top_k_(k) {}

  static constexpr void visit(auto& visitor) {
    visitor("", &TopKRouter::gate);
    visitor("top_k", &TopKRouter::top_k_);
    visitor("renormalize", &TopKRouter::renormalize);
  }

  [[nodiscard]] Sizes sizes() const {
    return {.input_width = gate.sizes().input_width, .experts = gate.sizes().output_width, .top_k = top_k_};
  }

  void plan(Plan& plan) const { plan.take_output(gate); }

  /// Fills each row of `routing`, best expert first.
  void route(Input<Width> x, Routing& routing, Pass pass) const {
    auto logits = pass.apply(gate, x);
    routing.choose(logits);
    const RowSpan<float> weights = routing.weights;
    if (renormalize) return softmax_rows(weights, pass);

    const RowSpan<float> shares = logits;
    pass.for_each_row(shares.rows, shares.width, [&](std::size_t row) {
      for (std::size_t expert = 0; expert < shares.width; ++expert) {
        if (routing.is_masked(expert)) shares[row][expert] = minus_infinity;
      }
      softmax_rows({shares[row].data(), 1, shares.width}, pass);
      for (std::size_t use = row * weights.width; use < (row + 1) * weights.width; ++use)
        weights.data[use] = shares[row][routing.experts.data()[use]];
    });
  }

  /// See `Traits::step`.
  Choice<K> step(const FixedRow<Width>& x, Step& step) const {
    const FixedRow<Experts> logits = gate.step(x, step);
    Choice<K> choice = choose<K>(logits);
    if (renormalize) [[likely]] {
      softmax(FixedRow<K>(choice.weights)).copy_to(choice.weights);
    } else {
      const FixedRow<Experts> shares = softmax(logits);
      for (std::size_t slot = 0; slot < K; ++slot) choice.weights[slot] = shares[choice.experts[slot]];
    }
    return choice;
  }

 private:
  Size<K> top_k_;
};

}  // namespace gatefold
