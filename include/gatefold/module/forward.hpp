// Two ways to run a part: for only the rows that the caller reads, and as a numbered layer of a stack.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../core/inline.hpp"
#include "layer.hpp"

namespace gatefold {
namespace detail {

// Each type of layer compiles the two templates below anew, so these hold what needs no type.

/// For a caller that reads fewer rows than it gives. It changes the arguments to those that the layer runs with, and
/// returns false if the layer need not run.
bool choose_rows(bool skips_unwanted, bool row_wise, RowSpan<const float>& in, RowSpan<float>& out, Pass& pass);

/// Sets the pass's layer, and may replace `in` by the observer's copy. Returns false if the part need not run.
bool enter_part_of_stack(std::size_t index, bool is_stack, RowSpan<const float>& in, Pass& pass);

#ifndef GATEFOLD_COMPILED_CORE

[[gnu::noinline]] GATEFOLD_INLINE bool choose_rows(bool skips_unwanted, bool row_wise, RowSpan<const float>& in,
                                                   RowSpan<float>& out, Pass& pass) {
  const bool observed = pass.observer() != nullptr;
  if (skips_unwanted && !observed) return true;
  if (!row_wise || observed) {
    out = pass.take_rows<dynamic>(in.rows, out.width);
    return true;
  }
  if (out.rows == 0) return false;
  const std::size_t given = in.rows;
  in = pass.wanted(Input<dynamic>(in.data, {given, in.width}), out.rows);
  pass = pass.wanted_subset(out.rows, given);
  return true;
}

[[gnu::noinline]] GATEFOLD_INLINE bool enter_part_of_stack(std::size_t index, bool is_stack, RowSpan<const float>& in,
                                                           Pass& pass) {
  PassState& state = state_of(pass);
  if (state.inside_layer) return true;
  state.layer += index;
  state.inside_layer = !is_stack;
  if (state.work.heartbeat != nullptr) state.work.heartbeat->layer = state.layer;
  if (is_stack || state.observer == nullptr) return true;
  if (state.layer < state.entry_layer) {
    state.observer = nullptr;
    return state.shares_caches;
  }
  auto copy = pass.take_rows<dynamic>(in.rows, in.width);
  if (state.layer != state.entry_layer) std::copy_n(in.data, copy.size(), copy.data());
  state.observer->on_input(state.layer, copy);
  in = copy;
  return true;
}

#endif

}  // namespace detail

/// Runs a layer, and writes only the rows of `Pass::wanted`: as many as `out` has. If the layer's traits allow it, the
/// others are not computed, which saves most of the last layer in a prefill. An observer still sees every row.
template <Layer L>
void forward_wanted(const L& layer, Input<L::input_width> in, Output<L::output_width> out, Pass pass) {
  RowSpan<const float> x = in;
  RowSpan<float> y = out;
  const std::size_t count = y.rows;
  if constexpr (runs_in_steps<L>) {
    if (count == x.rows && steps_pay<L>(count, pass)) return forward_by_steps(layer, in, out, pass);
  }
  const detail::PartScope scope(layer, pass.observer());
  if (count != x.rows && !detail::choose_rows(traits_of<L>.wanted_rows, traits_of<L>.row_wise, x, y, pass)) return;
  Input<L::input_width> rows(x.data, {x.rows, x.width});
  Output<L::output_width> results(y.data, {y.rows, y.width});
  layer.forward(rows, results, pass);
  if (y.rows != count) detail::state_of(pass).copy_wanted(y, out);
}

/// The layers that a part of a stack counts as: its `depth` if it is a stack itself, and otherwise 1.
template <class L>
constexpr std::size_t depth_of(const L& part) {
  return traits_of<L>.stack ? sizes_of(part).depth : 1;
}

/// The same, from its type alone.
template <class L>
constexpr std::size_t depth_of() {
  return traits_of<L>.stack ? declared_sizes<L>.depth : 1;
}

/// Like `forward_wanted`, for a part of a stack whose first layer has that index there. It sets `Pass::layer`, and lets
/// the observer read and edit a copy of the layer's input.
template <Layer L>
void forward_in_stack(const L& part, std::size_t index, Input<L::input_width> in, Output<L::output_width> out,
                      Pass pass) {
  RowSpan<const float> x = in;
  if (detail::enter_part_of_stack(index, traits_of<L>.stack, x, pass))
    forward_wanted(part, Input<L::input_width>(x.data, {x.rows, x.width}), out, pass);
}

}  // namespace gatefold
