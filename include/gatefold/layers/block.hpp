// The transformer block.
#pragma once

#include <cstddef>

#include "layer.hpp"
#include "unread_rows.hpp"

namespace gatefold {

/// h = x + s · attention(attention_norm(x)), then y = h + s · ffn(ffn_norm(h)), where s is `residual_scale`.
template <Layer Norm, Layer Attn, Layer Ffn>
class PreNormBlock : public Counted<PreNormBlock<Norm, Attn, Ffn>> {
  static constexpr std::size_t width = Norm::input_width;
  static_assert(Norm::output_width == width, "gatefold: a block's norm must keep the width");
  static_assert(Attn::input_width == width, "gatefold: a block's attention must take the width of its norm");
  static_assert(Attn::output_width == width, "gatefold: a block's attention must give the width of its norm");
  static_assert(Ffn::input_width == width, "gatefold: a block's FFN must take the width of its norm");
  static_assert(Ffn::output_width == width, "gatefold: a block's FFN must give the width of its norm");

 public:
  static constexpr std::size_t input_width = width;
  static constexpr std::size_t output_width = width;

  Norm attention_norm;        ///< before the attention
  Attn attention;             ///< the first branch
  Norm ffn_norm;              ///< before the FFN
  Ffn ffn;                    ///< the second branch: a network or a MoE layer
  double residual_scale = 1;  ///< multiplies both branches

  static constexpr void visit(auto& visitor) {
    visitor.kind("PreNormBlock");
    visitor("attention_norm", &PreNormBlock::attention_norm);
    visitor("attention", &PreNormBlock::attention);
    visitor("ffn_norm", &PreNormBlock::ffn_norm);
    visitor("ffn", &PreNormBlock::ffn);
    visitor("residual_scale", &PreNormBlock::residual_scale);
  }

  void plan(Plan& plan) const {
    plan.take_rows<width>();
    plan.take_rows<width>();
  }

  /// Both halves.
  void forward(Input<width> in, Output<width> out, Pass pass, detail::Unread<PreNormBlock> unread = {}) const {
    attention_half(in, out, pass);
    add_branch(ffn_norm, ffn, out, out, pass, detail::row_by_row<Ffn> ? unread.rows : 0);
  }

  /// h alone.
  void attention_half(Input<width> in, Output<width> out, Pass pass) const {
    add_branch(attention_norm, attention, in, out, pass, 0);
  }

 private:
  template <class Branch>
  void add_branch(const Norm& norm, const Branch& branch, Input<width> in, Output<width> out, Pass pass,
                  std::size_t skipped) const {
    const std::size_t rows = detail::row_count(in, out);
    Output<width> normed = pass.take_rows<width>(rows);
    Output<width> change = pass.take_rows<width>(rows);
    pass.begin("norm");
    norm.forward(in, normed, pass);
    if (skipped != 0 && skipped == rows) return;
    Output<width> wanted = change.slice(skipped, rows - skipped);
    branch.forward(normed.slice(skipped, rows - skipped), wanted, pass);
    pass.begin("residual");
    const detail::Workspace& work = pass.state().work;
    work.for_rows(rows - skipped, width, [&](std::size_t row) {
      const std::size_t at = (skipped + row) * width;
      work.kernels->add_scaled(in.data() + at, change.data() + at, static_cast<float>(residual_scale), out.data() + at,
                               width);
    });
  }
};

}  // namespace gatefold
