// The tensors of GGUF files, which go by the same names in all decoder families.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "family.hpp"
#include "names.hpp"

namespace gatefold::detail {

/// Holds Llama 3's scaling of RoPE, as a divisor for each frequency.
inline constexpr std::string_view gguf_rope_divisors = "rope_freqs.weight";

/// Whether a tensor may be left over. Early converters kept RoPE's frequencies, and the heads for ranking and for
/// embeddings have no part in the logits.
inline bool is_spare_in_gguf(std::string_view tensor) {
  return tensor == gguf_rope_divisors || match_start("blk.*.attn_rot_embd", tensor) || match_start("cls", tensor) ||
         match_start("dense_2", tensor);
}

[[gnu::cold]] inline std::vector<Placement> gguf_names(const DecoderShape& shape) {
  constexpr std::pair<const char*, const char*> in_layers[] = {
      {"attention_norm", "attn_norm"},
      {"attention.query", "attn_q"},
      {"attention.key", "attn_k"},
      {"attention.value", "attn_v"},
      {"attention.output", "attn_output"},
      {"attention.query_norm", "attn_q_norm"},
      {"attention.key_norm", "attn_k_norm"},
      {"attention.sinks", "attn_sinks.weight"},
      {"attention.query_down", "attn_q_a"},
      {"attention.query_norm", "attn_q_a_norm"},
      {"attention.query", "attn_q_b"},
      {"attention.latent", "attn_kv_a_mqa"},
      {"attention.latent_norm", "attn_kv_a_norm"},
      {"attention.key_up.*", "attn_k_b"},
      {"attention.value_up.*", "attn_v_b"},
      {"ffn_norm", "ffn_norm"},
      {"ffn_norm", "post_attention_norm"},
      {"ffn.gate", "ffn_gate"},
      {"ffn.up", "ffn_up"},
      {"ffn.down", "ffn_down"},
      {"ffn.router.selection_bias", "exp_probs_b.bias"},
      {"ffn.router", "ffn_gate_inp"},
      {"ffn.shared.gate", "ffn_gate_inp_shexp"},  // a `SigmoidGated`
      {"ffn.shared.layer.gate", "ffn_gate_shexp"},
      {"ffn.shared.layer.up", "ffn_up_shexp"},
      {"ffn.shared.layer.down", "ffn_down_shexp"},
      {"ffn.shared.gate", "ffn_gate_shexp"},
      {"ffn.shared.up", "ffn_up_shexp"},
      {"ffn.shared.down", "ffn_down_shexp"},
      {"ffn.experts.*.gate", "ffn_gate_exps"},
      {"ffn.experts.*.up", "ffn_up_exps"},
      {"ffn.experts.*.down", "ffn_down_exps"},
      {"ffn.experts.*.gate", "ffn_gate.*"},  // early Mixtral files
      {"ffn.experts.*.up", "ffn_up.*"},
      {"ffn.experts.*.down", "ffn_down.*"},
      {"ffn.experts.*.gate", "ffn_gate_up_exps"},
  };
  std::vector<Placement> list{{"embedding", "token_embd"}, {"norm", "output_norm"}, {"head", "output"}};
  for (const auto& [ours, theirs] : in_layers) list.push_back({concat("layers.*.", ours), concat("blk.*.", theirs)});
  list.push_back({"layers.*.ffn.experts.*.up", "blk.*.ffn_gate_up_exps", shape.hidden});
  return with_latent_heads(std::move(list), "blk.*.attn_kv_b", shape);  // early DeepSeek files
}

}  // namespace gatefold::detail
