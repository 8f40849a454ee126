// Two ways to run a part: for only the rows that the caller reads, and as a numbered layer of a stack.
#pragma once

#include <algorithm>
#include <cstddef>

#include "layer.hpp"

namespace gatefold {

/// Runs a layer, and writes only the rows of `Pass::wanted`: as many as `out` has. If the layer's traits allow it, the
/// others are not computed, which saves most of the last layer in a prefill. An observer still sees every row.
template <Layer L>
void forward_wanted(const L& layer, Input<L::input_width> in, Output<L::output_width> out, Pass pass) {
  const std::size_t rows = in.shape()[0];
  const std::size_t count = out.shape()[0];
  const bool observed = pass.observer() != nullptr;
  if constexpr (runs_in_steps<L>) {
    if (count == rows && steps_pay<L>(rows, pass)) return forward_by_steps(layer, in, out, pass);
  }
  const detail::PartScope scope(layer, pass.observer());
  if (count == rows || (traits_of<L>.wanted_rows && !observed)) return layer.forward(in, out, pass);
  if (traits_of<L>.row_wise && !observed) {
    if (count == 0) return;
    const auto wanted = pass.wanted(in, count);
    return layer.forward(wanted, out, pass.wanted_subset(count, rows));
  }
  auto all = pass.take_rows<L::output_width>(rows, out.shape()[1]);
  layer.forward(in, all, pass);
  detail::state_of(pass).copy_wanted(all, out);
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
  detail::PassState& state = detail::state_of(pass);
  if (state.inside_layer) return forward_wanted(part, in, out, pass);
  state.layer += index;
  state.inside_layer = !traits_of<L>.stack;
  if (state.work.heartbeat != nullptr) state.work.heartbeat->layer = state.layer;
  if (!state.inside_layer || state.observer == nullptr) return forward_wanted(part, in, out, pass);
  if (state.layer < state.entry_layer) return;
  auto copy = pass.take_rows<L::input_width>(in.shape()[0], in.shape()[1]);
  if (state.layer != state.entry_layer) std::copy_n(in.data(), in.size(), copy.data());
  state.observer->on_input(state.layer, copy);
  forward_wanted(part, copy, out, pass);
}

}  // namespace gatefold
