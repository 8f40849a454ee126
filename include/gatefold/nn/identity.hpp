// The layer that does nothing, for a place that a model leaves empty.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../module/layer.hpp"

namespace gatefold {

/// y = x.
template <std::size_t Width>
struct Identity : Counted<Identity<Width>> {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<Identity> traits{.kind = "Identity", .row_wise = true, .step = true};

  Size<Width> width{};  ///< set it if it is dynamic

  static constexpr void visit(auto& visitor) { visitor("width", &Identity::width); }

  [[nodiscard]] Sizes sizes() const { return {width, width}; }

  /// Copies the rows.
  static void forward(Input<Width> x, Output<Width> y, Pass /*pass*/) {
    if (x.shape()[1] != y.shape()[1])
      fail<MismatchError>("a layer that keeps the width ", x.shape()[1], " is given an output of ", y.shape()[1]);
    std::copy_n(x.data(), checked_rows(x, y) * x.shape()[1], y.data());
  }

  /// See `Traits::step`.
  FixedRow<Width> step(const FixedRow<Width>& x, Step& /*step*/) const { return x; }
};

}  // namespace gatefold
