// Rotary positions, and the ways to stretch them over a longer context.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <span>

#include "../core/error.hpp"
#include "../core/finite.hpp"
#include "../module/traits.hpp"

namespace gatefold {

/// Rotary position embedding: pair i of d rotated channels turns by position · base^(-2i / d) / factor radians.
///
/// With an `original_context`, `factor` applies in full to pairs that turn less than `low_turns` times within that
/// context, not at all to those that turn more than `high_turns` times, and in part between the two. That part is
/// linear in the turns, as in Llama 3, or with `yarn` in i.
struct Rope {
  static constexpr Traits<Rope> traits{.kind = "Rope"};

  double base = 10000;               ///< transformers' `rope_theta`
  double factor = 1;                 ///< how far positions are stretched
  std::size_t original_context = 0;  ///< 0 stretches all pairs alike
  double low_turns = 1;              ///< transformers' `low_freq_factor` or `beta_slow`
  double high_turns = 4;             ///< transformers' `high_freq_factor` or `beta_fast`
  bool adjacent_pairs = false;       ///< pair channels 2i and 2i + 1, and not i and i + d / 2
  bool yarn = false;                 ///< blend as YaRN does
  bool truncate = true;              ///< YaRN's blend begins and ends at whole pairs
  double magnitude = 1;              ///< multiplies the rotated channels: YaRN's `attention_factor`
  double fraction = 1;               ///< the share of a head's channels, from its first on, that are rotated

  static constexpr void visit(auto& visitor) {
    visitor("base", &Rope::base);
    visitor("factor", &Rope::factor);
    visitor("original_context", &Rope::original_context);
    visitor("low_turns", &Rope::low_turns);
    visitor("high_turns", &Rope::high_turns);
    visitor("adjacent_pairs", &Rope::adjacent_pairs);
    visitor("yarn", &Rope::yarn);
    visitor("truncate", &Rope::truncate);
    visitor("magnitude", &Rope::magnitude);
    visitor("fraction", &Rope::fraction);
  }

  /// Throws `InputError` if the settings give no angles.
  void frequencies(std::span<double> turns) const {
    if (!(base > 0 && factor > 0 && high_turns >= low_turns)) {
      fail<InputError>("RoPE needs a positive base and factor, and high_turns of at least low_turns: found ", base,
                       ", ", factor, ", ", high_turns, " and ", low_turns);
    }
    if (yarn && !(base > 1 && low_turns > 0 && original_context > 0)) {
      fail<InputError>("YaRN needs a base above 1, and low_turns and an original_context above 0");
    }
    const auto pairs = static_cast<double>(turns.size());
    const auto context = static_cast<double>(original_context);
    const double first = yarn ? std::max(pair_that_turns(high_turns, pairs, false), 0.0) : 0;
    const double last = yarn ? std::min(pair_that_turns(low_turns, pairs, true), 2 * pairs - 1) : 0;
    const double ratio = std::pow(base, -1 / pairs);
    double frequency = 0.5 / std::numbers::pi;
    for (double pair = 0; double& result : turns) {
      const double place = yarn ? 1 - (pair++ - first) / (last == first ? 0.001 : last - first)
                                : (frequency * context - low_turns) / (high_turns - low_turns);
      const double kept = original_context == 0 ? 0 : std::clamp(place, 0.0, 1.0);
      result = frequency * (kept + (1 - kept) / factor);
      if (!is_finite(result)) {
        fail<InputError>("RoPE's settings give no finite angles: its base is ", base, " and its factor ", factor);
      }
      frequency *= ratio;
    }
  }

 private:
  [[nodiscard]] double pair_that_turns(double times, double pairs, bool up) const {
    const double pair =
        pairs * std::log(static_cast<double>(original_context) / (2 * std::numbers::pi * times)) / std::log(base);
    if (!truncate) return pair;
    return up ? std::ceil(pair) : std::floor(pair);
  }
};

}  // namespace gatefold
