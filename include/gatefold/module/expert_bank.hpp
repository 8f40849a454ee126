// Where a MoE layer gets its experts' results from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "../tensor/tensor.hpp"
#include "pass.hpp"
#include "plan.hpp"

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

  /// What a MoE layer calls. A bank that predicts later routes overrides it, to see the rows that the router saw. They
  /// differ from `in` if the layer has a part before its experts.
  virtual void run_routed(View<const float, dynamic, dynamic> /*routed*/, View<const float, dynamic, dynamic> in,
                          std::span<const ExpertGroup> groups, View<float, dynamic, dynamic> out, Pass pass) const {
    run(in, groups, out, pass);
  }
};

}  // namespace gatefold
