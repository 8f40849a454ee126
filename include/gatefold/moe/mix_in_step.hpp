// The weighted sum of one row's experts, in fixed-size code.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "../module/layer_list.hpp"
#include "../nn/functional/feed_forward.hpp"
#include "../nn/functional/fixed_rows.hpp"
#include "choice.hpp"

namespace gatefold {
namespace detail {

/// The weights in the L2 cache of Zen 3. There, pairs gain 6% with more than these, and lose 15% with fewer.
inline constexpr std::size_t cached_parameters = 128 << 10;

/// Whether two of `Count` such experts run faster side by side. The sums of two panels must fit the registers.
template <class Expert, std::size_t Count>
constexpr bool runs_in_pairs = false;

template <class Expert, std::size_t Count>
  requires(traits_of<Expert>.feed_forward && Expert::hidden_width <= max_fixed_width)
constexpr bool runs_in_pairs<Expert, Count> = Count * Counted<Expert>::parameters > cached_parameters &&
                                              4 * panel_rows / simd::lanes<Native> <= simd::Isa<Native>::registers;

/// Two networks on one row, with the bits of `feed_forward`.
template <std::size_t Width, std::size_t Hidden, class A>
struct NetworkPair {
  std::array<FeedForward, 2> networks;

  /// Whether it can run them: their matrices are f32, of those sizes, and without adapters.
  [[nodiscard]] bool fits() const {
    const auto is_plain = [](const LinearRef& map, std::size_t in, std::size_t out) {
      return map.matrix != nullptr && map.adapter == nullptr && map.matrix->format == Format::f32 &&
             map.matrix->memory && map.inputs() == in && map.outputs() == out &&
             (map.bias.rows == 0 || map.bias.width == out);
    };
    const auto is_fit = [&](const FeedForward& own) {
      return is_plain(own.up, Width, Hidden) && is_plain(own.down, Hidden, Width) &&
             (is_gated() ? is_plain(own.gate, Width, Hidden) : own.gate.matrix == nullptr);
    };
    return is_fit(networks[0]) && is_fit(networks[1]);
  }

  [[nodiscard]] std::array<FixedRow<Width>, 2> operator()(const FixedRow<Width>& x) const {
    alignas(cache_line) float gates[2][panel_rows];
    alignas(cache_line) float hidden[2][round_up(Hidden, panel_rows)];
    alignas(cache_line) float y[2][round_up(Width, panel_rows)];
    for (std::size_t row = 0; row < Hidden; row += panel_rows) {
      const std::size_t size = std::min(panel_rows, Hidden - row);
      if (is_gated()) multiply<Width>(&FeedForward::gate, row, size, {x.floats(), x.floats()}, {gates[0], gates[1]});
      multiply<Width>(&FeedForward::up, row, size, {x.floats(), x.floats()}, {hidden[0] + row, hidden[1] + row});
      for (std::size_t own = 0; own < 2; ++own)
        activate_by_kind<A>(networks[own].activation, is_gated() ? gates[own] : nullptr, hidden[own] + row, size);
    }
    for (std::size_t row = 0; row < Width; row += panel_rows) {
      multiply<Hidden>(&FeedForward::down, row, std::min(panel_rows, Width - row), {hidden[0], hidden[1]},
                       {y[0] + row, y[1] + row});
    }
    return {row_at<Width>(y[0]), row_at<Width>(y[1])};
  }

 private:
  [[nodiscard]] bool is_gated() const { return networks[0].gate.matrix != nullptr; }

  /// The panel of each network's `map` that begins at `row`, and has `size` rows.
  template <std::size_t Columns>
  void multiply(LinearRef FeedForward::* map, std::size_t row, std::size_t size, std::array<const float*, 2> x,
                std::array<float*, 2> y) const {
    const auto panel = [&](std::size_t own) {
      return reinterpret_cast<const float*>((networks[own].*map).matrix->memory.get()) + row * Columns;
    };
    simd::multiply_two_panels<A, Columns>(panel(0), x[0], y[0], panel(1), x[1], y[1]);
    for (std::size_t own = 0; own < 2; ++own) {
      const RowSpan<const float> bias = (networks[own].*map).bias;
      if (bias.rows != 0) simd::add_scaled<A>(y[own], bias.data + row, 1, y[own], size);
    }
  }
};

}  // namespace detail

/// Σ weight · expert(x) for a layer's `step`, summed in the order of the choice. Throws `InputError` for an expert that
/// is out of range or chosen twice.
template <std::size_t K, class Expert, std::size_t Count, std::size_t Active>
FixedRow<Expert::output_width> mix_experts(const Choice<K>& choice, const LayerList<Expert, Count, Active>& experts,
                                           const FixedRow<Expert::input_width>& x, Step& step) {
  FixedRow<Expert::output_width> y;
  std::size_t slot = 0;
  if constexpr (detail::runs_in_pairs<Expert, Count>) {
    for (; slot + 1 < K && choice.is_used(slot) && choice.is_used(slot + 1); slot += 2) {
      const detail::NetworkPair<Expert::input_width, Expert::hidden_width, detail::Native> pair{
          {experts[choice.experts[slot]].network(), experts[choice.experts[slot + 1]].network()}};
      if (!pair.fits()) break;
      const auto results = pair(x);
      y = add_scaled(add_scaled(y, results[0], choice.weights[slot]), results[1], choice.weights[slot + 1]);
    }
  }
#pragma GCC unroll 2
  for (; slot < K; ++slot) {
    if (choice.is_used(slot)) [[likely]]
      y = add_scaled(y, step.as_expert(experts[choice.experts[slot]], x), choice.weights[slot]);
  }
  return y;
}

}  // namespace gatefold
