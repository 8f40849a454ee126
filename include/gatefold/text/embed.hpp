// Turns texts into vectors with an encoder.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../core/finite.hpp"
#include "../core/inline.hpp"
#include "../module/model_info.hpp"
#include "../runtime/session.hpp"
#include "embed_options.hpp"
#include "tokenizer.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "sentence_config.hpp"
#include "tokenizer/normalizer.hpp"
#endif

namespace gatefold {

/// The result of `embed`.
struct Embeddings {
  Tensor<float, dynamic, dynamic> rows;  ///< one embedding for each text
  std::size_t max_tokens = 0;            ///< the length at which texts were truncated
  std::size_t truncated = 0;             ///< how many texts were truncated
};

namespace detail {

/// Fills in what `options` leaves open, as far as the checkpoint says.
EmbedSettings embed_settings(const EmbedOptions& options, const ModelInfo& info, const Tokenizer& tokenizer);

/// The ids of the prefix and the text. Throws `InputError`.
EncodedText encode_to_embed(const Tokenizer& tokenizer, const std::string& text, const EmbedSettings& settings);

inline bool is_special_token(const Tokenizer& tokenizer, Token token) {
  return tokenizer.codec().entry(token).kind == VocabularyEntry::Kind::special;
}

#ifndef GATEFOLD_COMPILED_TEXT
[[gnu::cold]] GATEFOLD_INLINE EmbedSettings embed_settings(const EmbedOptions& options, const ModelInfo& info,
                                                           const Tokenizer& tokenizer) {
  const std::string subject = "the checkpoint";
  const Json files = info.sentence_config.empty() ? Json::object() : parse_json_object(info.sentence_config, subject);
  EmbedSettings settings = read_sentence_config({files, subject}, options);
  // Most tokenizers of such models lower the case themselves.
  settings.lower_case = settings.lower_case && tokenizer.encode("THE END") != tokenizer.encode("the end");
  return settings;
}

/// Special tokens that the text spells out, such as "[SEP]", stay as they are. Throws `InputError` unless it is UTF-8.
inline std::string in_lower_case(const Tokenizer& tokenizer, std::string_view text) {
  const std::vector<Token> tokens = tokenizer.encode(text, {.add_special_tokens = false});
  std::vector<bool> kept(text.size());
  for (const Token token : std::set(tokens.begin(), tokens.end())) {
    if (!is_special_token(tokenizer, token)) continue;
    const std::string& piece = tokenizer.codec().entry(token).piece;
    for (std::size_t at = text.find(piece); at < text.size(); at = text.find(piece, at + 1)) {
      std::fill_n(kept.begin() + static_cast<std::ptrdiff_t>(at), piece.size(), true);
    }
  }
  std::string lowered;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    while (end < text.size() && kept[end] == kept[begin]) ++end;
    const std::string_view run = text.substr(begin, end - begin);
    lowered += kept[begin] ? std::string(run) : to_lowercase(run);
  }
  return lowered;
}

GATEFOLD_INLINE EncodedText encode_to_embed(const Tokenizer& tokenizer, const std::string& text,
                                            const EmbedSettings& settings) {
  const std::string whole =
      settings.lower_case ? in_lower_case(tokenizer, settings.prefix + text) : settings.prefix + text;
  return tokenizer.encode_at_most(whole, settings.max_tokens, {.add_special_tokens = settings.add_special_tokens});
}
#endif

/// How many rows at the start of each text are left out of its pooling.
inline std::size_t unpooled_rows(const Tokenizer& tokenizer, const EmbedSettings& settings) {
  if (settings.pool_prefix || settings.prefix.empty()) return 0;
  const std::vector<Token> tokens = encode_to_embed(tokenizer, "", settings).tokens;
  return tokens.size() - (!tokens.empty() && is_special_token(tokenizer, tokens.back()) ? 1 : 0);
}

/// Writes the embedding of a text whose rows from `begin` to before `end` count.
inline void write_embedding(const EmbedSettings& settings, const float* rows, std::size_t width, std::size_t begin,
                            std::size_t end, std::span<float> out) {
  std::vector<float> pooled(settings.poolings.size() * width);
  for (std::size_t index = 0; index < settings.poolings.size(); ++index) {
    pool_rows(settings.poolings[index], rows, begin, end, std::span(pooled).subspan(index * width, width));
  }
  if (!is_finite(length_of(pooled)))
    fail<InputError>("an embedding is not finite: so is a weight, or a sum has overflowed");
  if (settings.normalize_pooled) scale_to_unit_length(pooled);
  std::copy_n(pooled.begin(), out.size(), out.begin());
  if (settings.normalize_result) scale_to_unit_length(out);
}

}  // namespace detail

/// Runs an encoder over the texts, and pools each text's hidden states into one vector, as sentence-transformers does.
/// Texts are batched without padding, and each gets the same embedding as it would alone.
///
/// Throws `InputError` if the model is not an encoder or a text is not UTF-8, `UnsupportedError` if the checkpoint
/// needs a step that is not implemented, `FileError` if its sentence-transformers files are incomplete or malformed, or
/// `Cancelled`.
template <class Model>
Embeddings embed(Session<Model>& session, const Tokenizer& tokenizer, std::span<const std::string> texts,
                 const EmbedOptions& options = {}) {
  constexpr std::size_t batch_tokens = 8192;  // the rows that are in memory at once
  const detail::ModelRef model = detail::ref_to(session.model());
  if (model.gives_logits) fail<InputError>("embed takes an encoder, and this model generates text");
  detail::EmbedSettings settings = detail::embed_settings(options, session.model().info, tokenizer);
  settings.max_tokens = std::min(settings.max_tokens, session.context());
  const std::size_t unpooled = detail::unpooled_rows(tokenizer, settings);
  const std::size_t width = model.output_width;
  const std::size_t result_width = std::min(settings.poolings.size() * width, settings.max_width);
  Embeddings result{Tensor<float, dynamic, dynamic>(texts.size(), result_width), settings.max_tokens};
  for (std::size_t done = 0; done < texts.size();) {
    std::vector<Token> tokens;
    std::vector<std::size_t> lengths;
    for (std::size_t index = done; index < texts.size() && tokens.size() < batch_tokens; ++index) {
      try {
        const EncodedText text = detail::encode_to_embed(tokenizer, texts[index], settings);
        if (text.tokens.size() <= unpooled) fail<InputError>("it has no tokens to pool");
        tokens.insert(tokens.end(), text.tokens.begin(), text.tokens.end());
        lengths.push_back(text.tokens.size());
        result.truncated += text.truncated ? 1 : 0;
      } catch (const InputError& error) {
        fail<InputError>("texts[", index, "]: ", error.what());
      }
    }
    const auto rows = session.forward(tokens, {.lengths = lengths, .stop = options.stop});
    for (const float* first = rows.data(); const std::size_t length : lengths) {
      detail::write_embedding(settings, first, width, unpooled, length,
                              {result.rows.data() + done++ * result_width, result_width});
      first += length * width;
    }
    if (options.progress) options.progress(done, texts.size());
  }
  return result;
}

}  // namespace gatefold
