// The options of a session and of one of its calls, and the memory that follows from them.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "../core/executor.hpp"
#include "../core/format.hpp"
#include "../core/progress.hpp"
#include "pass.hpp"

namespace gatefold {

/// A context without a limit. Every attention layer must have a window.
inline constexpr std::size_t endless = std::numeric_limits<std::size_t>::max();

/// How a session is set up.
struct SessionOptions {
  /// The most positions that it holds. By default `endless` if every attention layer has a window, and otherwise 4096.
  std::optional<std::size_t> context{};

  /// The most rows in one pass; longer input goes through in parts. Scratch grows with it, and results do not change.
  std::size_t chunk = 512;

  /// The threads of the session's own pool. 0 takes every usable CPU, and 1 runs on the caller's thread alone.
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
};

/// Control over one long call. Both act between chunks.
struct ForwardOptions {
  Progress progress{};     ///< counts rows
  std::stop_token stop{};  ///< makes the call throw `Cancelled`
};

/// Bytes of memory.
struct Memory {
  std::size_t weights = 0;  ///< shared by all sessions of a model
  std::size_t cache = 0;    ///< with a full context; the system commits it as the sequence grows
  std::size_t scratch = 0;  ///< at most

  /// All three.
  [[nodiscard]] std::size_t total() const { return weights + cache + scratch; }
};

}  // namespace gatefold
