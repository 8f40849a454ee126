// A request that has been checked and tokenized, and that turns its answer's tokens into a reply.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../answer.hpp"
#include "../chat/reply_writer.hpp"
#include "../request.hpp"
#include "slot.hpp"

namespace gatefold::detail {

class Job {
 public:
  std::vector<Token> prompt;
  GenerateOptions options;  ///< for its tokens, so without stop strings
  CacheKey key;
  std::optional<std::size_t> snapshot_slot;  ///< for a snapshot near the prompt's end

  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  /// Returns whether to go on.
  virtual bool push(Token token) = 0;

  virtual Reply finish(Generation made) = 0;

  /// The context is full. Returns whether it has shortened the prompt, for an answer that has so many tokens already.
  virtual bool make_room(std::size_t /*generated*/, std::size_t /*remaining*/) { return false; }
};

/// Continues a text or some tokens.
class TextJob final : public Job {
 public:
  [[gnu::cold]] TextJob(const JobSetup& setup, Request request, ReplyCallback on_text) : on_text_(std::move(on_text)) {
    prompt = request.prompt.empty() ? std::move(request.tokens) : setup.tokenizer->encode(request.prompt);
    options = std::move(request.options);
    refuse_tool_choice(options);
    if (setup.tokenizer == nullptr && !options.stop_strings.empty()) fail<InputError>("stop strings need a tokenizer");
    if (setup.tokenizer == nullptr) return;
    text_.emplace(*setup.tokenizer, setup.reads_source ? std::span<const Token>() : prompt,
                  stop_strings_for(*setup.info, std::exchange(options.stop_strings, {})), options.filter);
  }

  bool push(Token token) override { return !text_ || (give(text_->push(token)) && !text_->stopped()); }

  Reply finish(Generation made) override {
    const bool listening = made.finish != Finish::callback || (text_ && text_->stopped());
    if (const std::string rest = text_ ? text_->finish(made) : ""; listening) give(rest);
    Reply reply;
    static_cast<Generation&>(reply) = std::move(made);
    return reply;
  }

 private:
  bool give(const std::string& piece) { return !on_text_ || piece.empty() || on_text_(piece, ReplyPart::answer); }

  ReplyCallback on_text_;
  std::optional<AnswerText> text_;
};

/// For each message, when its turn comes to be dropped, or `endless`. Whole turns go first, from one user message to
/// the next. Then go the exchanges with tools in the last turn, but for the latest.
[[gnu::cold]] inline std::vector<std::size_t> order_of_dropping(std::span<const Message> messages) {
  std::size_t last_user = 0;
  std::size_t last_reply = 0;
  for (std::size_t index = 0; index < messages.size(); ++index) {
    if (messages[index].role == "user") last_user = index;
    if (messages[index].role == "assistant") last_reply = index;
  }
  std::vector<std::size_t> order;
  order.reserve(messages.size());
  for (std::size_t group = 0; const Message& message : messages) {
    const std::size_t index = order.size();
    if (message.role == (index <= last_user ? "user" : "assistant")) ++group;
    const bool stays = message.role == "system" || message.role == "developer" || index == last_user ||
                       index >= std::max(last_user, last_reply);
    order.push_back(stays ? endless : group);
  }
  return order;
}

/// Replies to a conversation.
class ChatJob final : public Job {
 public:
  [[gnu::cold]] ChatJob(const JobSetup& setup, Request request, ReplyCallback on_text)
      : setup_(setup), request_(std::move(request)), order_(order_of_dropping(request_.messages)) {
    if (setup.reads_source) fail<UnsupportedError>("an encoder-decoder cannot hold a chat");
    if (!request_.template_options.now) request_.template_options.now = local_time_now();
    const TypedText text = render(0);
    prompt = encode_typed(*setup.tokenizer, text);
    if (prompt.empty()) fail<InputError>("the chat template gives an empty prompt");
    if (prompt.size() >= setup.context) make_room(0, request_.options.max_tokens);
    if (prompt.size() > setup.context)
      fail<ContextFullError>("the conversation has ", prompt.size(), " tokens, but the context holds ", setup.context);
    writer_.emplace(setup, text, request_.template_options, std::move(request_.options), std::move(on_text),
                    request_.cache_group);
    options = writer_->options();

    // Templates rewrite the turns after the last user message, as when they drop earlier reasoning. User messages take
    // turns in two slots, so that the last one can be edited, and the turns of a tool loop share the third.
    const auto users = static_cast<std::size_t>(std::ranges::count(request_.messages, "user", &Message::role));
    snapshot_slot = request_.messages.back().role == "user" ? users % 2 : 2;
  }

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is set
  bool push(Token token) override { return writer_->push(token); }

  [[gnu::cold]] Reply finish(Generation made) override {
    Reply reply = writer_->finish(std::move(made));  // NOLINT(bugprone-unchecked-optional-access): it is set
    for (std::size_t index = 0; index < order_.size(); ++index) {
      if (order_[index] < dropped_) reply.dropped.push_back({index, request_.messages[index]});
    }
    return reply;
  }

  /// Each time that it drops any, the rest is computed anew. So it makes much room at once.
  [[gnu::cold]] bool make_room(std::size_t generated, std::size_t remaining) override {
    if (request_.when_full != WhenFull::drop_oldest) return false;
    const std::size_t wanted = generated + std::max<std::size_t>(std::min(remaining, setup_.context / 4), 1);
    const auto tokens_without = [&](std::size_t groups) { return encode_typed(*setup_.tokenizer, render(groups)); };
    const auto too_long = [&](std::size_t groups) { return tokens_without(groups).size() + wanted > setup_.context; };
    const auto choices = std::views::iota(dropped_, order_.size() + 2);  // the last one drops all that may go
    const std::size_t least = *std::ranges::partition_point(choices.begin(), choices.end() - 1, too_long);
    std::vector<Token> shorter = tokens_without(least);
    if (shorter.size() >= prompt.size()) return false;
    prompt = std::move(shorter);
    dropped_ = least;
    return true;
  }

 private:
  /// Without the messages whose `order_` is below `groups`.
  [[nodiscard, gnu::cold]] TypedText render(std::size_t groups) const {
    std::vector<Message> kept;
    for (std::size_t index = 0; index < order_.size(); ++index) {
      if (order_[index] >= groups) kept.push_back(request_.messages[index]);
    }
    return render_chat(*setup_.format, kept, request_.template_options);
  }

  JobSetup setup_;
  Request request_;
  std::vector<std::size_t> order_;
  std::size_t dropped_ = 0;
  std::optional<ReplyWriter> writer_;
};

/// Throws for all that can be known to be wrong before any pass. `subject` names the prompt in messages.
[[gnu::cold]] inline std::unique_ptr<Job> make_job(const JobSetup& setup, Request request, ReplyCallback on_text,
                                                   std::string_view subject = "the prompt") {
  if ((request.messages.empty() ? 0 : 1) + (request.prompt.empty() ? 0 : 1) + (request.tokens.empty() ? 0 : 1) > 1)
    fail<InputError>("a request takes only one of messages, prompt and tokens");
  if (setup.tokenizer != nullptr) schema::check_filter(request.options.filter, setup.tokenizer->codec());
  CacheKey key{request.lora.weights, request.cache_group};
  std::unique_ptr<Job> job;
  if (request.messages.empty() && (setup.format == nullptr || !request.prompt.empty() || !request.tokens.empty())) {
    job = std::make_unique<TextJob>(setup, std::move(request), std::move(on_text));
  } else {
    job = std::make_unique<ChatJob>(setup, std::move(request), std::move(on_text));
  }
  job->key = std::move(key);
  static_cast<void>(Sampler(job->options.sampling));
  if (job->prompt.empty()) fail<InputError>(subject, " is empty");
  if (job->prompt.size() > setup.context)
    fail<ContextFullError>(subject, " has ", job->prompt.size(), " tokens, but the context holds ", setup.context);
  check_tokens(job->prompt, setup.vocabulary);
  return job;
}

}  // namespace gatefold::detail
