// The one layout of all matrices with a scale for each block, and the few numbers in which their formats differ.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "../../core/format.hpp"
#include "../../core/half.hpp"
#include "codebooks.hpp"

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
  step,      ///< the f16 step of its span alone
  e4m3,      ///< an 8-bit float without a sign, times the f32 step of its span
};

/// Which weights of a `Codebook` have a sign bit.
enum class Signs : std::uint8_t {
  each,
  even,       ///< each, but eight in a row have an even number of ones, so the last of them is not stored
  per_entry,  ///< those of an entry share one
  per_block,
};

/// Runs of eight or four weights are entries of a table. A scale s stands for (2 s + 1) · `unit` · the f16 step.
///
///     block   words [word][row] of 4 bytes; then extra bytes [byte][row]
///     words   the low bytes of the indices, in the order 0, 2, 1, 3;
///             then the signs, as bit q of byte i for weight 4 q + i
///     extra   from the lowest bit: the high bits of the even indices and of the odd ones, the scales,
///             and any shared signs.
///             With `Signs::even` the first four take the places of the signs that are not stored.
struct Codebook {
  const std::uint16_t* entries = nullptr;
  std::size_t size = 0;
  int indices = 4;  ///< in a block
  Signs signs = Signs::each;
  int scale_bits = 4;
  int extra_bytes = 0;
  float unit = 0.125F;

  int high_bits = std::countr_zero(size) - 8;
  int spare_bits = signs == Signs::even ? 4 : 0;
  int shared_signs = (signs == Signs::per_entry ? 4 : 0) + (signs == Signs::per_block ? 1 : 0);
  std::size_t index_words = static_cast<std::size_t>(indices) / 4;
  std::size_t words = index_words + (shared_signs == 0 ? 1 : 0);
};

inline constexpr std::uint16_t powers_of_three[] = {1, 3, 9, 27, 81};
inline constexpr std::size_t trits_offset = panel_rows * sizeof(F16);
inline constexpr std::size_t trit_words = span_blocks * block_quads / 5 + 1;

constexpr std::size_t bytes_of(Scales scales) {
  if (scales == Scales::step) return 0;
  return scales == Scales::f16 ? 2 : 1;
}

constexpr std::size_t step_bytes_of(Scales scales) {
  if (scales == Scales::e4m3) return sizeof(float);
  return scales == Scales::stepped || scales == Scales::step ? sizeof(F16) : 0;
}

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
  Codebook codebook{};                  ///< if it has a size, it takes the place of the planes and the blocks' scales
  /// The blocks are empty, and after a span's steps come [word][row][4] bytes. Each is a fraction of 256 with five
  /// ternary digits. Quad q of the span is digit q % 5 in word q / 5.
  bool trits = false;

  std::size_t low_bits = std::bit_floor(bits);
  std::size_t scale_bytes = panel_rows * bytes_of(scales);  ///< of one group's scales, or minimums
  std::size_t planes_offset = block_columns / group * (minimums ? 2 : 1) * scale_bytes;
  std::size_t plane_bytes = trits ? 0 : bits * panel_rows * 4;
  std::size_t block_bytes = codebook.size == 0
                                ? planes_offset + plane_bytes
                                : (4 * codebook.words + static_cast<std::size_t>(codebook.extra_bytes)) * panel_rows;
  /// Of a span, before its blocks.
  std::size_t steps_bytes = panel_rows * ((minimums ? 2 : 1) * step_bytes_of(scales) + (trits ? 4 * trit_words : 0));
  std::size_t span_bytes = steps_bytes + span_blocks * block_bytes;
};

inline constexpr std::uint8_t iq4_levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                                129, 141, 153, 166, 181, 197, 217, 241};
inline constexpr std::uint8_t fp4_levels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

inline constexpr std::uint8_t iq3_s_levels[16] = {16, 18, 20, 22, 24, 26, 28, 30, 14, 12, 10, 8, 6, 4, 2, 0};
inline constexpr std::uint8_t iq3_xxs_levels[16] = {66, 74, 82, 90, 98, 106, 114, 124, 58, 50, 42, 34, 26, 18, 10, 0};
inline constexpr std::uint8_t iq2_levels[16] = {51, 68, 86, 0, 0, 0, 0, 0, 35, 18, 0};
/// In eighths. A weight is -1, 0 or 1, plus an eighth that has the sign.
inline constexpr std::uint8_t iq1_levels[16] = {2, 10, 18, 0, 0, 0, 0, 0, 0, 8, 16};

constexpr Coding codebook_coding(std::size_t group, const std::uint8_t (&levels)[16], int zero, const Codebook& book) {
  return {.bits = 4, .group = group, .scales = Scales::step, .zero = zero, .table = levels, .codebook = book};
}

/// In the order of `Format`, from q8_32 on.
inline constexpr Coding codings[] = {
    {.bits = 8, .zero = 128, .rotated = true},                                          // q8_32
    {.bits = 6, .zero = 32, .rotated = true},                                           // q6_32
    {.bits = 4, .zero = 8, .rotated = true},                                            // q4_32
    {.bits = 8, .zero = 128},                                                           // q8_0
    {.bits = 4, .zero = 8},                                                             // q4_0
    {.bits = 4, .minimums = true},                                                      // q4_1
    {.bits = 5, .zero = 16},                                                            // q5_0
    {.bits = 5, .minimums = true},                                                      // q5_1
    {.bits = 2, .group = 16, .scales = Scales::stepped, .minimums = true},              // q2_k
    {.bits = 3, .group = 16, .scales = Scales::stepped, .zero = 4},                     // q3_k
    {.bits = 4, .scales = Scales::stepped, .minimums = true},                           // q4_k
    {.bits = 5, .scales = Scales::stepped, .minimums = true},                           // q5_k
    {.bits = 6, .group = 16, .scales = Scales::stepped, .zero = 32},                    // q6_k
    {.bits = 4, .zero = 128, .table = iq4_levels},                                      // iq4_nl
    {.bits = 4, .scales = Scales::stepped, .zero = 128, .table = iq4_levels},           // iq4_xs
    {.bits = 4, .scales = Scales::exponent, .zero = 12, .table = fp4_levels},           // mxfp4
    {.bits = 4, .group = 16, .scales = Scales::e4m3, .zero = 12, .table = fp4_levels},  // nvfp4
    codebook_coding(32, iq3_s_levels, 15,
                    {.entries = iq3_s_entries, .size = 512, .indices = 8, .extra_bytes = 2, .unit = 1}),
    codebook_coding(32, iq3_xxs_levels, 62,
                    {.entries = iq3_xxs_entries, .size = 256, .indices = 8, .signs = Signs::even, .unit = 0.25F}),
    codebook_coding(16, iq2_levels, 43, {.entries = iq2_s_entries, .size = 1024, .extra_bytes = 2}),
    codebook_coding(16, iq2_levels, 43,
                    {.entries = iq2_xs_entries, .size = 512, .signs = Signs::even, .extra_bytes = 1}),
    codebook_coding(32, iq2_levels, 43, {.entries = iq2_xxs_entries, .size = 256, .signs = Signs::even}),
    codebook_coding(
        16, iq1_levels, 9,
        {.entries = iq1_entries, .size = 2048, .signs = Signs::per_entry, .scale_bits = 3, .extra_bytes = 3}),
    codebook_coding(
        32, iq1_levels, 9,
        {.entries = iq1_entries, .size = 2048, .signs = Signs::per_block, .scale_bits = 3, .extra_bytes = 2}),
    {.bits = 2, .scales = Scales::step, .zero = 1},                 // tq2_0
    {.bits = 2, .scales = Scales::step, .zero = 1, .trits = true},  // tq1_0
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
