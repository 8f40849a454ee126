// The transformer block.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "layer.hpp"
#include "row_subset.hpp"
#include "unread_rows.hpp"

namespace gatefold {

/// A branch f makes x + s · f(norm(x)).
struct PreNorm {};

/// A branch f makes norm(x + s · f(x)).
struct PostNorm {};

/// Residual branches, each with a norm of its own: attention, cross-attention if there is one, and an FFN. `Order` is
/// `PreNorm` or `PostNorm`, and its s is `residual_scale`.
template <class Order, Layer Norm, Layer Attn, Layer Ffn, class CrossAttn = NoLayer>
  requires std::same_as<Order, PreNorm> || std::same_as<Order, PostNorm>
class ResidualBlock : public Counted<ResidualBlock<Order, Norm, Attn, Ffn, CrossAttn>> {
  static constexpr std::size_t width = Norm::input_width;
  static constexpr bool norm_first = std::same_as<Order, PreNorm>;
  static constexpr bool has_cross = !std::same_as<CrossAttn, NoLayer>;
  using Middle = std::conditional_t<has_cross, CrossAttn, Attn>;
  static_assert(Norm::output_width == width, "gatefold: a block's norm must keep the width");
  static_assert(Attn::input_width == width, "gatefold: a block's attention must take the width of its norm");
  static_assert(Attn::output_width == width, "gatefold: a block's attention must give the width of its norm");
  static_assert(Ffn::input_width == width, "gatefold: a block's FFN must take the width of its norm");
  static_assert(Ffn::output_width == width, "gatefold: a block's FFN must give the width of its norm");
  static_assert(Middle::input_width == width, "gatefold: a block's cross-attention must take the width of its norm");
  static_assert(Middle::output_width == width, "gatefold: a block's cross-attention must give the width of its norm");

 public:
  static constexpr std::size_t input_width = width;
  static constexpr std::size_t output_width = width;

  Norm attention_norm;                                      ///< of the first branch
  Attn attention;                                           ///< the first branch
  std::conditional_t<has_cross, Norm, NoLayer> cross_norm;  ///< of the middle branch
  CrossAttn cross_attention;                                ///< the middle branch, if there is one
  Norm ffn_norm;                                            ///< of the last branch
  Ffn ffn;                                                  ///< the last branch: a network or a MoE layer
  double residual_scale = 1;                                ///< multiplies each branch

  static constexpr void visit(auto& visitor) {
    visitor.kind(norm_first ? "PreNormBlock" : "PostNormBlock");
    visitor("attention_norm", &ResidualBlock::attention_norm);
    visitor("attention", &ResidualBlock::attention);
    visitor("cross_norm", &ResidualBlock::cross_norm);
    visitor("cross_attention", &ResidualBlock::cross_attention);
    visitor("ffn_norm", &ResidualBlock::ffn_norm);
    visitor("ffn", &ResidualBlock::ffn);
    visitor("residual_scale", &ResidualBlock::residual_scale);
  }

  void plan(Plan& plan) const {
    plan.take_rows<width>();
    plan.take_rows<width>();
    detail::plan_row_subset(plan);
  }

  /// All branches.
  void forward(Input<width> in, Output<width> out, Pass pass, detail::Unread<ResidualBlock> unread = {}) const {
    attention_half(in, out, pass);
    add_branch(ffn_norm, ffn, out, out, pass, detail::row_by_row<Ffn> ? unread.rows : 0);
  }

  /// All but the FFN's.
  void attention_half(Input<width> in, Output<width> out, Pass pass) const {
    add_branch(attention_norm, attention, in, out, pass, 0);
    if constexpr (has_cross) add_branch(cross_norm, cross_attention, out, out, pass, 0);
  }

 private:
  template <class Branch>
  void add_branch(const Norm& norm, const Branch& branch, Input<width> in, Output<width> out, Pass pass,
                  std::size_t skipped) const {
    const std::size_t rows = detail::same_rows(in, out);
    Output<width> change = pass.take_rows<width>(rows);
    if constexpr (norm_first) {
      Output<width> normed = pass.take_rows<width>(rows);
      pass.begin_work("norm");
      norm.forward(in, normed, pass);
      if (skipped != 0 && skipped == rows) return;
      Output<width> wanted = change.slice(skipped, rows - skipped);
      if (skipped != 0) pass = detail::row_subset(pass, rows - skipped, [&](std::size_t at) { return skipped + at; });
      branch.forward(normed.slice(skipped, rows - skipped), wanted, pass);
      add(in.data(), change.data(), out.data(), skipped, rows, pass);
    } else {
      branch.forward(in, change, pass);
      add(in.data(), change.data(), change.data(), 0, rows, pass);
      pass.begin_work("norm");
      norm.forward(change, out, pass);
    }
  }

  void add(const float* in, const float* change, float* out, std::size_t first, std::size_t end, Pass& pass) const {
    pass.begin_work("residual");
    const detail::Workspace& work = pass.state().work;
    work.for_rows(end - first, width, [&](std::size_t row) {
      const std::size_t at = (first + row) * width;
      work.kernels->add_scaled(in + at, change + at, static_cast<float>(residual_scale), out + at, width);
    });
  }
};

/// The block of today's models. Cross-attention, if it is given, runs between the other two.
template <Layer Norm, Layer Attn, Layer Ffn, class CrossAttn = NoLayer>
using PreNormBlock = ResidualBlock<PreNorm, Norm, Attn, Ffn, CrossAttn>;

/// The block of the original Transformer and of BERT.
template <Layer Norm, Layer Attn, Layer Ffn, class CrossAttn = NoLayer>
using PostNormBlock = ResidualBlock<PostNorm, Norm, Attn, Ffn, CrossAttn>;

}  // namespace gatefold
