// Moves rows of floats into panels and out again.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "../../core/finite.hpp"
#include "../../core/format.hpp"
#include "../../core/half.hpp"
#include "../../core/inline.hpp"
#include "../layout.hpp"
#include "../quant/row_block.hpp"
#include "../quant/span_row.hpp"
#include "../table.hpp"

namespace gatefold::detail {

/// A matrix in the layout of layout.hpp, whose memory belongs to something else.
struct PackedMatrix {
  const std::byte* data = nullptr;
  Format format = Format::f32;
  std::size_t rows = 0;
  std::size_t columns = 0;
  const float* bias = nullptr;    ///< one for each row, or null
  bool precise = false;           ///< if its weights are floats, its inputs are not rounded
  KernelFinder finder = nullptr;  ///< of tables that have its format; see `usable_kernels`

  /// That table, or its twin if it lacks the format.
  [[nodiscard]] const Kernels* kernels(const Kernels* own) const {
    return format != Format::f32 && own->pack == nullptr ? &finder(own->name) : own;
  }

  [[nodiscard]] const std::byte* panel_of(std::size_t row) const {
    return data + row / panel_rows * panel_bytes(format, columns);
  }
};

template <class Element>
constexpr std::size_t panel_index(std::size_t row, std::size_t column) {
  if constexpr (std::is_same_v<Element, Bf16>) return (column / 2 * panel_rows + row) * 2 + column % 2;
  return column * panel_rows + row;
}

template <class Element>
bool pack_floats(const float* rows, std::size_t count, std::size_t columns, std::byte* panel) {
  constexpr std::size_t stripe = 16;  // one cache line of each row at a time
  auto* elements = reinterpret_cast<Element*>(panel);
  bool fits = true;
  for (std::size_t start = 0; start < columns; start += stripe) {
    const std::size_t end = std::min(start + stripe, columns);
    for (std::size_t row = 0; row < count; ++row) {
      for (std::size_t column = start; column < end; ++column) {
        const float value = rows[row * columns + column];
        if constexpr (std::is_same_v<Element, F16>) fits &= !(is_finite(value) && std::abs(value) > F16::largest);
        if constexpr (std::is_same_v<Element, float>) {
          elements[panel_index<Element>(row, column)] = value;
        } else {
          elements[panel_index<Element>(row, column)] = Element::from(value);
        }
      }
    }
  }
  return fits;
}

/// Writes up to `panel_rows` rows into a zeroed panel, in a format of ours. False if the format cannot hold one of the
/// values.
inline bool pack_panel(const Kernels& kernels, Format format, const float* rows, std::size_t count, std::size_t columns,
                       std::byte* panel) {
  if (has_spans(format))
    return kernels.pack_spans(span_coding_of(format), {rows, count, columns, columns}, nullptr, panel);
  if (is_quantized(format)) return kernels.pack(coding_of(format), rows, count, columns, panel);
  if (format == Format::bf16) return pack_floats<Bf16>(rows, count, columns, panel);
  if (format == Format::f16) return pack_floats<F16>(rows, count, columns, panel);
  return pack_floats<float>(rows, count, columns, panel);
}

void unpack_row(const PackedMatrix& matrix, std::size_t row, float* out);

#ifndef GATEFOLD_COMPILED_CORE
template <class Element>
void unpack_floats(const std::byte* panel, std::size_t row, std::size_t columns, float* out) {
  for (std::size_t column = 0; column < columns; ++column) {
    out[column] = static_cast<float>(reinterpret_cast<const Element*>(panel)[panel_index<Element>(row, column)]);
  }
}

inline void unpack_spans(const SpanCoding& coding, const std::byte* span, std::size_t row, std::size_t columns,
                         float* out) {
  for (std::size_t start = 0; start < columns; start += span_columns, span += coding.span_bytes) {
    const std::size_t width = std::min(span_columns, columns - start);
    float values[span_blocks][block_columns];
    span_values(coding, span, row, divide_up(width, block_columns), values);
    std::memcpy(out + start, values, width * sizeof(float));
  }
}

GATEFOLD_INLINE void unpack_row(const PackedMatrix& matrix, std::size_t row, float* out) {
  const std::byte* panel = matrix.panel_of(row);
  row %= panel_rows;
  if (matrix.format == Format::bf16) return unpack_floats<Bf16>(panel, row, matrix.columns, out);
  if (matrix.format == Format::f16) return unpack_floats<F16>(panel, row, matrix.columns, out);
  if (matrix.format == Format::f32) return unpack_floats<float>(panel, row, matrix.columns, out);
  if (has_spans(matrix.format)) return unpack_spans(span_coding_of(matrix.format), panel, row, matrix.columns, out);
  const Coding& coding = coding_of(matrix.format);
  for (std::size_t start = 0; start < matrix.columns; start += block_columns) {
    float values[block_columns];
    block_values(coding, get_block(coding, panel, row, start / block_columns), values);
    std::copy_n(values, std::min(block_columns, matrix.columns - start), out + start);
  }
}
#endif

}  // namespace gatefold::detail
