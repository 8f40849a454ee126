// Convolution along one axis, as PyTorch's `conv1d`.
#pragma once

#include <cstddef>
#include <optional>

#include "loops/apply.hpp"
#include "loops/product.hpp"

namespace gatefold {

/// The template argument of `conv1d`. It decides the shape of the result.
struct ConvOptions {
  std::size_t stride = 1;    ///< from one output to the next, in inputs
  std::size_t padding = 0;   ///< zeros before and after the input
  std::size_t dilation = 1;  ///< from one tap to the next, in inputs
  std::size_t groups = 1;    ///< sets of channels that do not mix; `dynamic` takes the number from the shapes
  bool causal = false;       ///< adds dilation · (taps - 1) zeros before the input, so no output reads a later input
};

namespace detail::ops {

struct ConvRule {
  ConvOptions options;

  constexpr Fit operator()(const Shape& x, const Shape& weight, const Shape& bias) const {
    Fit fit;
    fit.has_rank(weight, 3);
    fit.per_channel(bias, weight.back(2));
    fit.at_most(1, weight.back());
    fit.at_most(1, weight.back(1));
    if (!fit.has_axes(x, 2)) return fit;
    std::size_t groups = options.groups;
    if (groups == dynamic) {
      groups = fit.quotient(x.back(1), weight.back(1));
    } else {
      fit.equal(x.back(1), Shape::from({groups, weight.back(1)}).count());
    }
    fit.quotient(weight.back(2), groups);
    return fit.gives(x.with(x.rank - 2, weight.back(2)).with(x.rank - 1, length(fit, x.back(), weight.back())));
  }

  [[nodiscard]] constexpr std::size_t zeros_before(std::size_t taps) const {
    return options.padding + (options.causal ? options.dilation * (taps - 1) : 0);
  }

  constexpr std::size_t length(Fit& fit, std::size_t inputs, std::size_t taps) const {
    if (options.causal && taps == dynamic) taps = 1;  // which then does not matter
    if (inputs == dynamic || taps == dynamic) return dynamic;
    const std::size_t padded = zeros_before(taps) + inputs + options.padding;
    const std::size_t reach = options.dilation * (taps - 1) + 1;
    return fit.at_most(reach, padded) ? (padded - reach) / options.stride + 1 : 0;
  }
};

/// A product of the weights with the shifted inputs, which are packed straight into its panels.
template <class T>
struct ConvJob {
  ConvRule rule;
  Values<T> x;
  Values<T> weight;
  Values<T> bias;

  void run(const Call& call, const Values<T>& out) {
    if (out.shape.count() == 0) return;
    const Kernels* kernels = kernels_for<T>(call);
    bias.broadcast(Shape::from({out.shape.back(1)}));
    const std::size_t groups = x.shape.back(1) / weight.shape.of[1];
    const std::size_t outputs = out.shape.back(1) / groups;
    const std::size_t down = divide_up(outputs, tile_rows<T>);
    const std::size_t across = divide_up(out.shape.back(), panel_rows);
    const std::size_t cost = smaller(outputs + 8, tile_rows<T>) * panel_rows * weight.shape.count(1, 3);
    const std::size_t tasks = out.shape.count(0, out.shape.rank - 2) * groups * down * across;
    call.for_each(tasks, cost / products_per_value, [&](std::size_t task) {
      const std::size_t batch = task / across / down / groups;
      const std::size_t group = task / across / down % groups;
      const std::size_t row = task / across % down * tile_rows<T>;
      const std::size_t position = task % across * panel_rows;
      const std::size_t channel = group * outputs + row;
      run_tile(kernels, Plane<T>::of(x, batch).part(group * weight.shape.of[1], weight.shape.of[1], 0, dynamic),
               channel, position,
               Plane<T>::of(out, batch).part(channel, smaller(tile_rows<T>, outputs - row), position, panel_rows));
    });
  }

  void run_tile(const Kernels* kernels, const Plane<T>& in, std::size_t channel, std::size_t position,
                const Plane<T>& out) const {
    alignas(cache_line) T sums[tile_rows<T> * panel_rows];
    alignas(cache_line) T panel[panel_depth<T> * panel_rows];
    for (std::size_t row = 0; row < out.rows; ++row) {
      const T start = bias.present() ? bias.lane(0, 0).get(channel + row) : 0;
      for (std::size_t at = 0; at < panel_rows; ++at) sums[row * panel_rows + at] = start;
    }
    // An output's weights are one row if their strides allow it, and otherwise there is a row for each tap.
    const std::size_t taps = weight.shape.of[2];
    const bool one_row = taps > 1 && (in.rows == 1 || weight.strides[1] == weight.strides[2] * to_signed(taps));
    const std::size_t together = one_row ? taps : 1;
    for (std::size_t tap = 0; tap < taps; tap += together) {
      const Plane<T> weights{weight.data + to_signed(channel) * weight.strides[0] + to_signed(tap) * weight.strides[2],
                             out.rows,
                             in.rows * together,
                             weight.strides[0],
                             weight.strides[one_row ? 2 : 1],
                             &weight.codec};
      for (std::size_t first = 0; first < weights.columns; first += panel_depth<T>) {
        const Plane<T> part = weights.part(0, out.rows, first, panel_depth<T>);
        for (std::size_t k = first; k < first + part.columns; ++k)
          pack_shifted(in.row(k / together), position, tap + k % together, panel + (k - first) * panel_rows);
        multiply_panel<T>(kernels, part, panel, panel_rows, {sums, panel_rows}, true);
      }
    }
    for (std::size_t row = 0; row < out.rows; ++row) out.row(row).write(0, out.columns, sums + row * panel_rows);
  }

  /// The inputs that one tap meets at `panel_rows` outputs.
  void pack_shifted(Lane<T> in, std::size_t position, std::size_t tap, T* to) const {
    const std::size_t step = rule.options.stride;
    const std::size_t zeros = rule.zeros_before(weight.shape.of[2]);
    const std::size_t start = position * step + tap * rule.options.dilation;
    const auto outputs_before = [&](std::size_t place) {
      if (place <= start) return std::size_t{0};
      return place - start >= panel_rows * step ? panel_rows : divide_up(place - start, step);
    };
    const std::size_t first = outputs_before(zeros);
    const std::size_t count = outputs_before(zeros + in.size) - first;
    for (std::size_t at = 0; count != panel_rows && at < panel_rows; ++at) to[at] = 0;
    if (count == 0) return;
    in.data += to_signed(start + first * step - zeros) * in.stride;
    in.stride *= to_signed(step);
    in.copy_to(0, count, to + first);
  }
};

}  // namespace detail::ops

/// result[o][t] = bias[o] + Σ weight[o][i][j] · x[i][t · stride + j · dilation - padding]: (…, In, L), (Out, In /
/// groups, taps) and (Out) give (…, Out, L′). The bias may be `std::nullopt`.
template <ConvOptions Options = ConvOptions{}, detail::ops::Argument X, detail::ops::Argument W,
          detail::ops::OptionalArgument B, Place P = detail::ops::Heap>
auto conv1d(const X& x, const W& weight, const B& bias, P&& place = {}) {
  using namespace detail::ops;
  static_assert(Options.stride > 0 && Options.dilation > 0 && Options.groups > 0,
                "gatefold: a convolution's stride, dilation and groups must be at least 1");
  static_assert((Options.stride | Options.dilation | Options.padding) < 1U << 31U,
                "gatefold: a convolution's stride, dilation and padding must be static numbers");
  using V = Promoted<X, W, B>;
  using T = ComputedReal<V>;
  const auto fill = [&](Call& call, const Values<T>& out) {
    ConvJob<T>{{Options}, input<T, P>(call, x), input<T, P>(call, weight), input<T, P>(call, bias)}.run(call, out);
  };
  return apply_rule<T, V, ConvRule{Options}>("conv1d", place, fill, x, weight, bias);
}

/// The same without a bias.
template <ConvOptions Options = ConvOptions{}, detail::ops::Argument X, detail::ops::Argument W,
          Place P = detail::ops::Heap>
auto conv1d(const X& x, const W& weight, P&& place = {}) {
  return gatefold::conv1d<Options>(x, weight, std::nullopt, place);
}

}  // namespace gatefold
