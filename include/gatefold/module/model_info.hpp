// What a checkpoint says of a model beyond its numbers.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "../core/token.hpp"

namespace gatefold {

/// `load` fills it in, and `save` writes it back.
struct ModelInfo {
  std::string family;             ///< transformers' `model_type`; empty for a model that was not loaded
  std::vector<Token> end_tokens;  ///< each of them ends an answer
  std::string config;             ///< the text of config.json
  std::string generation_config;  ///< the text of generation_config.json, or its keys in config.json
  Token start_token = 0;          ///< what an encoder-decoder's answer begins with

  /// The most positions that a decoder was trained on, which is a session's default context. 0 if that is not known.
  std::size_t trained_length = 0;

  /// The checkpoint's JSON files and templates that are links to files outside it. `save` and `save_packed` would copy
  /// what those hold, so they refuse the model until you clear this list.
  std::vector<std::string> outside_links{};

  // A JSON object with sentence-transformers' files that say how to embed a text, by name, if there are any.
  std::string sentence_config{};  ///< @private

  // The values of their Dense modules' tensors, one after the other; `sentence_config` says where each lies.
  std::shared_ptr<const std::vector<float>> sentence_weights{};  ///< @private

  // A JSON object with the chat templates and the special tokens that they may name, for `ChatTemplate`.
  std::string chat_config{};  ///< @private
};

}  // namespace gatefold
