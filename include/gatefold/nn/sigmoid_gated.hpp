// A layer whose output a learned gate turns up or down, as Qwen's shared expert.
#pragma once

#include <cmath>
#include <cstddef>
#include <utility>

#include "../module/layer.hpp"
#include "functional/rows.hpp"
#include "linear.hpp"

namespace gatefold {

/// y = sigmoid(gate x) · layer(x), with one gate value for each row.
template <Layer L>
struct SigmoidGated : Counted<SigmoidGated<L>> {
  static constexpr std::size_t input_width = L::input_width;
  static constexpr std::size_t output_width = L::output_width;
  static constexpr Traits<SigmoidGated> traits{.kind = "SigmoidGated", .row_wise = traits_of<L>.row_wise};

  Linear<input_width, 1, Precision::kept> gate;  ///< gives the logit
  L layer;                                       ///< what it scales

  SigmoidGated() = default;

  /// Around a layer that has its sizes.
  explicit SigmoidGated(L inner) : gate(sizes_of(inner).input_width, 1), layer(std::move(inner)) {}

  static constexpr void visit(auto& visitor) {
    visitor("gate", &SigmoidGated::gate);
    visitor("layer", &SigmoidGated::layer);
  }

  [[nodiscard]] Sizes sizes() const { return sizes_of(layer); }

  void plan(Plan& plan) const { plan.take_output(gate); }

  /// The layer, and then its gate.
  void forward(Input<input_width> x, Output<output_width> y, Pass pass) const {
    const RowSpan<float> logits = pass.apply(gate, x);
    const RowSpan<float> rows = y;
    layer.forward(x, y, pass);
    pass.for_each_row(logits.rows, rows.width,
                      [&](std::size_t row) { scale_rows(rows.row(row), 1 / (1 + std::exp(-logits[row][0])), pass); });
  }
};

}  // namespace gatefold
