// Reading the key "gatefold", which we add to tokenizer.json to hold settings from the other files or from GGUF.
//
// Packed models store this key, so its members keep their meaning.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "json_field.hpp"
#include "pipeline.hpp"
#include "read_model.hpp"
#include "read_stages.hpp"

namespace gatefold::detail {

/// A "token", or none, for one end of every text. Unless it "overrides", the post-processor's own tokens stay.
inline void read_text_end(const TokenizerField& end, const TokenizerPipeline& pipeline, std::vector<Token>& ids) {
  if (end.is_null() || (!ids.empty() && !end["overrides"].boolean(false))) return;
  ids.clear();
  if (end["token"].is_null()) return;
  if (const auto id = pipeline.find(end["token"].string())) ids.push_back(*id);
}

/// Needs all the stages.
inline void read_extension(const TokenizerField& root, TokenizerPipeline& pipeline) {
  if (const TokenizerField truncation = root["truncation"]; !truncation.is_null())
    pipeline.truncates_start = truncation["direction"].is_string() && truncation["direction"].string() == "Left";
  const TokenizerField extension = root["gatefold"];
  if (extension.is_null()) return;

  const std::pair own_ends(pipeline.prefix, pipeline.suffix);
  read_text_end(extension["prefix"], pipeline, pipeline.prefix);
  read_text_end(extension["suffix"], pipeline, pipeline.suffix);
  if (own_ends != std::pair(pipeline.prefix, pipeline.suffix)) set_pair(pipeline, pipeline.prefix, 1);
  pipeline.truncates_start = extension["truncates_start"].boolean(pipeline.truncates_start);
  pipeline.splits_special_tokens = extension["split_special_tokens"].boolean(false);
  // BPE keeps every space of a text, so there the clean-up would only damage it.
  pipeline.decoding.cleans_up_spaces =
      extension["clean_up_spaces"].boolean(false) &&
      (read_model_type(root["model"]) != "BPE" || extension["clean_up_bpe_too"].boolean(false));
  if (extension["add_prefix_space"].boolean(false)) {
    pipeline.pre_tokenizer.insert(pipeline.pre_tokenizer.begin(),
                                  std::make_unique<PrefixStep>(" ", PrefixStep::Scope::every_part));
  }
  if (const TokenizerField tokens = extension["control_tokens"]; !tokens.is_null()) {
    tokens.for_each_item([&](const TokenizerField& token) {
      if (const auto id = pipeline.added_ids.find(token.string()))
        pipeline.entries[static_cast<std::size_t>(*id)].control = true;
    });
  }
  // Ids that decode to a piece which encodes to another id.
  if (const TokenizerField pieces = extension["repeated_pieces"]; !pieces.is_null()) {
    const std::size_t end = pipeline.entries.size();
    pieces.for_each_item([&](const TokenizerField& item) {
      const auto [piece, id] = item.pair("a piece and its id");
      pipeline.entries[id.number_below(end)] = {VocabularyEntry::Kind::ordinary, piece.string()};
    });
  }
}

}  // namespace gatefold::detail
