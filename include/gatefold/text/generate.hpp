// Generates tokens and text.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/inline.hpp"
#include "../runtime/session.hpp"
#include "generate_options.hpp"
#include "tokenizer.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "answer.hpp"
#include "schema/token_mask.hpp"
#include "speculation/token_feeder.hpp"
#endif

namespace gatefold {
namespace detail {

Generation generate_tokens(Runner& session, const ModelInfo& info, std::span<const Token> prompt,
                           const GenerateOptions& options, const std::function<bool(Token)>& on_token);

Generation generate_text(Runner& session, const ModelInfo& info, const Tokenizer& tokenizer, std::string_view prompt,
                         const GenerateOptions& options, const std::function<bool(std::string_view)>& on_text);

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE Generation generate_tokens(Runner& session, const ModelInfo& info, std::span<const Token> prompt,
                                           const GenerateOptions& options, const std::function<bool(Token)>& on_token) {
  if (!options.stop_strings.empty()) fail<InputError>("stop strings need a tokenizer");
  refuse_tool_choice(options);
  check_generates(session.model());
  AnswerTokens answer(session, info, options);
  const bool source = session.model().source.vocabulary != 0;
  TokenFeeder feeder(session, options.drafter, options.draft_length, source ? prompt : std::span<const Token>());
  ForwardOptions reading{.progress = options.progress, .stop = options.stop};
  if (source) {
    check_tokens({&info.start_token, 1}, session.model().input.vocabulary);
    if (prompt.empty()) fail<InputError>("the source is empty");
    session.set_source({}, prompt.data(), prompt.size(), std::exchange(reading, {}));
    prompt = {&info.start_token, 1};
  }
  std::vector<float> after_prompt(session.model().output_width);
  session.forward(prompt.data(), prompt.size(), after_prompt.data(), 1, reading);
  if (session.position() == 0)
    fail<InputError>("the model has bidirectional attention, so its session keeps no tokens to continue");
  for (std::span<float> logits = after_prompt; answer.goes_on();) {
    throw_if_stopped(options.stop, "generation");
    if (const auto token = answer.draw(session, logits, on_token))
      logits = feeder.feed(*token, answer.remaining(), answer.sampler(), options.stop);
  }
  answer.result.drafted_tokens = feeder.drafted;
  answer.result.accepted_tokens = feeder.accepted;
  return std::move(answer.result);
}

GATEFOLD_INLINE Generation generate_text(Runner& session, const ModelInfo& info, const Tokenizer& tokenizer,
                                         std::string_view prompt, const GenerateOptions& options,
                                         const std::function<bool(std::string_view)>& on_text) {
  if (prompt.empty()) fail<InputError>("the prompt is empty");
  schema::check_filter(options.filter, tokenizer.codec());
  const bool source = session.model().source.vocabulary != 0;
  const std::vector<Token> tokens = tokenizer.encode(prompt, {.add_special_tokens = source || session.position() == 0});
  GenerateOptions for_tokens = options;
  AnswerText text(tokenizer, source ? std::span<const Token>() : tokens,
                  stop_strings_for(info, std::exchange(for_tokens.stop_strings, {})), options.filter);
  Generation result = generate_tokens(session, info, tokens, for_tokens, [&](Token token) {
    const std::string piece = text.push(token);
    return (!on_text || piece.empty() || on_text(piece)) && !text.stopped();
  });
  const bool listening = on_text && result.finish != Finish::callback;
  if (const std::string rest = text.finish(result); listening && !rest.empty()) on_text(rest);
  return result;
}
#endif

}  // namespace detail

/// Appends `prompt` to the session's sequence, and generates tokens. `on_token` receives each token except an end
/// token, and returns false to stop. Afterwards the session holds the prompt and all new tokens, ready for more input.
///
/// An encoder-decoder starts anew on each call: `prompt` goes to the encoder, and the decoder begins with
/// `info.start_token`.
///
/// Throws as `Session::forward` does. If the context fills up during the answer, it returns with
/// `Finish::context_full`.
template <class Model>
Generation generate(Session<Model>& session, const typename Session<Model>::Feed& prompt,
                    const GenerateOptions& options = {}, const std::function<bool(Token)>& on_token = {}) {
  return detail::generate_tokens(session.runner(), session.model().info, {prompt.view.data(), prompt.view.size()},
                                 options, on_token);
}

/// Like the overload for tokens, but takes and returns text. The tokenizer's special tokens, such as a start token, are
/// added only to a session's first prompt, and to an encoder-decoder's input. `on_text` receives the text piece by
/// piece; a piece is never empty, and never splits a character. Text that could be the start of a stop string is held
/// back until it is clear that it is not.
template <class Model>
Generation generate(Session<Model>& session, const Tokenizer& tokenizer, std::string_view prompt,
                    const GenerateOptions& options = {}, const std::function<bool(std::string_view)>& on_text = {}) {
  return detail::generate_text(session.runner(), session.model().info, tokenizer, prompt, options, on_text);
}

}  // namespace gatefold
