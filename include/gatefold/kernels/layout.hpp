// How matrices, quantised rows and cached keys and values lie in memory. It is the same on every CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/format.hpp"
#include "../core/half.hpp"
#include "../core/memory.hpp"

namespace gatefold::detail {

/// A matrix is a run of panels, each of this many rows, interleaved and padded with zeros. A vector lane belongs to one
/// row, so each output is one sum over the columns in rising order, whatever the tile: no result depends on the batch.
///
///     f32, f16   [column][row]
///     bf16       [column / 2][row][column % 2]
///     q8         one Q8Weights for each 32 columns
inline constexpr std::size_t panel_rows = 32;

/// The columns that share a scale in q8.
inline constexpr std::size_t q8_block = 32;

/// q8 rounds a block of weights w as H S w, and a block of inputs x as H S x / 32, which have the same dot product. H
/// is the Hadamard matrix, and S has these signs on its diagonal. An outlier is so spread over its block, and no longer
/// sets a coarse scale for the other 31. The signs are the Rudin-Shapiro sequence, which keeps a block's mean from
/// becoming one.
inline constexpr float q8_signs[q8_block] = {1, 1, 1, -1, 1, 1, -1, 1, 1,  1,  1,  -1, -1, -1, 1,  -1,
                                             1, 1, 1, -1, 1, 1, -1, 1, -1, -1, -1, 1,  1,  1,  -1, 1};

/// Multiplies a block by H. `T` is a float or a vector of them.
template <class T, std::size_t Size>
void hadamard(T (&values)[Size]) {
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

/// An entry of H S w is `scale * (value - 128)`. The CPU's byte products want one side unsigned.
struct Q8Weights {
  F16 scales[panel_rows];
  std::uint8_t values[q8_block / 4][panel_rows][4];
};

/// The entries of H S x / 32, each `scale * value`. Values 2i and 2i + 1 add up to at most 128 in size, so that their
/// two products with a weight byte fit 16 bits: CPUs without VNNI then need three instructions for a dot product, not
/// four.
struct Q8Inputs {
  float scale;
  std::int32_t offset;  ///< -128 times the sum of the values, which undoes the weights' bias
  std::int8_t values[q8_block];
};

constexpr std::size_t panel_bytes(Format format, std::size_t columns) {
  if (format == Format::q8) return divide_up(columns, q8_block) * sizeof(Q8Weights);
  if (format == Format::f32) return columns * panel_rows * sizeof(float);
  return (format == Format::bf16 ? round_up(columns, 2) : columns) * panel_rows * sizeof(F16);
}

constexpr std::size_t matrix_bytes(Format format, std::size_t rows, std::size_t columns) {
  return divide_up(rows, panel_rows) * panel_bytes(format, columns);
}

/// The bytes of one token's input to a matrix of that format.
constexpr std::size_t input_bytes(Format format, std::size_t columns) {
  return format == Format::q8 ? divide_up(columns, q8_block) * sizeof(Q8Inputs) : columns * sizeof(float);
}

/// The positions in a block of the KV cache. A block begins at a multiple of this.
inline constexpr std::size_t cache_block = 64;

/// One head's keys and values. Within a block, the keys are a matrix with a row for each position and the values one
/// with a column for each, so that attention runs on the tiles of the matrix products. The blocks form a ring.
struct HeadCache {
  std::byte* first_block;
  std::size_t block_stride;
  std::size_t blocks;
  std::size_t width;
  std::size_t values_offset;  ///< from the start of a block
  Format format;              ///< f32 or f16
};

}  // namespace gatefold::detail
