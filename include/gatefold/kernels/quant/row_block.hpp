// One row's share of a quantised block: its values, and its way into a panel and out again.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "codebook_block.hpp"
#include "coding.hpp"

namespace gatefold::detail {

/// The stored bits, as `Coding` describes them.
struct RowBlock {
  std::uint32_t quads[block_quads];  ///< a byte for each weight
  std::uint16_t factors[2][2];       ///< [group][scale, minimum]
  F16 steps[2];                      ///< [scale, minimum]
  float wide_step;                   ///< in their place, for `Scales::e4m3`
  CodebookFields fields;             ///< in the place of `quads` and `factors`, if the format has a codebook
};

/// An 8-bit float with four bits of exponent.
inline float from_e4m3(std::uint8_t bits) {
  const std::uint32_t size = bits & 0x7fU;
  if (size == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  const float value =
      size < 8 ? static_cast<float>(size) * 0x1p-9F : std::bit_cast<float>((size << 20U) + (120U << 23U));
  return size == bits ? value : -value;
}

/// `bits` ones in each byte.
constexpr std::uint32_t byte_mask(std::size_t bits) { return ((1U << bits) - 1) * 0x01010101U; }

/// Calls `move(place, field, size)` for each piece of `factors` and `steps`, and returns the place of the row's planes.
template <class Byte, class Block, class Move>
Byte* move_factors(const Coding& coding, Byte* panel, std::size_t row, std::size_t index, Block& block, Move move) {
  Byte* span = panel + index / span_blocks * coding.span_bytes;
  if (coding.scales == Scales::e4m3) move(span + row * sizeof(float), &block.wide_step, sizeof(float));
  for (std::size_t kind = 0; step_bytes_of(coding.scales) == sizeof(F16) && kind < (coding.minimums ? 2U : 1U); ++kind)
    move(span + (kind * panel_rows + row) * sizeof(F16), &block.steps[kind], sizeof(F16));
  Byte* place = span + coding.steps_bytes + index % span_blocks * coding.block_bytes;
  for (std::size_t group = 0; group * coding.group < block_columns; ++group) {
    for (std::size_t kind = 0; kind < (coding.minimums ? 2U : 1U); ++kind, place += coding.scale_bytes) {
      if (coding.scales == Scales::f16) move(place + 2 * row, &block.factors[group][kind], 2);
      if (bytes_of(coding.scales) == 1) move(place + row, &block.factors[group][kind], 1);
    }
  }
  return place + 4 * row;
}

/// Of the byte that holds a weight of a block, in a format with trits.
constexpr std::size_t trit_place(const Coding& coding, std::size_t row, std::size_t index, std::size_t column) {
  const std::size_t quad = index % span_blocks * block_quads + column / 4;
  return index / span_blocks * coding.span_bytes + trits_offset + 4 * (quad / 5 * panel_rows + row) + column % 4;
}

/// Which digit of that byte the weight is.
constexpr std::size_t trit_digit(std::size_t index, std::size_t column) {
  return (index % span_blocks * block_quads + column / 4) % 5;
}

/// The digits must be zeros so far.
inline void put_trits(const Coding& coding, std::byte* panel, std::size_t row, std::size_t index,
                      const RowBlock& block) {
  for (std::size_t column = 0; column < block_columns; ++column) {
    std::byte& byte = panel[trit_place(coding, row, index, column)];
    const unsigned level = block.quads[column / 4] >> column % 4 * 8 & 3U;
    const unsigned whole =
        std::to_integer<unsigned>(byte) * 243 / 256 + level * powers_of_three[4 - trit_digit(index, column)];
    byte = static_cast<std::byte>((whole * 256 + 242) / 243);
  }
}

constexpr std::uint32_t trit_of(unsigned fraction, std::size_t digit) {
  return (fraction * powers_of_three[digit] & 0xffU) * 3 >> 8U;
}

inline void put_block(const Coding& coding, std::byte* panel, std::size_t row, std::size_t index,
                      const RowBlock& block) {
  std::byte* planes =
      move_factors(coding, panel, row, index, block,
                   [](void* place, const void* field, std::size_t size) { std::memcpy(place, field, size); });
  if (coding.trits) return put_trits(coding, panel, row, index, block);
  if (coding.codebook.size != 0) return put_fields(coding, planes - 4 * row, row, block.fields);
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
  for (std::size_t column = 0; coding.trits && column < block_columns; ++column) {
    const auto fraction = std::to_integer<unsigned>(panel[trit_place(coding, row, index, column)]);
    block.quads[column / 4] |= trit_of(fraction, trit_digit(index, column)) << column % 4 * 8;
  }
  if (coding.codebook.size != 0) block.fields = get_fields(coding, planes - 4 * row, row);
  if (coding.trits || coding.codebook.size != 0) return block;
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

/// Every product that a minimum is added to is exact, so the values do not depend on whether the compiler fuses one
/// with the sum.
inline void block_values(const Coding& coding, const RowBlock& block, float (&values)[block_columns]) {
  for (std::size_t group = 0; group * coding.group < block_columns; ++group) {
    const auto factor = [&](std::size_t kind) {
      const std::uint16_t bits = block.factors[group][kind];
      if (coding.scales == Scales::f16) return static_cast<float>(F16{bits});
      if (coding.codebook.size != 0)
        return static_cast<float>(2 * block.fields.scales[group] + 1) * static_cast<float>(block.steps[0]) *
               coding.codebook.unit;
      if (coding.scales == Scales::step) return static_cast<float>(block.steps[0]);
      if (coding.scales == Scales::e4m3) return from_e4m3(static_cast<std::uint8_t>(bits)) * block.wide_step;
      if (coding.scales == Scales::exponent) return std::ldexp(1.0F, bits - 128);
      return static_cast<float>(block.steps[kind]) * static_cast<float>(static_cast<std::int8_t>(bits));
    };
    const float scale = factor(0);
    const float minimum = coding.minimums ? factor(1) : 0;
    for (std::size_t c = group * coding.group; c < (group + 1) * coding.group; ++c) {
      const auto stored = static_cast<std::uint8_t>(
          coding.codebook.size != 0 ? code_of(coding.codebook, block.fields, c) : block.quads[c / 4] >> c % 4 * 8);
      values[c] =
          scale * static_cast<float>((coding.table != nullptr ? coding.table[stored] : stored) - coding.zero) + minimum;
    }
  }
  if (!coding.rotated) return;
  hadamard(values);
  for (std::size_t c = 0; c < block_columns; ++c) values[c] *= rotation_signs[c] / block_columns;
}

}  // namespace gatefold::detail
