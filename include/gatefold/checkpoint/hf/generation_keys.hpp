// The keys of generation_config.json that change which tokens transformers generates.
#pragma once

#include <cstdint>
#include <string_view>

#include "../config.hpp"

namespace gatefold::detail {

struct GenerationKey {
  enum class Use : std::uint8_t {
    read,          ///< we honour it
    number,        ///< we lack it, and so take only its neutral value
    when_sampled,  ///< likewise, but it counts only with `do_sample`
    any,           ///< we lack it, whatever it holds
  };

  std::string_view name;
  Use use = Use::any;
  double neutral = 0;
};

inline constexpr GenerationKey generation_keys[] = {
    {"do_sample", GenerationKey::Use::read},
    {"temperature", GenerationKey::Use::read},
    {"top_k", GenerationKey::Use::read},
    {"top_p", GenerationKey::Use::read},
    {"min_p", GenerationKey::Use::read},
    {"repetition_penalty", GenerationKey::Use::read},
    {"min_length", GenerationKey::Use::read},
    {"max_new_tokens", GenerationKey::Use::read},
    {"num_beam_groups", GenerationKey::Use::number, 1},
    {"num_beams", GenerationKey::Use::number, 1},
    {"encoder_repetition_penalty", GenerationKey::Use::number, 1},
    {"guidance_scale", GenerationKey::Use::number, 1},
    {"no_repeat_ngram_size", GenerationKey::Use::number},
    {"encoder_no_repeat_ngram_size", GenerationKey::Use::number},
    {"min_new_tokens", GenerationKey::Use::number},
    {"penalty_alpha", GenerationKey::Use::number},
    {"typical_p", GenerationKey::Use::when_sampled, 1},
    {"epsilon_cutoff", GenerationKey::Use::when_sampled},
    {"eta_cutoff", GenerationKey::Use::when_sampled},
    {"top_h", GenerationKey::Use::when_sampled},
    {"max_time"},
    {"bad_words_ids"},
    {"suppress_tokens"},
    {"begin_suppress_tokens"},
    {"sequence_bias"},
    {"forced_bos_token_id"},
    {"forced_eos_token_id"},
    {"exponential_decay_length_penalty"},
    {"watermarking_config"},
    {"stop_strings", GenerationKey::Use::read},
    {"dola_layers"},
    {"force_words_ids"},
    {"constraints"},
    // These come from GGUF.
    {"mirostat", GenerationKey::Use::number},
    {"xtc_probability", GenerationKey::Use::number},
    {"sampler_sequence"},
};

/// Those of a config.json, where early checkpoints keep them.
inline Json generation_keys_of(const Config& config) {
  Json found = Json::object();
  for (const GenerationKey& key : generation_keys) {
    if (const Json* value = config.find(key.name)) found[key.name] = *value;
  }
  return found;
}

/// Throws `UnsupportedError` for a key that has an effect which we lack.
inline void refuse_lacking_generation(const Config& config) {
  using Use = GenerationKey::Use;
  for (const auto& [name, use, neutral] : generation_keys) {
    const bool number = use == Use::number || (use == Use::when_sampled && config.flag("do_sample"));
    if (number && config.number(name, neutral) != neutral) config.unsupported(name);
    if (use == Use::any && config.find(name) != nullptr && !config.find(name)->empty()) config.unsupported(name);
  }
  if (config.number("min_length", 0) > 1) config.unsupported("min_length");  // it counts the prompt
  if (config.flag("token_healing")) config.unsupported("token_healing");
  if (config.text("cache_implementation", "") == "quantized") config.unsupported("cache_implementation");
  if (config.number("repetition_penalty", 1) != 1 && config.number("penalty_last_n", -1) != -1)
    config.unsupported("penalty_last_n", "a penalty on all earlier tokens");
}

}  // namespace gatefold::detail
