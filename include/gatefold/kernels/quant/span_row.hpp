// Reads one row's weights out of a span, without SIMD.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../../core/half.hpp"
#include "span_coding.hpp"

namespace gatefold::detail {

/// The codes of a word, whether it is stored or spread.
inline std::uint32_t word_of(const SpanCoding& coding, const std::byte* block, std::size_t row, std::size_t word) {
  const auto stored = [&](std::size_t index) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, block + 4 * (index * panel_rows + row), sizeof bits);
    return bits;
  };
  if (coding.bits == coding.slot) return stored(word);
  if (word % 4 != 3) return stored(word - word / 4) & coding.code_mask;
  std::uint32_t codes = 0;
  for (std::size_t part = 0; part < 3; ++part)
    codes |= (stored(word / 4 * 3 + part) >> coding.bits & coding.quarter_mask) << part * coding.slot / 4;
  return codes;
}

inline void span_values(const SpanCoding& coding, const std::byte* span, std::size_t row, std::size_t blocks,
                        float (&values)[span_blocks][block_columns]) {
  for (std::size_t b = 0; b < blocks; ++b) {
    const std::byte* block = span + SpanCoding::scales_bytes + b * coding.block_bytes;
    for (std::size_t quad = 0; quad < block_quads; ++quad) {
      const std::uint32_t codes = word_of(coding, block, row, quad * coding.slot / 8) >> quad * coding.slot % 8;
      for (std::size_t c = 0; c < 4; ++c) {
        const auto code = static_cast<int>(codes >> 8 * c & ((1U << coding.bits) - 1));
        values[b][4 * quad + c] =
            static_cast<float>(coding.table != nullptr ? coding.table[code] - 128 : code - (1 << (coding.bits - 1)));
      }
    }
    hadamard(values[b]);
  }
  hadamard_of_blocks(values, blocks);
  Bf16 scale{};
  std::memcpy(&scale, span + 4 * (row % 16) + 2 * (row / 16), sizeof scale);
  for (std::size_t b = 0; b < blocks; ++b) {
    const float factor = static_cast<float>(scale) * span_rotation.gains[blocks][b];
    for (std::size_t c = 0; c < block_columns; ++c) values[b][c] *= factor * span_rotation.signs[b * block_columns + c];
  }
}

}  // namespace gatefold::detail
