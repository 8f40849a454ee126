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
  const InputBlock* quantized[2] = {};   ///< plain and rotated
  const std::uint32_t* picks = nullptr;  ///< which row each token is; null for one after the other

  /// Adds the form for a matrix, unless it is there.
  void prepare(Workspace& work, std::size_t tokens, const PackedMatrix& matrix) {
    if (!is_quantized(matrix.format)) return;
    const bool rotated = coding_of(matrix.format).rotated;
    if (quantized[rotated ? 1 : 0] != nullptr) return;
    const std::size_t blocks = divide_up(matrix.columns, block_columns);
    auto* out = work.arena.take<InputBlock>(tokens * blocks);
    work.for_rows(tokens, matrix.columns, [&](std::size_t row) {
      work.kernels->quantize(floats + row * matrix.columns, matrix.columns, rotated, out + row * blocks);
    });
    quantized[rotated ? 1 : 0] = out;
  }
};

/// One strip of `matrix · operand + bias`. `out` is the place of the strip's first result.
inline void multiply_strip(const Kernels& kernels, const PackedMatrix& matrix, const Operand& operand,
                           const Strip& strip, float* out, std::size_t out_stride, const std::byte* next = nullptr) {
  const std::size_t stride = input_bytes(matrix.format, matrix.columns);
  const Coding* coding = is_quantized(matrix.format) ? &coding_of(matrix.format) : nullptr;
  const auto* inputs = reinterpret_cast<const std::byte*>(operand.floats);
  if (coding != nullptr) inputs = reinterpret_cast<const std::byte*>(operand.quantized[coding->rotated ? 1 : 0]);
  const bool picked = operand.picks != nullptr;
  kernels.product[static_cast<std::size_t>(std::min(matrix.format, Format::q8))]({
      .panels = matrix.panel_of(strip.first_row),
      .panel_stride = panel_bytes(matrix.format, matrix.columns),
      .coding = coding,
      .rows = strip.rows,
      .columns = matrix.columns,
      .inputs = picked ? inputs : inputs + strip.first_token * stride,
      .input_stride = stride,
      .picks = picked ? operand.picks + strip.first_token : nullptr,
      .tokens = strip.tokens,
      .out = out,
      .out_stride = out_stride,
      .next = next,
      .lead = 0,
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
  return 2 * arena_bytes<InputBlock>(tokens * divide_up(columns, block_columns)) + arena_bytes<Cut>(projections);
}

/// Applies matrices to the same rows, in one step.
template <class = void>
void multiply_all(Workspace work, const float* in, std::size_t tokens, std::span<const Projection> projections);

#ifndef GATEFOLD_COMPILED_CORE
template <class>
void multiply_all(Workspace work, const float* in, std::size_t tokens, std::span<const Projection> projections) {
  const std::size_t columns = projections.front().matrix.columns;
  Operand operand{in};
  for (const Projection& projection : projections) operand.prepare(work, tokens, projection.matrix);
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
