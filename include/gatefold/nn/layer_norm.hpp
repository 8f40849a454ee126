// Layer normalisation.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "../module/layer.hpp"
#include "functional/fixed_rows.hpp"
#include "functional/rows.hpp"

namespace gatefold {

/// y = weight · (x - mean(x)) / sqrt(variance(x) + epsilon) + bias. Parameters: `weight` (Width), which starts as ones,
/// and optionally `bias` (Width).
template <std::size_t Width>
class LayerNorm : public Counted<LayerNorm<Width>> {
 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<LayerNorm> traits{.kind = "LayerNorm", .row_wise = true, .step = true};

  double epsilon = 1e-5;  ///< keeps a constant row finite

  LayerNorm() : LayerNorm(Size<Width>()) {}

  /// With the width, if that is dynamic.
  explicit LayerNorm(std::size_t width) : weight_(std::array{width}) { weight_.fill(1.0F); }

  static constexpr void visit(auto& visitor) {
    visitor("weight", &LayerNorm::weight_);
    visitor("bias", &LayerNorm::bias_, [](const LayerNorm& self) { return self.weight_.size(); });
    visitor("epsilon", &LayerNorm::epsilon);
  }

  [[nodiscard]] Sizes sizes() const { return {weight_.size(), weight_.size()}; }

  /// Each row on its own. `y` may be `x`.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    layer_norm_rows(x, weight_, bias_, epsilon, y, pass);
  }

  /// See `Traits::step`.
  FixedRow<Width> step(const FixedRow<Width>& x, Step& /*step*/) const {
    return layer_norm(x, weight_, bias_, epsilon);
  }

 private:
  Tensor<float, Width> weight_;
  std::optional<Tensor<float, Width>> bias_;
};

}  // namespace gatefold
