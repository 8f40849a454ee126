// Classifies texts and pairs of texts with an encoder, and ranks documents with a cross-encoder.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "../core/finite.hpp"
#include "../core/inline.hpp"
#include "../runtime/session.hpp"
#include "tokenizer.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "../checkpoint/hf/sentence_files.hpp"
#include "encoder_batches.hpp"
#endif

namespace gatefold {

/// Options of `classify` and `rerank`.
struct ClassifyOptions {
  std::optional<std::size_t> max_tokens{};  ///< truncates longer texts; by default the checkpoint's limit
  Progress progress{};                      ///< reports how many texts are done
  std::stop_token stop{};                   ///< makes the call throw `Cancelled`
};

/// Two texts that a model reads together, such as a premise and a hypothesis.
struct TextPair {
  std::string first;   ///< it has the token type 0
  std::string second;  ///< in BERT it has the token type 1
};

/// The result of `classify`.
struct Classification {
  Tensor<float, dynamic, dynamic> logits;  ///< a row for each text, and a column for each label
  std::vector<std::string> labels{};       ///< the checkpoint's names for the columns
  std::size_t max_tokens = 0;              ///< the length at which texts were truncated
  std::size_t truncated = 0;               ///< how many texts were truncated
};

/// The result of `rerank`.
struct Ranking {
  std::vector<float> scores;       ///< the model's logit for each document; the higher, the better it fits the query
  std::vector<std::size_t> order;  ///< the documents' indices, the best first; of equal ones, the earlier
  std::size_t max_tokens = 0;      ///< the length at which the query and a document together were truncated
  std::size_t truncated = 0;       ///< for how many documents that happened
};

namespace detail {

/// `encode` takes the index of a text, and the most tokens that it may have.
Classification classify_texts(Runner& session, const ModelInfo& info, std::size_t count,
                              FunctionRef<EncodedText(std::size_t, std::size_t)> encode,
                              const ClassifyOptions& options);

Ranking rank_documents(Runner& session, const ModelInfo& info, const Tokenizer& tokenizer, std::string_view query,
                       std::span<const std::string> documents, const ClassifyOptions& options);

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE Classification classify_texts(Runner& session, const ModelInfo& info, std::size_t count,
                                              FunctionRef<EncodedText(std::size_t, std::size_t)> encode,
                                              const ClassifyOptions& options) {
  if (const std::string& head = session.plan().head_kind;
      session.model().gives_logits || (!head.empty() && head != "Classifier"))
    fail<InputError>("the model has no head that classifies a text, as that of BertForSequenceClassification does");
  const auto keys = [](const std::string& text) {
    return Config(text.empty() ? Json::object() : parse_json_object(text, "the checkpoint"), "the checkpoint");
  };
  const Config files = keys(info.sentence_config);
  if (files.object(prompts_file).find("default_prompt_name") != nullptr)
    files.object(prompts_file).unsupported("default_prompt_name");
  const std::size_t limit = options.max_tokens.value_or(files.object(sentence_file).size("max_seq_length", SIZE_MAX));
  const std::size_t width = session.model().output_width;
  Classification result{.logits = Tensor<float, dynamic, dynamic>(count, width),
                        .max_tokens = std::min(limit, session.plan().context)};
  const Config names = keys(info.config).object("id2label");
  for (std::size_t label = 0; label < width; ++label)
    result.labels.push_back(names.text(concat(label), concat("LABEL_", label)));

  const auto take = [&](std::size_t index, RowSpan<const float> rows) {
    for (const float& logit : rows[0]) {
      if (!is_finite(logit)) fail<InputError>("a logit is not finite: so is a weight, or a sum has overflowed");
    }
    std::ranges::copy(rows[0], result.logits.data() + index * width);
  };
  result.truncated = run_encoder(
      session, count, [&](std::size_t index) { return encode(index, result.max_tokens); }, take, options.progress,
      options.stop);
  return result;
}

GATEFOLD_INLINE Ranking rank_documents(Runner& session, const ModelInfo& info, const Tokenizer& tokenizer,
                                       std::string_view query, std::span<const std::string> documents,
                                       const ClassifyOptions& options) {
  require_utf8(query, "the query");
  if (session.plan().head_kind != "Identity" && session.model().output_width != 1 && !session.model().gives_logits)
    fail<InputError>("rerank takes a cross-encoder with one label, and this model has ", session.model().output_width,
                     "; use classify");
  const auto encode = [&](std::size_t index, std::size_t most) {
    return tokenizer.encode_pair(query, documents[index], most);
  };
  const Classification found = classify_texts(session, info, documents.size(), encode, options);
  Ranking ranking{{found.logits.data(), found.logits.data() + documents.size()},
                  std::vector<std::size_t>(documents.size()),
                  found.max_tokens,
                  found.truncated};
  std::iota(ranking.order.begin(), ranking.order.end(), std::size_t{0});
  std::ranges::sort(ranking.order, {}, [&](std::size_t index) { return std::pair(-ranking.scores[index], index); });
  return ranking;
}
#endif

}  // namespace detail

/// Gives the logits of a model whose head is a `Classifier`. Each text gets those that it would get alone. Throws
/// `InputError` for another model or a text that is not UTF-8, or `Cancelled`.
template <class Model>
Classification classify(Session<Model>& session, const Tokenizer& tokenizer, std::span<const std::string> texts,
                        const ClassifyOptions& options = {}) {
  const auto encode = [&](std::size_t index, std::size_t most) { return tokenizer.encode_at_most(texts[index], most); };
  return detail::classify_texts(session.runner(), session.model().info, texts.size(), encode, options);
}

/// The same for pairs, which are encoded by `Tokenizer::encode_pair`.
template <class Model>
Classification classify(Session<Model>& session, const Tokenizer& tokenizer, std::span<const TextPair> texts,
                        const ClassifyOptions& options = {}) {
  const auto encode = [&](std::size_t index, std::size_t most) {
    return tokenizer.encode_pair(texts[index].first, texts[index].second, most);
  };
  return detail::classify_texts(session.runner(), session.model().info, texts.size(), encode, options);
}

/// Scores how well each document fits the query, with a cross-encoder that has one label. Throws as `classify` does.
template <class Model>
Ranking rerank(Session<Model>& session, const Tokenizer& tokenizer, std::string_view query,
               std::span<const std::string> documents, const ClassifyOptions& options = {}) {
  return detail::rank_documents(session.runner(), session.model().info, tokenizer, query, documents, options);
}

}  // namespace gatefold
