// The transformer block.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "../module/forward.hpp"
#include "../module/layer.hpp"
#include "functional/fixed_rows.hpp"
#include "functional/rows.hpp"

namespace gatefold {

/// A branch f makes x + s · f(norm(x)).
struct PreNorm {};

/// A branch f makes norm(x + s · f(x)).
struct PostNorm {};

/// Residual branches, each with a norm of its own: attention, cross-attention if there is one, and an FFN. `Order` is
/// `PreNorm` or `PostNorm`, and its s is `residual_scale`. Any layer can take the place of attention.
template <class Order, Layer Norm, Layer Attn, Layer Ffn, class CrossAttn = NoLayer>
  requires std::same_as<Order, PreNorm> || std::same_as<Order, PostNorm>
class ResidualBlock : public Counted<ResidualBlock<Order, Norm, Attn, Ffn, CrossAttn>> {
  static constexpr std::size_t width = Norm::input_width;
  static constexpr bool norm_first = std::same_as<Order, PreNorm>;
  static constexpr bool has_cross = !std::same_as<CrossAttn, NoLayer>;
  using Middle = std::conditional_t<has_cross, CrossAttn, Norm>;

  static_assert(sizes_agree<Norm::output_width, width>, "gatefold: a block's norm must keep the width");
  static_assert(sizes_agree<Attn::input_width, width>, "gatefold: a block's attention must take its norm's width");
  static_assert(sizes_agree<Attn::output_width, width>, "gatefold: a block's attention must give its norm's width");
  static_assert(sizes_agree<Ffn::input_width, width>, "gatefold: a block's FFN must take its norm's width");
  static_assert(sizes_agree<Ffn::output_width, width>, "gatefold: a block's FFN must give its norm's width");
  static_assert(sizes_agree<Middle::input_width, width>, "gatefold: cross-attention must take its norm's width");
  static_assert(sizes_agree<Middle::output_width, width>, "gatefold: cross-attention must give its norm's width");

 public:
  static constexpr std::size_t input_width = width;
  static constexpr std::size_t output_width = width;
  static constexpr Traits<ResidualBlock> traits{
      .kind = norm_first ? "PreNormBlock" : "PostNormBlock",
      .wanted_rows = true,
      .step = has_step<Norm> && has_step<Attn> && has_step<Ffn> && !has_cross};

  Norm attention_norm;                                      ///< of the first branch
  Attn attention;                                           ///< the first branch
  std::conditional_t<has_cross, Norm, NoLayer> cross_norm;  ///< of the middle branch
  CrossAttn cross_attention;                                ///< the middle branch, if there is one
  Norm ffn_norm;                                            ///< of the last branch
  Ffn ffn;                                                  ///< the last branch: a network or a MoE layer
  double residual_scale = 1;                                ///< multiplies each branch

  static constexpr void visit(auto& visitor) {
    visitor("attention_norm", &ResidualBlock::attention_norm);
    visitor("attention", &ResidualBlock::attention);
    visitor("cross_norm", &ResidualBlock::cross_norm);
    visitor("cross_attention", &ResidualBlock::cross_attention);
    visitor("ffn_norm", &ResidualBlock::ffn_norm);
    visitor("ffn", &ResidualBlock::ffn);
    visitor("residual_scale", &ResidualBlock::residual_scale);
  }

  [[nodiscard]] Sizes sizes() const { return sizes_of(attention_norm); }

  void plan(Plan& plan) const {
    for (int rows = 0; rows < 3; ++rows) plan.take_output(attention_norm);
    plan.take_wanted(ffn);
  }

  /// All branches.
  void forward(Input<width> x, Output<width> y, Pass pass) const {
    auto mixed = y.shape() == x.shape() ? y : pass.take_rows<width>(x.shape()[0], x.shape()[1]);
    attention_half(x, mixed, pass);
    add_branch(ffn_norm, ffn, mixed, y, pass);
  }

  /// All but the FFN's.
  void attention_half(Input<width> x, Output<width> y, Pass pass) const {
    add_branch(attention_norm, attention, x, y, pass);
    if constexpr (has_cross) add_branch(cross_norm, cross_attention, y, y, pass);
  }

  /// See `Traits::step`.
  FixedRow<width> step(const FixedRow<width>& x, Step& step) const {
    return step_branch(ffn_norm, ffn, step_branch(attention_norm, attention, x, step), step);
  }

 private:
  template <class Branch>
  FixedRow<width> step_branch(const Norm& norm, const Branch& branch, const FixedRow<width>& x, Step& step) const {
    if constexpr (norm_first) {
      return add_scaled(x, branch.step(norm.step(x, step), step), residual_scale);
    } else {
      return norm.step(add_scaled(x, branch.step(x, step), residual_scale), step);
    }
  }

  template <class Branch>
  void add_branch(const Norm& norm, const Branch& branch, Input<width> x, Output<width>& y, Pass pass) const {
    if constexpr (runs_in_steps<Norm> && runs_in_steps<Branch>) {
      const auto row = [&](const FixedRow<width>& in, Step& step) { return step_branch(norm, branch, in, step); };
      if (x.shape() == y.shape() && steps_pay<Branch>(x.shape()[0], pass)) return for_each_step<width>(x, y, pass, row);
    }
    if constexpr (norm_first) {
      pass.begin_work("norm");
      const auto normed = pass.apply(norm, x);
      auto change = pass.take_rows<width>(y.shape()[0], y.shape()[1]);
      forward_wanted(branch, normed, change, pass);
      pass.begin_work("residual");
      add_scaled(pass.wanted(x, y.shape()[0]), change, residual_scale, y, pass);
    } else {
      auto sum = pass.apply(branch, x);
      pass.begin_work("residual");
      add_scaled(x, sum, residual_scale, sum, pass);
      pass.begin_work("norm");
      forward_wanted(norm, sum, y, pass);
    }
  }
};

/// The block of today's models. Cross-attention, if it is given, runs between the other two.
template <Layer Norm, Layer Attn, Layer Ffn, class CrossAttn = NoLayer>
using PreNormBlock = ResidualBlock<PreNorm, Norm, Attn, Ffn, CrossAttn>;

/// The block of the original Transformer and of BERT.
template <Layer Norm, Layer Attn, Layer Ffn, class CrossAttn = NoLayer>
using PostNormBlock = ResidualBlock<PostNorm, Norm, Attn, Ffn, CrossAttn>;

}  // namespace gatefold
