// One answer while it grows: its tokens, and their text.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../runtime/runner.hpp"
#include "generate_options.hpp"
#include "schema/token_mask.hpp"
#include "stop_strings.hpp"
#include "tokenizer.hpp"

namespace gatefold::detail {

inline void refuse_tool_choice(const GenerateOptions& options) {
  if (options.tool_choice.required || !options.tool_choice.name.empty())
    fail<InputError>("tool_choice needs a conversation with tools");
}

/// Draws the tokens of one answer, and knows when it is over. The options must outlive it.
class AnswerTokens {
 public:
  AnswerTokens(const Runner& session, const ModelInfo& info, const GenerateOptions& options)
      : options_(&options), sampler_(options.sampling), max_tokens_(options.max_tokens) {
    ends_ = options.end_tokens.value_or(info.end_tokens);
    if (max_tokens_ != endless) return;
    // Nothing else would stop a model that never gives its end token.
    const bool unbounded = session.plan().context == endless;
    max_tokens_ = read_max_tokens(info, unbounded ? default_context_of(session.model()) : endless);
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
  AnswerText(const Tokenizer& tokenizer, std::span<const Token> before, const std::vector<std::string>& stop_strings,
             const LogitFilter& filter)
      : tokenizer_(&tokenizer),
        stream_(tokenizer, before),
        with_special_(stop_strings),
        without_special_(stop_strings) {
    if (const auto* form = filter.target<schema::MaskFilter>()) stream_.keep_blanks(form->counts_first_blanks);
  }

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

}  // namespace gatefold::detail
