// What a drafter is, and the one that looks its guesses up in the context.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>

#include "../core/inline.hpp"
#include "../core/token.hpp"
#include "sampling.hpp"

namespace gatefold {

/// What a drafter guesses from. It is valid during one call.
struct DraftContext {
  std::span<const Token> tokens;  ///< the whole sequence, and then the tokens that were drafted for this pass so far
  std::span<const Token> source;  ///< what an encoder-decoder's encoder has read; otherwise empty
  std::size_t vocabulary;         ///< the model's; a drafted token must be below it
  Sampler& sampler;               ///< the answer's own: `sample(logits, tokens, tokens.size())` has its random number
  std::stop_token stop{};         ///< that of the call
};

/// A guess at the next token.
struct Draft {
  Token token = 0;          ///< its id
  double confidence = 0.5;  ///< from 0 to 1; `generate` learns how often drafts of each confidence are right
};

/// Guesses the token that follows `context.tokens`, or returns nothing. It is called again for each further token of a
/// draft. Whatever it guesses, only the speed of generation changes.
using Drafter = std::function<std::optional<Draft>(const DraftContext& context)>;

namespace detail {

std::optional<Draft> look_up_draft(std::span<const Token> tokens, std::span<const Token> source);

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE std::optional<Draft> look_up_draft(std::span<const Token> tokens, std::span<const Token> source) {
  if (tokens.empty()) return std::nullopt;
  const std::size_t enough = std::min<std::size_t>(tokens.size(), 48);
  std::size_t longest = 0;
  Token follower = 0;
  for (const std::span<const Token> text : {tokens, source}) {
    for (std::size_t next = text.size(); next-- > longest + 1 && longest < enough;) {
      const std::size_t most = std::min(enough, next);
      std::size_t length = 0;
      while (length < most && text[next - 1 - length] == tokens[tokens.size() - 1 - length]) ++length;
      if (length <= longest) continue;
      longest = length;
      follower = text[next];
    }
  }
  if (longest == 0) return std::nullopt;
  // A first estimate, which `generate` corrects: 0.16 after a match of one token, 0.53 after 4, and 0.94 after 48.
  const double share = static_cast<double>(longest) / (static_cast<double>(longest) + 1.5);
  return Draft{follower, share * share};
}
#endif

}  // namespace detail

/// A `Drafter` that finds the longest earlier match of the latest tokens, in the sequence or the source, and guesses
/// the token that followed it. Of equal matches it takes the last. It has no state, so threads may share it.
inline std::optional<Draft> lookup_drafter(const DraftContext& context) {
  return detail::look_up_draft(context.tokens, context.source);
}

}  // namespace gatefold
