// A limit on the tokens that each expert takes, as in the Switch Transformer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "routing.hpp"

namespace gatefold {

/// Routes as `Base` does. Of the tokens that one call gives one sequence, an expert takes the first `capacity`, and the
/// others get the weight 0. So results depend on how the input is divided among calls.
template <Router Base>
struct CapacityRouter : Counted<CapacityRouter<Base>> {
  static constexpr std::size_t input_width = Base::input_width;
  static constexpr std::size_t experts = Base::experts;  ///< to choose from
  static constexpr std::size_t top_k = Base::top_k;      ///< chosen, unless the session says otherwise
  static constexpr Traits<CapacityRouter> traits{.kind = "CapacityRouter", .whole_calls = true};

  Base base;                                                       ///< chooses
  std::size_t capacity = std::numeric_limits<std::size_t>::max();  ///< tokens for each expert

  static constexpr void visit(auto& visitor) {
    visitor("base", &CapacityRouter::base);
    visitor("capacity", &CapacityRouter::capacity);
  }

  [[nodiscard]] Sizes sizes() const { return sizes_of(base); }

  void plan(Plan& plan) const { plan.take<std::size_t>(sizes().experts); }

  /// Fills each row of `routing`.
  void route(Input<input_width> x, Routing& routing, Pass pass) const {
    const std::span<std::size_t> loads = pass.take<std::size_t>(sizes().experts);
    base.route(x, routing, pass);
    const std::size_t k = routing.experts.shape()[1];
    pass.for_each_sequence([&](RowRange rows) {
      std::ranges::fill(loads, 0);
      for (std::size_t use = rows.first * k; use < std::min((rows.first + rows.count) * k, routing.experts.size());
           ++use) {
        const std::uint32_t expert = routing.experts.data()[use];
        if (expert < loads.size() && ++loads[expert] > capacity) routing.weights.data()[use] = 0;
      }
    });
  }
};

}  // namespace gatefold
