// How an `Engine` is set up, and what it says of itself.
#pragma once

#include <cstddef>
#include <optional>

#include "../../runtime/session_options.hpp"
#include "../chat_template.hpp"

namespace gatefold {

/// How an engine is set up.
struct EngineOptions {
  SessionOptions session{};  ///< of each request, and of the passes that they share
  std::size_t at_once = 16;  ///< the most requests that run together; the others wait

  /// `submit` throws `QueueFullError` while this many requests, beyond `at_once`, are unfinished.
  std::size_t max_queued = 256;

  /// The most bytes for the KV caches and other state of all requests, with those of finished ones that it keeps. A
  /// budget that you give also limits the context to what fits it. By default it is 4 GiB, and a request that needs
  /// more runs alone.
  std::optional<std::size_t> memory{};

  /// The most tokens of prompts in a pass while other requests are decoding. Fewer shorten the pauses of those, and
  /// more bring a first token sooner.
  std::size_t prompt_rows = 128;

  std::optional<ChatTemplate> chat_template{};  ///< by default the model's
};

/// What an engine was doing after its latest pass.
struct EngineStatus {
  std::size_t running = 0;  ///< requests that take part in the passes
  std::size_t waiting = 0;  ///< requests in the queue
  std::size_t memory = 0;   ///< bytes that count against `EngineOptions::memory`
};

}  // namespace gatefold
