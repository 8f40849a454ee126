// The bookkeeping of a MoE layer, which is the same for all routers and experts: group by expert, then combine.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "../core/finite.hpp"
#include "../layers/pass.hpp"
#include "bank.hpp"
#include "router.hpp"

namespace gatefold::detail {

/// A use is one token's visit to one expert.
inline void plan_dispatch(Plan& plan, std::size_t uses, std::size_t experts, std::size_t width) {
  plan.take<std::uint32_t>(uses);
  plan.take<float>(uses);
  plan.take<std::uint32_t>(experts);
  plan.take<std::uint32_t>(uses);
  plan.take<std::uint32_t>(uses);
  plan.take<ExpertGroup>(experts);
  plan.take<float>(uses * width);
}

/// Routes for the router to fill. One that it leaves alone is refused later.
template <class = void>
Routing blank_routing(Pass& pass, std::size_t rows, std::size_t own_top_k, std::size_t expert_count);

/// out = Σ weight · expert(in), summed in the order of the routes' columns.
template <class = void>
void mix_experts(const Routing& routing, const ExpertBank& bank, View<const float, dynamic, dynamic> in,
                 View<float, dynamic, dynamic> out, Pass pass);

#ifndef GATEFOLD_COMPILED_CORE
template <class>
Routing blank_routing(Pass& pass, std::size_t rows, std::size_t own_top_k, std::size_t expert_count) {
  const PassState& state = pass.state();
  const std::size_t k = state.top_k.value_or(own_top_k);
  const std::span<std::uint32_t> experts = pass.take<std::uint32_t>(rows * k);
  const std::span<float> weights = pass.take<float>(rows * k);
  std::fill(experts.begin(), experts.end(), std::numeric_limits<std::uint32_t>::max());
  std::fill(weights.begin(), weights.end(), 0.0F);
  return {
      {.experts = {experts.data(), {rows, k}}, .weights = {weights.data(), {rows, k}}, .expert_count = expert_count},
      state};
}

/// Routes come from the user's code too, so none is trusted.
inline void check_routes(const Routing& routing, std::size_t experts, std::size_t layer) {
  const auto [rows, k] = routing.experts.shape();
  for (std::size_t row = 0; row < rows; ++row) {
    const std::uint32_t* first = routing.experts.data() + row * k;
    for (const std::uint32_t* expert = first; expert < first + k; ++expert) {
      const auto refuse = [&](const auto&... why) {
        fail<InputError>("layer ", layer, " routes row ", row, " to expert ", *expert, why...);
      };
      if (*expert == std::numeric_limits<std::uint32_t>::max())
        fail<InputError>("layer ", layer, " leaves a route of row ", row, " blank; a router must fill all ", k,
                         " columns");
      if (*expert >= experts) refuse(", but has only ", experts);
      if (routing.is_masked(*expert)) refuse(", which is masked");
      if (std::find(first, expert, *expert) != expert) refuse(" twice");
    }
  }
}

template <class>
void mix_experts(const Routing& routing, const ExpertBank& bank, View<const float, dynamic, dynamic> in,
                 View<float, dynamic, dynamic> out, Pass pass) {
  const PassState& state = pass.state();
  if (state.observer != nullptr) state.observer->on_routes(state.layer, routing);
  const std::size_t experts = routing.expert_count;
  check_routes(routing, experts, state.layer);

  const std::size_t k = routing.experts.shape()[1];
  const std::size_t width = out.shape()[1];
  const std::span chosen(routing.experts.data(), routing.experts.size());
  const std::span<std::uint32_t> next = pass.take<std::uint32_t>(experts);
  const std::span<std::uint32_t> rows = pass.take<std::uint32_t>(chosen.size());
  const std::span<std::uint32_t> places = pass.take<std::uint32_t>(chosen.size());
  const std::span<ExpertGroup> groups = pass.take<ExpertGroup>(experts);
  float* results = pass.take<float>(chosen.size() * width).data();

  std::fill(next.begin(), next.end(), 0U);
  const float* weights = routing.weights.data();
  for (std::size_t use = 0; use < chosen.size(); ++use) next[chosen[use]] += is_zero(weights[use]) ? 0 : 1;
  std::size_t used = 0;
  for (std::uint32_t expert = 0, first = 0; expert < experts; ++expert) {
    const std::uint32_t count = std::exchange(next[expert], first);
    if (count > 0) groups[used++] = {.expert = expert, .rows = rows.subspan(first, count), .first = first};
    first += count;
  }
  for (std::size_t use = 0; use < chosen.size(); ++use) {
    if (is_zero(weights[use])) continue;
    places[use] = next[chosen[use]]++;
    rows[places[use]] = static_cast<std::uint32_t>(use / k);
  }

  bank.run(in, groups.first(used), {results, {chosen.size(), width}}, pass);
  for (std::size_t use = 0; state.observer != nullptr && use < chosen.size(); ++use) {
    if (is_zero(weights[use])) continue;
    state.observer->on_expert_output(state.layer,
                                     {use / k, chosen[use], weights[use], {results + places[use] * width, width}});
  }

  state.work.for_rows(out.shape()[0], k * width, [&](std::size_t row) {
    float* sum = out.data() + row * width;
    const float* so_far = nullptr;
    for (std::size_t use = row * k; use < (row + 1) * k; ++use) {
      if (is_zero(weights[use])) continue;
      state.work.kernels->add_scaled(std::exchange(so_far, sum), results + places[use] * width, weights[use], sum,
                                     width);
    }
    if (so_far == nullptr) std::fill_n(sum, width, 0.0F);
  });
}
#endif

}  // namespace gatefold::detail
