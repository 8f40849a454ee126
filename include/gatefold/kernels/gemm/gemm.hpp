// Matrix products on all threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../../core/inline.hpp"
#include "../workspace.hpp"
#include "packing.hpp"
#include "strips.hpp"

namespace gatefold::detail {

inline InputForm input_form(const Kernels& kernels, const PackedMatrix& matrix) {
  if (has_spans(matrix.format)) return InputForm::spans;
  if (is_quantized(matrix.format)) return coding_of(matrix.format).rotated ? InputForm::rotated : InputForm::quantized;
  const bool rounds = matrix.format == Format::bf16 && kernels.bf16_product != nullptr && !matrix.precise;
  return rounds ? InputForm::bf16 : InputForm::floats;
}

inline void write_input(const Kernels& kernels, InputForm form, const float* row, std::size_t size, std::byte* out) {
  if (form == InputForm::floats) {
    std::ranges::copy(std::as_bytes(std::span(row, size)), out);
  } else if (form == InputForm::bf16) {
    kernels.round_to_bf16(row, size, reinterpret_cast<Bf16*>(out));
  } else if (form == InputForm::spans) {
    kernels.quantize_spans(row, size, reinterpret_cast<InputSpan*>(out));
  } else {
    kernels.quantize(row, size, form == InputForm::rotated, reinterpret_cast<InputBlock*>(out));
  }
}

/// Rows that matrices are applied to, in the forms that those need.
struct Operand {
  const void* forms[5] = {};                   ///< by `InputForm`
  const std::uint32_t* row_indices = nullptr;  ///< which row each token is; null for one after the other

  /// Rows that are in the form of the only matrix that will meet them.
  static Operand ready(const void* rows) { return {{rows, rows, rows, rows, rows}}; }

  /// Adds the form for a matrix, unless it is there, and gives `work` the kernels for its format.
  void prepare(Workspace& work, std::size_t tokens, const PackedMatrix& matrix) {
    work.kernels = matrix.kernels(work.kernels);
    const InputForm form = input_form(*work.kernels, matrix);
    if (forms[static_cast<std::size_t>(form)] != nullptr) return;
    const std::size_t stride = input_bytes(form, matrix.columns);
    auto* out = work.arena.take<std::byte>(tokens * stride);
    work.for_rows(tokens, matrix.columns, [&](std::size_t row) {
      const float* floats = static_cast<const float*>(forms[0]) + row * matrix.columns;
      write_input(*work.kernels, form, floats, matrix.columns, out + row * stride);
    });
    forms[static_cast<std::size_t>(form)] = out;
  }
};

inline ProductSize product_size(const Kernels& kernels, const PackedMatrix& matrix, std::size_t tokens) {
  return {matrix.rows, matrix.columns, tokens, input_form(kernels, matrix)};
}

/// One strip of `matrix · operand + bias`. `out` is the place of the strip's first result.
inline void multiply_strip(const Kernels& kernels, const PackedMatrix& matrix, const Operand& operand,
                           const Strip& strip, float* out, std::size_t out_stride, const std::byte* next = nullptr) {
  const InputForm form = input_form(kernels, matrix);
  const std::size_t stride = input_bytes(form, matrix.columns);
  const auto* inputs = static_cast<const std::byte*>(operand.forms[static_cast<std::size_t>(form)]);
  const bool picked = operand.row_indices != nullptr;
  auto product = form == InputForm::bf16 ? kernels.bf16_product : kernels.block_product;
  std::size_t coding = 0;
  if (form == InputForm::floats) {
    product = kernels.product[static_cast<std::size_t>(matrix.format)];
  } else if (form == InputForm::spans) {
    product = kernels.span_product;
    coding = span_coding_index(matrix.format);
  } else if (form != InputForm::bf16) {
    coding = coding_index(matrix.format);
  }
  product({
      .panels = matrix.panel_of(strip.first_row),
      .panel_stride = panel_bytes(matrix.format, matrix.columns),
      .coding = coding,
      .rows = strip.rows,
      .columns = matrix.columns,
      .inputs = picked ? inputs : inputs + strip.first_token * stride,
      .input_stride = stride,
      .row_indices = picked ? operand.row_indices + strip.first_token : nullptr,
      .tokens = strip.tokens,
      .out = out,
      .out_stride = out_stride,
      .next = next,
      .lead = 0,
      .accumulate = false,
      .read_once = strip.read_once,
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

/// The most that `linear` takes in one step.
inline constexpr std::size_t max_projections = 8;

inline std::size_t multiply_scratch(std::size_t tokens, std::size_t columns, std::size_t projections = 1) {
  return arena_bytes<std::byte>(tokens * input_bytes(InputForm::bf16, columns)) +
         2 * arena_bytes<std::byte>(tokens * input_bytes(InputForm::quantized, columns)) +
         arena_bytes<std::byte>(tokens * input_bytes(InputForm::spans, columns)) + arena_bytes<Partition>(projections);
}

/// Applies matrices to the same rows, in one step.
void multiply_all(Workspace work, const float* in, std::size_t tokens, std::span<const Projection> projections);

#ifndef GATEFOLD_COMPILED_CORE
GATEFOLD_INLINE void multiply_all(Workspace work, const float* in, std::size_t tokens,
                                  std::span<const Projection> projections) {
  if (work.watcher != nullptr) {
    const std::byte* matrices[max_projections];
    for (std::size_t at = 0; at < projections.size(); ++at) matrices[at] = projections[at].matrix.data;
    work.watcher->see(work, {matrices, projections.size()}, {in, projections.front().matrix.columns, tokens});
  }
  Operand operand{{in}};
  for (const Projection& projection : projections) operand.prepare(work, tokens, projection.matrix);
  for_strips(
      work, projections.size(),
      [&](std::size_t product) { return product_size(*work.kernels, projections[product].matrix, tokens); },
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
