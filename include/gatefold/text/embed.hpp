// Turns texts into vectors with an encoder.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>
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
#include "encoder_batches.hpp"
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

Embeddings embed_texts(Runner& session, const ModelInfo& info, const Tokenizer& tokenizer,
                       std::span<const std::string> texts, const EmbedOptions& options);

#ifndef GATEFOLD_COMPILED_TEXT
inline bool is_special_token(const Tokenizer& tokenizer, Token token) {
  return tokenizer.codec().entry(token).kind == VocabularyEntry::Kind::special;
}

/// Fills in what `options` leaves open, as far as the checkpoint says.
[[gnu::cold]] inline EmbedSettings embed_settings(const EmbedOptions& options, const ModelInfo& info,
                                                  const Tokenizer& tokenizer) {
  const std::string subject = "the checkpoint";
  const Json files = info.sentence_config.empty() ? Json::object() : parse_json_object(info.sentence_config, subject);
  EmbedSettings settings = read_sentence_config({files, subject}, info, options);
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

/// The ids of the prefix and the text. Throws `InputError`.
inline EncodedText encode_to_embed(const Tokenizer& tokenizer, const std::string& text, const EmbedSettings& settings) {
  const std::string whole =
      settings.lower_case ? in_lower_case(tokenizer, settings.prefix + text) : settings.prefix + text;
  return tokenizer.encode_at_most(whole, settings.max_tokens, {.add_special_tokens = settings.add_special_tokens});
}

/// How many rows at the start of each text are left out of its pooling.
inline std::size_t unpooled_rows(const Tokenizer& tokenizer, const EmbedSettings& settings) {
  if (settings.pool_prefix || settings.prefix.empty()) return 0;
  const std::vector<Token> tokens = encode_to_embed(tokenizer, "", settings).tokens;
  return tokens.size() - (!tokens.empty() && is_special_token(tokenizer, tokens.back()) ? 1 : 0);
}

/// Eight sums side by side, which compilers vectorise.
inline float dot_product(const float* weights, std::span<const float> x) {
  std::array<float, 8> sums{};
  const std::size_t whole = x.size() / sums.size() * sums.size();
  for (std::size_t at = 0; at < whole; at += sums.size()) {
    for (std::size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += weights[at + lane] * x[at + lane];
  }
  for (std::size_t at = whole; at < x.size(); ++at) sums[0] += weights[at] * x[at];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

inline std::vector<float> apply_dense(const EmbedModule& dense, std::span<const float> x) {
  std::vector<float> y(dense.outputs);
  for (std::size_t row = 0; row < y.size(); ++row) {
    y[row] = dot_product(&dense.weight[row * x.size()], x) + (dense.bias.empty() ? 0 : dense.bias[row]);
    if (dense.tanh) y[row] = std::tanh(y[row]);
    if (dense.has_residual) y[row] += dense.residual.empty() ? x[row] : dot_product(&dense.residual[row * x.size()], x);
  }
  return y;
}

/// The width of an embedding, for rows of that width. Throws `MismatchError` if a Dense module takes another.
inline std::size_t embedding_width(const EmbedSettings& settings, std::size_t width) {
  width *= settings.poolings.size();
  for (const EmbedModule& dense : settings.modules) {
    if (dense.weight.empty()) continue;
    if (dense.weight.size() != dense.outputs * width)
      fail<MismatchError>("a Dense module takes ", dense.weight.size() / dense.outputs, " values, but is given ",
                          width);
    width = dense.outputs;
  }
  return std::min(width, settings.max_width);
}

/// Writes the embedding of a text whose rows from `begin` to before `end` count.
inline void write_embedding(const EmbedSettings& settings, const float* rows, std::size_t width, std::size_t begin,
                            std::size_t end, std::span<float> out) {
  std::vector<float> pooled(settings.poolings.size() * width);
  for (std::size_t index = 0; index < settings.poolings.size(); ++index) {
    pool_rows(settings.poolings[index], rows, begin, end, std::span(pooled).subspan(index * width, width));
  }
  for (const EmbedModule& module : settings.modules)
    module.weight.empty() ? scale_to_unit_length(pooled) : void(pooled = apply_dense(module, pooled));
  if (!is_finite(length_of(pooled)))
    fail<InputError>("an embedding is not finite: so is a weight, or a sum has overflowed");
  std::copy_n(pooled.begin(), out.size(), out.begin());
  if (settings.normalize_result) scale_to_unit_length(out);
}

GATEFOLD_INLINE Embeddings embed_texts(Runner& session, const ModelInfo& info, const Tokenizer& tokenizer,
                                       std::span<const std::string> texts, const EmbedOptions& options) {
  if (session.model().gives_logits) fail<InputError>("embed takes an encoder, and this model generates text");
  const std::string& head = session.plan().head_kind;
  if (info.config.find("Classification\"") != std::string::npos && (head == "Classifier" || head == "Linear"))
    fail<InputError>("embed takes an encoder without a head, and this model classifies; use classify or rerank");
  EmbedSettings settings = embed_settings(options, info, tokenizer);
  settings.max_tokens = std::min(settings.max_tokens, session.plan().context);
  const std::size_t unpooled = unpooled_rows(tokenizer, settings);
  const std::size_t width = embedding_width(settings, session.model().output_width);
  Embeddings result{Tensor<float, dynamic, dynamic>(texts.size(), width), settings.max_tokens};
  const auto encode = [&](std::size_t index) {
    EncodedText text = encode_to_embed(tokenizer, texts[index], settings);
    if (text.tokens.size() <= unpooled) fail<InputError>("it has no tokens to pool");
    return text;
  };
  const auto take = [&](std::size_t index, RowSpan<const float> rows) {
    write_embedding(settings, rows.data, rows.width, unpooled, rows.rows, {result.rows.data() + index * width, width});
  };
  result.truncated = run_encoder(session, texts.size(), encode, take, options.progress, options.stop);
  return result;
}
#endif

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
  return detail::embed_texts(session.runner(), session.model().info, tokenizer, texts, options);
}

}  // namespace gatefold
