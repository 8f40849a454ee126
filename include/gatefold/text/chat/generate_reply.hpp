// Makes a reply of generated tokens: reasoning and answer, stop strings, and a filter that holds for the answer alone.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/function_ref.hpp"
#include "../chat_template.hpp"
#include "reply.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "reply_splitter.hpp"
#endif

namespace gatefold::detail {

struct ReplySetting {
  const Tokenizer& tokenizer;
  const ChatFormat& format;
  const TypedText& prompt;
  const std::vector<Token>& model_ends;
};

/// Calls `generate` on the session, which keeps all else here free of the model's type.
using ReplyGenerator = FunctionRef<Generation(const GenerateOptions&, const std::function<bool(Token)>&)>;

template <class = void>
Reply generate_reply(const ReplySetting& setting, const GenerateOptions& options, const ReplyCallback& on_text,
                     ReplyGenerator generator);

/// The turn that a reply adds to the conversation.
template <class = void>
Message turn_of(const Reply& reply, const Tokenizer& tokenizer);

#ifndef GATEFOLD_COMPILED_TEXT
/// Filters the first token of a reply, which may still open the reasoning.
inline void filter_first(const LogitFilter& filter, std::span<float> logits, const Tokenizer& tokenizer) {
  std::vector<std::pair<std::size_t, float>> kept;
  for (const auto& [open, close] : reasoning_tags) {
    const auto id = static_cast<std::size_t>(tokenizer.find(open).value_or(std::numeric_limits<Token>::max()));
    if (id < logits.size()) kept.emplace_back(id, logits[id]);
  }
  filter(logits, {});
  for (const auto& [id, logit] : kept) logits[id] = logit;
}

template <class>
[[gnu::cold]] Reply generate_reply(const ReplySetting& setting, const GenerateOptions& options,
                                   const ReplyCallback& on_text, ReplyGenerator generator) {
  GenerateOptions for_tokens = options;
  StopStrings stops(std::exchange(for_tokens.stop_strings, {}));
  const std::vector<Token> ends =
      options.end_tokens ? *options.end_tokens : turn_ends(setting.format, setting.tokenizer, setting.model_ends);
  for_tokens.end_tokens = ends;
  ReplySplitter splitter(setting.prompt, setting.format.has_channels, options.filter != nullptr);
  const bool may_open = splitter.undecided();

  std::size_t before_answer = 0;
  bool unfiltered = false;  // whether the filter was kept from the latest token
  const auto filter = [&](std::span<float> logits, std::span<const Token> generated) {
    if (may_open && generated.empty()) return filter_first(options.filter, logits, setting.tokenizer);
    unfiltered = !splitter.answering();
    if (!unfiltered) return options.filter(logits, generated.subspan(before_answer));
    // The reply must not end before the filter has had its say.
    before_answer = generated.size() + 1;
    for (const Token end : ends) {
      if (const auto id = static_cast<std::size_t>(end); id < logits.size())
        logits[id] = -std::numeric_limits<float>::infinity();
    }
  };
  if (options.filter) for_tokens.filter = filter;

  Reply reply;
  bool goes_on = true;
  const auto give = [&](std::string_view text, ReplyPart part) {
    (part == ReplyPart::answer ? reply.text : reply.reasoning) += text;
    if (on_text && goes_on && !text.empty()) goes_on = on_text(text, part);
  };
  const auto sort_out = [&](std::string_view text, ReplyPart part) {
    if (part == ReplyPart::reasoning) return give(text, part);
    // A token that closes the reasoning may have more text, which the filter would never see.
    if (!unfiltered) give(stops.push(text), part);
  };
  TextStream stream(setting.tokenizer, {}, {.skip_special_tokens = false});
  Generation made = generator(for_tokens, [&](Token token) {
    if (has_text(setting.tokenizer, token)) splitter.push(stream.push(token), sort_out);
    return goes_on && !stops.found();
  });
  splitter.push(stream.finish(), sort_out);
  splitter.finish(sort_out);
  give(stops.finish(), ReplyPart::answer);

  reply.tokens = std::move(made.tokens);
  reply.log_probabilities = std::move(made.log_probabilities);
  reply.finish = stops.found() ? Finish::stop_string : made.finish;
  reply.recipient = splitter.recipient();
  return reply;
}

/// Control tokens in a reply stay tokens only if the model wrote each as one. Otherwise a user could have it spell one.
template <class>
[[gnu::cold]] Message turn_of(const Reply& reply, const Tokenizer& tokenizer) {
  std::vector<Token> written = reply.tokens;
  if (reply.finish == Finish::end_token) written.pop_back();
  Message message{.role = "assistant", .content = reply.text, .reasoning = reply.reasoning};
  for (const std::string* text : {&reply.reasoning, &reply.text}) {
    std::vector<Token> spelled;
    tokenizer.codec().encode(*text, {}, spelled);
    for (const Token token : spelled) {
      if (!tokenizer.codec().entry(token).control) continue;
      const auto found = std::ranges::find(written, token);
      if (found == written.end()) {
        message.control_tokens = false;
        return message;
      }
      written.erase(found);
      message.control_tokens = true;
    }
  }
  return message;
}
#endif

}  // namespace gatefold::detail
