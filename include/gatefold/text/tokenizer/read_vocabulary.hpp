// Reading the model and the added tokens of tokenizer.json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bpe.hpp"
#include "json_field.hpp"
#include "merge_table.hpp"
#include "normalizer.hpp"
#include "pipeline.hpp"
#include "vocabulary.hpp"

namespace gatefold::detail {

inline VocabularyEntry& grow_to_entry(std::vector<VocabularyEntry>& entries, std::size_t id) {
  entries.resize(std::max(entries.size(), id + 1));
  return entries[id];
}

inline PieceIndex read_pieces(const TokenizerField& vocab, std::vector<VocabularyEntry>& entries) {
  // Ids may have gaps, but memory has to stay in proportion to the file.
  const std::size_t end = std::min<std::size_t>(2 * vocab.object().size() + 65'536, INT32_MAX / 2);
  PieceIndex pieces;
  pieces.reserve(vocab.object().size());
  entries.reserve(vocab.object().size());
  for (const auto& [piece, value] : vocab.object()) {
    const std::size_t id = TokenizerField(&value, "model.vocab: the id of " + quote_piece(piece)).number_below(end);
    VocabularyEntry& entry = grow_to_entry(entries, id);
    if (entry.kind != VocabularyEntry::Kind::unused) {
      vocab.malformed("gives id ", id, " to both ", quote_piece(entry.piece), " and ", quote_piece(piece));
    }
    entry = {VocabularyEntry::Kind::ordinary, piece};
    pieces.set(piece, static_cast<Token>(id));
  }
  return pieces;
}

inline MergeTable read_merges(const TokenizerField& list, const PieceIndex& pieces) {
  std::vector<MergeTable::Merge> merges;
  list.for_each_item([&](const TokenizerField& merge) {
    std::vector<std::string_view> halves;
    if (merge.is_string()) {
      const std::string_view line = merge.string();
      if (line.starts_with("#version")) return;
      const auto space = line.find(' ');
      if (space != std::string_view::npos && space == line.rfind(' ')) {
        halves = {line.substr(0, space), line.substr(space + 1)};
      }
    } else {
      merge.for_each_item([&](const TokenizerField& half) { halves.emplace_back(half.string()); });
    }
    if (halves.size() != 2) merge.malformed("is not a pair of pieces");
    const auto id_of = [&](std::string_view piece) {
      const auto id = pieces.find(piece);
      if (!id) merge.malformed("needs ", quote_piece(piece), ", which is not in the vocabulary");
      return *id;
    };
    merges.push_back({.left = id_of(halves[0]),
                      .right = id_of(halves[1]),
                      .joined = id_of(concat(halves[0], halves[1])),
                      .rank = static_cast<std::uint32_t>(merges.size())});
  });
  return MergeTable(merges);
}

inline void read_word_model(const TokenizerField& model, TokenizerPipeline& pipeline) {
  if (!model["type"].is_null()) {
    if (model["type"].string() != "BPE") model.refuse(quote_piece(model["type"].string()));
  } else if (model["merges"].is_null() && !model["vocab"].is_null()) {  // Early files do not name the type.
    model.refuse("a vocabulary without merges (WordPiece, WordLevel or Unigram)");
  }
  if (!model["dropout"].is_null() && !model["dropout"].is_zero()) model.refuse("dropout");
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].is_null() && !model[affix].string().empty()) model.refuse(affix);
  }

  BpeOptions options;
  if (!model["unk_token"].is_null()) options.unknown = model["unk_token"].string();
  options.fuse_unknown = model["fuse_unk"].boolean(false);
  options.byte_fallback = model["byte_fallback"].boolean(false);
  options.ignore_merges = model["ignore_merges"].boolean(false);
  PieceIndex pieces = read_pieces(model["vocab"], pipeline.entries);
  MergeTable merges = read_merges(model["merges"], pieces);
  pipeline.model = std::make_unique<BpeModel>(std::move(pieces), std::move(merges), std::move(options));
}

/// Needs the model and the normaliser. Like `tokenizers`, it passes over the ids in the list: a token keeps the id
/// that it has, and new ones count on from `first_id`, the model's number of pieces.
inline void read_added_tokens(const TokenizerField& list, std::size_t first_id, TokenizerPipeline& pipeline) {
  if (list.is_null()) return;
  std::vector<TokenizerField> tokens;  // By id, so that of two with the same content the later holds.
  std::size_t next_id = first_id;
  list.for_each_item([&](const TokenizerField& token) {
    const std::string& content = token["content"].string();
    if (content.empty()) return;
    const auto known = pipeline.find(content);
    const std::size_t id = known ? static_cast<std::size_t>(*known) : next_id++;
    pipeline.added_ids.set(content, static_cast<Token>(id));
    if (token["special"].boolean(false)) grow_to_entry(pipeline.entries, id).kind = VocabularyEntry::Kind::special;
    if (id >= tokens.size()) tokens.resize(id + 1, {nullptr, ""});
    tokens[id] = token;
  });

  for (std::size_t id = 0; id < tokens.size(); ++id) {
    const TokenizerField& token = tokens[id];
    if (token.is_null()) continue;
    VocabularyEntry& entry = grow_to_entry(pipeline.entries, id);
    if (entry.kind == VocabularyEntry::Kind::unused) entry.kind = VocabularyEntry::Kind::ordinary;
    const bool normalized = token["normalized"].boolean(entry.kind != VocabularyEntry::Kind::special);
    entry.piece = token["content"].string();
    if (normalized) entry.piece = normalize_text(pipeline.normalizer, entry.piece);
    if (entry.piece.empty()) token.malformed("is empty once normalised");
    AddedTokenFinder& finder = normalized ? pipeline.added_after_normalizing : pipeline.added_before_normalizing;
    finder.add(entry.piece, {.id = static_cast<Token>(id),
                             .single_word = token["single_word"].boolean(false),
                             .lstrip = token["lstrip"].boolean(false),
                             .rstrip = token["rstrip"].boolean(false)});
  }
}

}  // namespace gatefold::detail
