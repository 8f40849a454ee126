// The linear layer.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <tuple>

#include "../module/adapter.hpp"
#include "../module/layer.hpp"
#include "functional/fixed_rows.hpp"
#include "functional/linear.hpp"

namespace gatefold {

/// y = W x + b. Parameters: `weight` (Out, In), and optionally `bias` (Out).
template <std::size_t In, std::size_t Out, Precision P = Precision::any>
class Linear : public Counted<Linear<In, Out, P>> {
 public:
  static constexpr std::size_t input_width = In;
  static constexpr std::size_t output_width = Out;
  static constexpr Traits<Linear> traits{.kind = "Linear", .row_wise = true, .step = true};

  std::shared_ptr<const Adapter> adapter;  ///< if set, it adds to y

  Linear() = default;

  /// With the sizes that are dynamic.
  Linear(std::size_t inputs, std::size_t outputs) : weight_(outputs, inputs) {}

  static constexpr void visit(auto& visitor) {
    visitor("weight", &Linear::weight_);
    visitor("bias", &Linear::bias_, [](const Linear& self) { return self.weight_.rows(); });
    visitor("adapter", &Linear::adapter);
  }

  [[nodiscard]] Sizes sizes() const { return {weight_.columns(), weight_.rows()}; }

  /// The layer as an argument of `linear` or `feed_forward`.
  [[nodiscard]] LinearRef ref() const { return weight_.ref(bias_, adapter.get()); }

  /// Runs on all threads.
  void forward(Input<In> x, Output<Out> y, Pass pass) const { linear(x, ref(), y, pass); }

  /// See `Traits::step`.
  FixedRow<Out> step(const FixedRow<In>& x, Step& step) const {
    return adapter ? step.forward(*this, x) : linear(x, weight_, bias_, step);
  }

 private:
  Matrix<Out, In, P> weight_;
  std::optional<Tensor<float, Out>> bias_;
};

/// Like `Pass::apply` for several `Linear`s of the same input, in one step: `auto [q, k] = apply_together(…)`.
template <class... Linears>
std::tuple<Output<Linears::output_width>...> apply_together(Pass& pass, RowSpan<const float> x,
                                                            const Linears&... parts) {
  std::tuple<Output<Linears::output_width>...> outputs{
      pass.take_rows<Linears::output_width>(x.rows, parts.sizes().output_width)...};
  std::apply([&](auto&... y) { linear(x, {{parts.ref(), y}...}, pass); }, outputs);
  return outputs;
}

}  // namespace gatefold
