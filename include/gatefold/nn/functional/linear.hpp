// Products with weight matrices in any format, for a layer's `forward`. They run on all threads and allocate nothing:
// a session has scratch for each `Matrix` that a `visit` shows. Each throws `MismatchError` if shapes disagree.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <utility>

#include "../../core/inline.hpp"
#include "../../kernels/gemm/gemm_heads.hpp"
#include "../../module/adapter.hpp"
#include "../../module/input_limits.hpp"
#include "../../module/matrix.hpp"
#include "../../module/pass.hpp"
#include "../../module/plan.hpp"
#include "lora.hpp"

namespace gatefold {

/// A linear map, and where its results go.
struct LinearOutput {
  LinearRef map;       ///< W and b
  RowSpan<float> out;  ///< a row for each of x
};

/// out = W x + b for several maps of the same x. One step for all is faster than a step for each.
void linear(RowSpan<const float> x, std::initializer_list<LinearOutput> outputs, const Pass& pass);

/// out = W x + b.
inline void linear(RowSpan<const float> x, const LinearRef& map, RowSpan<float> out, const Pass& pass) {
  linear(x, {{map, out}}, pass);
}

/// Each row of `x` and of `out` holds `heads` heads, and each head has a map of its own. It reads and writes the first
/// channels of a head, as many as the map has. Throws `UnsupportedError` for a map with an adapter.
void linear_per_head(RowSpan<const float> x, std::size_t heads, FunctionRef<LinearRef(std::size_t)> map_of,
                     RowSpan<float> out, const Pass& pass);

/// Declares the scratch of `linear_per_head`, for maps of at most so many inputs.
inline void plan_linear_per_head(Plan& plan, std::size_t inputs) {
  plan.take<std::byte>(detail::multiply_heads_scratch(inputs, plan.threads()));
}

/// out = W[token]. Throws `InputError` for a token that is out of range.
void look_up_rows(std::span<const Token> tokens, const LinearRef& table, RowSpan<float> out, const Pass& pass);

#ifndef GATEFOLD_COMPILED_CORE

GATEFOLD_INLINE void linear(RowSpan<const float> x, std::initializer_list<LinearOutput> outputs, const Pass& pass) {
  detail::Projection projections[detail::max_projections];
  std::size_t count = 0;
  for (const auto& [map, out] : outputs) {
    detail::check_rows_are("a linear layer's input", x, checked_rows(x, out), map.inputs());
    detail::check_rows_are("a linear layer's output", out, x.rows, map.outputs());
    projections[count++] = {map.packed(), out.data};
    if (count == detail::max_projections || &map == &(outputs.end() - 1)->map)
      detail::multiply_all(detail::state_of(pass).work, x.data, x.rows, {projections, std::exchange(count, 0)});
  }
  for (const auto& [map, out] : outputs) {
    detail::add_loras(detail::state_of(pass), *map.matrix, {x.data, x.width}, {out.data, out.width}, x.rows);
    if (map.adapter != nullptr) map.adapter->add({x.data, {x.rows, x.width}}, {out.data, {out.rows, out.width}}, pass);
  }
}

GATEFOLD_INLINE void linear_per_head(RowSpan<const float> x, std::size_t heads,
                                     FunctionRef<LinearRef(std::size_t)> map_of, RowSpan<float> out, const Pass& pass) {
  for (std::size_t head = 0; head < heads; ++head) {
    const LinearRef map = map_of(head);
    if (map.adapter != nullptr) fail<UnsupportedError>("the matrix of a single head cannot have an adapter");
    if (x.width % heads != 0 || out.width % heads != 0 || map.inputs() != map_of(0).inputs() ||
        map.inputs() > x.width / heads || map.outputs() > out.width / heads) {
      fail<MismatchError>("a matrix of ", map.outputs(), " by ", map.inputs(), " does not fit ", heads,
                          " heads in rows of ", x.width, " and ", out.width);
    }
  }
  if (heads == 0) return;
  detail::multiply_heads(detail::state_of(pass).work, [&](std::size_t head) { return map_of(head).packed(); }, heads,
                         checked_rows(x, out), {x.data, x.width / heads}, {out.data, out.width / heads});
  for (std::size_t head = 0; head < heads && detail::state_of(pass).lora != nullptr; ++head) {
    detail::add_loras(detail::state_of(pass), *map_of(head).matrix, {x.data + head * (x.width / heads), x.width},
                      {out.data + head * (out.width / heads), out.width}, x.rows);
  }
}

GATEFOLD_INLINE void look_up_rows(std::span<const Token> tokens, const LinearRef& table, RowSpan<float> out,
                                  const Pass& pass) {
  detail::check_tokens(tokens, table.outputs());
  detail::check_rows_are("an embedding's output", out, tokens.size(), table.inputs());
  const detail::PackedMatrix packed = table.packed();
  pass.for_each_row(out.rows, out.width, [&](std::size_t row) {
    detail::unpack_row(packed, static_cast<std::size_t>(tokens[row]), out[row].data());
  });
}

#endif

}  // namespace gatefold
