// The bookkeeping of a MoE layer, which is the same for all routers and experts: group by expert, then combine.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

#include "../core/finite.hpp"
#include "../core/inline.hpp"
#include "../module/expert_bank.hpp"
#include "routing.hpp"

namespace gatefold {

/// Writes each group's unweighted results, as `ExpertBank::run` does.
using RunExperts = FunctionRef<void(std::span<const ExpertGroup> groups, RowSpan<float> results, Pass pass)>;

/// y = Σ weight · expert(x), summed in the order of the routes' columns. It shows the routes to the observer, groups
/// the rows by expert, and calls `run` once. Throws `InputError` for a route to an expert that is out of range, masked
/// or chosen twice.
void mix_experts(const Routing& routing, RunExperts run, RowSpan<float> y, Pass pass);

/// Declares the scratch of a `Routing` and of `mix_experts`, for a router of those sizes and results of that width.
inline void plan_mix_experts(Plan& plan, const Sizes& router, std::size_t width) {
  const std::size_t uses = plan.rows() * plan.top_k(router.top_k);  // a use is one row's visit to one expert
  for (int list = 0; list < 4; ++list) plan.take<std::uint32_t>(uses);
  plan.take<std::uint32_t>(router.experts);
  plan.take<ExpertGroup>(router.experts);
  plan.take<float>(uses * width);
}

#ifndef GATEFOLD_COMPILED_CORE

namespace detail {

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

}  // namespace detail

GATEFOLD_INLINE void mix_experts(const Routing& routing, RunExperts run, RowSpan<float> y, Pass pass) {
  Observer* observer = pass.observer();
  if (observer != nullptr) observer->on_routes(pass.layer(), routing);
  const std::size_t experts = routing.expert_count;
  detail::check_routes(routing, experts, pass.layer());
  detail::check_rows_are("a MoE layer's output", y, routing.experts.shape()[0], y.width);

  const std::size_t k = routing.experts.shape()[1];
  const std::span chosen(routing.experts.data(), routing.experts.size());
  const float* weights = routing.weights.data();
  const std::span<std::uint32_t> next = pass.take<std::uint32_t>(experts);
  const std::span<std::uint32_t> rows = pass.take<std::uint32_t>(chosen.size());
  const std::span<std::uint32_t> places = pass.take<std::uint32_t>(chosen.size());
  const std::span<ExpertGroup> groups = pass.take<ExpertGroup>(experts);
  const RowSpan<float> results(pass.take<float>(chosen.size() * y.width).data(), chosen.size(), y.width);

  std::ranges::fill(next, 0U);
  for (std::size_t use = 0; use < chosen.size(); ++use) next[chosen[use]] += detail::is_zero(weights[use]) ? 0 : 1;
  std::size_t used = 0;
  for (std::uint32_t expert = 0, first = 0; expert < experts; ++expert) {
    const std::uint32_t count = std::exchange(next[expert], first);
    if (count > 0) groups[used++] = {.expert = expert, .rows = rows.subspan(first, count), .first = first};
    first += count;
  }
  for (std::size_t use = 0; use < chosen.size(); ++use) {
    if (detail::is_zero(weights[use])) continue;
    places[use] = next[chosen[use]]++;
    rows[places[use]] = static_cast<std::uint32_t>(use / k);
  }

  run(groups.first(used), results, pass);
  for (std::size_t use = 0; observer != nullptr && use < chosen.size(); ++use) {
    if (!detail::is_zero(weights[use]))
      observer->on_expert_output(pass.layer(), {use / k, chosen[use], weights[use], results[places[use]]});
  }

  const auto add = detail::state_of(pass).work.kernels->add_scaled;
  pass.for_each_row(y.rows, k * y.width, [&](std::size_t row) {
    float* sum = y[row].data();
    const float* so_far = nullptr;
    for (std::size_t use = row * k; use < (row + 1) * k; ++use) {
      if (!detail::is_zero(weights[use]))
        add(std::exchange(so_far, sum), results[places[use]].data(), weights[use], sum, y.width);
    }
    if (so_far == nullptr) std::fill_n(sum, y.width, 0.0F);
  });
}

#endif

}  // namespace gatefold
