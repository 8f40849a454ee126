// Runs an encoder over many texts, some thousand tokens at a time and without padding.
#pragma once

#include <algorithm>
#include <cstddef>
#include <stop_token>
#include <vector>

#include "../runtime/runner.hpp"
#include "tokenizer.hpp"

namespace gatefold::detail {

/// Calls `take` with the rows of each text that `encode` gives, and returns how many were truncated.
inline std::size_t run_encoder(Runner& session, std::size_t count, FunctionRef<EncodedText(std::size_t)> encode,
                               FunctionRef<void(std::size_t, RowSpan<const float>)> take, const Progress& progress,
                               const std::stop_token& stop) {
  constexpr std::size_t batch_tokens = 8192;  // the rows that are in memory at once
  const std::size_t width = session.model().output_width;
  const bool has_types = session.plan().needs.limits.token_types > 1;  // RoBERTa has one, and ModernBERT none
  std::size_t truncated = 0;
  std::vector<float> rows;
  for (std::size_t done = 0; done < count;) {
    std::vector<Token> tokens;
    std::vector<Token> types;
    std::vector<std::size_t> lengths;
    for (std::size_t index = done; index < count && tokens.size() < batch_tokens; ++index) {
      try {
        const EncodedText text = encode(index);
        if (text.tokens.empty()) fail<InputError>("it has no tokens");
        tokens.insert(tokens.end(), text.tokens.begin(), text.tokens.end());
        if (has_types) types.insert(types.end(), text.token_types.begin(), text.token_types.end());
        lengths.push_back(text.tokens.size());
        truncated += text.truncated ? 1 : 0;
      } catch (const InputError& error) {
        fail<InputError>("texts[", index, "]: ", error.what());
      }
    }
    rows.resize(std::max(rows.size(), tokens.size() * width));
    session.forward(tokens.data(), tokens.size(), rows.data(), tokens.size(),
                    {.lengths = lengths, .token_types = types, .stop = stop});
    for (const float* first = rows.data(); const std::size_t length : lengths) {
      take(done++, {first, length, width});
      first += length * width;
    }
    if (progress) progress(done, count);
  }
  return truncated;
}

}  // namespace gatefold::detail
