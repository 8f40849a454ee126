// Reading the added tokens of tokenizer.json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>

#include "byte_alphabet.hpp"
#include "json_field.hpp"
#include "normalizer.hpp"
#include "pipeline.hpp"

namespace gatefold::detail {

/// Needs the model, the normaliser and the decoder. Like `tokenizers`, it passes over the ids in the list: a token
/// keeps the id that it has, and new ones count on from the model's number of pieces. `literal` tokens, as GGUF files
/// have them, stand apart from the model's pieces: each has the id in the list, and decodes to its content as it is.
inline void read_added_tokens(const TokenizerField& list, bool literal, TokenizerPipeline& pipeline) {
  if (list.is_null()) return;
  std::map<std::size_t, TokenizerField> tokens;  // By id, so that of two with the same content the later holds.
  auto next_id = static_cast<std::size_t>(
      std::ranges::count(pipeline.entries, VocabularyEntry::Kind::ordinary, &VocabularyEntry::kind));
  const std::size_t end = 2 * (next_id + list.array().size()) + 65'536;  // memory stays in proportion to the file
  list.for_each_item([&](const TokenizerField& token) {
    const std::string& content = token["content"].string();
    if (content.empty()) return;
    const auto known = literal ? static_cast<Token>(token["id"].number_below(end)) : pipeline.find(content);
    const std::size_t id = known ? static_cast<std::size_t>(*known) : next_id++;
    pipeline.added_ids.set(content, static_cast<Token>(id));
    if (token["special"].boolean(false)) grow_to_entry(pipeline.entries, id).kind = VocabularyEntry::Kind::special;
    tokens.insert_or_assign(id, token);
  });

  for (const auto& [id, token] : tokens) {
    VocabularyEntry& entry = grow_to_entry(pipeline.entries, id);
    if (entry.kind == VocabularyEntry::Kind::unused) entry.kind = VocabularyEntry::Kind::ordinary;
    const bool normalized = token["normalized"].boolean(entry.kind != VocabularyEntry::Kind::special);
    entry.piece = token["content"].string();
    entry.control = entry.kind == VocabularyEntry::Kind::special ||
                    (entry.piece.starts_with('<') && entry.piece.ends_with('>')) ||
                    (entry.piece.starts_with('[') && entry.piece.ends_with(']'));
    try {
      if (normalized) entry.piece = normalize_text(pipeline.normalizer, entry.piece);
    } catch (const InputError& error) {
      token.malformed("cannot be normalised: ", error.what());
    }
    if (entry.piece.empty()) token.malformed("is empty once normalised");
    AddedTokenFinder& finder = normalized ? pipeline.added_after_normalizing : pipeline.added_before_normalizing;
    finder.add(entry.piece, {.id = static_cast<Token>(id),
                             .single_word = token["single_word"].boolean(false),
                             .lstrip = token["lstrip"].boolean(false),
                             .rstrip = token["rstrip"].boolean(false)});
    // The byte-level decoder would take each letter of "señor" for one byte.
    const bool spelled = pipeline.decoding.bytes == DecodingRules::Bytes::alphabet;
    if (literal && spelled && unspell_bytes(entry.piece) != entry.piece) entry.piece = spell_bytes(entry.piece);
  }
}

}  // namespace gatefold::detail
