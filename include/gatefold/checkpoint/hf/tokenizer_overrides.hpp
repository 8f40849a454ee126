// Applies the settings of tokenizer_config.json to a tokenizer.json, so that one document says everything.
//
// What that format cannot express goes under the key "gatefold", which text/tokenizer/read_extension.hpp reads.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tokenizer_config.hpp"

namespace gatefold::detail {

/// The steps of one type in a stage that is a single step or a Sequence. Malformed ones are left to their reader.
[[gnu::cold]] inline std::vector<Json*> steps_of_type(Json& stage, const char* type) {
  std::vector<Json*> steps;
  if (!stage.is_object()) return steps;
  if (stage.value("type", Json()) == type) steps.push_back(&stage);
  for (const char* key : {"normalizers", "pretokenizers", "decoders"}) {
    if (!stage.contains(key)) continue;
    for (Json& inner : stage[key]) {
      for (Json* step : steps_of_type(inner, type)) steps.push_back(step);
    }
  }
  return steps;
}

[[gnu::cold]] inline void refuse_python_tokenizers(const TokenizerConfig& config) {
  // These cut words in Python, with code or tables that tokenizer.json does not hold.
  constexpr std::string_view in_python =
      " BertJapaneseTokenizer BertweetTokenizer ByT5Tokenizer CpmTokenizer GPTSw3Tokenizer MyT5Tokenizer"
      " PhobertTokenizer RoCBertTokenizer RoFormerTokenizer ";
  const Config& keys = config.keys;
  if (has_word(in_python, config.class_name)) keys.unsupported("tokenizer_class");
  const Json* own_code = keys.find("auto_map");
  if (own_code != nullptr && (own_code->is_array() || own_code->contains("AutoTokenizer")) &&
      config.known_class == nullptr)
    keys.unsupported("auto_map");
  for (const char* key : {"fast_tokenizer_files", "init_inputs", "src_lang"}) {
    if (keys.find(key) != nullptr && !keys.find(key)->empty()) keys.unsupported(key);
  }
}

[[gnu::cold]] inline void override_bert_normalizer(Json& tokenizer, const TokenizerConfig& config) {
  constexpr std::pair<const char*, const char*> names[] = {{"do_lower_case", "lowercase"},
                                                           {"strip_accents", "strip_accents"},
                                                           {"tokenize_chinese_chars", "handle_chinese_chars"}};
  for (Json* step : steps_of_type(tokenizer["normalizer"], "BertNormalizer")) {
    for (const auto& [key, member] : names) {
      if (config.counts(key)) (*step)[member] = config.keys.find(key) != nullptr ? Json(config.keys.flag(key)) : Json();
    }
  }
}

[[gnu::cold]] inline void override_byte_level_prefix(Json& tokenizer, const TokenizerConfig& config) {
  constexpr const char* key = "add_prefix_space";
  if (config.keys.find(key) == nullptr) return;
  Json& stage = tokenizer["pre_tokenizer"];
  for (Json* step : steps_of_type(stage, "ByteLevel")) {
    if (step == &stage) {
      (*step)[key] = config.keys.flag(key);
    } else if (config.counts(key)) {
      (*step)[key] = false;  // after other steps it would put a space before each word
      tokenizer["gatefold"][key] = config.keys.flag(key);
    }
  }
}

inline constexpr std::string_view sentence_piece_decoder = R"({"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "}, {"type": "ByteFallback"},
    {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})";

/// SentencePiece's U+2581 before a text comes from a Prepend normaliser in older files, and otherwise from Metaspace.
/// `scheme` is "always", "first" or "never".
[[gnu::cold]] inline void set_prepend_scheme(Json& tokenizer, std::string_view scheme) {
  for (Json* step : steps_of_type(tokenizer["normalizer"], "Prepend")) (*step)["prepend"] = "";
  if (tokenizer["pre_tokenizer"].is_null())
    tokenizer["pre_tokenizer"] = Json::parse(R"({"type": "Metaspace", "replacement": "\u2581", "split": false})");
  for (const char* stage : {"pre_tokenizer", "decoder"}) {
    for (Json* step : steps_of_type(tokenizer[stage], "Metaspace")) {
      step->erase("add_prefix_space");
      (*step)["prepend_scheme"] = scheme;
    }
  }
  if (steps_of_type(tokenizer["decoder"], "Fuse").empty()) return;
  tokenizer["decoder"] = Json::parse(sentence_piece_decoder);
  if (scheme == "never") tokenizer["decoder"]["decoders"].erase(3);
}

/// As in transformers 4, `legacy` counts only beside a key that asks for the tokenizer to be built anew.
[[gnu::cold]] inline void override_sentence_piece_prefix(Json& tokenizer, const TokenizerConfig& config) {
  const auto given = [&](const char* key) { return config.counts(key) && config.keys.find(key) != nullptr; };
  if (!given("add_prefix_space") && !(given("from_slow") && config.keys.flag("from_slow"))) return;
  const std::vector<Json*> metaspace = steps_of_type(tokenizer["pre_tokenizer"], "Metaspace");
  const bool older = tokenizer["pre_tokenizer"].is_null() && !steps_of_type(tokenizer["normalizer"], "Replace").empty();
  if (!older && metaspace.empty()) return;
  if (!config.keys.flag("add_prefix_space", true)) return set_prepend_scheme(tokenizer, "never");

  const bool prepends = older ? !steps_of_type(tokenizer["normalizer"], "Prepend").empty()
                              : metaspace[0]->value("prepend_scheme", Json()) != "never" &&
                                    metaspace[0]->value("add_prefix_space", Json()) != false;
  const bool has_legacy = given("legacy") && steps_of_type(tokenizer["normalizer"], "Precompiled").empty();
  if (has_legacy && !config.keys.flag("legacy")) {
    set_prepend_scheme(tokenizer, "first");
  } else if (!prepends || (has_legacy && !older)) {
    set_prepend_scheme(tokenizer, "always");
  }
}

/// Some of Mistral's files have another family's regex. Other models carry the key too, and there it means nothing.
[[gnu::cold]] inline void fix_mistral_regex(Json& tokenizer, const std::filesystem::path& folder) {
  const std::vector<Json*> splits = steps_of_type(tokenizer["pre_tokenizer"], "Split");
  if (splits.empty() || !is_present(folder / "config.json")) return;
  const std::string family = read_config(folder / "config.json").text("model_type", "");
  if (!has_word(" mistral mistral3 ministral pixtral voxtral ", family)) return;
  (*splits[0])["pattern"] =
      Json::object_t{{"Regex", R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
                               R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
                               R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"}};
}

/// `add_bos_token` and `add_eos_token`. A class that does not know them may add a token, but overrides none.
[[gnu::cold]] inline void override_text_ends(Json& extension, const TokenizerConfig& config) {
  for (const auto& [name, side] : {std::pair{"bos_token", "prefix"}, {"eos_token", "suffix"}}) {
    const std::string key = concat("add_", name);
    if (config.keys.find(key) == nullptr) continue;
    const auto token = config.named_tokens.find(name);
    const bool adds = config.keys.flag(key);
    if (adds && token == config.named_tokens.end()) continue;
    if (adds) extension[side]["token"] = token->second["content"];
    extension[side]["overrides"] = config.counts(key);
  }
}

[[gnu::cold]] inline void note_other_settings(Json& extension, const Config& keys) {
  extension["split_special_tokens"] = keys.flag("split_special_tokens");
  extension["clean_up_spaces"] = keys.flag("clean_up_tokenization_spaces");
  extension["clean_up_bpe_too"] = keys.flag("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output");
  if (keys.find("truncation_side") != nullptr) {
    const std::string side = keys.text("truncation_side", "");
    if (side != "left" && side != "right") keys.refuse("truncation_side", "left or right");
    extension["truncates_start"] = side == "left";
  }
  if (const Json* tokens = keys.find("chat_control_tokens")) {
    if (!tokens->is_array() || !std::all_of(tokens->begin(), tokens->end(), std::mem_fn(&Json::is_string)))
      keys.refuse("chat_control_tokens", "a list of strings");
    extension["control_tokens"] = *tokens;
  }
}

/// Throws `FileError` or `UnsupportedError`.
[[gnu::cold]] inline void apply_overrides(Json& tokenizer, const TokenizerConfig& config,
                                          const std::filesystem::path& folder) {
  refuse_python_tokenizers(config);
  tokenizer["gatefold"] = Json::object();
  override_bert_normalizer(tokenizer, config);
  override_byte_level_prefix(tokenizer, config);
  override_sentence_piece_prefix(tokenizer, config);
  if (config.keys.flag("fix_mistral_regex")) fix_mistral_regex(tokenizer, folder);
  override_text_ends(tokenizer["gatefold"], config);
  note_other_settings(tokenizer["gatefold"], config.keys);
}

}  // namespace gatefold::detail
