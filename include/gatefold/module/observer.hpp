// The hook through which a caller reads or edits what happens in a pass.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "../kernels/attention/job.hpp"
#include "../tensor/tensor.hpp"
#include "traits.hpp"

namespace gatefold {

/// The experts that each row goes to, and with which weights: a row for each token, and a column for each of its
/// experts.
struct Routes {
  View<std::uint32_t, dynamic, dynamic> experts;  ///< indices
  View<float, dynamic, dynamic> weights;          ///< what each expert's output is multiplied by
  std::size_t expert_count = 0;                   ///< the layer's experts, chosen or not
};

/// What a router's scores are.
enum class ScoreKind : std::uint8_t {
  logits,  ///< they would go through a softmax
  shares,  ///< they are in proportion to the experts' shares already
};

/// What a router chooses from.
struct RouterScores {
  View<const float, dynamic, dynamic> scores;  ///< a row for each token, and a column for each expert
  std::size_t top_k;                           ///< how many of the highest it takes
  ScoreKind kind;                              ///< as the router says
};

/// What an expert gave for one row.
struct ExpertOutput {
  std::size_t row;                ///< of the layer's input
  std::size_t expert;             ///< its index in the layer
  float weight;                   ///< never 0
  std::span<const float> values;  ///< before they are multiplied by it
};

/// What the rows of one sequence attend to. A hidden key has the weight 0, and a sink takes a share that is not shown.
struct AttentionWeights {
  AttentionRole role;                                    ///< of the layer
  std::uint64_t first_query;                             ///< the position of the first row
  std::uint64_t first_key;                               ///< and of the first column: 0 unless a window has moved on
  View<const float, dynamic, dynamic, dynamic> weights;  ///< (heads, queries, keys)
};

namespace detail {
class InputWatcher;

struct RunningPart {
  const void* address;
  const char* signature;  ///< of a function whose template argument is the part's type
  std::string_view kind;
};
}  // namespace detail

/// Is called on the thread that runs the pass, once for each chunk of rows. Layers count from 0 through nested stacks.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = default;             ///< so that a derived class can be copied
  Observer& operator=(const Observer&) = default;  ///< so that a derived class can be copied
  virtual ~Observer() = default;

  /// The rows that are about to enter a layer of a stack. The layer sees what is written here.
  virtual void on_input(std::size_t /*layer*/, View<float, dynamic, dynamic> /*rows*/) {}

  /// A kind of work begins, and the one before has ended: "embedding", "norm", "query, key, value", "attention",
  /// "attention output", "mixer inputs", "mixer", "mixer output", "router", "experts", "feed-forward", "residual" or
  /// "head". They are labels for people, and may change.
  virtual void on_work(std::size_t /*layer*/, std::string_view /*kind*/) {}

  /// The rows that a router and its experts are about to be given.
  virtual void on_router_input(std::size_t /*layer*/, View<const float, dynamic, dynamic> /*rows*/) {}

  /// What a router gives `Routing::choose`.
  virtual void on_scores(std::size_t /*layer*/, const RouterScores& /*scores*/) {}

  /// What a router has decided. The experts run as it is left.
  virtual void on_routes(std::size_t /*layer*/, Routes /*routes*/) {}

  /// Is called for each use of an expert, row by row.
  virtual void on_expert_output(std::size_t /*layer*/, const ExpertOutput& /*output*/) {}

  /// Whether to call `on_attention` for that layer. The weights take memory for each pair of a query and a key.
  virtual bool wants_attention(std::size_t /*layer*/) { return false; }

  /// Is called for each attention of the layer, and each sequence of the pass.
  virtual void on_attention(std::size_t /*layer*/, const AttentionWeights& /*attention*/) {}

  /// @private
  virtual void on_enter_part(const detail::RunningPart& /*part*/) {}
  /// @private
  virtual void on_leave_part() noexcept {}
  /// @private
  virtual detail::InputWatcher* input_watcher() { return nullptr; }
};

namespace detail {

/// Tells an observer, if there is one, when a part begins and ends. `Profile` times layers by it.
class PartScope {
 public:
  template <class L>
  PartScope(const L& part, Observer* observer) : observer_(observer) {
#ifdef _MSC_VER
    if (observer != nullptr) observer->on_enter_part({&part, __FUNCSIG__, traits_of<L>.kind});
#else
    if (observer != nullptr) observer->on_enter_part({&part, __PRETTY_FUNCTION__, traits_of<L>.kind});
#endif
  }

  PartScope(const PartScope&) = delete;
  PartScope& operator=(const PartScope&) = delete;

  ~PartScope() {
    if (observer_ != nullptr) observer_->on_leave_part();
  }

 private:
  Observer* observer_;
};

}  // namespace detail

}  // namespace gatefold
