// A chat model's reply, and the callback that streams it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "../generate_options.hpp"
#include "message.hpp"

namespace gatefold {

/// A call that cannot be run.
struct MalformedCall {
  std::string text;   ///< as the model wrote it
  std::string error;  ///< what is wrong with it
};

/// A message that was left out of the prompt, for lack of room.
struct DroppedMessage {
  std::size_t index;  ///< where it stood in the conversation
  Message message;    ///< what it was
};

/// A `Generation` whose `text` is the answer without the reasoning and the tool calls. It keeps any other control
/// tokens that the model generated there. `tokens` covers them all.
struct Reply : Generation {
  std::string reasoning{};        ///< the model's reasoning, without its tags and surrounding whitespace
  std::string recipient{};        ///< whom gpt-oss addresses, such as "functions.weather" or its built-in "python"
  std::size_t prompt_tokens = 0;  ///< the length of the prompt, which is the whole conversation so far
  std::size_t reused_tokens = 0;  ///< how many of the prompt's tokens were not computed again
  std::vector<ToolCall> calls{};  ///< of the tools in `TemplateOptions::tools`
  std::vector<MalformedCall> malformed_calls{};  ///< those that cannot be read, are cut short, or name no such tool
  std::vector<DroppedMessage> dropped{};         ///< see `WhenFull::drop_oldest`
  Message message{};  ///< the reply as the conversation's next turn, with its calls in a form that the template shows
};

/// What a streamed piece of a reply belongs to.
enum class ReplyPart : std::uint8_t {
  reasoning,       ///< `Reply::reasoning`
  answer,          ///< `Reply::text`
  call_name,       ///< the whole name of a call that begins here, and that may yet turn out malformed
  call_arguments,  ///< `ToolCall::arguments` of that call
};

/// Receives a reply piece by piece. A piece is never empty, and never splits a character. Return false to stop.
using ReplyCallback = std::function<bool(std::string_view text, ReplyPart part)>;

}  // namespace gatefold
