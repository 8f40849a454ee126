// Reads tokenizer_config.json and the two older files beside it, and merges them as transformers does.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../config.hpp"

namespace gatefold::detail {

inline constexpr const char* tokenizer_config_file = "tokenizer_config.json";
inline constexpr const char* special_tokens_file = "special_tokens_map.json";
inline constexpr const char* added_tokens_file = "added_tokens.json";

/// Each one's name in transformers, and in GGUF. New tokens get their ids in this order.
inline constexpr std::pair<const char*, const char*> special_token_names[] = {
    {"bos_token", "bos"},     {"eos_token", "eos"}, {"unk_token", "unknown"}, {"sep_token", "seperator"},
    {"pad_token", "padding"}, {"cls_token", "cls"}, {"mask_token", "mask"}};

/// Whether `word` is among `words`, which has a blank before and after each.
inline bool has_word(std::string_view words, std::string_view word) {
  return words.find(concat(" ", word, " ")) != std::string_view::npos;
}

/// Tokenizer classes of transformers that act alike.
struct TokenizerClass {
  std::string_view names;     ///< without "Fast"
  std::string_view own_keys;  ///< with which it overrides tokenizer.json, and which other classes pass over
  std::string_view defaults;  ///< those on which versions 4 and 5 agree
};

inline constexpr TokenizerClass tokenizer_classes[] = {
    {" PreTrainedTokenizer TokenizersBackend ", "", "{}"},
    {" LlamaTokenizer CodeLlamaTokenizer ", " add_bos_token add_eos_token add_prefix_space from_slow legacy ",
     R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"})"},
    {" GPT2Tokenizer ", " add_prefix_space ",
     R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>",
         "add_prefix_space": false})"},
    {" GPTNeoXTokenizer ", " add_bos_token add_eos_token add_prefix_space ",
     R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>",
         "add_prefix_space": false})"},
    {" Qwen2Tokenizer ", " add_prefix_space ",
     R"({"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"})"},
    {" BertTokenizer DistilBertTokenizer ElectraTokenizer ", " do_lower_case strip_accents tokenize_chinese_chars ",
     R"({"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]", "mask_token": "[MASK]",
         "do_lower_case": true, "strip_accents": null, "tokenize_chinese_chars": true})"},
    {" T5Tokenizer ", " add_prefix_space extra_ids ",
     R"({"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>", "extra_ids": 100})"},
    {" XLMRobertaTokenizer RobertaTokenizer ", " add_prefix_space ",
     R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "sep_token": "</s>", "pad_token": "<pad>",
         "cls_token": "<s>", "mask_token": "<mask>"})"},
};

/// A file gives a token as its text, or as an object with its "content" and flags. The result is always the object.
[[gnu::cold]] inline Json token_object(const Json& token, const Config& file, std::string_view key) {
  Json result = Json::object();
  result["content"] = token.is_object() ? token.value("content", Json()) : token;
  if (!result["content"].is_string()) file.refuse(key, "a token's text, or an object with its content");
  for (const char* flag : {"special", "normalized", "lstrip", "rstrip", "single_word"}) {
    if (!token.contains(flag)) continue;
    if (!token.at(flag).is_boolean()) file.refuse(key, concat("true or false for ", flag));
    result[flag] = token.at(flag);
  }
  return result;
}

/// What a folder says about its tokenizer outside tokenizer.json. A folder without these files says nothing.
class TokenizerConfig {
 public:
  /// Throws `FileError`.
  [[gnu::cold]] explicit TokenizerConfig(const std::filesystem::path& folder)
      : keys(read(folder, tokenizer_config_file)), early_tokens(Json::object(), "") {
    class_name = keys.text("tokenizer_class", "");
    if (class_name.ends_with("Fast")) class_name.resize(class_name.size() - 4);
    for (const TokenizerClass& candidate : tokenizer_classes) {
      if (!has_word(candidate.names, class_name)) continue;
      known_class = &candidate;
      Json merged = Json::parse(candidate.defaults);
      merged.update(keys.json());
      keys = Config(std::move(merged), keys.subject());
    }
    read_special_tokens(keys);
    if (keys.json().contains("added_tokens_decoder")) return;  // which has replaced the two older files
    read_special_tokens(read(folder, special_tokens_file));
    early_tokens = read(folder, added_tokens_file);
  }

  /// Whether the class acts on one of the keys that only some classes know. Without a known class, each key counts.
  [[nodiscard]] bool counts(std::string_view key) const {
    return keys.json().contains(key) && (known_class == nullptr || has_word(known_class->own_keys, key));
  }

  Json files = Json::object();  ///< those that count, by name
  Config keys;                  ///< tokenizer_config.json, over the defaults of its class
  Config early_tokens;          ///< added_tokens.json
  std::string class_name;
  const TokenizerClass* known_class = nullptr;
  Json::object_t named_tokens;      ///< the special tokens with a name, such as "bos_token"
  std::vector<Json> listed_tokens;  ///< the special tokens without one

 private:
  [[gnu::cold]] Config read(const std::filesystem::path& folder, const char* name) {
    if (!is_present(folder / name)) return {Json::object(), shown(folder / name)};
    return {files[name] = read_json(folder / name), shown(folder / name)};
  }

  /// A later file overrides the named tokens, and adds to the listed ones.
  [[gnu::cold]] void read_special_tokens(const Config& file) {
    for (const auto& [name, in_gguf] : special_token_names) {
      if (file.json().contains(name)) named_tokens.erase(name);
      if (const Json* token = file.find(name)) named_tokens[name] = token_object(*token, file, name);
    }
    for (const auto& [key, value] : file.json().get_ref<const Json::object_t&>()) {
      if (key.ends_with("_token") && (value.is_string() || value.contains("content")))
        named_tokens[key] = token_object(value, file, key);
    }
    for (const char* key : {"model_specific_special_tokens", "extra_special_tokens", "additional_special_tokens"}) {
      const Json* more = file.find(key);
      if (more == nullptr) continue;
      if (!more->is_structured()) file.refuse(key, "a list of tokens, or an object of named ones");
      for (auto item = more->begin(); item != more->end(); ++item) {
        if (item->is_null()) continue;
        (more->is_array() ? listed_tokens.emplace_back() : named_tokens[item.key()]) = token_object(*item, file, key);
      }
    }
  }
};

}  // namespace gatefold::detail
