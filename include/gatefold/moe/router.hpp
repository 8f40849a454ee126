// What a router is, and the top-k router.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../core/finite.hpp"
#include "../kernels/top_k.hpp"
#include "../layers/layer.hpp"
#include "../layers/linear.hpp"
#include "../layers/observer.hpp"

namespace gatefold {

/// The routes that a router fills in. They have as many columns as the session asks for, which need not be the
/// router's own `top_k`, and must name no masked expert. `choose` sees to both.
class Routing : public Routes {
 public:
  /// @private
  Routing(const Routes& routes, const detail::PassState& state)
      : Routes(routes),
        masked_(detail::experts_of_layer(state.masked, state.layer)),
        observer_(state.observer),
        layer_(state.layer) {}

  /// Whether the session forbids that expert.
  [[nodiscard]] bool is_masked(std::size_t expert) const {
    return !masked_.empty() && std::binary_search(masked_.begin(), masked_.end(), ExpertId{masked_[0].layer, expert});
  }

  /// Gives each row the experts with the highest scores, best first, and those scores as weights. Of equal scores the
  /// lower index wins. A NaN loses to every number, and makes its row's weights NaN, so that it shows in the result.
  /// `scores` has a column for each expert. `kind` only tells an observer what they are.
  [[gnu::noinline]] void choose(View<const float, dynamic, dynamic> scores, ScoreKind kind = ScoreKind::logits) {
    const auto [rows, count] = scores.shape();
    const std::size_t k = experts.shape()[1];
    if (rows != experts.shape()[0] || count != expert_count || count < k + masked_.size()) {
      detail::fail<MismatchError>("scores of the shape ", detail::shape_text(scores.shape()), " cannot fill routes of ",
                                  detail::shape_text(experts.shape()), " among ", expert_count, " experts");
    }
    if (observer_ != nullptr) observer_->on_scores(layer_, {scores, k, kind});
    for (std::size_t row = 0; row < rows; ++row) {
      const std::span own(scores.data() + row * count, count);
      const std::span best(experts.data() + row * k, k);
      detail::select_top(own, best, [this](std::size_t expert) { return !is_masked(expert); });
      for (std::size_t slot = 0; slot < k; ++slot) weights.data()[row * k + slot] = own[best[slot]];
      for (std::size_t expert = 0; expert < count; ++expert) {
        if (detail::is_nan(own[expert]) && !is_masked(expert)) std::fill_n(weights.data() + row * k, k, own[expert]);
      }
    }
  }

  /// The same for a lazy expression, which it copies.
  template <class E>
    requires(!std::convertible_to<const E&, View<const float, dynamic, dynamic>>)
  void choose(const xt::xexpression<E>& scores, ScoreKind kind = ScoreKind::logits) {
    const Tensor<float, dynamic, dynamic> values = scores.derived_cast();
    choose(values, kind);
  }

  /// Divides each row's weights by their sum, unless that is 0.
  void renormalize() {
    const auto [rows, k] = weights.shape();
    for (std::size_t row = 0; row < rows; ++row) {
      const std::span own(weights.data() + row * k, k);
      float sum = 0;
      for (const float weight : own) sum += weight;
      for (float& weight : own) weight = sum != 0 ? weight / sum : weight;
    }
  }

 private:
  std::span<const ExpertId> masked_;
  Observer* observer_;
  std::size_t layer_;
};

/// Chooses `top_k` of `experts` for each row. It shows its parameters and takes scratch as a `Layer` does.
template <class R>
concept Router =
    std::default_initializable<R> && requires(const R& router, Input<R::input_width> in, Routing& routing, Pass pass) {
      { R::experts } -> std::convertible_to<std::size_t>;
      { R::top_k } -> std::convertible_to<std::size_t>;
      router.route(in, routing, pass);
    };

/// p = softmax(W x + b), of which the `K` largest are kept. Parameters: `weight` (Experts, Width), and optionally
/// `bias`. A masked expert counts as absent: it has no share in the softmax.
template <std::size_t Width, std::size_t Experts, std::size_t K>
class TopKRouter : public Counted<TopKRouter<Width, Experts, K>> {
  static_assert(K <= Experts, "gatefold: a router cannot choose more experts than there are");

 public:
  using Exactly = TopKRouter;  ///< @private
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t experts = Experts;  ///< to choose from
  static constexpr std::size_t top_k = K;          ///< chosen, unless the session says otherwise

  Linear<Width, Experts, Precision::kept> gate;  ///< gives the logits
  bool renormalize = true;                       ///< divide the kept weights by their sum

  static constexpr void visit(auto& visitor) {
    visitor("", &TopKRouter::gate);
    visitor.kind("TopKRouter");
    visitor.constant("top_k", K);
    visitor("renormalize", &TopKRouter::renormalize);
  }

  void plan(Plan& plan) const { plan.take_rows<Experts>(); }

  /// Fills each row of `routing`, best expert first.
  void route(Input<Width> in, Routing& routing, Pass pass) const {
    const auto [rows, k] = routing.experts.shape();
    Output<Experts> logits = pass.take_rows<Experts>(rows);
    gate.forward(in, logits, pass);
    routing.choose(logits);
    const auto softmax = pass.state().work.kernels->softmax;
    for (std::size_t row = 0; row < rows; ++row) {
      float* weights = routing.weights.data() + row * k;
      if (renormalize) {
        softmax(weights, weights, k);
        continue;
      }
      float* all = logits.data() + row * Experts;
      for (std::size_t expert = 0; expert < Experts; ++expert) {
        if (routing.is_masked(expert)) all[expert] = detail::minus_infinity;
      }
      softmax(all, all, Experts);
      for (std::size_t slot = 0; slot < k; ++slot) weights[slot] = all[routing.experts.data()[row * k + slot]];
    }
  }
};

}  // namespace gatefold
