// The transformer block.
#pragma once

#include <concepts>
#include <cstddef>
#include <string_view>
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

/// A branch f makes x + s · output_norm(f(norm(x))), as in Gemma.
struct SandwichNorm {};

/// Residual branches, each with a norm of its own: attention, cross-attention if there is one, and an FFN. `Order` is
/// `PreNorm`, `PostNorm` or `SandwichNorm`, and its s is `residual_scale`. Any layer can take the place of attention.
/// A block of one branch has `NoLayer` for its attention or its FFN.
template <class Order, Layer Norm, OptionalLayer Attn, OptionalLayer Ffn, class CrossAttn = NoLayer>
  requires(std::same_as<Order, PreNorm> || std::same_as<Order, PostNorm> || std::same_as<Order, SandwichNorm>) &&
          (Layer<Attn> || Layer<Ffn>)
class ResidualBlock : public Counted<ResidualBlock<Order, Norm, Attn, Ffn, CrossAttn>> {
  static constexpr std::size_t width = Norm::input_width;
  static constexpr bool norm_first = !std::same_as<Order, PostNorm>;
  static constexpr bool sandwich = std::same_as<Order, SandwichNorm>;
  static constexpr bool has_cross = !std::same_as<CrossAttn, NoLayer>;
  static constexpr std::string_view pre_norm_kind = sandwich ? "SandwichNormBlock" : "PreNormBlock";
  using First = std::conditional_t<Layer<Attn>, Attn, Norm>;
  using Middle = std::conditional_t<has_cross, CrossAttn, Norm>;
  using Last = std::conditional_t<Layer<Ffn>, Ffn, Norm>;
  template <bool Present>
  using NormIf = std::conditional_t<Present, Norm, NoLayer>;
  static_assert(!has_cross || (Layer<Attn> && Layer<Ffn> && !sandwich),
                "gatefold: cross-attention goes between two branches, in a PreNormBlock or a PostNormBlock");

  static_assert(sizes_agree<Norm::output_width, width>, "gatefold: a block's norm must keep the width");
  static_assert(sizes_agree<First::input_width, width>, "gatefold: a block's attention must take its norm's width");
  static_assert(sizes_agree<First::output_width, width>, "gatefold: a block's attention must give its norm's width");
  static_assert(sizes_agree<Last::input_width, width>, "gatefold: a block's FFN must take its norm's width");
  static_assert(sizes_agree<Last::output_width, width>, "gatefold: a block's FFN must give its norm's width");
  static_assert(sizes_agree<Middle::input_width, width>, "gatefold: cross-attention must take its norm's width");
  static_assert(sizes_agree<Middle::output_width, width>, "gatefold: cross-attention must give its norm's width");

 public:
  static constexpr std::size_t input_width = width;
  static constexpr std::size_t output_width = width;
  static constexpr Traits<ResidualBlock> traits{
      .kind = norm_first ? pre_norm_kind : "PostNormBlock",
      .wanted_rows = true,
      .step = has_step<Norm> && has_step<Attn> && has_step<Ffn> && !has_cross && !sandwich};

  NormIf<Layer<Attn>> attention_norm;                       ///< of the first branch
  Attn attention;                                           ///< the first branch
  NormIf<has_cross> cross_norm;                             ///< of the middle branch
  CrossAttn cross_attention;                                ///< the middle branch, if there is one
  NormIf<Layer<Ffn>> ffn_norm;                              ///< of the last branch
  Ffn ffn;                                                  ///< the last branch: a network or a MoE layer
  double residual_scale = 1;                                ///< multiplies each branch
  NormIf<sandwich && Layer<Attn>> attention_output_norm{};  ///< with `SandwichNorm`
  NormIf<sandwich && Layer<Ffn>> ffn_output_norm{};         ///< likewise

  static constexpr void visit(auto& visitor) {
    visitor("attention_norm", &ResidualBlock::attention_norm);
    visitor("attention", &ResidualBlock::attention);
    visitor("cross_norm", &ResidualBlock::cross_norm);
    visitor("cross_attention", &ResidualBlock::cross_attention);
    visitor("ffn_norm", &ResidualBlock::ffn_norm);
    visitor("ffn", &ResidualBlock::ffn);
    visitor("attention_output_norm", &ResidualBlock::attention_output_norm);
    visitor("ffn_output_norm", &ResidualBlock::ffn_output_norm);
    visitor("residual_scale", &ResidualBlock::residual_scale);
  }

  [[nodiscard]] Sizes sizes() const {
    if constexpr (Layer<Attn>) {
      return sizes_of(attention_norm);
    } else {
      return sizes_of(ffn_norm);
    }
  }

  void plan(Plan& plan) const {
    for (int rows = 0; rows < (sandwich ? 4 : 3); ++rows) plan.take_output(*this);
    if constexpr (Layer<Ffn>) {
      plan.take_wanted(ffn);
    } else {
      plan.take_wanted(attention);
    }
  }

  /// All branches.
  void forward(Input<width> x, Output<width> y, Pass pass) const {
    if constexpr (!Layer<Ffn>) {
      attention_half(x, y, pass);
    } else if constexpr (!Layer<Attn>) {
      add_branch(ffn_norm, ffn, ffn_output_norm, x, y, pass);
    } else {
      auto mixed = y.shape() == x.shape() ? y : pass.take_rows<width>(x.shape()[0], x.shape()[1]);
      attention_half(x, mixed, pass);
      add_branch(ffn_norm, ffn, ffn_output_norm, mixed, y, pass);
    }
  }

  /// All but the FFN's.
  void attention_half(Input<width> x, Output<width> y, Pass pass) const {
    add_branch(attention_norm, attention, attention_output_norm, x, y, pass);
    if constexpr (has_cross) add_branch(cross_norm, cross_attention, NoLayer(), y, y, pass);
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
  void add_branch(const Norm& norm, const Branch& branch, [[maybe_unused]] const NormIf<sandwich>& output_norm,
                  Input<width> x, Output<width>& y, Pass pass) const {
    if constexpr (runs_in_steps<Norm> && runs_in_steps<Branch> && !sandwich) {
      const auto row = [&](const FixedRow<width>& in, Step& step) { return step_branch(norm, branch, in, step); };
      if (x.shape() == y.shape() && steps_pay<Branch>(x.shape()[0], pass)) return for_each_step<width>(x, y, pass, row);
    }
    if constexpr (norm_first) {
      pass.begin_work("norm");
      const auto normed = pass.apply(norm, x);
      auto change = pass.take_rows<width>(y.shape()[0], y.shape()[1]);
      forward_wanted(branch, normed, change, pass);
      pass.begin_work("residual");
      RowSpan<const float> added = change;
      if constexpr (sandwich) added = pass.apply(output_norm, change);
      add_scaled(pass.wanted(x, y.shape()[0]), added, residual_scale, y, pass);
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
template <Layer Norm, OptionalLayer Attn, OptionalLayer Ffn, class CrossAttn = NoLayer>
using PreNormBlock = ResidualBlock<PreNorm, Norm, Attn, Ffn, CrossAttn>;

/// The block of Gemma.
template <Layer Norm, Layer Attn, Layer Ffn>
using SandwichNormBlock = ResidualBlock<SandwichNorm, Norm, Attn, Ffn>;

/// The block of the original Transformer and of BERT.
template <Layer Norm, Layer Attn, Layer Ffn, class CrossAttn = NoLayer>
using PostNormBlock = ResidualBlock<PostNorm, Norm, Attn, Ffn, CrossAttn>;

}  // namespace gatefold
