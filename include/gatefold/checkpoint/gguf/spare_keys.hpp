// The keys of a GGUF file that a family need not read, because they leave its logits as they are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>

#include "../../io/json.hpp"

namespace gatefold::detail {

/// Whether a value, or each in a list, is that number. A flag counts as 0 or 1.
inline bool is_all(const Json& value, double number) {
  return std::all_of(value.begin(), value.end(),  // a single value is a range of one
                     [&](const Json& item) { return item.is_boolean() ? item == (number != 0) : item == number; });
}

/// llama.cpp writes a zero for each setting that a model does not use.
inline bool is_unset(const Json& value) { return is_all(value, 0); }

/// Whether a key has no part in the logits, whatever its value.
[[gnu::cold]] inline bool is_spare_key(std::string_view key) {
  constexpr std::string_view starts[] = {
      // What the tensors say too.
      "vocab_size", "tensor_data_layout", "expert_feed_forward_length", "expert_shared_",
      // For embeddings and ranking.
      "pooling_type", "embedding_length_out", "classifier.",
      // For a part that the family lacks, or that another key has left off.
      "activation.situ_", "attention.indexer.", "attention.layer_norm_epsilon", "attention.sliding_window_pattern",
      "attention.temperature_length", "decoder_start_token_id", "deepstack_mapping", "expert_group_scale",
      "expert_used_count", "expert_weights_norm", "kda.", "rope.scaling.finetuned",
      "rope.scaling.original_context_length", "rope.scaling.yarn_attn_factor", "rope.scaling.yarn_beta_",
      "rope.scaling.yarn_ext_factor", "rope.scaling.yarn_truncate", "rope.section_order", "token_shift_count",
      "use_parallel_residual"};
  return key.ends_with("_swa") || std::ranges::any_of(starts, [&](auto start) { return key.starts_with(start); });
}

/// For a key that the family has not read, without the architecture before it. `context` is the trained length.
[[gnu::cold]] inline bool changes_nothing(std::string_view key, const Json& value, std::size_t context) {
  if (key == "attention.causal" || key == "attention.rope_pattern" || key == "rope.scaling.attn_factor") {
    return is_all(value, 1);
  }
  if (is_spare_key(key) || is_unset(value)) return true;
  if (key == "attention.sliding_window") return value.is_number() && value >= context;
  // llama.cpp writes these caps into every model that it saves, and applies them in none of our families.
  constexpr std::pair<std::string_view, double> neutral[] = {
      {"attn_logit_softcapping", 50},  {"router_logit_softcapping", 30},
      {"final_logit_softcapping", 30}, {"embedding_scale", 1},
      {"residual_scale", 1},           {"logit_scale", 1},
      {"expert_weights_scale", 1},     {"expert_group_count", 1},
      {"expert_group_used_count", 1},  {"moe_every_n_layers", 1}};
  return std::ranges::any_of(neutral, [&](const auto& one) { return key == one.first && is_all(value, one.second); });
}

}  // namespace gatefold::detail
