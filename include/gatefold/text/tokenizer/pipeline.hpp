// The stages of a tokenizer put together, whatever file they came from.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "../../core/error.hpp"
#include "../../core/token.hpp"
#include "added_tokens.hpp"
#include "codec.hpp"
#include "normalizer.hpp"
#include "pre_tokenizer.hpp"
#include "unicode.hpp"
#include "vocabulary.hpp"

namespace gatefold::detail {

/// The members are in the order in which encoding uses them.
struct TokenizerPipeline final : TextCodec {
  AddedTokenFinder added_before_normalizing;
  std::vector<NormalizerStep> normalizer;
  AddedTokenFinder added_after_normalizing;
  PreTokenizerSteps pre_tokenizer;
  std::unique_ptr<const WordModel> model;
  PieceIndex added_ids;

  void encode(std::string_view text, std::vector<Token>& ids) const override {
    require_utf8(text);
    const auto encode_word = [&](TextPart word) { model->encode(word.text, ids); };
    const auto encode_words = [&](TextPart part) { for_each_word(pre_tokenizer, part, encode_word); };
    added_before_normalizing.split({.text = text, .leads = true}, ids, [&](TextPart part) {
      const std::string normal = normalize_text(normalizer, part.text);
      added_after_normalizing.split({normal, part.leads}, ids, encode_words);
    });
  }

  std::optional<Token> find(std::string_view piece) const override {
    const auto added = added_ids.find(piece);
    return added ? added : model->find(piece);
  }
};

}  // namespace gatefold::detail
