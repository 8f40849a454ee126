// The options of a session and of one of its calls, and the memory that follows from them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "../core/executor.hpp"
#include "../core/format.hpp"
#include "../core/progress.hpp"
#include "../module/pass_state.hpp"

namespace gatefold {

/// A context without a limit. Every attention layer must have a window.
inline constexpr std::size_t endless = std::numeric_limits<std::size_t>::max();

/// How a session is set up.
struct SessionOptions {
  /// The most positions that it holds. By default `endless` if every attention layer has a window, and otherwise the
  /// length of the model's position table, or `ModelInfo::trained_length`, or 4096. It also limits a source, and each
  /// sequence of an encoder. With a context that you give, no call allocates; the default one grows past 4096.
  std::optional<std::size_t> context{};

  /// The most rows in one pass; longer input goes through in parts. Scratch grows with it, and results do not change.
  /// An encoder, and a model whose routers have a capacity, take a call's sequence in one pass, however long.
  std::size_t chunk = 512;

  /// The threads of the session's own pool. 0 takes one for each performance core, and 1 runs on the caller's thread
  /// alone.
  std::size_t threads = 0;

  /// Runs the work in place of such a pool. It must outlive the session.
  Executor* executor = nullptr;

  /// How keys and values are stored: f32, f16, or q8, which is int8 with a scale for each 32 channels.
  Format cache = Format::f32;

  /// Experts for each token, in place of the routers' own number.
  std::optional<std::size_t> top_k{};

  /// Experts that no router may choose.
  std::vector<ExpertId> masked_experts{};

  /// Reads or edits each pass. It must outlive the session.
  Observer* observer = nullptr;

  /// One of `simd_paths()`; empty for the fastest.
  std::string simd{};

  /// An adapter from `load_lora`. Sessions with different ones may share a model, and a batch.
  Lora lora{};
};

/// How a batch is set up.
struct BatchOptions {
  /// Of the sessions that it makes. Its own passes have that `chunk`, those threads and that observer.
  SessionOptions session{};

  /// The most sequences in one pass. A call with more runs them in turns.
  std::size_t per_pass = std::numeric_limits<std::size_t>::max();

  /// Whether those turns join sequences that will need the same experts. It takes streamed experts, and a predictor
  /// that works from tokens.
  bool group_alike = true;
};

/// Control over one long call, and more about its input.
struct ForwardOptions {
  /// For an encoder: the input is several sequences, one after the other, of these lengths. Each gives what it gives
  /// alone.
  std::span<const std::size_t> lengths{};

  /// A value for each row, 0 for padding. Padding keeps its position, but no attention sees it. The session then
  /// keeps a byte for each position so far.
  std::span<const std::uint8_t> attention_mask{};

  std::span<const Token> token_types{};  ///< for each row, if the model has `TokenTypes`

  Progress progress{};     ///< counts rows; within a chunk it estimates them, some 40 times a second
  std::stop_token stop{};  ///< makes the call throw `Cancelled`, within about 50 ms
};

/// Bytes of memory.
struct Memory {
  std::size_t weights = 0;  ///< shared by all sessions of a model
  std::size_t cache = 0;    ///< and other state, with a full context; the system commits it as the sequence grows
  std::size_t scratch = 0;  ///< at most

  /// All three.
  [[nodiscard]] std::size_t total() const { return weights + cache + scratch; }
};

namespace detail {

/// For work that cuts a text into sequences and observes them itself: the most tokens in each.
inline std::size_t tokens_in_window(const SessionOptions& options) {
  if (options.observer != nullptr)
    fail<InputError>("the session's options must have no observer: this work has its own");
  if (options.context == 0U) fail<InputError>("the context must hold at least one token");
  return options.context.value_or(512);
}

}  // namespace detail
}  // namespace gatefold
