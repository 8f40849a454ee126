// What a router is, and the routes that it fills in.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "../core/inline.hpp"
#include "../module/layer.hpp"
#include "../module/observer.hpp"
#include "choice.hpp"

namespace gatefold {

/// The routes that a router fills in. They have as many columns as the session asks for, which need not be the
/// router's own `top_k`, and must name no masked expert. `choose` sees to both.
class Routing : public Routes {
 public:
  /// Blank routes for so many rows, in the scratch of the pass, for a router of those sizes.
  Routing(Pass& pass, std::size_t rows, const Sizes& router);

  /// Whether the session forbids that expert.
  [[nodiscard]] bool is_masked(std::size_t expert) const {
    return !masked_.empty() && std::binary_search(masked_.begin(), masked_.end(), ExpertId{masked_[0].layer, expert});
  }

  /// Gives each row the experts with the highest scores, best first, and those scores as weights. Of equal scores the
  /// lower index wins. A NaN loses to every number, and makes its row's weights NaN, so that it shows in the result.
  /// `scores` has a column for each expert. `kind` only tells an observer what they are.
  void choose(View<const float, dynamic, dynamic> scores, ScoreKind kind = ScoreKind::logits);

  /// The same for a lazy expression, which it copies.
  template <class E>
    requires(!std::convertible_to<const E&, View<const float, dynamic, dynamic>>)
  void choose(const xt::xexpression<E>& scores, ScoreKind kind = ScoreKind::logits) {
    const Tensor<float, dynamic, dynamic> values = scores.derived_cast();
    choose(values, kind);
  }

  /// Divides each row's weights by their sum, unless that is 0.
  void renormalize();

 private:
  static Routes blank(Pass& pass, std::size_t rows, const Sizes& router);

  std::span<const ExpertId> masked_;
  Observer* observer_;
  std::size_t layer_;
  detail::Workspace work_;  // for its threads; the scratch is no longer free
};

/// Chooses `top_k` of `experts` for each row. Apart from `route`, it follows the protocol of a `Layer`.
template <class R>
concept Router =
    std::default_initializable<R> && requires(const R& router, Input<R::input_width> in, Routing& routing, Pass pass) {
      { R::experts } -> std::convertible_to<std::size_t>;
      { R::top_k } -> std::convertible_to<std::size_t>;
      router.route(in, routing, pass);
    };

#ifndef GATEFOLD_COMPILED_CORE

GATEFOLD_INLINE Routes Routing::blank(Pass& pass, std::size_t rows, const Sizes& router) {
  const std::size_t k = detail::state_of(pass).top_k.value_or(router.top_k);
  const std::span<std::uint32_t> chosen = pass.take<std::uint32_t>(rows * k);
  const std::span<float> shares = pass.take<float>(rows * k);
  std::ranges::fill(chosen, std::numeric_limits<std::uint32_t>::max());  // `mix_experts` refuses one that is left so
  std::ranges::fill(shares, 0.0F);
  return {.experts = {chosen.data(), {rows, k}}, .weights = {shares.data(), {rows, k}}, .expert_count = router.experts};
}

GATEFOLD_INLINE Routing::Routing(Pass& pass, std::size_t rows, const Sizes& router)
    : Routes(blank(pass, rows, router)),
      masked_(detail::experts_of_layer(detail::state_of(pass).masked, pass.layer())),
      observer_(pass.observer()),
      layer_(pass.layer()),
      work_(detail::state_of(pass).work) {}

[[gnu::noinline]] GATEFOLD_INLINE void Routing::choose(View<const float, dynamic, dynamic> scores, ScoreKind kind) {
  const std::size_t rows = scores.shape()[0];
  const std::size_t count = scores.shape()[1];
  const std::size_t k = experts.shape()[1];
  if (rows != experts.shape()[0] || count != expert_count || count < k + masked_.size()) {
    fail<MismatchError>("scores of the shape ", detail::shape_text(scores.shape()), " cannot fill routes of ",
                        detail::shape_text(experts.shape()), " among ", expert_count, " experts");
  }
  if (observer_ != nullptr) observer_->on_scores(layer_, {scores, k, kind});
  constexpr std::size_t cost_of_score = 16;  // the comparisons are scalar and branch, unlike most work on rows
  work_.for_rows(rows, cost_of_score * count, [&](std::size_t row) {
    detail::choose_among({scores.data() + row * count, count}, {experts.data() + row * k, k},
                         {weights.data() + row * k, k}, [this](std::size_t expert) { return !is_masked(expert); });
  });
}

GATEFOLD_INLINE void Routing::renormalize() {
  const RowSpan<float> all = weights;
  work_.for_rows(all.rows, all.width, [&](std::size_t row) {
    float sum = 0;
    for (const float weight : all[row]) sum += weight;
    for (float& weight : all[row]) weight = sum != 0 ? weight / sum : weight;
  });
}

#endif

}  // namespace gatefold
