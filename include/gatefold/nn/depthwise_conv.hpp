// A short convolution over time in which each channel has its own taps.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>

#include "../module/layer.hpp"
#include "functional/linear_attention.hpp"

namespace gatefold {

/// y[t] = b + Σ W[k] · x[t - (Taps - 1 - k)], channel by channel, with zeros before the first row. Parameters: `weight`
/// (Taps, Width), which is PyTorch's `weight.squeeze(1).T`, and optionally `bias` (Width).
template <std::size_t Width, std::size_t Taps>
class DepthwiseConv1d : public Counted<DepthwiseConv1d<Width, Taps>> {
  static_assert(Taps > 0, "gatefold: a convolution needs at least one tap");

 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<DepthwiseConv1d> traits{.kind = "DepthwiseConv1d"};

  /// Of one sequence.
  struct State {
    Tensor<float, dynamic, dynamic> past;  ///< the latest rows, oldest first
  };

  DepthwiseConv1d() = default;

  /// With the sizes that are dynamic.
  DepthwiseConv1d(std::size_t width, std::size_t taps) : weight_(std::array{taps, width}) {}

  static constexpr void visit(auto& visitor) {
    visitor("weight", &DepthwiseConv1d::weight_);
    visitor("bias", &DepthwiseConv1d::bias_, [](const DepthwiseConv1d& self) { return self.weight_.shape()[1]; });
    visitor.size("taps", [](const DepthwiseConv1d& self) { return self.weight_.shape()[0]; });
  }

  [[nodiscard]] Sizes sizes() const { return {weight_.shape()[1], weight_.shape()[1]}; }

  /// Zeros.
  [[nodiscard]] State initial_state() const {
    const auto [taps, width] = weight_.shape();
    return {Tensor<float, dynamic, dynamic>(std::array{std::max<std::size_t>(taps, 1) - 1, width})};
  }

  /// Each sequence after its own past.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    checked_rows(x, y);
    for (auto [rows, state] : pass.sequences(*this))
      depthwise_conv(RowSpan<const float>(x).slice(rows), weight_, bias_, state.past, RowSpan<float>(y).slice(rows),
                     pass);
  }

 private:
  Tensor<float, Taps, Width> weight_;
  std::optional<Tensor<float, Width>> bias_;
};

}  // namespace gatefold
