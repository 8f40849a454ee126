// Feeds an answer's tokens to its session, and checks drafts in the same passes.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "../../core/finite.hpp"
#include "../../core/inline.hpp"
#include "../../runtime/runner.hpp"
#include "../drafter.hpp"
#include "draft_policy.hpp"

namespace gatefold::detail {

/// The caller draws each token as it would without drafts. If that is the drafted token, the logits after it are there
/// already. Drafts never join the session's sequence, so callbacks and exceptions find it as they would without them.
class TokenFeeder {
 public:
  std::size_t drafted = 0;
  std::size_t accepted = 0;

  /// The session and the drafter, which may be null, must outlive it.
  TokenFeeder(Runner& session, const Drafter& drafter, std::optional<std::size_t> length, std::span<const Token> source)
      : session_(&session), drafter_(&drafter), length_(length), source_(source.begin(), source.end()) {
    if (length > DraftPolicy::longest)
      fail<InputError>("draft_length must be at most ", DraftPolicy::longest, ", not ", length.value_or(0));
  }

  /// Appends the token to the sequence. If the answer may have `remaining` more, it returns the logits for the next.
  std::span<float> feed(Token token, std::size_t remaining, Sampler& sampler, const std::stop_token& stop);

 private:
  using Clock = std::chrono::steady_clock;

  static double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  /// Whether the token was drafted and checked, and has now joined the sequence.
  bool take_drafted(Token token);

  /// The most tokens that a pass may check after the next one.
  [[nodiscard]] std::size_t draft_limit() const;

  /// Asks the drafter for what follows the token, and returns how many of its guesses to check.
  std::size_t make_draft(Token token, std::size_t limit, Sampler& sampler, const std::stop_token& stop);

  std::span<float> row(std::size_t index) {
    const std::size_t width = session_->model().output_width;
    return std::span(logits_).subspan(index * width, width);
  }

  Runner* session_;
  const Drafter* drafter_;
  std::optional<std::size_t> length_;
  std::vector<Token> source_;
  DraftPolicy policy_;
  std::vector<Token> context_;  // the sequence, the token that is fed, and the draft
  std::vector<Draft> draft_;
  std::size_t checked_ = 0;  // of `draft_`, by the last pass
  std::size_t taken_ = 0;    // of those
  std::vector<float> logits_;
};

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE std::span<float> TokenFeeder::feed(Token token, std::size_t remaining, Sampler& sampler,
                                                   const std::stop_token& stop) {
  if (take_drafted(token)) return row(taken_);
  if (taken_ < checked_ && remaining != 0) {
    const Clock::time_point start = Clock::now();
    session_->replay({}, 0);
    policy_.record_undo(seconds_since(start));
  }
  draft_.clear();
  taken_ = checked_ = 0;
  try {
    if (const std::size_t limit = std::min(remaining, draft_limit()); limit != 0 && !stop.stop_requested())
      checked_ = make_draft(token, limit, sampler, stop);
  } catch (...) {
    session_->forward(&token, 1, nullptr, 0);  // the caller's callback has had it
    throw;
  }

  logits_.resize(std::max(logits_.size(), (checked_ + 1) * session_->model().output_width));
  const Clock::time_point start = Clock::now();
  if (checked_ == 0) {
    session_->forward(&token, 1, logits_.data(), remaining != 0 ? 1 : 0);
  } else {
    session_->look_ahead(std::span(context_).subspan(session_->tokens().size(), checked_ + 1), logits_.data());
    session_->accept(token);
  }
  policy_.record_pass(checked_, seconds_since(start));
  drafted += checked_;
  return row(0);
}

GATEFOLD_INLINE bool TokenFeeder::take_drafted(Token token) {
  const bool right = taken_ < draft_.size() && draft_[taken_].token == token;
  if (taken_ < draft_.size()) policy_.record_guess(draft_[taken_].confidence, right);
  const bool taken = right && taken_ < checked_ && session_->accept(token);
  policy_.record_token(taken);
  taken_ += taken ? 1 : 0;
  accepted += taken ? 1 : 0;
  return taken;
}

GATEFOLD_INLINE std::size_t TokenFeeder::draft_limit() const {
  const SessionPlan& plan = session_->plan();
  // An observer would see rejected rows, and a router with a capacity would weigh them against the others.
  if (!*drafter_ || session_->options().observer != nullptr || plan.needs.whole_calls) return 0;
  // A rejection may need a replay, and uses up the margin by which a session of fixed memory can rewind.
  const Sequence& sequence = session_->sequence();
  if (plan.kept_input != endless || sequence.tokens.size() != sequence.position || sequence.observed_end != 0) return 0;
  return std::clamp<std::size_t>(session_->room(), 1, plan.chunk) - 1;
}

GATEFOLD_INLINE std::size_t TokenFeeder::make_draft(Token token, std::size_t limit, Sampler& sampler,
                                                    const std::stop_token& stop) {
  const std::size_t vocabulary = session_->model().input.vocabulary;
  const auto ask = [&]() -> DraftPolicy::Guess {
    const Clock::time_point start = Clock::now();
    if (draft_.empty()) {
      context_.assign(session_->tokens().begin(), session_->tokens().end());
      context_.push_back(token);
    }
    const std::optional<Draft> guess = (*drafter_)({context_, source_, vocabulary, sampler, stop});
    if (!guess) return {std::nullopt, seconds_since(start)};
    if (static_cast<std::size_t>(guess->token) >= vocabulary)
      fail<InputError>("the drafter gave the token ", guess->token, ", but the vocabulary has ", vocabulary);
    if (!is_finite(guess->confidence) || guess->confidence < 0 || guess->confidence > 1)
      fail<InputError>("the drafter's confidence must be from 0 to 1, not ", guess->confidence);
    draft_.push_back(*guess);
    context_.push_back(guess->token);
    return {guess->confidence, seconds_since(start)};
  };
  std::size_t length = 0;
  if (length_) {
    while (length < std::min(limit, *length_) && ask().confidence) ++length;
  } else {
    length = policy_.choose(limit, ask);
  }
  if (!draft_.empty() && session_->position() + 1 + draft_.size() != context_.size())
    fail<InputError>("the drafter has changed the session that it drafts for");
  return length;
}
#endif

}  // namespace gatefold::detail
