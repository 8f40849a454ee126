// The experts of a MoE layer, and how their groups of rows are spread over the threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "../module/expert_bank.hpp"
#include "../module/layer.hpp"
#include "../module/walk.hpp"
#include "../nn/functional/feed_forward.hpp"

namespace gatefold {

/// `Count` experts, of which a row uses `TopK`. They can run as a bank does.
template <Layer Expert, std::size_t Count, std::size_t TopK>
class Experts : public LayerList<Expert, Count, TopK> {
 public:
  using LayerList<Expert, Count, TopK>::LayerList;

  /// Declares the scratch of `run`, for `top_k` experts a row.
  void plan_run(Plan& plan, std::size_t top_k) const {
    const Expert& first = (*this)[0];
    if constexpr (traits_of<Expert>.feed_forward) {
      std::size_t plain = 0;
      for (const Expert& expert : *this) {
        if (!expert.network().has_adapter() && plain++ == 0)
          plan_feed_forward(plan, expert.network(), this->size(), top_k);
      }
      if (plain == this->size() && !plan.has_loras()) return;
    }
    plan.take<ExpertGroup>(this->size());
    for (std::size_t thread = 0; thread < plan.threads(); ++thread) {
      plan.take_rows(sizes_of(first).input_width);
      plan.take_subset();
    }
    plan.take_largest_part(*this, plan.threads());
  }

  /// See `ExpertBank::run`. Experts with the trait `feed_forward` run in one fused step. Any others run side by side,
  /// each on one thread, except that the largest groups get all threads in turn.
  void run(RowSpan<const float> x, std::span<const ExpertGroup> groups, RowSpan<float> out, Pass pass) const {
    if constexpr (traits_of<Expert>.feed_forward) {
      if (!has_adapter(groups, pass))
        return feed_forward(x, groups, [this](std::size_t expert) { return (*this)[expert].network(); }, out, pass);
    }
    std::span<ExpertGroup> left = pass.take<ExpertGroup>(groups.size());
    std::ranges::copy(groups, left.begin());
    std::ranges::sort(left, std::greater<>(), &rows_in);
    for (; !left.empty() && runs_alone(left, x.width, pass.threads()); left = left.subspan(1))
      run_group(x, left.front(), out, pass.unobserved().for_expert(left.front().expert));
    pass.parallel_for(
        left.size(), [&](std::size_t task) { return left[task].expert; },
        [&](std::size_t task, Pass own) { run_group(x, left[task], out, own); });
  }

 private:
  bool has_adapter(std::span<const ExpertGroup> groups, const Pass& pass) const {
    bool found = false;
    for (const ExpertGroup& group : groups) found = found || (*this)[group.expert].network().has_adapter(pass);
    return found;
  }

  // Not a lambda, so that all types of experts share one `sort`.
  static std::size_t rows_in(const ExpertGroup& group) { return group.rows.size(); }

  /// Whether the first group, which is the largest, would leave threads idle or delay a cancellation as one task.
  static bool runs_alone(std::span<const ExpertGroup> groups, std::size_t width, std::size_t threads) {
    constexpr std::size_t longest_task = std::size_t{1} << 29U;  // multiply-adds, which take about 10 ms
    constexpr std::size_t counted = Counted<Expert>::parameters;
    const std::size_t rows = groups.front().rows.size();
    std::size_t total = 0;
    for (const ExpertGroup& group : groups) total += group.rows.size();
    const bool uneven_split = rows == groups.back().rows.size() && groups.size() % threads != 0;
    return rows * threads > total || uneven_split ||
           rows * (counted == dynamic ? 8 * width * width : counted) > longest_task;
  }

  void run_group(RowSpan<const float> x, const ExpertGroup& group, RowSpan<float> out, Pass pass) const {
    const std::size_t rows = group.rows.size();
    auto gathered = pass.take_rows<Expert::input_width>(rows, x.width);
    for (std::size_t at = 0; at < rows; ++at) std::ranges::copy(x[group.rows[at]], gathered.data() + at * x.width);
    Output<Expert::output_width> results(out[group.first].data(), {rows, out.width});
    (*this)[group.expert].forward(gathered, results, pass.subset(rows, [&](std::size_t at) { return group.rows[at]; }));
  }
};

}  // namespace gatefold
