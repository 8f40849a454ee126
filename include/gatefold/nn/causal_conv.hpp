// A convolution over time that sees only the past.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "../module/layer.hpp"
#include "functional/fixed_rows.hpp"
#include "functional/linear.hpp"

namespace gatefold {

/// PyTorch's `nn.Conv1d` on input that is padded on the left with zeros:
/// y[t] = b + Σ W[:, :, k] · x[t - (Taps - 1 - k) · Dilation]. Parameters: `weight` (Out, In, Taps), and optionally
/// `bias` (Out).
template <std::size_t In, std::size_t Out, std::size_t Taps, std::size_t Dilation = 1>
class CausalConv1d : public Counted<CausalConv1d<In, Out, Taps, Dilation>> {
  static_assert(Taps > 0 && Dilation > 0, "gatefold: a convolution's taps and dilation must be at least 1");

 public:
  static constexpr std::size_t input_width = In;
  static constexpr std::size_t output_width = Out;
  static constexpr Traits<CausalConv1d> traits{.kind = "CausalConv1d", .step = Taps != dynamic && Dilation != dynamic};

  /// The latest rows, as a ring that is stored twice over. So they always lie in order somewhere in it.
  struct State {
    Tensor<float, dynamic, In> ring;  ///< two times the reach
    std::uint32_t next;               ///< where the next row goes
  };

  CausalConv1d() = default;

  /// With the sizes that are dynamic.
  CausalConv1d(std::size_t inputs, std::size_t outputs, std::size_t taps,
               std::size_t dilation = Dilation == dynamic ? 1 : Dilation)
      : taps_(taps), dilation_(dilation), weight_(outputs, inputs * taps) {}

  static constexpr void visit(auto& visitor) {
    visitor("taps", &CausalConv1d::taps_);
    visitor("dilation", &CausalConv1d::dilation_);
    visitor("weight", &CausalConv1d::weight_, [](const CausalConv1d& self) -> std::size_t { return self.taps_; });
    visitor("bias", &CausalConv1d::bias_, [](const CausalConv1d& self) { return self.weight_.rows(); });
  }

  [[nodiscard]] Sizes sizes() const { return {weight_.columns() / std::max<std::size_t>(taps_, 1), weight_.rows()}; }

  /// Zeros.
  [[nodiscard]] State initial_state() const {
    return {Tensor<float, dynamic, In>(std::array{2 * reach(), sizes().input_width}), 0};
  }

  void plan(Plan& plan) const { plan.take_rows(weight_.columns()); }

  /// Gathers each row's taps, and multiplies them all at once.
  void forward(Input<In> x, Output<Out> y, Pass pass) const {
    const RowSpan<const float> in = x;
    if (in.width != sizes().input_width)
      fail<MismatchError>("a convolution of ", sizes().input_width, " channels is given ", in.width);
    const RowSpan<float> taps = pass.take_rows<dynamic>(checked_rows(x, y), weight_.columns());
    for (auto [rows, state] : pass.sequences(*this)) {
      for (std::size_t t = rows.first; t < rows.first + rows.count; ++t) {
        gather_taps(past(state, in.width), in[t], dilation_, taps[t]);
        append(state, in.width, [&](auto to) { std::ranges::copy(in[t], to.begin()); });
      }
    }
    linear(taps, weight_.ref(bias_), y, pass);
  }

  /// See `Traits::step`.
  FixedRow<Out> step(const FixedRow<In>& x, Step& step) const {
    State& state = step.state(*this);
    const FixedRow<Out> y = convolve<Taps, Dilation>(past(state, In), x, weight_, bias_, step);
    append(state, In, [&](auto to) { x.copy_to(to); });
    return y;
  }

 private:
  [[nodiscard]] std::size_t reach() const { return (taps_ - 1) * dilation_ + 1; }

  [[nodiscard]] std::uint32_t place_in(const State& state) const { return state.next < reach() ? state.next : 0; }

  /// The rows in reach of the next one.
  [[nodiscard]] RowSpan<const float> past(const State& state, std::size_t width) const {
    return {state.ring.data() + (place_in(state) + 1) * width, reach() - 1, width};
  }

  /// Lets `write` add a row.
  void append(State& state, std::size_t width, const auto& write) const {
    const RowSpan<float> ring(state.ring.data(), 2 * reach(), width);
    const std::uint32_t place = place_in(state);
    write(ring[place]);
    write(ring[place + reach()]);
    state.next = place + 1;
  }

  Size<Taps> taps_;
  Size<Dilation> dilation_;
  Matrix<Out, size_product(In, Taps)> weight_;
  std::optional<Tensor<float, Out>> bias_;
};

}  // namespace gatefold
