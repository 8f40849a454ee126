// An activation as a layer of its own, as in PyTorch's `nn.Sequential`.
#pragma once

#include <cstddef>
#include <type_traits>

#include "../module/layer.hpp"
#include "functional/activation.hpp"
#include "functional/fixed_rows.hpp"
#include "identity.hpp"

namespace gatefold {

/// y = F(x). `F` is an `Activation`, or a value of your own type of activation.
template <std::size_t Width, ActivationFunction auto F>
struct Activate : Counted<Activate<Width, F>> {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<Activate> traits{.row_wise = true, .step = true};

  Size<Width> width{};  ///< set it if it is dynamic

  static constexpr void visit(auto& visitor) {
    visitor("width", &Activate::width);
    if constexpr (std::is_enum_v<decltype(F)>) visitor.constant("activation", static_cast<std::size_t>(F));
  }

  [[nodiscard]] Sizes sizes() const { return {width, width}; }

  /// Runs on all threads.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    Identity<Width>::forward(x, y, pass);
    activate(F, y, pass);
  }

  /// See `Traits::step`.
  FixedRow<Width> step(const FixedRow<Width>& x, Step& /*step*/) const { return activate(F, x); }
};

/// y = max(x, 0).
template <std::size_t Width>
using ReLU = Activate<Width, Activation::relu>;

/// y = tanh(x).
template <std::size_t Width>
using Tanh = Activate<Width, Activation::tanh>;

/// y = 1 / (1 + exp(-x)).
template <std::size_t Width>
using Sigmoid = Activate<Width, Activation::sigmoid>;

}  // namespace gatefold
