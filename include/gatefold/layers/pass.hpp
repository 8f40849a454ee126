// What a layer is given besides its rows, and how it says beforehand what it will need.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/memory.hpp"
#include "../core/tensor.hpp"
#include "../core/token.hpp"
#include "../kernels/attention_job.hpp"
#include "../kernels/workspace.hpp"
#include "input_limits.hpp"
#include "model_watch.hpp"
#include "observer.hpp"
#include "sequence.hpp"

namespace gatefold {

/// One expert of one layer.
struct ExpertId {
  std::size_t layer;   ///< counted through nested stacks, a decoder's after its encoder's; 0 for a layer on its own
  std::size_t expert;  ///< the index in that layer

  /// By layer, then by expert.
  auto operator<=>(const ExpertId&) const = default;
};

class Pass;

namespace detail {

/// Those of `experts`, which are in order, that belong to a layer.
inline std::span<const ExpertId> experts_of_layer(std::span<const ExpertId> experts, std::size_t layer) {
  const ExpertId* last = experts.data() + experts.size();
  const ExpertId* first = std::lower_bound(experts.data(), last, ExpertId{layer, 0});
  return {first, std::lower_bound(first, last, ExpertId{layer + 1, 0})};
}

/// The cache that one attention layer asks of each sequence.
struct CacheNeed {
  const void* layer;
  std::size_t heads;
  std::size_t width;
  std::size_t window;
  bool keys_only = false;

  // Cross-attention fills its cache through these.
  std::size_t source_width = 0;
  void (*remember_source)(const void* layer, const float* source, const CachedRows& part, Pass pass) = nullptr;

  bool advisory = false;  ///< a predictor's, on which no result depends
};

struct RouterNeed {
  std::size_t layer;
  std::size_t experts;
  std::size_t top_k;
};

/// A sequence of a batch, and its next token.
struct Waiting {
  Segment segment;
  Token token;
};

/// Is shown the tokens of each pass before the model is.
struct Prelude {
  const void* self;
  void (*run)(const void* self, std::span<const Token> tokens, Pass pass);

  /// May reorder the indices of sequences that will run in passes of `group`.
  void (*arrange)(const void* self, std::span<const Waiting> waiting, std::size_t group, std::span<std::size_t> order,
                  FunctionRef<Pass(std::span<const Segment>)> pass_over);
};

struct PlanState {
  std::size_t rows = 0;
  std::size_t workers = 1;
  std::optional<std::size_t> top_k;
  std::size_t layer = 0;
  std::size_t scratch = 0;  ///< in use, by the layers that enclose the one being planned and by that one
  std::size_t peak_scratch = 0;
  std::vector<CacheNeed> caches;
  std::vector<RouterNeed> routers;
  bool whole_calls = false;      ///< a call cannot be divided into chunks
  bool whole_sequences = false;  ///< nor does it continue the one before
  InputLimits limits;
  ModelWatch model;

  // Of banks that serve several layers.
  std::vector<Prelude> preludes;
  std::size_t spare_scratch = 0;  ///< for any layer to take
  std::size_t bank_bytes = 0;     ///< of weights

  // Of an encoder-decoder.
  std::size_t first_layer = 0;
  InputLimits encoder_limits;
  bool shares_embedding = false;

  /// All that was planned so far is the encoder's.
  void begin_decoder(std::size_t encoder_layers, bool shared) {
    layer = first_layer = encoder_layers;
    encoder_limits = std::exchange(limits, {});
    whole_calls = whole_sequences = false;
    shares_embedding = shared;
  }

  [[nodiscard]] InputLimits source_limits() const {
    if (!shares_embedding) return encoder_limits;
    return {std::min(encoder_limits.positions, limits.positions), limits.token_types};
  }
};

struct PassState {
  Workspace work;
  std::span<const Segment> segments;
  std::span<const CacheNeed> caches;
  std::span<bool> used_caches;       ///< in this pass
  std::span<const ExpertId> masked;  ///< ordered
  std::optional<std::size_t> top_k;
  Observer* observer = nullptr;
  std::span<const Token> tokens{};       ///< for each row, or empty
  std::span<const Token> token_types{};  ///< for each row, or empty
  std::span<const std::size_t> picks{};  ///< the rows whose results are wanted, rising; empty for the last ones

  /// For each row, if the rows are only some of those of `segments`. Otherwise it is empty.
  std::span<const std::uint64_t> positions{};

  /// If set, the observer writes this layer's input, so the embedding and the layers before it do not run.
  std::optional<std::size_t> entry_layer{};

  std::size_t layer = 0;
  bool inside_layer = false;  ///< a stack within a layer has no indices of its own
};

}  // namespace detail

/// Collects what a model needs before its first pass. A layer that takes scratch has `void plan(Plan&) const`, and
/// declares there what its own `forward` takes. The parts that it shows to the visitor speak for themselves.
class Plan {
 public:
  /// @private
  explicit Plan(detail::PlanState& state) : state_(&state) {}

  /// The most rows that one pass will have.
  [[nodiscard]] std::size_t rows() const { return state_->rows; }

  /// Declares one `Pass::take<T>(count)`.
  template <class T>
  void take(std::size_t count) {
    state_->scratch += detail::arena_bytes<T>(count);
  }

  /// Declares one `Pass::take_rows<Width>`, of as many rows as the pass has.
  template <std::size_t Width>
  void take_rows() {
    take<float>(rows() * Width);
  }

  /// @private
  [[nodiscard]] detail::PlanState& state() const { return *state_; }

 private:
  detail::PlanState* state_;
};

/// The threads, scratch and caches of one run through a model. A layer takes it by value and hands it on to its parts.
/// The scratch that a layer takes is free again when its `forward` returns.
class Pass {
 public:
  /// @private
  explicit Pass(const detail::PassState& state) : state_(state) {}

  /// Scratch of unspecified contents. Throws `InputError` if the layer's `plan` did not declare it.
  template <class T>
  std::span<T> take(std::size_t count) {
    return {state_.work.arena.take<T>(count), count};
  }

  /// Scratch, as rows.
  template <std::size_t Width>
  Output<Width> take_rows(std::size_t rows) {
    return Output<Width>(take<float>(rows * Width).data(), rows);
  }

  /// The index of the running layer, as in `ExpertId`.
  [[nodiscard]] std::size_t layer() const { return state_.layer; }

  /// The token of each row that the layer is given; none in a model of rows.
  [[nodiscard]] std::span<const Token> tokens() const { return state_.tokens; }

  /// Where a row that the layer is given stands in its own sequence. Throws `InputError` if there is no such row.
  [[nodiscard]] std::uint64_t position(std::size_t row) const {
    if (row < state_.positions.size()) return state_.positions[row];
    for (std::size_t left = row; const detail::Segment& segment : state_.segments) {
      if (!state_.positions.empty()) break;
      if (left < segment.rows) return segment.sequence->position + left;
      left -= segment.rows;
    }
    detail::fail<InputError>("the pass has no row ", row);
  }

  /// Tells the observer which kind of work begins.
  void begin_work(std::string_view kind) const {
    if (state_.observer != nullptr) state_.observer->on_work(state_.layer, kind);
  }

  /// @private
  [[nodiscard]] detail::PassState& state() { return state_; }

 private:
  detail::PassState state_;
};

}  // namespace gatefold
