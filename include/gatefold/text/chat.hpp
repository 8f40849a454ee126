// A conversation with a model.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/system_time.hpp"
#include "chat_template.hpp"
#include "engine.hpp"
#include "engine/job_setup.hpp"
#include "engine/slot.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "engine/scheduler.hpp"
#endif

namespace gatefold {
namespace detail {

/// Answers on the calling thread, in the caller's session. `slot` is what the last call left.
Reply reply_in(Runner& session, Slot& slot, const JobSetup& setup, Request request, const ReplyCallback& on_text);

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE Reply reply_in(Runner& session, Slot& slot, const JobSetup& setup, Request request,
                               const ReplyCallback& on_text) {
  if (request.lora.weights) fail<InputError>("a chat in a session has the LoRA of that session's options");
  slot.session = {std::shared_ptr<void>(), &session};
  const std::span<const Token> held = session.tokens();  // the caller may have used the session since
  if (slot.tokens.size() != slot.position() || !std::ranges::equal(std::span(slot.tokens).last(held.size()), held))
    slot.tokens.assign(held.begin(), held.size() == slot.position() ? held.end() : held.begin());

  Reply result;
  Scheduler scheduler(*setup.info, session, SlotPool(slot), nullptr, 1, endless);
  scheduler.add(make_job(setup.for_session(session), std::move(request), on_text),
                [&](Reply reply, const std::exception_ptr& error) {
                  if (error) std::rethrow_exception(error);
                  result = std::move(reply);
                });
  while (!scheduler.is_idle()) scheduler.step();
  return result;
}
#endif

}  // namespace detail

/// Holds a conversation, and generates the replies with a session or an `Engine`. Each turn renders the whole
/// conversation, keeps the KV cache for the prefix that has not changed, and computes the rest. So a reply is the same
/// as a new session would give, even if the template or the caller has changed earlier messages.
template <class Model = AnyModel>
class Chat {
 public:
  std::vector<Message> messages;        ///< the conversation so far, which the caller may edit between turns
  TemplateOptions template_options;     ///< may also be edited between turns
  WhenFull when_full = WhenFull::stop;  ///< what happens when the conversation no longer fits the context
  Lora lora;                            ///< only with an engine; a session has its own
  std::string cache_group;              ///< as in `Request`

  /// Uses the model's own template. The session must outlive the chat. Throws as `ChatTemplate` does.
  Chat(Session<Model>& session, Tokenizer tokenizer, TemplateOptions options = {})
      : Chat(session, std::move(tokenizer), ChatTemplate(session.model().info), std::move(options)) {}

  /// Uses the given template. If `options.now` is unset, it is set once, here, so that the date in the prompt does not
  /// change at midnight.
  Chat(Session<Model>& session, Tokenizer tokenizer, ChatTemplate chat_template, TemplateOptions options = {})
      : template_options(dated(std::move(options))),
        own_(Own{&session, std::move(tokenizer), std::move(chat_template)}) {
    if (session.runner().model().encode != nullptr) fail<UnsupportedError>("an encoder-decoder cannot hold a chat");
  }

  /// Shares an engine with other chats, each of which may have a thread of its own. The engine must outlive it.
  explicit Chat(Engine& engine, TemplateOptions options = {})
      : template_options(dated(std::move(options))), engine_(&engine) {}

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

  /// Generates the assistant's turn, appends it to `messages`, and erases those in `Reply::dropped`. Stop strings and
  /// the filter apply to the answer, not to the reasoning. Unset fields of `generation.sampling` come from
  /// `recommended_sampling`. Throws as `recommended_sampling`, `ChatTemplate::render` and `generate` do, and then
  /// leaves `messages` unchanged.
  Reply reply(const GenerateOptions& generation = {}, const ReplyCallback& on_text = {}) {
    if (messages.empty()) fail<InputError>("the conversation has no messages");
    Request request{.messages = messages,
                    .options = generation,
                    .template_options = template_options,
                    .when_full = when_full,
                    .lora = lora,
                    .cache_group = cache_group};
    Reply result = own_ ? own_->reply(std::move(request), on_text) : engine_->reply(std::move(request), on_text);
    messages.push_back(result.message);
    for (std::size_t at = result.dropped.size(); at-- > 0;)
      messages.erase(messages.begin() + static_cast<std::ptrdiff_t>(result.dropped[at].index));
    return result;
  }

 private:
  struct Own {
    Session<Model>* session;
    Tokenizer tokenizer;
    ChatTemplate chat_template;
    detail::Slot slot{};

    Reply reply(Request request, const ReplyCallback& on_text) {
      return detail::reply_in(session->runner(), slot, {&session->model().info, &tokenizer, &chat_template.format()},
                              std::move(request), on_text);
    }
  };

  static TemplateOptions dated(TemplateOptions options) {
    if (!options.now) options.now = detail::local_time_now();
    return options;
  }

  std::optional<Own> own_;
  Engine* engine_ = nullptr;
};

}  // namespace gatefold
