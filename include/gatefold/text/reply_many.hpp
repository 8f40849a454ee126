// Answers many conversations at once.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "chat/reply_writer.hpp"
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
  if (detail::ref_to(batch.model()).encode != nullptr) fail<UnsupportedError>("an encoder-decoder cannot hold a chat");
  std::vector<detail::TypedText> texts;
  std::vector<std::vector<Token>> prompts;
  for (const std::vector<Message>& messages : conversations) {
    texts.push_back(detail::render_chat(chat_template.format(), messages, template_options));
    prompts.push_back(detail::encode_typed(tokenizer, texts.back()));
  }
  return detail::ManyAnswers<Model, Reply>(batch, prompts, options, many)
      .run([&](std::size_t index, GenerateOptions& own) {
        const auto writer = std::make_shared<detail::ReplyWriter>(tokenizer, chat_template.format(), texts[index],
                                                                  batch.model().info, std::move(own));
        own = writer->options();
        const auto finish = [writer, prompt_tokens = prompts[index].size()](Generation made) {
          Reply reply = writer->finish(std::move(made));
          reply.prompt_tokens = prompt_tokens;
          return reply;
        };
        return detail::Listener<Reply>{[writer](Token token) { return writer->push(token); }, finish};
      });
}

}  // namespace gatefold
