// A chat model's reply, and the callback that streams it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "../generate.hpp"

namespace gatefold {

/// A `Generation` whose `text` is the answer without the reasoning. `text` keeps any control tokens that the model
/// generated in the answer, such as `<tool_call>`. `tokens` covers both the reasoning and the answer.
struct Reply : Generation {
  std::string reasoning{};        ///< the model's reasoning, without its tags and surrounding whitespace
  std::string recipient{};        ///< the tool that gpt-oss is calling, such as "functions.weather"
  std::size_t prompt_tokens = 0;  ///< the length of the prompt, which is the whole conversation so far
  std::size_t reused_tokens = 0;  ///< how many of the prompt's tokens were already in the KV cache
};

/// Whether a streamed piece of text is reasoning or answer.
enum class ReplyPart : std::uint8_t {
  reasoning,  ///< `Reply::reasoning`
  answer,     ///< `Reply::text`
};

/// Receives a reply piece by piece. A piece is never empty, and never splits a character. Return false to stop.
using ReplyCallback = std::function<bool(std::string_view text, ReplyPart part)>;

}  // namespace gatefold
