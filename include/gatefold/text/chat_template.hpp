// Renders messages into the prompt that a chat model expects.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/copied_on_move.hpp"
#include "../core/inline.hpp"
#include "../module/model_info.hpp"
#include "chat/message.hpp"
#include "tokenizer.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "../checkpoint/tokenizer_source.hpp"
#include "../core/system_time.hpp"
#include "chat/renderer.hpp"
#include "tools/filter_cache.hpp"
#endif

namespace gatefold {
namespace detail {

class CallFilterCache;
class ChatRenderer;

struct ChatFormat {
  std::shared_ptr<const ChatRenderer> renderer;
  std::string end_token;  ///< the tokenizer's, which is not always among the model's
  bool has_channels;      ///< whether replies come in gpt-oss's format
  std::optional<ToolSyntax> tool_syntax;
  std::shared_ptr<CallFilterCache> call_filters;
};

ChatFormat read_chat_format(const std::string& chat_config, std::string_view subject, std::string_view source);

ChatFormat open_chat_format(const std::filesystem::path& path, std::string_view source);

TypedText render_chat(const ChatFormat& format, std::span<const Message> messages, const TemplateOptions& options);

#ifndef GATEFOLD_COMPILED_TEXT
[[gnu::cold]] GATEFOLD_INLINE ChatFormat read_chat_format(const std::string& chat_config, std::string_view subject,
                                                          std::string_view source) {
  const Config chat(chat_config.empty() ? Json::object() : parse_json_object(chat_config, subject),
                    std::string(subject));
  const auto renderer = std::make_shared<const ChatRenderer>(chat, source);
  return {renderer, chat.object("tokens").text("eos_token", ""), renderer->has_channels(), renderer->tool_syntax(),
          std::make_shared<CallFilterCache>()};
}

[[gnu::cold]] GATEFOLD_INLINE ChatFormat open_chat_format(const std::filesystem::path& path, std::string_view source) {
  return read_chat_format(chat_config_at(path), shown(path), source);
}

GATEFOLD_INLINE TypedText render_chat(const ChatFormat& format, std::span<const Message> messages,
                                      const TemplateOptions& options) {
  return format.renderer->render(messages, options, options.now ? *options.now : local_time_now());
}
#endif

inline std::vector<Token> encode_typed(const Tokenizer& tokenizer, const TypedText& prompt) {
  std::vector<Token> ids;
  tokenizer.codec().encode(prompt.text, prompt.typed, ids);
  return ids;
}

inline std::vector<Token> turn_ends(const ChatFormat& format, const Tokenizer& tokenizer, std::vector<Token> ends) {
  if (const auto own = tokenizer.find(format.end_token)) ends.push_back(*own);
  for (const char* mark : {"<|call|>", "<|return|>"}) {  // some of gpt-oss's configs lack the first
    if (const auto own = format.has_channels ? tokenizer.find(mark) : std::nullopt) ends.push_back(*own);
  }
  const std::string_view after_calls = format.tool_syntax ? format.tool_syntax->end_token : "";
  if (const auto own = after_calls.empty() ? std::nullopt : tokenizer.find(after_calls)) ends.push_back(*own);
  return ends;
}

}  // namespace detail

/// The message that gives a model the result of its call. Throws `InputError` if the name or the id is not UTF-8.
Message tool_result(const ToolCall& call, std::string content);

#ifndef GATEFOLD_COMPILED_TEXT
[[gnu::cold]] GATEFOLD_INLINE Message tool_result(const ToolCall& call, std::string content) {
  detail::require_utf8(call.name + " " + call.id, "the call's name or id");
  return {.role = "tool",
          .content = std::move(content),
          .fields = Json{{"name", call.name}, {"tool_call_id", call.id}}.dump()};
}
#endif

/// A checkpoint's chat template. It is immutable: copies share their contents, and threads may share one. It still
/// works after being moved from.
class ChatTemplate {
 public:
  /// Takes the template of a loaded model. If `source` is not empty, that Jinja text is used instead, with the model's
  /// special tokens. Throws `UnsupportedError` if there is no template or it uses a statement that is not implemented,
  /// and `FileError` if it is malformed.
  explicit ChatTemplate(const ModelInfo& info, std::string_view source = {})
      : format_(detail::read_chat_format(info.chat_config, "the model", source)) {}

  /// Reads the template from a checkpoint's folder, a GGUF file or a packed model, without loading the weights.
  explicit ChatTemplate(const std::filesystem::path& path, std::string_view source = {})
      : format_(detail::open_chat_format(path, source)) {}

  /// Returns the text that transformers' `apply_chat_template` gives. Throws `InputError` for bad JSON or UTF-8, and if
  /// the template raises an exception or exceeds a limit. Throws `UnsupportedError` if rendering reaches a construct
  /// that is not implemented, if the template ignores the tools, or if the checkpoint's own template ignores a role
  /// such as "system".
  [[nodiscard]] std::string render(std::span<const Message> messages, const TemplateOptions& options = {}) const {
    return detail::render_chat(format_, messages, options).text;
  }

  /// Renders and tokenizes the prompt. Unlike `Tokenizer::encode`, it encodes a control token that appears in a message
  /// as ordinary text.
  [[nodiscard]] std::vector<Token> encode(const Tokenizer& tokenizer, std::span<const Message> messages,
                                          const TemplateOptions& options = {}) const {
    return detail::encode_typed(tokenizer, detail::render_chat(format_, messages, options));
  }

  /// The tokens that end a reply, for `GenerateOptions::end_tokens`: the model's end tokens, the tokenizer's
  /// `eos_token`, gpt-oss's `<|call|>` and `<|return|>`, and `ToolSyntax::end_token`.
  [[nodiscard]] std::vector<Token> end_tokens(const Tokenizer& tokenizer, const ModelInfo& info) const {
    return detail::turn_ends(format_, tokenizer, info.end_tokens);
  }

  /// @private
  const detail::ChatFormat& format() const { return format_; }

 private:
  detail::CopiedOnMove<detail::ChatFormat> format_;
};

}  // namespace gatefold
