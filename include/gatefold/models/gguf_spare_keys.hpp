// The keys of a GGUF file that a family need not read, because they leave its logits as they are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string_view>

#include "../io/json.hpp"

namespace gatefold::detail {

/// Whether a value, or each in a list, is that number. A flag counts as 0 or 1.
inline bool is_all(const Json& value, double number) {
  return std::all_of(value.begin(), value.end(),  // a single value is a range of one
                     [&](const Json& item) { return item.is_boolean() ? item == (number != 0) : item == number; });
}

/// llama.cpp writes a zero for each setting that a model does not use.
inline bool is_unset(const Json& value) { return is_all(value, 0); }

/// For a key that the family has not read, without the architecture before it. `context` is the trained length.
[[gnu::cold]] inline bool changes_nothing(std::string_view key, const Json& value, std::size_t context) {
  const auto among = [&](std::initializer_list<std::string_view> keys) {
    return std::ranges::find(keys, key) != keys.end();
  };
  const bool repeats_the_tensors = among({"vocab_size", "tensor_data_layout", "expert_feed_forward_length",
                                          "expert_shared_feed_forward_length", "expert_shared_count"});
  const bool is_for_embeddings = among({"pooling_type", "embedding_length_out"}) || key.starts_with("classifier.");
  const bool is_for_an_absent_part =
      among({"attention.layer_norm_epsilon", "attention.sliding_window_pattern", "attention.temperature_length",
             "decoder_start_token_id", "expert_used_count", "expert_weights_norm", "use_parallel_residual",
             "rope.scaling.finetuned", "rope.scaling.original_context_length", "rope.scaling.yarn_attn_factor",
             "rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_slow", "rope.scaling.yarn_ext_factor",
             "rope.scaling.yarn_truncate"}) ||
      key.ends_with("_swa");
  if (repeats_the_tensors || is_for_embeddings || is_for_an_absent_part) return true;

  if (among({"attention.causal", "attention.rope_pattern", "rope.scaling.attn_factor"})) return is_all(value, 1);
  if (is_unset(value)) return true;
  if (key == "attention.sliding_window") return value.is_number() && value >= context;
  return is_all(value, 1) && among({"embedding_scale", "residual_scale", "logit_scale", "expert_weights_scale",
                                    "expert_group_count", "expert_group_used_count", "moe_every_n_layers"});
}

}  // namespace gatefold::detail
