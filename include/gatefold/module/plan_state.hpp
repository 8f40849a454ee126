// What planning a model has found so far. A layer reaches it through `Plan`.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "../core/function_ref.hpp"
#include "../core/token.hpp"
#include "input_limits.hpp"
#include "model_watch.hpp"
#include "row_span.hpp"
#include "sequence.hpp"
#include "state_spec.hpp"

namespace gatefold {
class Pass;
struct AttentionSpec;
}  // namespace gatefold

namespace gatefold::detail {

struct RouterSpec {
  std::size_t layer;
  std::size_t experts;
  std::size_t top_k;
};

/// A layer that is shown the source, as cross-attention is.
struct SourceReader {
  const void* layer;
  std::size_t width;
  void (*read)(const void* layer, RowSpan<const float> source, Pass pass);
};

/// A sequence of a batch, and its next token.
struct PendingSequence {
  Segment segment;
  Token token;
};

/// Is shown the tokens of each pass before the model is.
struct PassHook {
  const void* self;
  void (*run)(const void* self, std::span<const Token> tokens, Pass pass);
  /// May reorder the indices of sequences that will run in passes of `group`.
  void (*arrange)(const void* self, std::span<const PendingSequence> waiting, std::size_t group,
                  std::span<std::size_t> order, FunctionRef<Pass(std::span<const Segment>)> pass_over);
};

/// The bytes of scratch of one layer.
struct Scratch {
  std::size_t own = 0;    ///< that its `forward` takes
  std::size_t parts = 0;  ///< the most that any of its parts takes on top of that

  [[nodiscard]] std::size_t total() const { return own + parts; }
};

struct PlanState {
  std::size_t rows = 0;
  std::size_t workers = 1;
  std::optional<std::size_t> top_k;
  bool has_loras = false;

  Scratch scratch;         ///< of the layer that is being planned
  std::size_t layer = 0;   ///< the index of that layer
  std::size_t layers = 1;  ///< as observers count them
  std::vector<StateSpec> states;
  std::vector<SourceReader> source_readers;
  std::vector<RouterSpec> routers;
  bool whole_calls = false;
  bool whole_sequences = false;
  bool shares_caches = false;  ///< a layer reads what an earlier one has cached
  InputLimits limits;
  ModelWatch model;
  const FunctionRef<void(const AttentionSpec&)>* on_attention = nullptr;  ///< for `cost_of`

  // Of banks that serve several layers.
  std::vector<PassHook> hooks;
  std::size_t spare_scratch = 0;  ///< for any layer to take
  std::size_t bank_bytes = 0;     ///< of weights

  // Of an encoder-decoder.
  std::size_t first_layer = 0;  ///< of the decoder
  InputLimits source_limits;

  /// A layer that is planned twice has one state.
  void add_state(const StateSpec& spec) {
    for (const StateSpec& known : states) {
      if (known.layer == spec.layer && known.type == spec.type) return;
    }
    states.push_back(spec);
  }

  /// All that was planned so far is the encoder's.
  void begin_decoder(std::size_t encoder_layers) {
    first_layer = encoder_layers;
    for (StateSpec& state : states) state.of_source = state.of_encoder = true;
    source_limits = std::exchange(limits, {});
    whole_calls = whole_sequences = false;
  }
};

}  // namespace gatefold::detail
