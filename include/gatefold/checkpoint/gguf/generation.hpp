// What a GGUF file says about the end of an answer, and about sampling.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "../config.hpp"

namespace gatefold::detail {

/// A file has room for one end token of each kind, so llama.cpp knows the others by their text.
[[gnu::cold]] inline std::set<Token> gguf_end_tokens(const Config& keys) {
  std::set<Token> ends;
  for (const char* kind : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
    for (const Token id : keys.tokens(concat("tokenizer.ggml.", kind, "_token_id"))) ends.insert(id);
  }
  const Json* pieces = keys.find("tokenizer.ggml.tokens");
  if (pieces == nullptr || !pieces->is_array()) return ends;
  std::set<std::string_view> texts{"</s>",
                                   "<|eot_id|>",
                                   "<|eom_id|>",
                                   "<|eot|>",
                                   "<|im_end|>",
                                   "<|endoftext|>",
                                   "<|end_of_text|>",
                                   "<|return|>",
                                   "<|call|>",
                                   "<|flush|>",
                                   "<|calls|>",
                                   "<end_of_turn>",
                                   "<end_of_utterance>",
                                   "<EOT>",
                                   "[EOT]",
                                   "[EOS]",
                                   "<eos>",
                                   "<turn|>",
                                   "<|tool_response>",
                                   "<｜end▁of▁sentence｜>",
                                   "<|fim_pad|>",
                                   "<|repo_name|>",
                                   "<|file_sep|>",
                                   "<fim_pad>",
                                   "<reponame>"};
  const auto has = [&](std::string_view text) {
    return std::any_of(pieces->begin(), pieces->end(), [&](const Json& piece) {
      return piece.is_string() && piece.get_ref<const std::string&>() == text;
    });
  };
  // Beside either pair it ends only one message of a turn.
  if (!(has("<|return|>") && has("<|call|>")) && !(has("<|calls|>") && has("<|flush|>"))) texts.insert("<|end|>");
  for (Token id = 0; const Json& piece : *pieces) {
    if (piece.is_string() && texts.contains(piece.get_ref<const std::string&>())) ends.insert(id);
    ++id;
  }
  return ends;
}

/// As generation_config.json would say it.
[[gnu::cold]] inline Json gguf_sampling(const Config& keys) {
  constexpr std::pair<const char*, const char*> names[] = {{"temp", "temperature"},
                                                           {"top_k", "top_k"},
                                                           {"top_p", "top_p"},
                                                           {"min_p", "min_p"},
                                                           {"penalty_repeat", "repetition_penalty"}};
  Json sampling = Json::object();
  for (const auto& [theirs, ours] : names) {
    if (const Json* value = keys.find(concat("general.sampling.", theirs)); value != nullptr && value->is_number())
      sampling[ours] = *value;
  }
  if (sampling.value("top_k", 0.0) < 0) sampling["top_k"] = 0;  // both keep all
  const bool samples = sampling.size() > sampling.count("repetition_penalty");
  sampling["do_sample"] = samples;
  // We lack these, and `refuse_lacking_generation` names them.
  for (const char* name : {"mirostat", "xtc_probability", "penalty_last_n"}) {
    if (const Json* value = keys.find(concat("general.sampling.", name))) sampling[name] = *value;
  }
  if (const Json* order = keys.find("general.sampling.sequence")) sampling["sampler_sequence"] = *order;
  if (const Json* banned = keys.find("tokenizer.ggml.suppress_tokens")) sampling["suppress_tokens"] = *banned;
  return sampling;
}

}  // namespace gatefold::detail
