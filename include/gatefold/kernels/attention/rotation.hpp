// Turns pairs of channels by angles that grow with the position.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../table.hpp"

namespace gatefold::detail {

struct Rotation {
  std::span<const double> frequencies;  ///< turns a position, for each pair of channels; empty for no rotation
  bool adjacent = false;
  float magnitude = 1;            ///< multiplies the channels that turn
  std::size_t first_channel = 0;  ///< of those, in a head

  /// The cosines, and after them the sines. The whole turns are dropped in f64, so late positions lose nothing.
  void table_at(const Kernels& kernels, std::uint64_t position, float* table) const {
    for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
      const double turns = static_cast<double>(position) * frequencies[pair];
      if (!(std::abs(turns) < 0x1p53)) {  // whole turns, or NaN; no integer need hold them
        table[pair] = static_cast<float>(turns * 0);
        continue;
      }
      const double part = turns - static_cast<double>(static_cast<std::int64_t>(turns));
      table[pair] = static_cast<float>(part - static_cast<double>(static_cast<int>(2 * part)));
    }
    kernels.cos_sin(table, table + frequencies.size(), frequencies.size());
    if (magnitude != 1) kernels.add_scaled(nullptr, table, magnitude, table, 2 * frequencies.size());
  }

  void apply(const Kernels& kernels, const float* table, float* head) const {
    kernels.rotate(head + first_channel, table, table + frequencies.size(), frequencies.size(), adjacent);
  }
};

}  // namespace gatefold::detail
