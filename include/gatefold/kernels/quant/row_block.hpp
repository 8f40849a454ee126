// One row's share of a quantised block: its values, and its way into a panel and out again.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "coding.hpp"

namespace gatefold::detail {

/// The stored bits, as `Coding` describes them.
struct RowBlock {
  std::uint32_t quads[block_quads];  ///< a byte for each weight
  std::uint16_t factors[2][2];       ///< [group][scale, minimum]
  F16 steps[2];                      ///< [scale, minimum]
};

/// `bits` ones in each byte.
constexpr std::uint32_t byte_mask(std::size_t bits) { return ((1U << bits) - 1) * 0x01010101U; }

/// Calls `move(place, field, size)` for each piece of `factors` and `steps`, and returns the place of the row's planes.
template <class Byte, class Block, class Move>
Byte* move_factors(const Coding& coding, Byte* panel, std::size_t row, std::size_t index, Block& block, Move move) {
  Byte* span = panel + index / span_blocks * coding.span_bytes;
  for (std::size_t kind = 0; kind * panel_rows * sizeof(F16) < coding.steps_bytes; ++kind) {
    move(span + (kind * panel_rows + row) * sizeof(F16), &block.steps[kind], sizeof(F16));
  }
  Byte* place = span + coding.steps_bytes + index % span_blocks * coding.block_bytes;
  for (std::size_t group = 0; group * coding.group < block_columns; ++group) {
    for (std::size_t kind = 0; kind < (coding.minimums ? 2U : 1U); ++kind, place += coding.scale_bytes) {
      if (coding.scales == Scales::f16) move(place + 2 * row, &block.factors[group][kind], 2);
      if (coding.scales != Scales::f16) move(place + row, &block.factors[group][kind], 1);
    }
  }
  return place + 4 * row;
}

inline void put_block(const Coding& coding, std::byte* panel, std::size_t row, std::size_t index,
                      const RowBlock& block) {
  std::byte* planes =
      move_factors(coding, panel, row, index, block,
                   [](void* place, const void* field, std::size_t size) { std::memcpy(place, field, size); });
  std::uint32_t words[block_quads] = {};
  const std::size_t low = coding.low_bits;
  const std::size_t high = coding.bits - low;
  for (std::size_t quad = 0; quad < block_quads; ++quad) {
    words[quad * low / 8] |= (block.quads[quad] & byte_mask(low)) << quad * low % 8;
    if (high != 0) words[low + quad * high / 8] |= (block.quads[quad] >> low & byte_mask(high)) << quad * high % 8;
  }
  for (std::size_t word = 0; word < coding.bits; ++word) std::memcpy(planes + word * 4 * panel_rows, &words[word], 4);
}

inline RowBlock get_block(const Coding& coding, const std::byte* panel, std::size_t row, std::size_t index) {
  RowBlock block{};
  const std::byte* planes =
      move_factors(coding, panel, row, index, block,
                   [](const void* place, void* field, std::size_t size) { std::memcpy(field, place, size); });
  std::uint32_t words[block_quads] = {};
  for (std::size_t word = 0; word < coding.bits; ++word) std::memcpy(&words[word], planes + word * 4 * panel_rows, 4);
  const std::size_t low = coding.low_bits;
  const std::size_t high = coding.bits - low;
  for (std::size_t quad = 0; quad < block_quads; ++quad) {
    block.quads[quad] = words[quad * low / 8] >> quad * low % 8 & byte_mask(low);
    if (high != 0) block.quads[quad] |= (words[low + quad * high / 8] >> quad * high % 8 & byte_mask(high)) << low;
  }
  return block;
}

/// Every product here is exact, so the values do not depend on whether the compiler fuses one with the sum.
inline void block_values(const Coding& coding, const RowBlock& block, float (&values)[block_columns]) {
  for (std::size_t group = 0; group * coding.group < block_columns; ++group) {
    const auto factor = [&](std::size_t kind) {
      const std::uint16_t bits = block.factors[group][kind];
      if (coding.scales == Scales::f16) return static_cast<float>(F16{bits});
      if (coding.scales == Scales::exponent) return std::ldexp(1.0F, bits - 128);
      return static_cast<float>(block.steps[kind]) * static_cast<float>(static_cast<std::int8_t>(bits));
    };
    const float scale = factor(0);
    const float minimum = coding.minimums ? factor(1) : 0;
    for (std::size_t c = group * coding.group; c < (group + 1) * coding.group; ++c) {
      const auto stored = static_cast<std::uint8_t>(block.quads[c / 4] >> c % 4 * 8);
      values[c] =
          scale * static_cast<float>((coding.table != nullptr ? coding.table[stored] : stored) - coding.zero) + minimum;
    }
  }
  if (!coding.rotated) return;
  hadamard(values);
  for (std::size_t c = 0; c < block_columns; ++c) values[c] *= rotation_signs[c] / block_columns;
}

}  // namespace gatefold::detail
