// The tokens that a folder's other files add to its tokenizer.json, as transformers reads them.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tokenizer_config.hpp"

namespace gatefold::detail {

/// By id, which gives only their order.
[[gnu::cold]] inline std::map<std::size_t, Json> numbered_tokens(const TokenizerConfig& config) {
  std::map<std::size_t, Json> tokens;
  const Config listed = config.keys.object("added_tokens_decoder");
  for (const auto& [digits, token] : listed.json().get_ref<const Json::object_t&>()) {
    std::size_t id = 0;
    const bool numbered = std::from_chars(digits.data(), digits.data() + digits.size(), id).ec == std::errc();
    if (!numbered || !token.is_object()) listed.refuse(digits, "an id, and an object with the token's content");
    tokens[id] = token_object(token, listed, digits);
  }
  for (const auto& [content, id] : config.early_tokens.json().get_ref<const Json::object_t&>())
    tokens[config.early_tokens.size(content, 0, 0)]["content"] = content;
  return tokens;
}

/// In the order in which new ones get their ids.
[[gnu::cold]] inline std::vector<Json> special_tokens(const TokenizerConfig& config, const Json& tokenizer) {
  std::vector<Json> tokens;
  Json::object_t named = config.named_tokens;
  const Json padding = tokenizer.value("padding", Json());
  if (padding.contains("pad_token") && padding["pad_token"].is_string() && !config.keys.json().contains("pad_token"))
    named.try_emplace("pad_token", Json::object_t{{"content", padding["pad_token"]}});
  for (const auto& [name, in_gguf] : special_token_names) {
    if (auto node = named.extract(name)) tokens.push_back(std::move(node.mapped()));
  }
  for (auto& [name, token] : named) tokens.push_back(std::move(token));
  tokens.insert(tokens.end(), config.listed_tokens.begin(), config.listed_tokens.end());

  // T5's sentinels, unless the list spells them out.
  const auto is_sentinel = [](const Json& token) {
    return token["content"].get<std::string>().starts_with("<extra_id_");
  };
  if (!config.counts("extra_ids") || std::ranges::any_of(config.listed_tokens, is_sentinel)) return tokens;
  const std::size_t sentinels = config.keys.size("extra_ids", 0, 0);
  if (sentinels > 65'536) config.keys.refuse("extra_ids", "at most 65536");
  for (std::size_t index = 0; index < sentinels; ++index)
    tokens.emplace_back()["content"] = concat("<extra_id_", index, ">");
  return tokens;
}

/// Whether two entries for one token find it in the same places, and agree on whether it is special.
[[gnu::cold]] inline bool same_flags(const Json& a, const Json& b) {
  const auto flag = [](const Json& token, const char* name) { return token.value(name, Json()) == true; };
  const auto normalized = [&](const Json& token) {
    return token.contains("normalized") ? flag(token, "normalized") : !flag(token, "special");
  };
  return normalized(a) == normalized(b) &&
         std::ranges::all_of(std::vector{"special", "lstrip", "rstrip", "single_word"},
                             [&](const char* name) { return flag(a, name) == flag(b, name); });
}

/// Adds those that the tokenizer does not list. Only added_tokens_decoder changes the flags of one that it does list.
/// Throws `FileError`.
[[gnu::cold]] inline void add_outside_tokens(Json& tokenizer, const TokenizerConfig& config) {
  std::vector<Json> specials = special_tokens(config, tokenizer);
  std::set<Json> is_special;
  for (const Json& token : specials) is_special.insert(token["content"]);

  Json& list = tokenizer["added_tokens"];
  if (!list.is_null() && !list.is_array()) return;  // its reader will name that
  std::map<Json, std::size_t> places;
  for (std::size_t place = 0; place < list.size(); ++place) {
    if (list[place].is_object()) places[list[place].value("content", Json())] = place;
  }
  const bool overrides = config.keys.find("added_tokens_decoder") != nullptr;
  for (auto& [id, token] : numbered_tokens(config)) {
    const auto [place, is_new] = places.try_emplace(token["content"], list.size());
    if (!is_new && (!overrides || same_flags(list[place->second], token))) continue;
    if (is_special.contains(token["content"])) token["special"] = true;
    list[place->second] = std::move(token);
  }
  for (Json& token : specials) {
    token["special"] = true;
    if (places.try_emplace(token["content"], list.size()).second) list.push_back(std::move(token));
  }
}

}  // namespace gatefold::detail
