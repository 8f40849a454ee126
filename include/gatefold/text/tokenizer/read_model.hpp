// Reading the "model" of tokenizer.json: BPE, WordPiece or Unigram.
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
#include "pipeline.hpp"
#include "read_score.hpp"
#include "unigram.hpp"
#include "vocabulary.hpp"
#include "word_piece.hpp"

namespace gatefold::detail {

/// Reads an object from piece to id.
inline void read_pieces(const TokenizerField& vocab, std::vector<VocabularyEntry>& entries) {
  // Ids may have gaps, but memory has to stay in proportion to the file.
  const std::size_t end = std::min<std::size_t>(2 * vocab.object().size() + 65'536, INT32_MAX / 2);
  entries.reserve(vocab.object().size());
  vocab.for_each_member([&](const std::string& piece, const TokenizerField& value) {
    const std::size_t id = value.number_below(end);
    VocabularyEntry& entry = grow_to_entry(entries, id);
    if (entry.kind != VocabularyEntry::Kind::unused) {
      vocab.malformed("gives id ", id, " to both ", quote_piece(entry.piece), " and ", quote_piece(piece));
    }
    entry = {VocabularyEntry::Kind::ordinary, piece};
  });
}

inline PieceIndex index_pieces(const std::vector<VocabularyEntry>& entries) {
  PieceIndex pieces;
  pieces.reserve(entries.size());
  for (std::size_t id = 0; id < entries.size(); ++id) {
    if (entries[id].kind != VocabularyEntry::Kind::unused) pieces.set(entries[id].piece, static_cast<Token>(id));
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

inline void read_bpe(const TokenizerField& model, TokenizerPipeline& pipeline) {
  if (!model["dropout"].is_null() && !model["dropout"].is_zero()) model.refuse("dropout");
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].is_null() && !model[affix].string().empty()) model.refuse(affix);
  }

  BpeOptions options;
  if (!model["unk_token"].is_null()) options.unknown = model["unk_token"].string();
  options.fuse_unknown = model["fuse_unk"].boolean(false);
  options.byte_fallback = model["byte_fallback"].boolean(false);
  options.ignore_merges = model["ignore_merges"].boolean(false);
  read_pieces(model["vocab"], pipeline.entries);
  PieceIndex pieces = index_pieces(pipeline.entries);
  MergeTable merges = read_merges(model["merges"], pieces);
  pipeline.model = std::make_unique<BpeModel>(std::move(pieces), std::move(merges), std::move(options));
}

inline void read_word_piece(const TokenizerField& model, TokenizerPipeline& pipeline) {
  const WordPieceOptions options{.unknown = model["unk_token"].string(),
                                 .continuation = model["continuing_subword_prefix"].string(),
                                 .longest_word = model["max_input_chars_per_word"].number_below(SIZE_MAX)};
  read_pieces(model["vocab"], pipeline.entries);
  pipeline.model = std::make_unique<WordPieceModel>(PieceTrie(pipeline.entries), options);
}

inline void read_unigram(const TokenizerField& model, TokenizerPipeline& pipeline) {
  std::vector<double> scores;
  model["vocab"].for_each_item([&](const TokenizerField& item) {
    const auto [piece, score] = item.pair("a piece and its score");
    pipeline.entries.push_back({VocabularyEntry::Kind::ordinary, piece.string()});
    scores.push_back(read_score(score));
  });
  if (scores.empty()) model["vocab"].malformed("is empty");
  UnigramOptions options;
  if (!model["unk_id"].is_null()) options.unknown = static_cast<Token>(model["unk_id"].number_below(scores.size()));
  options.byte_fallback = model["byte_fallback"].boolean(false);
  pipeline.model = std::make_unique<UnigramModel>(PieceTrie(pipeline.entries), std::move(scores), options);
}

/// Early files do not name the type, but their members show it.
inline std::string read_model_type(const TokenizerField& model) {
  if (!model["type"].is_null()) return model["type"].string();
  if (!model["merges"].is_null() || model["vocab"].is_null()) return "BPE";
  if (model["vocab"].is_list()) return "Unigram";
  return model["max_input_chars_per_word"].is_null() ? "WordLevel" : "WordPiece";
}

inline void read_word_model(const TokenizerField& model, TokenizerPipeline& pipeline) {
  const std::string type = read_model_type(model);
  if (type == "BPE") {
    read_bpe(model, pipeline);
  } else if (type == "WordPiece") {
    read_word_piece(model, pipeline);
  } else if (type == "Unigram") {
    read_unigram(model, pipeline);
  } else {
    model.refuse(quote_piece(type));
  }
}

}  // namespace gatefold::detail
