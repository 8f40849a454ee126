// Generates tokens and text.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../runtime/session.hpp"
#include "drafter.hpp"
#include "log_probabilities.hpp"
#include "sampling.hpp"
#include "speculation/token_feeder.hpp"
#include "stop_strings.hpp"
#include "tokenizer.hpp"

namespace gatefold {

/// A logits processor: it may edit the logits before each token is sampled, and is given the tokens generated so far.
/// Set a logit to minus infinity to forbid that token.
using LogitFilter = std::function<void(std::span<float> logits, std::span<const Token> generated)>;

/// Options of `generate` and `Chat`.
struct GenerateOptions {
  /// The maximum number of new tokens, counting an end token. The default is the checkpoint's `max_new_tokens`. Without
  /// that there is no limit, except in an endless session, where it is the length that the model was trained on.
  std::size_t max_tokens = endless;

  Sampling sampling{};                             ///< greedy by default; a `Chat` defaults to the checkpoint's
  std::optional<std::vector<Token>> end_tokens{};  ///< tokens that end generation; by default the model's
  std::vector<std::string> stop_strings{};         ///< strings that end the text; by default the checkpoint's
  LogitFilter filter{};                            ///< your own, or `json_schema_filter`

  /// If set to n, the result has the log-probabilities of each generated token and of the n likeliest at that step.
  std::optional<std::size_t> log_probabilities{};

  Progress progress{};     ///< reports how many of the prompt's tokens are done
  std::stop_token stop{};  ///< makes the call throw `Cancelled`

  /// Guesses tokens, so that one pass can check several: `lookup_drafter`, a `model_drafter`, your own, or null for
  /// none. The answer is the same with any. `generate_many` and `reply_many` do not draft.
  Drafter drafter = lookup_drafter;

  /// The most tokens in each draft, up to 31, all of which are checked. By default each draft's length is chosen from
  /// the measured costs and acceptance.
  std::optional<std::size_t> draft_length{};
};

/// Why generation ended.
enum class Finish : std::uint8_t {
  end_token,     ///< the model generated an end token
  max_tokens,    ///< the answer reached `max_tokens`
  callback,      ///< your callback returned false
  stop_string,   ///< the text reached a stop string
  context_full,  ///< the session has no room for another token
};

/// The enumerator's name, such as "end_token".
constexpr std::string_view name_of(Finish finish) {
  constexpr std::array names{"end_token", "max_tokens", "callback", "stop_string", "context_full"};
  return names.at(static_cast<std::size_t>(finish));
}

/// The result of `generate`.
struct Generation {
  std::vector<Token> tokens;                     ///< the new tokens, including any end token
  std::string text;                              ///< their text without an end token, if a tokenizer was given
  Finish finish = Finish::max_tokens;            ///< why generation ended
  std::vector<TokenScores> log_probabilities{};  ///< one for each token, if the option of that name was set
  std::size_t drafted_tokens = 0;                ///< how many drafted tokens were checked, which depends on timing
  std::size_t accepted_tokens = 0;               ///< how many of those were right
};

namespace detail {

template <class Model>
bool reads_source(const Session<Model>& session) {
  return ref_to(session.model()).source.vocabulary != 0;
}

/// Returns what the session is to be fed for the first new token: the prompt or, if that is a source, the start token.
template <class Model>
std::span<const Token> begin_prompt(Session<Model>& session, std::span<const Token> prompt,
                                    const ForwardOptions& options) {
  if (!ref_to(session.model()).gives_logits)
    fail<InputError>(
        "the model is an encoder, or a type of your own that derives from no Decoder, and generates no text");
  if constexpr (std::same_as<typename Session<Model>::Source, typename Session<Model>::Feed>) {
    if (reads_source(session)) {
      check_tokens({&session.model().info.start_token, 1}, ref_to(session.model()).input.vocabulary);
      session.set_source(prompt, options);
      return {&session.model().info.start_token, 1};
    }
  }
  return prompt;
}

/// Draws the tokens of one answer, and knows when it is over. The options must outlive it.
class AnswerTokens {
 public:
  template <class Model>
  AnswerTokens(const Session<Model>& session, const GenerateOptions& options)
      : options_(&options), sampler_(options.sampling), max_tokens_(options.max_tokens) {
    const ModelInfo& info = session.model().info;
    ends_ = options.end_tokens.value_or(info.end_tokens);
    if (max_tokens_ != endless) return;
    // Nothing else would stop a model that never gives its end token.
    const bool unbounded = session.context() == endless;
    max_tokens_ = read_max_tokens(info, unbounded ? default_context_of(session.runner().model()) : endless);
  }

  Generation result;  ///< until something ends the answer, its `finish` is the limit that lies ahead

  [[nodiscard]] bool goes_on() const {
    return result.finish == Finish::max_tokens && result.tokens.size() < max_tokens_;
  }

  /// How many more tokens it may draw.
  [[nodiscard]] std::size_t remaining() const { return goes_on() ? max_tokens_ - result.tokens.size() : 0; }

  [[nodiscard]] Sampler& sampler() { return sampler_; }

  /// Does the sampling of the next `draw`, on any thread. A filter is the user's code, so that case is left to `draw`.
  void sample_ahead(const Runner& session, std::span<const float> logits) {
    if (goes_on() && session.room() != 0 && !options_->filter)
      sampled_ = sampler_.sample(logits, session.tokens(), session.position());
  }

  /// Draws the token that follows the session's, and adds it to `result`, unless the session has no room for it.
  /// `on_token` gets any but an end token, and returns whether to go on.
  std::optional<Token> draw(const Runner& session, std::span<float> logits,
                            const std::function<bool(Token)>& on_token) {
    if (session.room() == 0) {
      result.finish = Finish::context_full;
      return std::nullopt;
    }
    std::vector<float> own;
    if (options_->log_probabilities) own.assign(logits.begin(), logits.end());
    if (options_->filter) options_->filter(logits, result.tokens);
    const Token ahead = std::exchange(sampled_, -1);
    const Token token = ahead >= 0 ? ahead : sampler_.sample(logits, session.tokens(), session.position());
    if (options_->log_probabilities)
      result.log_probabilities.push_back(score_tokens(own, token, *options_->log_probabilities));
    result.tokens.push_back(token);
    if (std::ranges::count(ends_, token) != 0) {
      result.finish = Finish::end_token;
    } else if (on_token && !on_token(token)) {
      result.finish = Finish::callback;
    }
    return token;
  }

 private:
  const GenerateOptions* options_;
  Sampler sampler_;
  std::size_t max_tokens_;
  std::vector<Token> ends_;
  Token sampled_ = -1;  // by `sample_ahead`, unless it is negative
};

/// A model's vocabulary is often padded beyond the tokenizer's, with ids that have no text.
inline bool has_text(const Tokenizer& tokenizer, Token token) {
  return static_cast<std::size_t>(token) < tokenizer.size();
}

/// The text of an answer, up to a stop string. It leaves special tokens out, but a stop string may hold a whole one.
class AnswerText {
 public:
  AnswerText(const Tokenizer& tokenizer, std::span<const Token> before, const std::vector<std::string>& stop_strings)
      : tokenizer_(&tokenizer),
        stream_(tokenizer, before),
        with_special_(stop_strings),
        without_special_(stop_strings) {}

  /// These two return what the text gains.
  std::string push(Token token) {
    if (!has_text(*tokenizer_, token)) return "";
    const VocabularyEntry& entry = tokenizer_->codec().entry(token);
    if (entry.kind != VocabularyEntry::Kind::special) return search(stream_.push(token), false, false);
    return with_special_.mentions(entry.piece) ? search(entry.piece, true, false) : "";
  }

  std::string finish(Generation& result) {
    std::string rest = search(stream_.finish(), false, true);
    if (stopped()) result.finish = Finish::stop_string;
    result.text = std::move(text_);
    return rest;
  }

  [[nodiscard]] bool stopped() const { return with_special_.found() || without_special_.found(); }

 private:
  std::string search(std::string_view piece, bool special, bool last) {
    std::string clear = with_special_.push(piece, special);
    if (last) clear += with_special_.finish();
    clear = without_special_.push(clear);
    if (last || stopped()) clear += without_special_.finish();
    text_ += clear;
    return clear;
  }

  const Tokenizer* tokenizer_;
  TextStream stream_;
  StopStrings with_special_;
  StopStrings without_special_;  // for a string that only a special token interrupts
  std::string text_;
};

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
  if (!options.stop_strings.empty()) fail<InputError>("stop strings need a tokenizer");
  detail::AnswerTokens answer(session, options);
  const std::span<const Token> given(prompt.view.data(), prompt.view.size());
  detail::TokenFeeder feeder(session.runner(), options.drafter, options.draft_length,
                             detail::reads_source(session) ? given : std::span<const Token>());
  ForwardOptions reading{.progress = options.progress, .stop = options.stop};
  const std::span<const Token> first = detail::begin_prompt(session, given, reading);
  if (detail::reads_source(session)) reading = {};
  auto after_prompt = session.forward(first, reading);
  if (session.position() == 0) {
    fail<InputError>("the model has bidirectional attention, so its session keeps no tokens to continue");
  }
  for (std::span<float> logits(after_prompt.data(), after_prompt.size()); answer.goes_on();) {
    detail::throw_if_stopped(options.stop, "generation");
    if (const auto token = answer.draw(session.runner(), logits, on_token))
      logits = feeder.feed(*token, answer.remaining(), answer.sampler(), options.stop);
  }
  answer.result.drafted_tokens = feeder.drafted;
  answer.result.accepted_tokens = feeder.accepted;
  return std::move(answer.result);
}

/// Like the overload for tokens, but takes and returns text. The tokenizer's special tokens, such as a start token, are
/// added only to a session's first prompt, and to an encoder-decoder's input. `on_text` receives the text piece by
/// piece; a piece is never empty, and never splits a character. Text that could be the start of a stop string is held
/// back until it is clear that it is not.
template <class Model>
Generation generate(Session<Model>& session, const Tokenizer& tokenizer, std::string_view prompt,
                    const GenerateOptions& options = {}, const std::function<bool(std::string_view)>& on_text = {}) {
  if (prompt.empty()) fail<InputError>("the prompt is empty");
  const bool source = detail::reads_source(session);
  const std::vector<Token> tokens = tokenizer.encode(prompt, {.add_special_tokens = source || session.position() == 0});
  GenerateOptions for_tokens = options;
  detail::AnswerText text(tokenizer, source ? std::span<const Token>() : tokens,
                          detail::stop_strings_for(session.model().info, std::exchange(for_tokens.stop_strings, {})));
  Generation result = generate(session, tokens, for_tokens, [&](Token token) {
    const std::string piece = text.push(token);
    return (!on_text || piece.empty() || on_text(piece)) && !text.stopped();
  });
  const bool listening = on_text && result.finish != Finish::callback;
  if (const std::string rest = text.finish(result); listening && !rest.empty()) on_text(rest);
  return result;
}

}  // namespace gatefold
