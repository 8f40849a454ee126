// Feed-forward networks, which also serve as experts.
#pragma once

#include <cstddef>

#include "../kernels/feed_forward.hpp"
#include "layer.hpp"
#include "linear.hpp"

namespace gatefold {
namespace detail {

/// What the networks share. A MoE layer runs such experts together, through their `network()`.
template <class Self, std::size_t Width, std::size_t Hidden>
class FeedForward : public Counted<Self> {
 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t hidden_width = Hidden;
  static constexpr std::size_t output_width = Width;

  /// A class that derives from `Self` may have another `forward`, and so is not run through `network()`.
  using Exactly = Self;

  void plan(Plan& plan) const {
    plan.take<std::byte>(feed_forward_scratch(plan.rows(), plan.rows(), 1, Width, Hidden, plan.state().workers));
  }

  void forward(Input<Width> in, Output<Width> out, Pass pass) const {
    const NetworkJob job{static_cast<const Self&>(*this).network(), nullptr, 0, row_count(in, out)};
    pass.begin("feed-forward");
    feed_forward(pass.state().work, in.data(), job.tokens, {&job, 1}, out.data());
  }

 private:
  FeedForward() = default;
  friend Self;
};

}  // namespace detail

/// y = down(silu(gate x) · up x).
template <std::size_t Width, std::size_t Hidden>
class SwiGLU : public detail::FeedForward<SwiGLU<Width, Hidden>, Width, Hidden> {
 public:
  Linear<Width, Hidden> gate;  ///< what goes through SiLU
  Linear<Width, Hidden> up;    ///< what that is multiplied by
  Linear<Hidden, Width> down;  ///< back to the input's width

  SwiGLU() = default;

  static constexpr void visit(auto& visitor) {
    visitor.kind("SwiGLU");
    visitor.constant("hidden", Hidden);
    visitor("gate", &SwiGLU::gate);
    visitor("up", &SwiGLU::up);
    visitor("down", &SwiGLU::down);
  }

  /// @private
  [[nodiscard]] detail::Network network() const {
    return {gate.packed(), up.packed(), down.packed(), Activation::silu};
  }
};

/// y = down(F(up x)).
template <std::size_t Width, std::size_t Hidden, Activation F = Activation::relu>
class FFN : public detail::FeedForward<FFN<Width, Hidden, F>, Width, Hidden> {
 public:
  Linear<Width, Hidden> up;    ///< what goes through the activation
  Linear<Hidden, Width> down;  ///< back to the input's width

  FFN() = default;

  static constexpr void visit(auto& visitor) {
    visitor.kind("FFN");
    visitor.constant("activation", static_cast<std::size_t>(F));
    visitor("up", &FFN::up);
    visitor("down", &FFN::down);
  }

  /// @private
  [[nodiscard]] detail::Network network() const { return {{}, up.packed(), down.packed(), F}; }
};

}  // namespace gatefold
