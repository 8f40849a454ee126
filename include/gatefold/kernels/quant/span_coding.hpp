// The layout of q8, q6, q4 and q3, which have one scale for each span of 256 weights, and that of their inputs.
//
// So few scales let a CPU sum a whole span in integers. They suffice because weights and inputs are first rotated,
// which keeps their dot products, spreads any outlier over its span, and leaves values that are close to normal.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "../../core/format.hpp"
#include "coding.hpp"

namespace gatefold::detail {

/// The last span of a row may have fewer blocks.
inline constexpr std::size_t span_columns = span_blocks * block_columns;

/// A weight is `scale * level` of its rotated span. The level is the code less `2^(bits - 1)` or, if there is a table,
/// the code's entry less 128.
///
///     span    the bf16 scales [row % 16][row / 16], and then its blocks
///     block   [word][row][4] bytes, where each byte belongs to one column of a quad
///
/// A code takes a slot, which is a byte or half of one. So word w holds quad w, or quad 2w in its bytes' low halves and
/// quad 2w + 1 in the high ones. Codes of 6 and 3 bits leave the top quarter of each slot free. Then every fourth word
/// is not stored, but spread over those free bits of the three before it, lowest bits first.
struct SpanCoding {
  static constexpr std::size_t scales_bytes = panel_rows * 2;

  std::size_t bits;
  const std::uint8_t* table = nullptr;  ///< rising, and symmetric about 128; it repeats up to 16 entries
  float deviation = 0;                  ///< of normal values that the levels round best
  float error = 0;                      ///< the mean squared error of such values, as a share of their variance

  std::size_t slot = std::bit_ceil(bits);
  std::size_t block_bytes = bits * panel_rows * 4;
  std::size_t span_bytes = scales_bytes + span_blocks * block_bytes;
  std::uint32_t code_mask = ((1U << bits) - 1) * (slot == 8 ? 0x01010101U : 0x11111111U);
  std::uint32_t quarter_mask = slot == 8 ? 0x03030303U : 0x11111111U;  ///< the lowest quarter of each slot
};

/// The levels that round normal values with the least squared error (Lloyd and Max), as whole numbers.
inline constexpr std::uint8_t normal_levels_16[16] = {78,  90,  98,  105, 111, 116, 121, 126,
                                                      130, 135, 140, 145, 151, 158, 166, 178};
inline constexpr std::uint8_t normal_levels_8[16] = {83, 100, 112, 123, 133, 144, 156, 173,
                                                     83, 100, 112, 123, 133, 144, 156, 173};

/// In the order of `Format`, from q8 on.
inline constexpr SpanCoding span_codings[] = {
    {.bits = 8},
    {.bits = 6, .deviation = 11.5F, .error = 0.0008F},
    {.bits = 4, .table = normal_levels_16, .deviation = 18.3F, .error = 0.009F},
    {.bits = 3, .table = normal_levels_8, .deviation = 20.9F, .error = 0.035F}};

constexpr bool has_spans(Format format) { return format >= Format::q8 && format <= Format::q3; }

constexpr std::size_t span_coding_index(Format format) {
  return static_cast<std::size_t>(format) - static_cast<std::size_t>(Format::q8);
}

constexpr const SpanCoding& span_coding_of(Format format) { return span_codings[span_coding_index(format)]; }

/// Without VNNI a CPU is fastest when it sums in 16 bits. Each such sum takes a half block: the first two columns of
/// each quad, or the last two. A half block's levels and inputs have at most these Euclidean norms, so by the
/// Cauchy-Schwarz inequality the sum fits. Levels of up to 50 cannot exceed their limit.
inline constexpr int max_level_norm = 200;
inline constexpr int max_input_norm = 163;
static_assert(max_level_norm * max_input_norm <= INT16_MAX);

/// A span of rotated inputs, each `scale * multiplier * value`. Only the blocks that the span has are stored.
///
/// Most paths use neither the multipliers nor the offsets of a block. But the instruction that widens sums of 16 bits
/// also multiplies them, at no cost. So where it is used, each half block fills its own range, which makes up for
/// `max_input_norm`.
struct InputSpan {
  struct Block {
    std::int8_t values[block_columns];
    std::int16_t multipliers[2];  ///< [half block]
    std::uint16_t offsets[2];     ///< like `offset`, for each half block, modulo 2^16
  };

  float scale;
  std::int32_t offset;  ///< -128 times the sum of the values, since weights are read as bytes whose zero is 128
  Block blocks[span_blocks];
};

/// The rotation multiplies each column by its sign and by its block's gain, and then each piece of the span by a
/// Hadamard matrix. The pieces are the powers of two that add up to the span, largest first.
struct SpanRotation {
  float signs[span_columns]{};                  ///< as `rotation_signs`
  float gains[span_blocks + 1][span_blocks]{};  ///< [blocks in the span][block]: 1 / √(columns of its piece)

  constexpr SpanRotation() {
    for (unsigned c = 0; c < span_columns; ++c) signs[c] = std::popcount(c & c >> 1U) % 2 == 0 ? 1.0F : -1.0F;
    constexpr float by_size[] = {0.176776695F, 0.125F, 0.0883883476F, 0.0625F};
    for (unsigned blocks = 1; blocks <= span_blocks; ++blocks) {
      for (unsigned block = 0; block < blocks; ++block)
        gains[blocks][block] = by_size[std::bit_width(block ^ blocks) - 1];
    }
  }
};

inline constexpr SpanRotation span_rotation;

/// The steps of those Hadamard matrices that join blocks. A block is `Size` values, which are floats or vectors of
/// them.
template <class T, std::size_t Size>
[[gnu::always_inline]] inline void hadamard_of_blocks(T (&values)[span_blocks][Size], std::size_t blocks) {
  for (std::size_t half = 1; half < blocks; half *= 2) {
    for (std::size_t pair = 0; pair < (blocks & ~(2 * half - 1)) / 2; ++pair) {
      const std::size_t low = 2 * pair - (pair & (half - 1));
#pragma GCC unroll 4
      for (std::size_t at = 0; at < Size; ++at) {
        const T a = values[low][at];
        const T b = values[low + half][at];
        values[low][at] = a + b;
        values[low + half][at] = a - b;
      }
    }
  }
}

}  // namespace gatefold::detail
