// The config of a decoder that is built as Llama is: RMSNorm before each branch, and RoPE.
#pragma once

#include <cmath>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "../shapes.hpp"
#include "keys.hpp"
#include "rope_config.hpp"

namespace gatefold::families {

/// The keys that `DecoderConfig` reads, with Llama's defaults. It is the first of such a family's `defaults`.
inline constexpr std::string_view decoder_defaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "num_hidden_layers": 32, "intermediate_size": 11008,
  "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
  "rms_norm_eps": 1e-6, "tie_word_embeddings": false, "max_position_embeddings": 2048, "eos_token_id": 2,
  "rope_theta": 10000, "rope_scaling": null, "rope_parameters": null, "original_max_position_embeddings": null})";

/// All three stand for the number of experts, in any family.
inline constexpr std::string_view expert_count_keys[] = {"num_local_experts", "num_experts", "n_routed_experts"};

/// "norm_topk_prob".
inline constexpr SettingKey renormalize_key{"norm_topk_prob", "layers.*.ffn.router.renormalize", "expert_weights_norm"};

/// The same keys with some values replaced, for a family whose configs have several spellings.
[[gnu::cold]] inline FamilyConfig with_values(FamilyConfig keys, const Json& values) {
  Json all = keys.json();
  all.update(values);
  static_cast<Config&>(keys) = Config(std::move(all), keys.subject());
  return keys;
}

/// The sizes and settings that such decoders share. A family reads those of its heads and experts on top.
struct DecoderConfig : DecoderShape {
  const FamilyConfig* keys;  ///< that it was read from
  double epsilon;            ///< of the norms
  Rope rope;                 ///< of every attention layer

  /// Reads them, and refuses the keys that would ask for something else. A family with several kinds of RoPE reads
  /// those itself, and gives any as `positions`.
  [[gnu::cold]] explicit DecoderConfig(const FamilyConfig& config, std::string_view epsilon_key = "rms_norm_eps",
                                       std::optional<Rope> positions = {})
      : DecoderShape{.vocabulary = read_vocabulary(config),
                     .width = config.size("hidden_size"),
                     .layers = read_layers(config, "num_hidden_layers"),
                     .heads = {config.size("num_attention_heads"), 0, 0},
                     .hidden = config.size("intermediate_size"),
                     .tied = config.flag("tie_word_embeddings") && config.hints.may_tie},
        keys(&config),
        epsilon(read_epsilon(config, epsilon_key)),
        rope(positions ? *positions : read_rope(config)) {
    limit_product(config, "hidden_size", {layers, width}, 24);
    const Config& whole = config.whole;
    if (whole.find("attention_chunk_size") != nullptr) whole.unsupported("attention_chunk_size");
    if (!whole.flag("is_causal", true)) whole.unsupported("is_causal");
    if (whole.flag("rope_interleaved")) whole.unsupported("rope_interleaved");
    if (!config.knows("sliding_window") && whole.find("sliding_window") != nullptr)
      whole.unsupported("sliding_window", detail::concat("no window in ", config.name));
    if (config.knows("partial_rotary_factor")) return;
    for (const Config& place : {whole, rope_keys(whole)}) {
      if (place.number("partial_rotary_factor", 1) != 1) place.unsupported("partial_rotary_factor");
    }
  }

  /// The key heads and the width of a head, for `Attention`.
  [[gnu::cold]] void read_heads() {
    heads.kv = keys->size("num_key_value_heads", heads.query);
    heads.width = keys->size("head_dim", width / heads.query);
    if (heads.query % heads.kv != 0)
      keys->refuse("num_key_value_heads", detail::concat("a divisor of the ", heads.query, " attention heads"));
    if (heads.width == 0 || heads.width % 2 != 0)
      keys->refuse("head_dim", detail::concat("an even width, not ", heads.width));
    limit_product(*keys, "num_attention_heads", {layers, heads.query, heads.width}, 24);
    const double rotated = std::floor(static_cast<double>(heads.width) * rope.fraction);
    if (rope.fraction > 1 || rotated < 2 || std::fmod(rotated, 2) != 0)
      keys->unsupported("partial_rotary_factor", "shares that give whole pairs of channels");
  }

  /// The experts, which the family counts in `count_key`. Their inner width is that of `hidden_key`.
  [[gnu::cold]] void read_experts(std::string_view count_key, std::string_view hidden_key = "intermediate_size") {
    experts = keys->defaults.at(count_key).get<std::size_t>();
    for (const std::string_view key : expert_count_keys) experts = keys->whole.size(key, experts);
    limit_product(*keys, count_key, {layers, experts}, 16);
    top_k = keys->size("num_experts_per_tok");
    if (top_k > experts) keys->refuse("num_experts_per_tok", detail::concat("at most ", experts));
    hidden = keys->size(hidden_key);
  }

  /// Gives the layers for which `is_dense` holds a plain FFN in place of experts.
  [[gnu::cold]] void read_dense_layers(FunctionRef<bool(std::size_t layer)> is_dense) {
    for (std::size_t layer = 0; layer < layers; ++layer) {
      if (!is_dense(layer)) continue;
      dense_layers.insert(layer);
      dense_hidden = keys->size("intermediate_size");
    }
  }

  /// Each layer's window, or 0. `layer_types` says which have one; without that key `usually` does.
  [[gnu::cold]] [[nodiscard]] std::vector<std::size_t> windows(FunctionRef<bool(std::size_t layer)> usually) const {
    const Config& whole = keys->whole;
    const bool enabled = keys->flag("use_sliding_window", !keys->knows("use_sliding_window"));
    const std::size_t window = enabled ? keys->size("sliding_window", 0) : 0;
    const Json* types = whole.find("layer_types");
    if (types != nullptr && (!types->is_array() || types->size() != layers))
      whole.refuse("layer_types", detail::concat("a list of ", layers));
    std::vector<std::size_t> all;
    for (std::size_t layer = 0; layer < layers; ++layer) {
      const bool usual = window != 0 && usually(layer);
      const bool sliding = types != nullptr ? types->at(layer) == "sliding_attention" : usual;
      if (types != nullptr && !sliding && types->at(layer) != "full_attention" && types->at(layer) != "attention")
        whole.unsupported("layer_types", "full_attention and sliding_attention");
      if (sliding != usual && !keys->knows("layer_types"))
        whole.unsupported("layer_types", detail::concat("one kind of layer in ", keys->name));
      if (sliding && window == 0) whole.refuse("layer_types", "no sliding_attention, as the model has no window");
      all.push_back(sliding ? window : 0);
    }
    return all;
  }
};

}  // namespace gatefold::families
