// The mixer of LFM2.
#pragma once

#include <cstddef>

#include "../module/layer.hpp"
#include "depthwise_conv.hpp"
#include "functional/rows.hpp"
#include "linear.hpp"

namespace gatefold {

/// y = out(C · conv(B · h)), where B, C and h are linear in x. It takes the place of attention in a block.
template <std::size_t Width, std::size_t Taps = 3>
struct GatedShortConv : Counted<GatedShortConv<Width, Taps>> {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<GatedShortConv> traits{.kind = "GatedShortConv"};

  Linear<Width, Width> input_gates;   ///< B
  Linear<Width, Width> output_gates;  ///< C
  Linear<Width, Width> values;        ///< h
  DepthwiseConv1d<Width, Taps> conv;  ///< over time
  Linear<Width, Width> out;           ///< mixes the channels

  GatedShortConv() = default;

  /// With the sizes that are dynamic.
  GatedShortConv(std::size_t width, std::size_t taps)
      : input_gates(width, width),
        output_gates(width, width),
        values(width, width),
        conv(width, taps),
        out(width, width) {}

  static constexpr void visit(auto& visitor) {
    visitor("input_gates", &GatedShortConv::input_gates);
    visitor("output_gates", &GatedShortConv::output_gates);
    visitor("values", &GatedShortConv::values);
    visitor("conv", &GatedShortConv::conv);
    visitor("out", &GatedShortConv::out);
  }

  [[nodiscard]] Sizes sizes() const { return out.sizes(); }

  /// Rows of padding count as zeros.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    pass.begin_work("mixer inputs");
    auto [b, c, h] = apply_together(pass, pass.without_padding(x), input_gates, output_gates, values);
    pass.begin_work("mixer");
    multiply_rows(h, b, pass);
    multiply_rows(c, pass.apply(conv, h), pass);
    pass.begin_work("mixer output");
    out.forward(c, y, pass);
  }
};

}  // namespace gatefold
