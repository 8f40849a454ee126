// How attention learns where a token stands.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <numbers>
#include <span>

#include "../core/error.hpp"

namespace gatefold {

/// Attention that knows of order through its mask alone.
struct NoPositions {
  static constexpr void visit(auto& visitor) { visitor.kind("NoPositions"); }
};

/// Rotates pairs of channels of the queries and keys. `frequencies` writes each pair's angle for one position, in
/// turns.
template <class P>
concept RotaryPositions = requires(const P& positions, std::span<double> turns) {
  positions.frequencies(turns);
  { positions.adjacent_pairs } -> std::convertible_to<bool>;
};

/// What `Attention` takes as its positions.
template <class P>
concept Positions = std::same_as<P, NoPositions> || RotaryPositions<P>;

/// Rotary position embedding: pair i of a head of width d turns by position · base^(-2i / d) / factor radians.
///
/// With an `original_context`, `factor` applies as in Llama 3: in full to pairs that turn less than `low_turns` times
/// within that context, not at all to those that turn more than `high_turns` times, and in part between the two.
struct Rope {
  double base = 10000;               ///< transformers' `rope_theta`
  double factor = 1;                 ///< how far positions are stretched
  std::size_t original_context = 0;  ///< 0 stretches all pairs alike
  double low_turns = 1;              ///< transformers' `low_freq_factor`
  double high_turns = 4;             ///< transformers' `high_freq_factor`
  bool adjacent_pairs = false;       ///< pair channels 2i and 2i + 1, and not i and i + d / 2

  static constexpr void visit(auto& visitor) {
    visitor.kind("Rope");
    visitor("base", &Rope::base);
    visitor("factor", &Rope::factor);
    visitor("original_context", &Rope::original_context);
    visitor("low_turns", &Rope::low_turns);
    visitor("high_turns", &Rope::high_turns);
    visitor("adjacent_pairs", &Rope::adjacent_pairs);
  }

  /// Throws `InputError` if the settings give no angles.
  void frequencies(std::span<double> turns) const {
    if (!(base > 0 && factor > 0 && high_turns > low_turns)) {
      detail::fail<InputError>("RoPE needs a positive base and factor, and high_turns above low_turns: found ", base,
                               ", ", factor, ", ", high_turns, " and ", low_turns);
    }
    const double ratio = std::pow(base, -1.0 / static_cast<double>(turns.size()));
    double frequency = 0.5 / std::numbers::pi;
    for (double& result : turns) {
      const double place = (frequency * static_cast<double>(original_context) - low_turns) / (high_turns - low_turns);
      const double kept = original_context == 0 ? 0 : std::clamp(place, 0.0, 1.0);
      result = frequency * (kept + (1 - kept) / factor);
      frequency *= ratio;
    }
  }
};

}  // namespace gatefold
