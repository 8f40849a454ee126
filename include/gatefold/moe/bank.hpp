// Where a MoE layer gets its experts' results from.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../kernels/feed_forward.hpp"
#include "../layers/layer.hpp"
#include "../layers/row_subset.hpp"

namespace gatefold {

/// The tokens that go to one expert.
struct ExpertGroup {
  std::size_t expert;                   ///< its index in the layer
  std::span<const std::uint32_t> rows;  ///< rows of the input, rising; never empty
  std::size_t first;                    ///< the row of the output that takes the first one's result; the others follow
};

/// Runs the experts of one layer, wherever their weights are. Sessions on several threads may call it at once.
class ExpertBank {
 public:
  ExpertBank() = default;
  ExpertBank(const ExpertBank&) = delete;
  ExpertBank& operator=(const ExpertBank&) = delete;
  virtual ~ExpertBank() = default;

  /// Declares the scratch that `run` takes, as a layer does.
  virtual void plan(Plan& /*plan*/) const {}

  /// Writes the unweighted results of each group. The groups come in the order of their experts, and may run in any.
  virtual void run(View<const float, dynamic, dynamic> in, std::span<const ExpertGroup> groups,
                   View<float, dynamic, dynamic> out, Pass pass) const = 0;
};

namespace detail {

/// The experts that the layer itself holds. Our own networks run together, and any other one after the other.
template <Layer Expert>
class ResidentBank final : public ExpertBank {
  static constexpr std::size_t width = Expert::input_width;
  static constexpr bool together = Exact<Expert>;

 public:
  explicit ResidentBank(std::span<const Expert> experts) : experts_(experts) {}

  void plan_uses(Plan& plan, std::size_t uses) const {
    if constexpr (together) {
      plan.take<NetworkJob>(experts_.size());
      plan.take<std::byte>(
          feed_forward_scratch(plan.rows(), uses, experts_.size(), width, Expert::hidden_width, plan.state().workers));
    } else {
      plan.take_rows<width>();
      plan_row_subset(plan);
    }
  }

  void run(View<const float, dynamic, dynamic> in, std::span<const ExpertGroup> groups,
           View<float, dynamic, dynamic> out, Pass pass) const override {
    if constexpr (together) {
      const std::span<NetworkJob> jobs = pass.take<NetworkJob>(groups.size());
      for (std::size_t at = 0; const auto& [expert, rows, first] : groups) {
        jobs[at++] = {experts_[expert].network(), rows.data(), first, rows.size()};
      }
      feed_forward(pass.state().work, in.data(), in.shape()[0], jobs, out.data());
    } else {
      float* gathered = pass.take<float>(in.size()).data();
      for (const ExpertGroup& group : groups) {
        const std::size_t rows = group.rows.size();
        for (std::size_t at = 0; at < rows; ++at) {
          std::copy_n(in.data() + group.rows[at] * width, width, gathered + at * width);
        }
        Output<Expert::output_width> results = out.slice(group.first, rows);
        Pass own = row_subset(pass, rows, [&](std::size_t at) { return group.rows[at]; });
        experts_[group.expert].forward(Input<width>(gathered, rows), results, own);
      }
    }
  }

 private:
  std::span<const Expert> experts_;
};

/// A copy of a layer's experts, which outlives the layer.
template <class Experts, Layer Expert>
struct CopiedExperts {
  explicit CopiedExperts(const Experts& original) : experts(original) {}

  Experts experts;
  ResidentBank<Expert> bank{{&experts[0], Experts::size()}};
};

}  // namespace detail
}  // namespace gatefold
