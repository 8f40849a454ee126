// Finds the tokenizer.json and the chat template of any kind of checkpoint.
#pragma once

#include <filesystem>
#include <string>

#include "../io/file_kind.hpp"
#include "../io/gguf.hpp"
#include "../io/packed_file.hpp"
#include "gguf/tokenizer.hpp"
#include "hf/chat_files.hpp"
#include "hf/outside_tokens.hpp"
#include "hf/tokenizer_overrides.hpp"

namespace gatefold::detail {

inline Config tokenizer_of(const PackedFile& file) {
  const std::string_view text = file.text("tokenizer");
  if (text.empty()) file.refuse("was packed without a tokenizer");
  return {parse_json_object(text, file.subject() + ": its tokenizer"), file.subject()};
}

/// Takes what `load` does, or a tokenizer.json. Throws `FileError` or `UnsupportedError`.
[[gnu::cold]] inline Config tokenizer_at(const std::filesystem::path& given) {
  const std::filesystem::path path = whole_checkpoint(given);
  const FileKind kind = kind_of(path);
  if (kind == FileKind::packed) return tokenizer_of(PackedFile(path));
  if (kind == FileKind::gguf) {
    return {std::move(GgufTokenizer({read_gguf(path).metadata, shown(path)}).json), shown(path)};
  }
  if (kind != FileKind::folder) return read_config(path);
  const std::filesystem::path file = file_of(path, "tokenizer.json");
  Json tokenizer = read_json(file);
  const TokenizerConfig config(path);
  apply_overrides(tokenizer, config, path);
  add_outside_tokens(tokenizer, config);
  return {std::move(tokenizer), shown(file)};
}

/// What `load` would put into `ModelInfo::chat_config`. Throws `FileError`.
[[gnu::cold]] inline std::string chat_config_at(const std::filesystem::path& given) {
  const std::filesystem::path path = whole_checkpoint(given);
  const FileKind kind = kind_of(path);
  if (kind == FileKind::folder) return read_chat_files(path);
  if (kind == FileKind::gguf) return read_chat_keys(read_gguf(path).metadata, shown(path));
  if (kind != FileKind::packed) fail<FileError>(shown(path), ": is not a checkpoint's folder, nor GGUF, nor packed");
  return Config(PackedFile(path).field("info", Json::value_t::object), shown(path)).text("chat_config", "");
}

}  // namespace gatefold::detail
