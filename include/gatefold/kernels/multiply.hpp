// Matrix products on all threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "packing.hpp"
#include "strips.hpp"
#include "workspace.hpp"

namespace gatefold::detail {

/// Rows that matrices are applied to, in the forms that their formats need.
struct Operand {
  const float* floats;
  const Q8Inputs* quantized;
  const std::uint32_t* picks = nullptr;  ///< which row each token is; null for one after the other
};

inline std::size_t quantized_bytes(std::size_t tokens, std::size_t columns) {
  return arena_bytes<Q8Inputs>(tokens * divide_up(columns, q8_block));
}

inline const Q8Inputs* quantize_rows(Workspace& work, const float* rows, std::size_t tokens, std::size_t columns) {
  const std::size_t blocks = divide_up(columns, q8_block);
  auto* out = work.arena.take<Q8Inputs>(tokens * blocks);
  work.for_rows(tokens, columns,
                [&](std::size_t row) { work.kernels->quantize(rows + row * columns, columns, out + row * blocks); });
  return out;
}

/// One strip of `matrix · operand + bias`. `out` is the place of the strip's first result.
inline void multiply_strip(const Kernels& kernels, const PackedMatrix& matrix, const Operand& operand,
                           const Strip& strip, float* out, std::size_t out_stride, const std::byte* next = nullptr) {
  const std::size_t stride = input_bytes(matrix.format, matrix.columns);
  const auto* inputs = matrix.format == Format::q8 ? reinterpret_cast<const std::byte*>(operand.quantized)
                                                   : reinterpret_cast<const std::byte*>(operand.floats);
  const bool picked = operand.picks != nullptr;
  kernels.product[static_cast<std::size_t>(matrix.format)]({
      .panels = matrix.panel_of(strip.first_row),
      .panel_stride = panel_bytes(matrix.format, matrix.columns),
      .rows = strip.rows,
      .columns = matrix.columns,
      .inputs = picked ? inputs : inputs + strip.first_token * stride,
      .input_stride = stride,
      .picks = picked ? operand.picks + strip.first_token : nullptr,
      .tokens = strip.tokens,
      .out = out,
      .out_stride = out_stride,
      .next = next,
      .accumulate = false,
  });
  for (std::size_t token = 0; matrix.bias != nullptr && token < strip.tokens; ++token, out += out_stride) {
    kernels.add_scaled(out, matrix.bias + strip.first_row, 1.0F, out, strip.rows);
  }
}

/// A matrix, and where its results go: a row of `matrix.rows` values for each token.
struct Projection {
  PackedMatrix matrix;
  float* out;
};

inline std::size_t multiply_scratch(std::size_t tokens, std::size_t columns, std::size_t projections = 1) {
  return quantized_bytes(tokens, columns) + arena_bytes<Cut>(projections);
}

/// Applies matrices to the same rows, in one step.
template <class = void>
void multiply_all(Workspace work, const float* in, std::size_t tokens, std::span<const Projection> projections);

#ifndef GATEFOLD_COMPILED_CORE
template <class>
void multiply_all(Workspace work, const float* in, std::size_t tokens, std::span<const Projection> projections) {
  const std::size_t columns = projections.front().matrix.columns;
  bool quantize = false;
  for (const Projection& projection : projections) quantize |= projection.matrix.format == Format::q8;
  const Operand operand{in, quantize ? quantize_rows(work, in, tokens, columns) : nullptr};
  for_strips(
      work, projections.size(),
      [&](std::size_t product) {
        const PackedMatrix& matrix = projections[product].matrix;
        return ProductSize{matrix.rows, columns, tokens, matrix.format};
      },
      [&](const Strip& strip, std::size_t) {
        const auto& [matrix, out] = projections[strip.product];
        multiply_strip(*work.kernels, matrix, operand, strip, out + strip.first_token * matrix.rows + strip.first_row,
                       matrix.rows);
      });
}
#endif

inline void multiply(const Workspace& work, const float* in, std::size_t tokens, const Projection& projection) {
  multiply_all(work, in, tokens, {&projection, 1});
}

}  // namespace gatefold::detail
