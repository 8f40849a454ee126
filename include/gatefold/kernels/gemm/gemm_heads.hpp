// Matrix products in which each head of a row has a matrix of its own.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../../core/inline.hpp"
#include "gemm.hpp"

namespace gatefold::detail {

/// Rows of heads, of which a product reads or writes the first channels.
template <class T>
struct HeadRows {
  T* data;
  std::size_t head_stride;
};

/// Few, so that the inputs of a strip stay in the L2 cache.
inline constexpr std::size_t head_strip_tokens = 48;

inline std::size_t multiply_heads_scratch(std::size_t columns, std::size_t workers) {
  return workers * arena_bytes<std::byte>(head_strip_tokens * any_input_bytes(columns));
}

/// `matrix_of(head)` all have one size.
void multiply_heads(Workspace work, FunctionRef<PackedMatrix(std::size_t)> matrix_of, std::size_t heads,
                    std::size_t tokens, HeadRows<const float> in, HeadRows<float> out);

#ifndef GATEFOLD_COMPILED_CORE
GATEFOLD_INLINE void multiply_heads(Workspace work, FunctionRef<PackedMatrix(std::size_t)> matrix_of, std::size_t heads,
                                    std::size_t tokens, HeadRows<const float> in, HeadRows<float> out) {
  const std::size_t room = multiply_heads_scratch(matrix_of(0).columns, 1);
  auto* scratch = work.arena.take<std::byte>(work.workers * room);
  work.run(heads, [&](std::size_t head, std::size_t worker) {
    const PackedMatrix matrix = matrix_of(head);
    const Kernels& kernels = *matrix.kernels(work.kernels);
    const InputForm form = input_form(kernels, matrix);
    std::byte* inputs = scratch + worker * room;
    for (std::size_t first = 0; first < tokens; first += head_strip_tokens) {
      const Strip strip{.product = 0,
                        .first_row = 0,
                        .rows = matrix.rows,
                        .first_token = 0,
                        .tokens = std::min(head_strip_tokens, tokens - first)};
      for (std::size_t token = 0; token < strip.tokens; ++token) {
        write_input(kernels, form, in.data + ((first + token) * heads + head) * in.head_stride, matrix.columns,
                    inputs + token * input_bytes(form, matrix.columns));
      }
      multiply_strip(kernels, matrix, Operand::ready(inputs), strip,
                     out.data + (first * heads + head) * out.head_stride, heads * out.head_stride);
    }
  });
}
#endif

}  // namespace gatefold::detail
