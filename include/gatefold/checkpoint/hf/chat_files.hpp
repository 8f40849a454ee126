// Finds what a checkpoint says about conversations, for `ModelInfo::chat_config`, and writes it back.
//
// That is a JSON object. "templates" holds "default" and perhaps "tool_use", and "tokens" the special tokens that they
// may name. "tokenizer_files" holds the files that set up the tokenizer, by name, for saving. If the files cannot be
// read it holds only "error", as a model that is not used for chat must still load.
#pragma once

#include <filesystem>
#include <string>
#include <utility>

#include "../../io/atomic_file.hpp"
#include "../config.hpp"
#include "tokenizer_config.hpp"

namespace gatefold::detail {

inline constexpr std::pair<const char*, const char*> template_files[] = {
    {"default", "chat_template.jinja"}, {"tool_use", "additional_chat_templates/tool_use.jinja"}};

[[gnu::cold]] inline std::string chat_config_from(FunctionRef<void(Json&)> read) {
  Json chat = Json::object();
  try {
    read(chat);
    if (!chat.contains("templates") && !chat.contains("tokens")) return "";
  } catch (const FileError& error) {
    chat = Json::object();
    chat["error"] = error.what();
  }
  return chat.dump(-1, ' ', false, Json::error_handler_t::replace);
}

[[gnu::cold]] inline std::string read_template_file(const std::filesystem::path& file) {
  std::string text = read_file(file, max_template_bytes);
  refuse_lfs_pointer(file, text);
  refuse_utf16(shown(file) + ":", text);
  try {
    static_cast<void>(Json(text).dump());
  } catch (const Json::exception&) {
    fail<FileError>(shown(file), ": is not valid UTF-8");
  }
  return text;
}

/// One template, or a list or an object of named ones.
[[gnu::cold]] inline void read_listed_templates(const Config& config, Json& chat) {
  const Json* listed = config.find("chat_template");
  if (listed == nullptr) return;
  if (listed->is_object()) {
    const Config named = config.object("chat_template");
    for (const auto& [name, text] : listed->get_ref<const Json::object_t&>())
      chat["templates"][name] = named.text(name, "");
    return;
  }
  if (!listed->is_array()) {
    chat["templates"]["default"] = config.text("chat_template", "");
    return;
  }
  for (const Json& item : *listed) {
    const Config named(item, config.subject());
    if (named.find("template") == nullptr) config.refuse("chat_template", "objects with a name and a template");
    chat["templates"][named.text("name", "")] = named.text("template", "");
  }
}

[[gnu::cold]] inline std::string read_chat_files(const std::filesystem::path& folder) {
  return chat_config_from([&](Json& chat) {
    for (const auto& [name, file] : template_files) {
      if (is_present(folder / file)) chat["templates"][name] = read_template_file(folder / file);
    }
    TokenizerConfig config(folder);
    for (const auto& [name, token] : config.named_tokens) chat["tokens"][name] = token["content"];
    if (!chat.contains("templates")) read_listed_templates(config.keys, chat);
    if (!chat.contains("templates") || config.files.empty()) return;
    if (config.files.contains(tokenizer_config_file)) config.files[tokenizer_config_file].erase("chat_template");
    chat["tokenizer_files"] = std::move(config.files);
  });
}

/// From the metadata of a GGUF file.
[[gnu::cold]] inline std::string read_chat_keys(const Json& keys, const std::string& subject) {
  return chat_config_from([&](Json& chat) {
    for (const auto& [name, key] :
         {std::pair{"default", "tokenizer.chat_template"}, {"tool_use", "tokenizer.chat_template.tool_use"}}) {
      if (!keys.contains(key)) continue;
      if (!keys.at(key).is_string()) fail<FileError>(subject, ": ", key, " is not a string");
      chat["templates"][name] = keys.at(key);
    }
    const auto pieces = keys.find("tokenizer.ggml.tokens");
    if (pieces == keys.end() || !pieces->is_array()) return;
    for (const auto& [name, in_gguf] : special_token_names) {
      const auto id = keys.find(concat("tokenizer.ggml.", in_gguf, "_token_id"));
      if (id != keys.end() && id->is_number_unsigned() && id->get<std::size_t>() < pieces->size())
        chat["tokens"][name] = (*pieces)[id->get<std::size_t>()];
    }
  });
}

/// Does nothing for a model without a template. A tokenizer_config.json that is there belongs to a tokenizer, and
/// stays.
[[gnu::cold]] inline void write_chat_files(const std::string& text, const std::filesystem::path& folder,
                                           AtomicFiles& out) {
  if (text.empty()) return;
  const Config chat(parse_json_object(text, "the model's chat config"), "the model's chat config");
  if (chat.find("templates") == nullptr) return;
  const Config templates = chat.object("templates");
  for (const auto& [name, file] : template_files) {
    if (templates.find(name) != nullptr) out.add(folder / file, templates.text(name, ""));
  }
  if (is_present(folder / tokenizer_config_file)) return;
  const Config files = chat.object("tokenizer_files");
  if (files.json().empty()) out.add(folder / tokenizer_config_file, chat.object("tokens").json().dump(2) + "\n");
  for (const char* name : {tokenizer_config_file, special_tokens_file, added_tokens_file}) {
    if (const Json* file = files.find(name); file != nullptr && !is_present(folder / name))
      out.add(folder / name, file->dump(2) + "\n");
  }
}

}  // namespace gatefold::detail
