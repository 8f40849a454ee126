// Turns the keys of a decoder's GGUF file into those that `DecoderConfig` reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "../../checkpoint/gguf/gguf_config.hpp"
#include "gguf_rope.hpp"
#include "keys.hpp"

namespace gatefold::families {

/// The vocabulary, the width and the layers, without those that predict further tokens.
[[gnu::cold]] inline void read_gguf_sizes(GgufConfig& file) {
  const Config& keys = file.keys();
  const std::vector<std::size_t> embedding = file.shape_of("token_embd.weight");
  if (embedding.empty()) fail<FileError>(keys.subject(), ": has no tensor token_embd.weight");
  const std::size_t blocks = read_layers(keys, file.key("block_count"));
  const bool predicts = file.defaults().contains("num_nextn_predict_layers");
  const std::size_t extra = predicts ? file.size_or("nextn_predict_layers", 0) : 0;
  if (extra >= blocks)
    keys.refuse(file.key("nextn_predict_layers"), detail::concat("fewer than the ", blocks, " blocks"));
  if (predicts) file.config["num_nextn_predict_layers"] = extra;
  file.config["vocab_size"] = embedding.front();
  file.config["hidden_size"] = file.size("embedding_length");
  file.config["num_hidden_layers"] = blocks - extra;
  file.config["num_attention_heads"] = file.size("attention.head_count");
}

/// The epsilon of the norms, under either of its keys.
[[gnu::cold]] inline double read_gguf_epsilon(GgufConfig& file) {
  const Config& keys = file.keys();
  return keys.number(file.key("attention.layer_norm_rms_epsilon"),
                     keys.number(file.key("attention.layer_norm_epsilon"), 1e-5));
}

/// The sizes that every decoder has, and RoPE.
[[gnu::cold]] inline void read_gguf_decoder(GgufConfig& file) {
  const Config& keys = file.keys();
  read_gguf_sizes(file);
  if (file.has_tensor("blk.*.attn_qkv") && !file.has_tensor("blk.*.ssm_a"))
    fail<UnsupportedError>(keys.subject(), ": has fused tensors such as blk.0.attn_qkv; convert without --fuse-qkv");
  Json& config = file.config;
  if (file.size_or("feed_forward_length", 0) != 0 || file.has_tensor("blk.*.ffn_up"))
    config["intermediate_size"] = file.size_or("feed_forward_length", 0);
  config["rms_norm_eps"] = read_gguf_epsilon(file);
  config["max_position_embeddings"] = keys.size(file.key("context_length"), 2048);
  config["tie_word_embeddings"] = !file.has_tensor("output.weight");
  detail::read_gguf_rope(file);
}

/// `read_gguf_decoder`, and the heads of `Attention`. Returns the width of a head.
[[gnu::cold]] inline std::size_t read_gguf_heads(GgufConfig& file) {
  read_gguf_decoder(file);
  const Config& keys = file.keys();
  const std::size_t heads = file.size("attention.head_count");
  const std::size_t width = keys.size(file.key("attention.key_length"), file.size("embedding_length") / heads);
  file.config["num_key_value_heads"] = keys.size(file.key("attention.head_count_kv"), heads);
  file.config["head_dim"] = width;
  file.require("attention.value_length", width);
  if (!file.defaults().contains("partial_rotary_factor") || width == 0) {
    file.require("rope.dimension_count", width);
  } else {
    file.config["partial_rotary_factor"] =
        static_cast<double>(keys.size(file.key("rope.dimension_count"), width)) / static_cast<double>(width);
  }
  detail::read_gguf_rope_divisors(file, width);
  return width;
}

/// The same for the architectures whose converter reorders the rows of queries and keys, so that RoPE's pairs are
/// neighbours.
[[gnu::cold]] inline std::size_t read_gguf_interleaved_heads(GgufConfig& file) {
  const std::size_t width = read_gguf_heads(file);
  for (const char* tensors : {"blk.*.attn_q", "blk.*.attn_k"}) file.deinterleave_heads(tensors, width);
  return width;
}

/// A size from its key or, since early files lack that, from the outputs of such a tensor. 0 if neither is there.
[[gnu::cold]] inline std::size_t read_gguf_inner_width(GgufConfig& file, std::string_view key,
                                                       std::string_view tensor) {
  const std::vector<std::size_t> shape = file.shape_of(tensor);
  return file.size_or(key, shape.size() >= 2 ? shape[shape.size() - 2] : 0);
}

/// The number of experts and how many a token uses. With a `hidden_key`, also their inner width.
[[gnu::cold]] inline void read_gguf_experts(GgufConfig& file, std::string_view count_key,
                                            std::string_view hidden_key = {}) {
  file.config[count_key] = file.size("expert_count");
  file.config["num_experts_per_tok"] = file.size("expert_used_count");
  const std::size_t hidden = read_gguf_inner_width(file, "expert_feed_forward_length", "blk.*.ffn_up_exps.weight");
  if (!hidden_key.empty()) file.config[hidden_key] = hidden;
}

/// The values of "expert_gating_func".
enum class GgufGating : std::uint8_t { unset, softmax, sigmoid, softmax_of_chosen };

/// Refuses a file whose router is no softmax, unless it is `also`.
[[gnu::cold]] inline void require_gguf_softmax(GgufConfig& file, GgufGating also = GgufGating::softmax) {
  const std::size_t gating = file.size_or("expert_gating_func", 0);
  if (gating > static_cast<std::size_t>(GgufGating::softmax) && gating != static_cast<std::size_t>(also))
    file.keys().unsupported(file.key("expert_gating_func"), "1, the softmax");
}

/// `read_gguf_experts` for `make_experts`: a softmax router, and no shared expert.
[[gnu::cold]] inline void read_gguf_softmax_experts(GgufConfig& file, std::string_view count_key,
                                                    std::string_view hidden_key = {}) {
  read_gguf_experts(file, count_key, hidden_key);
  file.require("expert_shared_feed_forward_length", 0);
  require_gguf_softmax(file);
}

}  // namespace gatefold::families
