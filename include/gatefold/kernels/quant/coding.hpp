// The one layout of all matrices with a scale for each block, and the few numbers in which their formats differ.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "../../core/format.hpp"
#include "../../core/half.hpp"

namespace gatefold::detail {

/// A matrix is a run of panels, each of this many rows, interleaved and padded with zeros. A vector lane belongs to one
/// row, so each output is summed in one order, whatever the tile: no result depends on the batch.
inline constexpr std::size_t panel_rows = 32;

/// A quantised panel is a run of blocks of this many columns.
inline constexpr std::size_t block_columns = 32;

/// A quad is four neighbouring columns. Their bytes are a row's lane in a dot product.
inline constexpr std::size_t block_quads = block_columns / 4;

/// The blocks that share a step.
inline constexpr std::size_t span_blocks = 8;

/// How a scale or a minimum is stored.
enum class Scales : std::uint8_t {
  f16,
  stepped,   ///< a signed byte, times the f16 step of its span
  exponent,  ///< a byte e for 2^(e - 128)
};

/// A weight is `scale * (level - zero) + minimum`, where `level` is its stored bits or their entry in `table`.
///
///     span    if stepped: steps [row], and the minimums' steps [row]; then its blocks
///     block   for each group: scales [row], minimums [row]; then the plane of the low bits, and that of the rest
///     plane   for w bits a weight: [w][row][4] bytes. Quad q lies in entry q w / 8, from bit q w % 8 of each byte.
struct Coding {
  std::size_t bits = 8;
  std::size_t group = block_columns;  ///< columns that share a scale: 32 or 16
  Scales scales = Scales::f16;
  bool minimums = false;
  int zero = 0;
  const std::uint8_t* table = nullptr;  ///< 16 levels
  bool rotated = false;                 ///< see `rotation_signs`

  std::size_t low_bits = std::bit_floor(bits);
  std::size_t scale_bytes = panel_rows * (scales == Scales::f16 ? 2 : 1);  ///< of one group's scales, or minimums
  std::size_t planes_offset = block_columns / group * (minimums ? 2 : 1) * scale_bytes;
  std::size_t block_bytes = planes_offset + bits * panel_rows * 4;
  std::size_t steps_bytes = scales == Scales::stepped ? (minimums ? 2 : 1) * panel_rows * sizeof(F16) : 0;
  std::size_t span_bytes = steps_bytes + span_blocks * block_bytes;
};

inline constexpr std::uint8_t iq4_levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                                129, 141, 153, 166, 181, 197, 217, 241};
inline constexpr std::uint8_t fp4_levels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

/// In the order of `Format`, from q8_32 on.
inline constexpr Coding codings[] = {
    {.bits = 8, .zero = 128, .rotated = true},                                 // q8_32
    {.bits = 6, .zero = 32, .rotated = true},                                  // q6_32
    {.bits = 4, .zero = 8, .rotated = true},                                   // q4_32
    {.bits = 8, .zero = 128},                                                  // q8_0
    {.bits = 4, .zero = 8},                                                    // q4_0
    {.bits = 4, .minimums = true},                                             // q4_1
    {.bits = 5, .zero = 16},                                                   // q5_0
    {.bits = 5, .minimums = true},                                             // q5_1
    {.bits = 2, .group = 16, .scales = Scales::stepped, .minimums = true},     // q2_k
    {.bits = 3, .group = 16, .scales = Scales::stepped, .zero = 4},            // q3_k
    {.bits = 4, .scales = Scales::stepped, .minimums = true},                  // q4_k
    {.bits = 5, .scales = Scales::stepped, .minimums = true},                  // q5_k
    {.bits = 6, .group = 16, .scales = Scales::stepped, .zero = 32},           // q6_k
    {.bits = 4, .zero = 128, .table = iq4_levels},                             // iq4_nl
    {.bits = 4, .scales = Scales::stepped, .zero = 128, .table = iq4_levels},  // iq4_xs
    {.bits = 4, .scales = Scales::exponent, .zero = 12, .table = fp4_levels},  // mxfp4
};
static_assert(std::size(codings) + static_cast<std::size_t>(Format::q8_32) == format_names.size());

constexpr bool is_quantized(Format format) { return format >= Format::q8; }

constexpr std::size_t coding_index(Format quantized) {
  return static_cast<std::size_t>(quantized) - static_cast<std::size_t>(Format::q8_32);
}

constexpr const Coding& coding_of(Format quantized) { return codings[coding_index(quantized)]; }

/// Our own formats of this layout round a block of weights w as H S w, and a block of inputs x as H S x / 32, which
/// have the same dot product. H is the Hadamard matrix, and S has these signs on its diagonal. An outlier is so spread
/// over its block, and no longer sets a coarse scale for the other 31. The signs are the Rudin-Shapiro sequence, which
/// keeps a block's mean from becoming one.
inline constexpr float rotation_signs[block_columns] = {1, 1, 1, -1, 1, 1, -1, 1, 1,  1,  1,  -1, -1, -1, 1,  -1,
                                                        1, 1, 1, -1, 1, 1, -1, 1, -1, -1, -1, 1,  1,  1,  -1, 1};

/// Multiplies a block by H. `T` is a float or a vector of them.
template <class T, std::size_t Size>
[[gnu::always_inline]] inline void hadamard(T (&values)[Size]) {
#pragma GCC unroll 8
  for (std::size_t half = 1; half < Size; half *= 2) {
#pragma GCC unroll 16
    for (std::size_t pair = 0; pair < Size / 2; ++pair) {
      const std::size_t low = 2 * pair - (pair & (half - 1));
      const T difference = values[low] - values[low + half];
      values[low] += values[low + half];
      values[low + half] = difference;
    }
  }
}

/// A block of inputs, each `scale * value`. Values 2i and 2i + 1 add up to at most 128 in size. So their two products
/// with any weight byte fit 16 bits, as do the sums of eight such pairs with levels below 32, or of four with levels
/// below 64. CPUs without VNNI then need three or two instructions for a dot product, not four.
struct InputBlock {
  float scale;
  std::int32_t offset;  ///< -128 times the sum of the values, for weights whose zero is 128
  std::int8_t values[block_columns];
  float totals[3];  ///< the sum of the inputs of the first half, of the second, and of both
};

}  // namespace gatefold::detail
