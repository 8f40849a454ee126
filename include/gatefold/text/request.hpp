// What an `Engine` is asked for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "../module/lora.hpp"
#include "chat/message.hpp"
#include "generate_options.hpp"

namespace gatefold {

/// What happens when a conversation no longer fits the context.
enum class WhenFull : std::uint8_t {
  /// A prompt that is too long throws `ContextFullError`, and a reply ends with `Finish::context_full`.
  stop,
  /// The oldest turns go, until a quarter of the context is free or `max_tokens` fit. System messages and the last user
  /// message stay, and a tool call goes only together with its results. If that is not enough, it stops.
  drop_oldest,
};

/// Give one of `messages`, `prompt` and `tokens`.
struct Request {
  std::vector<Message> messages{};      ///< a conversation to reply to, as a `Chat` does
  std::string prompt{};                 ///< a text to continue, as `generate` does
  std::vector<Token> tokens{};          ///< the same as tokens
  GenerateOptions options{};            ///< its filter, drafter and progress callback run on the engine's thread
  TemplateOptions template_options{};   ///< with `messages`
  WhenFull when_full = WhenFull::stop;  ///< likewise
  Lora lora{};                          ///< by default that of the engine's `SessionOptions`
  std::string cache_group{};            ///< it shares the start of its prompt only with requests of the same group
};

}  // namespace gatefold
