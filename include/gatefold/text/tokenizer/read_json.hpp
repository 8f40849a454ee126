// Reading tokenizer.json, the format of Hugging Face's `tokenizers`.
#pragma once

#include <filesystem>
#include <system_error>

#include "../../core/error.hpp"
#include "../../io/file.hpp"
#include "../../io/json.hpp"
#include "json_field.hpp"
#include "pipeline.hpp"
#include "read_stages.hpp"
#include "read_vocabulary.hpp"

namespace gatefold::detail {

/// `path` is the file, or a folder that holds it. Throws `FileError` or `UnsupportedError`.
inline void read_tokenizer_json(const std::filesystem::path& path, TokenizerPipeline& pipeline) {
  std::error_code ignored;  // Opening the file reports it.
  const std::filesystem::path file = is_directory(path, ignored) ? path / "tokenizer.json" : path;
  const Json json = read_json(file);
  const TokenizerField root(&json, "");
  try {
    const TokenizerField version = root["version"];
    if (!version.is_null() && version.string() != "1.0") version.refuse(quote_piece(version.string()));
    read_word_model(root["model"], pipeline);
    pipeline.normalizer = read_normalizer(root["normalizer"]);
    read_added_tokens(root["added_tokens"], root["model"]["vocab"].object().size(), pipeline);
    pipeline.pre_tokenizer = read_pre_tokenizer(root["pre_tokenizer"], pipeline.normalizer);
    read_post_processor(root["post_processor"], pipeline);
    pipeline.decoding = read_decoder(root["decoder"]);
  } catch (const FileError& error) {
    fail<FileError>(shown(file), ": ", error.what());
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>(shown(file), ": ", error.what());
  }
}

}  // namespace gatefold::detail
