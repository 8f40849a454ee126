// The log-probabilities of generated tokens.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "../core/error.hpp"
#include "../core/finite.hpp"
#include "../core/inline.hpp"
#include "../core/token.hpp"

namespace gatefold {

/// A token and the natural logarithm of its probability.
struct ScoredToken {
  Token token = 0;            ///< its id
  float log_probability = 0;  ///< from the model's raw logits, before the filter and any sampling step
};

/// The log-probabilities at one step of generation.
struct TokenScores {
  ScoredToken chosen;                  ///< the token that was generated
  std::vector<ScoredToken> likeliest;  ///< the likeliest first; ties go to the lower id
};

namespace detail {

TokenScores score_tokens(std::span<const float> logits, Token chosen, std::size_t count);

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE TokenScores score_tokens(std::span<const float> logits, Token chosen, std::size_t count) {
  const float largest = *std::ranges::max_element(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const double shift = largest + std::log(sum);
  if (!is_finite(shift)) fail<InputError>("the model's logits give no probabilities: one is not finite");

  const auto likelier = [](const ScoredToken& a, const ScoredToken& b) {
    return a.log_probability > b.log_probability || (a.log_probability == b.log_probability && a.token < b.token);
  };
  std::vector<ScoredToken> all;
  all.reserve(logits.size());
  for (Token token = 0; const float logit : logits) all.push_back({token++, static_cast<float>(logit - shift)});
  TokenScores scores{all[static_cast<std::size_t>(chosen)], std::vector<ScoredToken>(std::min(count, all.size()))};
  std::partial_sort_copy(all.begin(), all.end(), scores.likeliest.begin(), scores.likeliest.end(), likelier);
  return scores;
}
#endif

}  // namespace detail
}  // namespace gatefold
