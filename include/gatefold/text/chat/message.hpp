// The inputs of a chat template: messages, tools and variables.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "../../checkpoint/tool_syntax.hpp"

namespace gatefold {

/// One turn of a conversation.
struct Message {
  std::string role;         ///< "system", "user", "assistant" or "tool"
  std::string content;      ///< its text
  std::string reasoning{};  ///< if not empty, the template gets it as `reasoning_content` and as `thinking`

  /// A JSON object with more keys of the message, such as `tool_calls`. A key `content` overrides `content` above.
  std::string fields{};

  /// If true, text such as `<|im_end|>` in this message is encoded as that control token, and not as ordinary text.
  bool control_tokens = false;
};

/// The inputs of a chat template besides the messages. Control tokens in `tools` and `variables` are encoded as
/// ordinary text, except in a variable whose name ends in `_token`.
struct TemplateOptions {
  std::string tools{};                              ///< a JSON array of the tools' descriptions
  std::string variables{};                          ///< a JSON object, such as `{"enable_thinking": false}`
  std::optional<std::chrono::local_seconds> now{};  ///< for templates that write the date; by default the local time
  bool add_generation_prompt = true;                ///< whether to end with the opening of the assistant's turn

  /// How the model calls a tool; by default that is told from the template. If you set it, the template may ignore
  /// `tools`, which a message must then describe.
  std::optional<ToolSyntax> tool_syntax{};
};

/// A model's call of a tool.
struct ToolCall {
  std::string name;       ///< one of `TemplateOptions::tools`
  std::string arguments;  ///< a JSON object; it is sure to fit the tool's schema only if `ToolChoice` asked for a call
  std::string id{};       ///< by which `tool_result` refers to it
};

}  // namespace gatefold
