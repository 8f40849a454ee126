// Answers many conversations at once.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "chat_template.hpp"
#include "generate_many.hpp"

namespace gatefold {

/// Options of `reply_many`.
using ReplyManyOptions = ManyOptions<Reply>;

/// Replies to the conversations with continuous batching. Each gets the same reply as from a new `Chat` with those
/// messages. The `progress` callback counts finished replies.
///
/// Throws as `Chat::reply` does. If the template refuses a conversation, or one is longer than the context, it throws
/// before generating anything.
template <class Model>
std::vector<Reply> reply_many(Batch<Model>& batch, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                              std::span<const std::vector<Message>> conversations,
                              const TemplateOptions& template_options = {}, const GenerateOptions& options = {},
                              const ReplyManyOptions& many = {}) {
  const auto fill = [&](std::size_t index, Request& request) {
    request.messages = conversations[index];
    request.template_options = template_options;
  };
  return detail::answer_all(batch.runner(), {&batch.model().info, &tokenizer, &chat_template.format()},
                            conversations.size(), fill, options, many);
}

}  // namespace gatefold
