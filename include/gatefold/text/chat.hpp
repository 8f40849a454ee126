// A conversation with a model.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/system_time.hpp"
#include "chat/reply_turn.hpp"
#include "chat/reply_writer.hpp"
#include "chat_template.hpp"
#include "generate.hpp"

namespace gatefold {

/// Holds a conversation, and generates the replies with a session. Each turn renders the whole conversation, keeps the
/// KV cache for the prefix that has not changed, and computes the rest. So a reply is the same as a new session would
/// give, even if the template or the caller has changed earlier messages.
template <class Model>
class Chat {
 public:
  std::vector<Message> messages;     ///< the conversation so far, which the caller may edit between turns
  TemplateOptions template_options;  ///< may also be edited between turns

  /// Uses the model's own template. The session must outlive the chat. Throws as `ChatTemplate` does.
  Chat(Session<Model>& session, Tokenizer tokenizer, TemplateOptions options = {})
      : Chat(session, std::move(tokenizer), ChatTemplate(session.model().info), std::move(options)) {}

  /// Uses the given template. If `options.now` is unset, it is set once, here, so that the date in the prompt does not
  /// change at midnight.
  Chat(Session<Model>& session, Tokenizer tokenizer, ChatTemplate chat_template, TemplateOptions options = {})
      : template_options(std::move(options)),
        session_(&session),
        tokenizer_(std::move(tokenizer)),
        template_(std::move(chat_template)) {
    if (detail::reads_source(session)) fail<UnsupportedError>("an encoder-decoder cannot hold a chat");
    if (!template_options.now) template_options.now = detail::local_time_now();
  }

  /// Appends `text` as a user message, and calls `reply`. If that throws, the message is removed again.
  Reply say(std::string_view text, const GenerateOptions& generation = {}, const ReplyCallback& on_text = {}) {
    messages.push_back({"user", std::string(text)});
    try {
      return reply(generation, on_text);
    } catch (...) {
      messages.pop_back();
      throw;
    }
  }

  /// Generates the assistant's turn, and appends it to `messages`. Stop strings and the filter apply to the answer, not
  /// to the reasoning. Unset fields of `generation.sampling` come from `recommended_sampling`. Throws as
  /// `recommended_sampling`, `ChatTemplate::render` and `generate` do, and then leaves `messages` unchanged.
  Reply reply(const GenerateOptions& generation = {}, const ReplyCallback& on_text = {}) {
    const detail::TypedText prompt = detail::render_chat(template_.format(), messages, template_options);
    const std::vector<Token> tokens = detail::encode_typed(tokenizer_, prompt);
    if (tokens.empty()) fail<InputError>("the chat template gives an empty prompt");
    if (session_->context() != endless && tokens.size() > session_->context()) {
      fail<ContextFullError>("the conversation has ", tokens.size(), " tokens, but the context holds ",
                             session_->context());
    }
    detail::ReplyWriter writer(tokenizer_, template_.format(), prompt, session_->model().info, generation, on_text);
    const std::size_t reused = rewind_to(std::span(tokens).first(tokens.size() - 1));  // the last one gives logits
    fed_.clear();
    plan_snapshot(tokens.size(), reused);
    Reply result = writer.finish(generate(*session_, std::span(tokens).subspan(reused), writer.options(),
                                          [&](Token token) { return writer.push(token); }));
    fed_ = tokens;
    fed_.insert(fed_.end(), result.tokens.begin(), result.tokens.end());
    result.prompt_tokens = tokens.size();
    result.reused_tokens = reused;
    messages.push_back(detail::turn_of(result, tokenizer_));
    return result;
  }

 private:
  /// Templates rewrite the turns after the last user message, as when they drop earlier reasoning. The text then
  /// differs from a few tokens before the end of this prompt. User messages take turns in two slots, so that the last
  /// one can be edited, and the turns of a tool loop share the third.
  void plan_snapshot(std::size_t prompt, std::size_t reused) {
    constexpr std::size_t generation_prompt = 16;  // tokens; the longest that we know has 7
    std::size_t users = 0;
    for (const Message& message : messages) users += message.role == "user" ? 1U : 0U;
    const bool after_user = !messages.empty() && messages.back().role == "user";
    const std::size_t slot = after_user ? users % 2 : 2;
    const std::size_t wanted = prompt - std::min(prompt, generation_prompt);
    std::size_t& place = snapshots_.at(slot);
    if (place <= reused && place >= wanted && place != 0) return;  // as when a reply is generated again
    place = std::max(reused, wanted);
    session_->snapshot_at(place, slot);
  }

  /// Leaves in the session the longest start of `tokens` that it can, and returns its length.
  std::size_t rewind_to(std::span<const Token> tokens) {
    std::span<const Token> held = session_->tokens();
    if (held.size() != session_->position()) {
      const bool ours =
          fed_.size() == session_->position() && std::ranges::equal(std::span(fed_).last(held.size()), held);
      held = ours ? fed_ : std::span<const Token>();
    }
    const auto shared = static_cast<std::size_t>(std::ranges::mismatch(tokens, held).in1 - tokens.begin());
    try {
      session_->rewind(session_->position() - shared);
      return shared;
    } catch (const InputError&) {  // an endless session cannot go back so far
      session_->reset();
      return 0;
    }
  }

  Session<Model>* session_;
  Tokenizer tokenizer_;
  ChatTemplate template_;
  std::array<std::size_t, 3> snapshots_{};  // the position that each slot was given
  std::vector<Token> fed_;  // what the last turn left in the session, since an endless one forgets its first tokens
};

}  // namespace gatefold
