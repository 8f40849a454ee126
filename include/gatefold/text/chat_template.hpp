// From messages to the prompt that a chat model expects.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../core/copied_on_move.hpp"
#include "../layers/model_info.hpp"
#include "chat/message.hpp"
#include "tokenizer.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "../core/system_time.hpp"
#include "../models/tokenizer_source.hpp"
#include "chat/renderer.hpp"
#endif

namespace gatefold {
namespace detail {

class ChatRenderer;

struct ChatFormat {
  std::shared_ptr<const ChatRenderer> renderer;
  std::string end_token;  ///< the tokenizer's, which is not always among the model's
  bool has_channels;      ///< whether replies come in gpt-oss's format
};

template <class = void>
ChatFormat read_chat_format(const std::string& chat_config, std::string_view subject, std::string_view source);

template <class = void>
ChatFormat open_chat_format(const std::filesystem::path& path, std::string_view source);

template <class = void>
TypedText render_chat(const ChatFormat& format, std::span<const Message> messages, const TemplateOptions& options);

#ifndef GATEFOLD_COMPILED_TEXT
template <class>
[[gnu::cold]] ChatFormat read_chat_format(const std::string& chat_config, std::string_view subject,
                                          std::string_view source) {
  const Config chat(chat_config.empty() ? Json::object() : parse_json_object(chat_config, subject),
                    std::string(subject));
  const auto renderer = std::make_shared<const ChatRenderer>(chat, source);
  return {renderer, chat.object("tokens").text("eos_token", ""), renderer->has_channels()};
}

template <class>
[[gnu::cold]] ChatFormat open_chat_format(const std::filesystem::path& path, std::string_view source) {
  return read_chat_format(chat_config_at(path), shown(path), source);
}

template <class>
TypedText render_chat(const ChatFormat& format, std::span<const Message> messages, const TemplateOptions& options) {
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
  return ends;
}

}  // namespace detail

/// A checkpoint's chat template. It is immutable: copies share their contents, and threads may share one. One
/// that was moved from still works.
class ChatTemplate {
 public:
  /// That of a loaded model. `source`, if not empty, is Jinja text to use in its place, with the same special tokens.
  /// Throws `UnsupportedError` if there is none or if it has a statement that is not implemented, and `FileError` if
  /// it is malformed.
  explicit ChatTemplate(const ModelInfo& info, std::string_view source = {})
      : format_(detail::read_chat_format(info.chat_config, "the model", source)) {}

  /// The same from a checkpoint's folder, a GGUF file or a packed model, whose weights it does not read.
  explicit ChatTemplate(const std::filesystem::path& path, std::string_view source = {})
      : format_(detail::open_chat_format(path, source)) {}

  /// The text that transformers' `apply_chat_template` gives. Throws `InputError` for bad JSON or UTF-8, and if the
  /// template refuses the messages or passes a limit. Throws `UnsupportedError` if it reaches a construct that is not
  /// implemented, or would leave out the tools, or is the checkpoint's and would leave out a role such as "system".
  [[nodiscard]] std::string render(std::span<const Message> messages, const TemplateOptions& options = {}) const {
    return detail::render_chat(format_, messages, options).text;
  }

  /// The ids of that text. Unlike `Tokenizer::encode`, it keeps a control token that a message spells as text.
  [[nodiscard]] std::vector<Token> encode(const Tokenizer& tokenizer, std::span<const Message> messages,
                                          const TemplateOptions& options = {}) const {
    return detail::encode_typed(tokenizer, detail::render_chat(format_, messages, options));
  }

  /// The tokens that end a reply, for `GenerateOptions::end_tokens`: the model's, and the tokenizer's own.
  [[nodiscard]] std::vector<Token> end_tokens(const Tokenizer& tokenizer, const ModelInfo& info) const {
    return detail::turn_ends(format_, tokenizer, info.end_tokens);
  }

  /// @private
  const detail::ChatFormat& format() const { return format_; }

 private:
  detail::CopiedOnMove<detail::ChatFormat> format_;
};

}  // namespace gatefold
