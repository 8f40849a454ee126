// How matrices and cached keys and values lie in memory. It is the same on every CPU.
//
//     a panel in f32, f16   [column][row]
//     in bf16               [column / 2][row][column % 2]
//     in q8, q6, q4, q3     see `SpanCoding`
//     in any other format   see `Coding`
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/format.hpp"
#include "../core/half.hpp"
#include "../core/memory.hpp"
#include "quant/coding.hpp"
#include "quant/span_coding.hpp"

namespace gatefold::detail {

constexpr std::size_t panel_bytes(Format format, std::size_t columns) {
  if (format == Format::f32) return columns * panel_rows * sizeof(float);
  if (!is_quantized(format))
    return (format == Format::bf16 ? round_up(columns, 2) : columns) * panel_rows * sizeof(F16);
  const std::size_t blocks = divide_up(columns, block_columns);
  if (has_spans(format))
    return divide_up(blocks, span_blocks) * SpanCoding::scales_bytes + blocks * span_coding_of(format).block_bytes;
  const Coding& coding = coding_of(format);
  return round_up(divide_up(blocks, span_blocks) * coding.steps_bytes + blocks * coding.block_bytes, cache_line);
}

constexpr std::size_t matrix_bytes(Format format, std::size_t rows, std::size_t columns) {
  return divide_up(rows, panel_rows) * panel_bytes(format, columns);
}

/// Up to so many columns mean a small layer. An f32 product then sums the even and the odd ones apart.
inline constexpr std::size_t short_columns = 256;

/// What a product takes its inputs as.
enum class InputForm : std::uint8_t {
  floats,
  bf16,
  quantized,  ///< `InputBlock`s
  rotated,    ///< likewise
  spans,      ///< `InputSpan`s
};

/// Of one token.
constexpr std::size_t input_bytes(InputForm form, std::size_t columns) {
  const std::size_t blocks = divide_up(columns, block_columns);
  if (form == InputForm::floats) return columns * sizeof(float);
  if (form == InputForm::spans)
    return divide_up(blocks, span_blocks) * offsetof(InputSpan, blocks) + blocks * sizeof(InputSpan::Block);
  return blocks * (form == InputForm::bf16 ? block_columns * sizeof(Bf16) : sizeof(InputBlock));
}

/// Room for one token in any form but floats.
constexpr std::size_t rounded_input_bytes(std::size_t columns) { return input_bytes(InputForm::bf16, columns); }

/// Room for one token in any form.
constexpr std::size_t any_input_bytes(std::size_t columns) { return round_up(columns, block_columns) * sizeof(float); }

/// The positions in a block of the KV cache. A block begins at a multiple of this.
inline constexpr std::size_t cache_block = 64;

/// One head's keys and values. Within a block, the keys are a matrix with a row for each position and the values one
/// with a column for each, so that attention runs on the tiles of the matrix products. The blocks form a ring.
///
/// In q8 both hold signed bytes, and are followed by their f32 scales: [channel / 32][position].
struct HeadCache {
  std::byte* const* pages;  ///< each holds one block of all heads
  std::size_t blocks;       ///< in the ring
  std::size_t offset;       ///< of this head within a page
  std::size_t head_bytes;   ///< to the next head in a page
  std::size_t width;
  std::size_t values_offset;  ///< from the start of a block; 0 if the keys serve as values too
  Format format;              ///< f32, f16 or q8
};

}  // namespace gatefold::detail
