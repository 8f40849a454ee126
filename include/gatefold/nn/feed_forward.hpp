// Feed-forward networks, which also serve as experts.
#pragma once

#include <concepts>
#include <cstddef>
#include <string_view>
#include <type_traits>

#include "../module/layer.hpp"
#include "functional/activation.hpp"
#include "functional/feed_forward.hpp"
#include "linear.hpp"

namespace gatefold {

/// y = down(F(up x)). `F` is an `Activation`, or a value of your own type of activation, as in `SquaredRelu{}`.
template <std::size_t Width, std::size_t Hidden, ActivationFunction auto F = Activation::relu>
class FFN : public Counted<FFN<Width, Hidden, F>> {
  using Function = std::remove_const_t<decltype(F)>;
  static constexpr bool built_in = std::same_as<Function, Activation>;

 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t hidden_width = Hidden;  ///< as given
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<FFN> traits{
      .kind = built_in ? "FFN" : "", .row_wise = true, .feed_forward = true, .step = Hidden <= max_fixed_width};

  Linear<Width, Hidden> up;    ///< what goes through the activation
  Linear<Hidden, Width> down;  ///< back to the input's width
  Function activation = F;     ///< between them

  FFN() = default;

  /// With the sizes that are dynamic.
  FFN(std::size_t width, std::size_t hidden, Function function = F)
      : up(width, hidden), down(hidden, width), activation(function) {}

  static constexpr void visit(auto& visitor) {
    visitor("up", &FFN::up);
    visitor("down", &FFN::down);
    visitor("activation", &FFN::activation);
    visitor.size("hidden", [](const FFN& self) { return self.up.sizes().output_width; });
  }

  [[nodiscard]] Sizes sizes() const { return {up.sizes().input_width, down.sizes().output_width}; }

  /// See `Traits::feed_forward`.
  [[nodiscard]] FeedForward network() const { return {.up = up.ref(), .down = down.ref(), .activation = activation}; }

  void plan(Plan& plan) const { plan_feed_forward(plan, network()); }

  /// Runs on all threads.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    pass.begin_work("feed-forward");
    feed_forward(x, network(), y, pass);
  }

  /// See `Traits::step`.
  FixedRow<Width> step(const FixedRow<Width>& x, Step& step) const {
    return down.step(activate<F>(activation, up.step(x, step)), step);
  }
};

/// y = down(F(gate x) · up x), with `F` as in `FFN`.
template <std::size_t Width, std::size_t Hidden, ActivationFunction auto F>
class GLU : public Counted<GLU<Width, Hidden, F>> {
  using Function = std::remove_const_t<decltype(F)>;
  static constexpr bool built_in = std::same_as<Function, Activation>;
  static constexpr std::string_view kind = [] {
    if constexpr (built_in) return F == Activation::silu ? "SwiGLU" : "GLU";
    return "";
  }();

 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t hidden_width = Hidden;  ///< as given
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<GLU> traits{
      .kind = kind, .row_wise = true, .feed_forward = true, .step = Hidden <= max_fixed_width};

  Linear<Width, Hidden> gate;  ///< what goes through the activation
  Linear<Width, Hidden> up;    ///< what that is multiplied by
  Linear<Hidden, Width> down;  ///< back to the input's width
  Function activation = F;     ///< of the gate

  GLU() = default;

  /// With the sizes that are dynamic.
  GLU(std::size_t width, std::size_t hidden, Function function = F)
      : gate(width, hidden), up(width, hidden), down(hidden, width), activation(function) {}

  static constexpr void visit(auto& visitor) {
    visitor("gate", &GLU::gate);
    visitor("up", &GLU::up);
    visitor("down", &GLU::down);
    visitor("activation", &GLU::activation);
    visitor.size("hidden", [](const GLU& self) { return self.up.sizes().output_width; });
  }

  [[nodiscard]] Sizes sizes() const { return {up.sizes().input_width, down.sizes().output_width}; }

  /// See `Traits::feed_forward`.
  [[nodiscard]] FeedForward network() const { return {gate.ref(), up.ref(), down.ref(), activation}; }

  void plan(Plan& plan) const { plan_feed_forward(plan, network()); }

  /// Runs on all threads.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    pass.begin_work("feed-forward");
    feed_forward(x, network(), y, pass);
  }

  /// See `Traits::step`.
  FixedRow<Width> step(const FixedRow<Width>& x, Step& step) const {
    const auto gates = gate.step(x, step);
    return down.step(activate<F>(activation, up.step(x, step), gates), step);
  }
};

/// y = down(silu(gate x) · up x).
template <std::size_t Width, std::size_t Hidden>
using SwiGLU = GLU<Width, Hidden, Activation::silu>;

/// gpt-oss's network: y = down((u + 1) · g · sigmoid(alpha · g)), with g = min(gate x, limit) and
/// u = clamp(up x, -limit, limit).
template <std::size_t Width, std::size_t Hidden>
class ClampedSwiGLU : public Counted<ClampedSwiGLU<Width, Hidden>> {
 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t hidden_width = Hidden;  ///< as given
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<ClampedSwiGLU> traits{
      .kind = "ClampedSwiGLU", .row_wise = true, .feed_forward = true, .step = Hidden <= max_fixed_width};

  Linear<Width, Hidden> gate;  ///< gives g
  Linear<Width, Hidden> up;    ///< gives u
  Linear<Hidden, Width> down;  ///< back to the input's width
  double limit = 7;            ///< above 0
  double alpha = 1.702;        ///< above 0

  ClampedSwiGLU() = default;

  /// With the sizes that are dynamic.
  ClampedSwiGLU(std::size_t width, std::size_t hidden) : gate(width, hidden), up(width, hidden), down(hidden, width) {}

  static constexpr void visit(auto& visitor) {
    visitor("gate", &ClampedSwiGLU::gate);
    visitor("up", &ClampedSwiGLU::up);
    visitor("down", &ClampedSwiGLU::down);
    visitor("limit", &ClampedSwiGLU::limit);
    visitor("alpha", &ClampedSwiGLU::alpha);
    visitor.size("hidden", [](const ClampedSwiGLU& self) { return self.up.sizes().output_width; });
  }

  [[nodiscard]] Sizes sizes() const { return {up.sizes().input_width, down.sizes().output_width}; }

  /// See `Traits::feed_forward`.
  [[nodiscard]] FeedForward network() const {
    return {gate.ref(), up.ref(), down.ref(), ActivationRef::clamped_swiglu(limit, alpha)};
  }

  void plan(Plan& plan) const { plan_feed_forward(plan, network()); }

  /// Runs on all threads.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    pass.begin_work("feed-forward");
    feed_forward(x, network(), y, pass);
  }

  /// See `Traits::step`.
  FixedRow<Width> step(const FixedRow<Width>& x, Step& step) const {
    const auto gates = gate.step(x, step);
    return down.step(activate(ActivationRef::clamped_swiglu(limit, alpha), up.step(x, step), gates), step);
  }
};

}  // namespace gatefold
