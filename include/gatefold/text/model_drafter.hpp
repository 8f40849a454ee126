// A drafter that asks a smaller model.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "../runtime/session.hpp"
#include "drafter.hpp"
#include "tokenizer.hpp"

namespace gatefold {
namespace detail {

/// Either may have a few more tokens at its end, as a fine-tune often has.
[[gnu::cold]] inline void require_same_vocabulary(const Tokenizer& draft, const Tokenizer& target) {
  for (Token id = 0; static_cast<std::size_t>(id) < std::min(draft.size(), target.size()); ++id) {
    const DecodeOptions all{.skip_special_tokens = false};
    if (draft.decode({&id, 1}, all) != target.decode({&id, 1}, all))
      fail<MismatchError>("the draft model has another vocabulary: its token ", id, " stands for other text");
  }
}

template <class Model>
class DraftModel {
 public:
  explicit DraftModel(Session<Model> session) : session_(std::move(session)) {}

  std::optional<Draft> draft(const DraftContext& context) {
    // The two models may pad their vocabularies to different sizes.
    const std::size_t shared = std::min(session_.output_width(), context.vocabulary);
    const auto is_foreign = [shared](Token token) { return static_cast<std::size_t>(token) >= shared; };
    if (std::ranges::any_of(context.tokens, is_foreign) || std::ranges::any_of(context.source, is_foreign))
      return std::nullopt;
    try {
      read_source(context);
      const std::size_t kept = rewind_to(context.tokens.first(context.tokens.size() - 1));  // the last gives logits
      const auto rows = session_.forward(context.tokens.subspan(kept), {.stop = context.stop});
      const std::span<const float> logits(rows.data(), shared);
      if (!std::ranges::all_of(logits, [](float logit) { return is_finite(logit); })) return std::nullopt;
      const Token token = context.sampler.sample(logits, context.tokens, context.tokens.size());
      return Draft{token, probability(logits, token)};
    } catch (const ContextFullError&) {
      return std::nullopt;
    }
  }

 private:
  void read_source(const DraftContext& context) {
    if constexpr (std::same_as<typename Session<Model>::Source, typename Session<Model>::Feed>) {
      if (!session_.takes_source()) return;
      if (context.source.empty()) fail<MismatchError>("the draft model is an encoder-decoder, but the model is not");
      if (std::ranges::equal(source_, context.source)) return;
      source_.clear();
      session_.set_source(context.source, {.stop = context.stop});
      source_.assign(context.source.begin(), context.source.end());
    }
  }

  /// Keeps as many of these tokens as the session has already, and returns their number.
  std::size_t rewind_to(std::span<const Token> tokens) {
    if (session_.tokens().size() != session_.position()) session_.reset();  // it has forgotten its first tokens
    const auto kept = static_cast<std::size_t>(std::ranges::mismatch(tokens, session_.tokens()).in1 - tokens.begin());
    session_.rewind(session_.position() - kept);
    return kept;
  }

  static double probability(std::span<const float> logits, Token token) {
    constexpr float negligible = -12;
    const float own = logits[static_cast<std::size_t>(token)];
    double sum = 0;
    for (const float logit : logits) {
      if (logit - own > negligible) sum += std::exp(std::min(logit - own, -negligible));
    }
    return 1 / sum;
  }

  Session<Model> session_;
  std::vector<Token> source_;
};

}  // namespace detail

/// Returns a `Drafter` that takes its guesses from a smaller model, and takes that model's session over. The model must
/// outlive the drafter. Copies share the session, so only one thread at a time may use them. It gives no drafts
/// once the session's context is full, or where a logit is not finite.
///
/// Throws `MismatchError` unless the ids that both tokenizers have stand for the same text, and `InputError` if the
/// model is an encoder.
template <class Model>
Drafter model_drafter(Session<Model> session, const Tokenizer& draft_tokenizer, const Tokenizer& tokenizer) {
  if (!detail::ref_to(session.model()).gives_logits)
    fail<InputError>("the draft model is an encoder, and generates no text");
  detail::require_same_vocabulary(draft_tokenizer, tokenizer);
  const auto model = std::make_shared<detail::DraftModel<Model>>(std::move(session));
  return [model](const DraftContext& context) { return model->draft(context); };
}

}  // namespace gatefold
