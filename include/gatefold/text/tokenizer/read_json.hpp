// Reading tokenizer.json, the format of Hugging Face's `tokenizers`.
#pragma once

#include <memory>

#include "../../checkpoint/config.hpp"
#include "../../core/error.hpp"
#include "json_field.hpp"
#include "pipeline.hpp"
#include "read_added_tokens.hpp"
#include "read_extension.hpp"
#include "read_model.hpp"
#include "read_normalizer.hpp"
#include "read_stages.hpp"

namespace gatefold::detail {

/// Throws `FileError` or `UnsupportedError`.
inline std::shared_ptr<const TextCodec> read_tokenizer_json(const Config& source) {
  auto result = std::make_shared<TokenizerPipeline>();
  TokenizerPipeline& pipeline = *result;
  const TokenizerField root(source.json());
  try {
    const TokenizerField version = root["version"];
    if (!version.is_null() && version.string() != "1.0") version.refuse(quote_piece(version.string()));
    read_word_model(root["model"], pipeline);
    pipeline.normalizer = read_normalizer(root["normalizer"]);
    pipeline.decoding = read_decoder(root["decoder"]);
    const TokenizerField extension = root["gatefold"];
    read_added_tokens(root["added_tokens"], !extension.is_null() && extension["literal_added_tokens"].boolean(false),
                      pipeline);
    pipeline.pre_tokenizer = read_pre_tokenizer(root["pre_tokenizer"], pipeline.normalizer);
    read_post_processor(root["post_processor"], pipeline);
    read_extension(root, pipeline);
  } catch (const FileError& error) {
    fail<FileError>(source.subject(), ": ", error.what());
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>(source.subject(), ": ", error.what());
  }
  return result;
}

}  // namespace gatefold::detail
