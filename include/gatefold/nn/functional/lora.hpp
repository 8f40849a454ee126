// Adds each row's LoRA to the result of a product.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../../kernels/gemm/gemm.hpp"
#include "../../module/lora.hpp"
#include "../../module/pass_state.hpp"

namespace gatefold::detail {

/// Rows that may be parts of wider ones.
template <class T>
struct StridedRows {
  T* data;
  std::size_t stride;
};

/// Rows are taken so many at a time. The values between the two products then fit on the stack.
inline constexpr std::size_t lora_rows = 12;

inline void add_lora_term(const Kernels& kernels, const LoraTerm& term, const MatrixData& matrix,
                          StridedRows<const float> x, StridedRows<float> y, std::size_t rows) {
  constexpr std::size_t columns = 8 * panel_rows;
  float low[lora_rows * LoraTerm::max_rank];
  float added[lora_rows * columns];
  const PackedMatrix down{
      .data = term.down.data(), .format = Format::f32, .rows = term.rank, .columns = matrix.columns};
  const PackedMatrix up{.data = term.up.data(), .format = Format::f32, .rows = matrix.rows, .columns = term.rank};
  const std::size_t together = x.stride == matrix.columns ? rows : 1;
  for (std::size_t row = 0; row < rows; row += together) {
    multiply_strip(kernels, down, Operand::ready(x.data + row * x.stride), {0, 0, term.rank, 0, together},
                   low + row * term.rank, term.rank);
  }
  for (std::size_t first = 0; first < matrix.rows; first += columns) {
    const std::size_t count = std::min(columns, matrix.rows - first);
    multiply_strip(kernels, up, Operand::ready(low), {0, first, count, 0, rows}, added, columns);
    for (std::size_t row = 0; row < rows; ++row) {
      float* sum = y.data + row * y.stride + first;
      kernels.add_scaled(sum, added + row * columns, 1.0F, sum, count);
    }
  }
}

/// `y` holds the matrix's own results for the rows of `x`.
inline void add_loras(const PassState& pass, const MatrixData& matrix, StridedRows<const float> x, StridedRows<float> y,
                      std::size_t rows) {
  if (!pass.has_lora_for(&matrix)) return;
  if (!pass.row_loras.empty() && pass.row_loras.size() != rows) {
    fail<UnsupportedError>("sequences with different LoRAs cannot share a pass in which a layer multiplies ", rows,
                           " rows in the place of its ", pass.row_loras.size(), "; Pass::subset tells whose they are");
  }
  pass.work.run(divide_up(rows, lora_rows), [&](std::size_t task, std::size_t /*worker*/) {
    const std::size_t end = std::min(rows, (task + 1) * lora_rows);
    for (std::size_t first = task * lora_rows, next = first; first < end; first = next) {
      while (next < end && (pass.row_loras.empty() || pass.row_loras[next] == pass.row_loras[first])) ++next;
      if (const LoraTerm* term = pass.term_for(first, matrix)) {
        add_lora_term(*pass.work.kernels, *term, matrix, {x.data + first * x.stride, x.stride},
                      {y.data + first * y.stride, y.stride}, next - first);
      }
    }
  });
}

}  // namespace gatefold::detail
