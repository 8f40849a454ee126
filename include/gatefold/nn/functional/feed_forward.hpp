// Feed-forward networks as one operation, whose hidden values stay in the CPU's cache.
#pragma once

#include <cstddef>
#include <span>

#include "../../core/inline.hpp"
#include "../../kernels/gemm/feed_forward.hpp"
#include "../../module/expert_bank.hpp"
#include "activation.hpp"
#include "linear.hpp"

namespace gatefold {

/// Describes y = down(activation(up x)) or, with a gate, y = down(activation(gate x) · up x). y is as wide as x.
struct FeedForward {
  LinearRef gate{};          ///< left out in a network without one
  LinearRef up;              ///< from the width to the hidden width
  LinearRef down;            ///< and back
  ActivationRef activation;  ///< between them

  /// Whether any of its maps has an adapter. The steps then run one by one.
  [[nodiscard]] bool has_adapter() const {
    return gate.adapter != nullptr || up.adapter != nullptr || down.adapter != nullptr;
  }

  /// The same, where a `Lora` of any row of the pass counts too.
  [[nodiscard]] bool has_adapter(const Pass& pass) const {
    const detail::PassState& state = detail::state_of(pass);
    return has_adapter() || state.has_lora_for(gate.matrix) || state.has_lora_for(up.matrix) ||
           state.has_lora_for(down.matrix);
  }
};

/// Runs a network on all threads. Throws `MismatchError` if shapes disagree.
void feed_forward(RowSpan<const float> x, const FeedForward& network, RowSpan<float> out, Pass pass);

/// Runs the network of each group's expert on that group's rows, all in one step. The networks have the same sizes, and
/// no adapters in this pass.
void feed_forward(RowSpan<const float> x, std::span<const ExpertGroup> groups,
                  FunctionRef<FeedForward(std::size_t expert)> network_of, RowSpan<float> out, Pass pass);

/// Declares the scratch of `feed_forward`: for one network, or for `experts` like it, of which a row uses `top_k`.
void plan_feed_forward(Plan& plan, const FeedForward& network, std::size_t experts = 1, std::size_t top_k = 1);

#ifndef GATEFOLD_COMPILED_CORE

namespace detail {

inline Network checked_network(const FeedForward& network, std::size_t width, std::size_t hidden, const Pass& pass) {
  const bool gated = network.gate.matrix != nullptr;
  const auto fits = [](const LinearRef& map, std::size_t in, std::size_t out) {
    return map.inputs() == in && map.outputs() == out;
  };
  if (!fits(network.up, width, hidden) || !fits(network.down, hidden, width) ||
      (gated && !fits(network.gate, width, hidden))) {
    fail<MismatchError>("a feed-forward network's matrices must go from the width ", width, " to ", hidden,
                        " and back");
  }
  if (network.has_adapter(pass)) fail<UnsupportedError>("networks with adapters cannot run in one step");
  return {gated ? network.gate.packed() : PackedMatrix(), network.up.packed(), network.down.packed(),
          network.activation.kernel(gated)};
}

}  // namespace detail

GATEFOLD_INLINE void feed_forward(RowSpan<const float> x, const FeedForward& network, RowSpan<float> out, Pass pass) {
  const std::size_t hidden = network.up.outputs();
  detail::check_rows_are("a feed-forward network's output", out, checked_rows(x, out), x.width);
  if (!network.has_adapter(pass)) {
    const detail::NetworkJob job{detail::checked_network(network, x.width, hidden, pass), nullptr, 0, x.rows};
    return detail::run_networks(detail::state_of(pass).work, x.data, x.rows, {&job, 1}, out.data);
  }
  const RowSpan<float> values(pass.take<float>(x.rows * hidden).data(), x.rows, hidden);
  const RowSpan<float> gates(pass.take<float>(x.rows * hidden).data(), network.gate.matrix ? x.rows : 0, hidden);
  if (network.gate.matrix != nullptr) linear(x, network.gate, gates, pass);
  linear(x, network.up, values, pass);
  activate(network.activation, values, pass, gates);
  linear(values, network.down, out, pass);
}

GATEFOLD_INLINE void feed_forward(RowSpan<const float> x, std::span<const ExpertGroup> groups,
                                  FunctionRef<FeedForward(std::size_t expert)> network_of, RowSpan<float> out,
                                  Pass pass) {
  detail::check_rows_are("the experts' output", out, out.rows, x.width);
  const std::span<detail::NetworkJob> jobs = pass.take<detail::NetworkJob>(groups.size());
  for (std::size_t at = 0, hidden = 0; const auto& [expert, rows, first] : groups) {
    const FeedForward network = network_of(expert);
    if (at == 0) hidden = network.up.outputs();
    if (rows.empty() || rows.back() >= x.rows || first + rows.size() > out.rows ||
        (at > 0 && first < jobs[at - 1].first))
      fail<InputError>("the group of expert ", expert, " does not fit the rows, or is out of order");
    jobs[at++] = {detail::checked_network(network, x.width, hidden, pass), rows.data(), first, rows.size(),
                  detail::state_of(pass).work.node_of_expert(expert)};
  }
  detail::run_networks(detail::state_of(pass).work, x.data, x.rows, jobs, out.data);
}

GATEFOLD_INLINE void plan_feed_forward(Plan& plan, const FeedForward& network, std::size_t experts, std::size_t top_k) {
  const std::size_t hidden = network.up.outputs();
  plan.take<detail::NetworkJob>(experts);
  plan.take<std::byte>(detail::feed_forward_scratch(plan.rows(), plan.rows() * top_k, experts, network.up.inputs(),
                                                    hidden, plan.threads()));
  if (network.has_adapter() || plan.has_loras()) plan.take_rows(2 * detail::round_up(hidden, 16));
}

#endif

}  // namespace gatefold
