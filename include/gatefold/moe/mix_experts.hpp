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

namespace detail {

/// Routes are grouped in so many runs of rows, each by one thread. A run must be worth a task, and must have more uses
/// than experts, because one thread adds up the counts of all runs.
inline std::size_t grouping_parts(std::size_t uses, std::size_t experts, std::size_t threads) {
  return std::clamp<std::size_t>(uses / std::max<std::size_t>(512, 4 * experts), 1, threads);
}

/// The room for the counts of one run, which share no cache line with another's.
inline std::size_t counts_stride(std::size_t experts) { return round_up(experts, cache_line / sizeof(std::uint32_t)); }

}  // namespace detail

/// Declares the scratch of a `Routing` and of `mix_experts`, for a router of those sizes and results of that width.
inline void plan_mix_experts(Plan& plan, const Sizes& router, std::size_t width) {
  const std::size_t uses = plan.rows() * plan.top_k(router.top_k);  // a use is one row's visit to one expert
  for (int list = 0; list < 4; ++list) plan.take<std::uint32_t>(uses);
  plan.take<std::uint32_t>(detail::grouping_parts(uses, router.experts, plan.threads()) *
                           detail::counts_stride(router.experts));
  plan.take<ExpertGroup>(router.experts);
  plan.take<float>(uses * width);
}

#ifndef GATEFOLD_COMPILED_CORE

namespace detail {

/// Routes come from the user's code too, so none is trusted.
inline void check_routes(const Routing& routing, std::size_t row, std::size_t layer) {
  const std::size_t k = routing.experts.shape()[1];
  const std::uint32_t* first = routing.experts.data() + row * k;
  for (const std::uint32_t* expert = first; expert < first + k; ++expert) {
    const auto refuse = [&](const auto&... why) {
      fail<InputError>("layer ", layer, " routes row ", row, " to expert ", *expert, why...);
    };
    if (*expert == std::numeric_limits<std::uint32_t>::max())
      fail<InputError>("layer ", layer, " leaves a route of row ", row, " blank; a router must fill all ", k,
                       " columns");
    if (*expert >= routing.expert_count) refuse(", but has only ", routing.expert_count);
    if (routing.is_masked(*expert)) refuse(", which is masked");
    if (std::find(first, expert, *expert) != expert) refuse(" twice");
  }
}

struct Grouping {
  std::span<const ExpertGroup> groups;
  std::span<const std::uint32_t> places;  ///< for each use whose weight is not 0, its row among the experts' results
};

/// Checks the routes, and sorts them by expert and then by row. The result lies in the scratch of the pass.
inline Grouping group_by_expert(const Routing& routing, Pass& pass) {
  const std::size_t row_count = routing.experts.shape()[0];
  const std::size_t k = routing.experts.shape()[1];
  const std::size_t experts = routing.expert_count;
  const std::uint32_t* chosen = routing.experts.data();
  const float* weights = routing.weights.data();
  const std::size_t parts = grouping_parts(row_count * k, experts, pass.threads());
  const std::size_t stride = counts_stride(experts);
  const std::span<std::uint32_t> next = pass.take<std::uint32_t>(parts * stride);  // first counts, and then places
  const std::span<std::uint32_t> rows = pass.take<std::uint32_t>(row_count * k);
  const std::span<std::uint32_t> places = pass.take<std::uint32_t>(row_count * k);
  const std::span<ExpertGroup> groups = pass.take<ExpertGroup>(experts);
  const auto for_rows = [&](const auto& body) {
    const auto run_part = [&](std::size_t part, std::size_t /*worker*/) {
      const std::size_t end = (part + 1) * row_count / parts;
      for (std::size_t row = part * row_count / parts; row < end; ++row) body(row, next.data() + part * stride);
    };
    parts > 1 ? state_of(pass).work.run(parts, run_part) : run_part(0, 0);
  };

  std::ranges::fill(next, 0U);
  for_rows([&](std::size_t row, std::uint32_t* counts) {
    check_routes(routing, row, pass.layer());
    for (std::size_t use = row * k; use < (row + 1) * k; ++use) counts[chosen[use]] += is_zero(weights[use]) ? 0 : 1;
  });
  std::size_t used = 0;
  for (std::uint32_t expert = 0, end = 0; expert < experts; ++expert) {
    const std::uint32_t first = end;
    for (std::size_t part = 0; part < parts; ++part) end += std::exchange(next[part * stride + expert], end);
    if (end > first) groups[used++] = {.expert = expert, .rows = rows.subspan(first, end - first), .first = first};
  }
  for_rows([&](std::size_t row, std::uint32_t* free_places) {
    for (std::size_t use = row * k; use < (row + 1) * k; ++use) {
      if (is_zero(weights[use])) continue;
      places[use] = free_places[chosen[use]]++;
      rows[places[use]] = static_cast<std::uint32_t>(row);
    }
  });
  return {groups.first(used), places};
}

}  // namespace detail

GATEFOLD_INLINE void mix_experts(const Routing& routing, RunExperts run, RowSpan<float> y, Pass pass) {
  Observer* observer = pass.observer();
  if (observer != nullptr) observer->on_routes(pass.layer(), routing);
  const detail::Grouping grouping = detail::group_by_expert(routing, pass);
  detail::check_rows_are("a MoE layer's output", y, routing.experts.shape()[0], y.width);

  const std::size_t k = routing.experts.shape()[1];
  const std::span chosen(routing.experts.data(), routing.experts.size());
  const float* weights = routing.weights.data();
  const std::span<const std::uint32_t> places = grouping.places;
  const RowSpan<float> results(pass.take<float>(chosen.size() * y.width).data(), chosen.size(), y.width);

  detail::state_of(pass).work.experts = routing.expert_count;
  run(grouping.groups, results, pass);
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
