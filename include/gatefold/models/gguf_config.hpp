// Says what a GGUF file's metadata says as config.json and generation_config.json would.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../io/gguf.hpp"
#include "describe.hpp"
#include "gguf_generation.hpp"
#include "gguf_names.hpp"
#include "gguf_spare_keys.hpp"

namespace gatefold::detail {

/// Some sizes may be a list with one for each layer. Throws `UnsupportedError` unless they are all the same.
[[gnu::cold]] inline Config with_one_size_for_all_layers(Json metadata, const std::string& subject) {
  const Json architecture = metadata.value("general.architecture", Json());
  for (const char* name : {"feed_forward_length", "attention.head_count", "attention.head_count_kv",
                           "expert_used_count", "expert_feed_forward_length"}) {
    const auto sizes =
        metadata.find(concat(architecture.is_string() ? architecture.get<std::string>() : "", ".", name));
    if (sizes == metadata.end() || !sizes->is_array() || sizes->empty()) continue;
    if (std::adjacent_find(sizes->begin(), sizes->end(), std::not_equal_to<>()) != sizes->end()) {
      Config(metadata, subject).unsupported(sizes.key(), "one size for all layers");
    }
    *sizes = Json(sizes->front());
  }
  return {std::move(metadata), subject};
}

template <class = void>
class GgufConfig {
 public:
  GgufConfig(Json metadata, const StoredTensors& tensors, const std::string& subject)
      : tensors_(tensors),
        keys_(with_one_size_for_all_layers(std::move(metadata), subject)),
        prefix_(keys_.text("general.architecture", "") + "."),
        family_(find_family()),
        defaults_(defaults_of(family_)) {
    config = parse_json_object(family_.gguf_defaults, "a family's defaults");
    config["model_type"] = family_.name;
    read_sizes();
    knows("kv_lora_rank") ? read_latent_heads() : read_heads();
    if (!family_.experts_key.empty()) read_experts();
    read_settings();
    read_rope();
    if (family_.windows == Windows::even) read_windows();
    refuse_unread();
    config["eos_token_id"] = gguf_end_tokens(keys_);
    generation = gguf_sampling(keys_);
  }

  Json config = Json::object();
  Json generation = Json::object();

 private:
  std::string key(std::string_view name) { return *read_.insert(concat(prefix_, name)).first; }
  [[nodiscard]] bool knows(std::string_view name) const { return defaults_.contains(name); }

  [[gnu::cold]] Family find_family() {
    const bool sparse = keys_.size(key("expert_count"), 0, 0) != 0;
    std::string known;
    for (Family& family : families()) {
      if (family.gguf_architecture.empty()) continue;
      if (concat(family.gguf_architecture, ".") == prefix_ && family.experts_key.empty() != sparse)
        return std::move(family);
      known += concat(known.empty() ? "" : ", ", family.gguf_architecture,
                      family.experts_key.empty() ? "" : " with experts");
    }
    keys_.unsupported("general.architecture", known);
  }

  std::size_t required(std::string_view name) { return keys_.size(key(name)); }

  /// For a size that may be missing or 0.
  std::size_t size_or(std::string_view name, std::size_t fallback) {
    const std::size_t size = keys_.size(key(name), 0, 0);
    return size != 0 ? size : fallback;
  }

  void require_equal(std::string_view name, std::size_t only) {
    if (keys_.size(key(name), only, 0) != only) keys_.unsupported(key(name), concat(only));
  }

  /// Of the first layer that has such a tensor, or 0.
  [[nodiscard]] std::size_t outputs_of(std::string_view matrix) const {
    for (const auto& [name, tensor] : tensors_) {
      if (matches(matrix, name) && tensor.shape.size() >= 2) return tensor.shape[tensor.shape.size() - 2];
    }
    return 0;
  }

  [[gnu::cold]] void read_sizes() {
    const auto embedding = tensors_.find("token_embd.weight");
    if (embedding == tensors_.end()) fail<FileError>(keys_.subject(), ": has no tensor token_embd.weight");
    config["vocab_size"] = embedding->second.shape.front();
    config["hidden_size"] = required("embedding_length");
    const std::size_t blocks = read_layers(keys_, key("block_count"));
    const std::size_t extra = knows("num_nextn_predict_layers") ? keys_.size(key("nextn_predict_layers"), 0, 0) : 0;
    if (extra >= blocks) keys_.refuse(key("nextn_predict_layers"), concat("fewer than the ", blocks, " blocks"));
    if (knows("num_nextn_predict_layers")) config["num_nextn_predict_layers"] = extra;
    config["num_hidden_layers"] = blocks - extra;
    config["intermediate_size"] = required("feed_forward_length");
    config["num_attention_heads"] = required("attention.head_count");
    config["rms_norm_eps"] = keys_.number(key("attention.layer_norm_rms_epsilon"), 1e-5);
    config["max_position_embeddings"] = keys_.size(key("context_length"), 2048);
    config["tie_word_embeddings"] = !tensors_.contains("output.weight");
  }

  [[gnu::cold]] void read_heads() {
    const std::size_t heads = required("attention.head_count");
    const std::size_t width = keys_.size(key("attention.key_length"), required("embedding_length") / heads);
    config["num_key_value_heads"] = keys_.size(key("attention.head_count_kv"), heads);
    config["head_dim"] = width;
    require_equal("attention.value_length", width);
    if (knows("use_qk_norm")) config["use_qk_norm"] = tensors_.contains("blk.0.attn_q_norm.weight");
    if (!knows("partial_rotary_factor") || width == 0) return require_equal("rope.dimension_count", width);
    config["partial_rotary_factor"] =
        static_cast<double>(keys_.size(key("rope.dimension_count"), width)) / static_cast<double>(width);
  }

  /// Later files give the cache's widths as those of the heads, and the heads' own under other keys.
  [[gnu::cold]] void read_latent_heads() {
    const std::size_t rotary = required("rope.dimension_count");
    const std::size_t whole = size_or("attention.key_length_mla", required("attention.key_length"));
    if (rotary >= whole) keys_.refuse(key("rope.dimension_count"), concat("less than a key's ", whole, " channels"));
    key("attention.head_count_kv");
    config["num_key_value_heads"] = required("attention.head_count");
    config["qk_rope_head_dim"] = rotary;
    config["qk_nope_head_dim"] = whole - rotary;
    config["v_head_dim"] = size_or("attention.value_length_mla", required("attention.value_length"));
    config["kv_lora_rank"] = required("attention.kv_lora_rank");
    const std::size_t query_rank = keys_.size(key("attention.q_lora_rank"), 0, 0);
    config["q_lora_rank"] = query_rank != 0 ? Json(query_rank) : Json();
  }

  /// Early files lack the keys for the inner widths, so the tensors give them.
  [[gnu::cold]] void read_experts() {
    config[family_.experts_key] = required("expert_count");
    config["num_experts_per_tok"] = required("expert_used_count");
    const std::size_t hidden = size_or("expert_feed_forward_length", outputs_of("blk.*.ffn_up_exps.weight"));
    if (knows("moe_intermediate_size")) config["moe_intermediate_size"] = hidden;
    if (knows("shared_expert_intermediate_size")) {
      config["shared_expert_intermediate_size"] =
          size_or("expert_shared_feed_forward_length", outputs_of("blk.*.ffn_up_shexp.weight"));
    } else if (!knows("n_shared_experts")) {
      require_equal("expert_shared_feed_forward_length", 0);
    }
    read_gating();
    if (family_.router != "SigmoidRouter") return;
    config["n_shared_experts"] = keys_.size(key("expert_shared_count"), 0, 0);
    config["first_k_dense_replace"] = keys_.size(key("leading_dense_block_count"), 0, 0);
    read_groups();
  }

  [[gnu::cold]] void read_gating() {
    enum Gating : std::size_t { unset, softmax, sigmoid, softmax_of_chosen };
    const std::string name = key("expert_gating_func");
    const std::size_t gating = keys_.size(name, unset, 0);
    if (family_.router != "SigmoidRouter") {
      const bool usual = gating <= softmax || (gating == softmax_of_chosen && family_.expert == "ClampedSwiGLU");
      if (!usual) keys_.unsupported(name, "1, the softmax");
      return;
    }
    // Without the key, a file with latent attention is DeepSeek-V2's, which has softmax, or else GLM-4.7-Flash's.
    const Json& layers = config["num_hidden_layers"];
    const bool implied = !knows("kv_lora_rank") || (config["vocab_size"] == 154880 && (layers == 47 || layers == 48));
    if (gating != sigmoid && !(gating == unset && implied)) keys_.unsupported(name, "2, the sigmoid of DeepSeek-V3");
  }

  /// Files of DeepSeek-V3 and R1 are older than the keys for groups. Their 8 of 256 experts tell them from the other
  /// models of that time, such as Kimi-K2 and Moonlight, which have no groups.
  [[gnu::cold]] void read_groups() {
    const std::size_t groups = size_or("expert_group_count", 0);
    if (groups > 1) config["topk_group"] = required("expert_group_used_count");
    if (groups == 0 && knows("kv_lora_rank") && required("expert_count") == 256 && required("expert_used_count") == 8) {
      config["n_group"] = 8;
      config["topk_group"] = 4;
    }
  }

  /// The pattern is a flag for each layer, or a period in which only the last layer has no window.
  [[gnu::cold]] void read_windows() {
    config["sliding_window"] = required("attention.sliding_window");
    for (const char* name : {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"}) {
      require_equal(name, config["head_dim"]);
    }
    keys_.require(key("rope.freq_base_swa"), config["rope_theta"]);
    const std::string name = key("attention.sliding_window_pattern");
    const Json* pattern = keys_.find(name);
    if (pattern == nullptr) return;
    const std::size_t layers = required("block_count");
    if (pattern->is_array() && pattern->size() != layers) keys_.refuse(name, concat("a list of ", layers));
    const std::size_t period = pattern->is_array() ? 0 : keys_.size(name, 0, 0);
    for (std::size_t layer = 0; layer < layers; ++layer) {
      const bool full = pattern->is_array() ? is_unset(pattern->at(layer)) : period != 0 && (layer + 1) % period == 0;
      config["layer_types"].push_back(full ? "full_attention" : "sliding_attention");
    }
  }

  [[gnu::cold]] void read_settings() {
    for (const SettingKey& setting : family_.settings) {
      const Json* value = setting.gguf_key.empty() ? nullptr : keys_.find(key(setting.gguf_key));
      if (value != nullptr && !is_unset(*value)) config[setting.key] = *value;
    }
    // llama.cpp's default is the usual one, and Granite's is 1.
    if (knows("attention_multiplier") && !config.contains("attention_multiplier")) {
      config["attention_multiplier"] = 1 / std::sqrt(config["head_dim"].template get<double>());
    }
    const bool biased = tensors_.contains("blk.0.attn_q.bias") || tensors_.contains("blk.0.attn_kv_a_mqa.bias");
    for (const BiasKey& bias : family_.biases) {
      if (!bias.key.empty())
        config[bias.key] = bias.key == "mlp_bias" ? tensors_.contains("blk.0.ffn_up.bias") : biased;
    }
  }

  [[gnu::cold]] void read_rope() {
    config["rope_theta"] = keys_.positive(key("rope.freq_base"), 10000);
    if (defaults_.at("rope_parameters").is_object()) config["rope_parameters"]["rope_type"] = "default";
    const std::string type = keys_.text(key("rope.scaling.type"), "linear");
    if (type != "none" && type != "linear" && type != "yarn")
      keys_.unsupported(key("rope.scaling.type"), "none, linear and yarn");
    const double factor = keys_.number(key("rope.scaling.factor"), keys_.number(key("rope.scale_linear"), 0));
    if (type == "none" || factor == 0 || (factor == 1 && type == "linear")) {
      key("rope.scaling.yarn_log_multiplier");  // it multiplies the logarithm of 1
      return;
    }
    config.erase("rope_parameters");
    Json& scaling = config["rope_scaling"];
    scaling["rope_type"] = type;
    scaling["factor"] = factor;
    if (type == "yarn") read_yarn(scaling);
  }

  [[gnu::cold]] void read_yarn(Json& scaling) {
    scaling["original_max_position_embeddings"] =
        keys_.size(key("rope.scaling.original_context_length"), keys_.size(key("context_length"), 2048));
    scaling["truncate"] =
        keys_.flag(key("rope.scaling.yarn_truncate"), rope_keys({defaults_, ""}).flag("truncate", true));
    constexpr std::pair<const char*, const char*> optional[] = {
        {"yarn_beta_fast", "beta_fast"}, {"yarn_beta_slow", "beta_slow"}, {"yarn_attn_factor", "attention_factor"}};
    for (const auto& [theirs, ours] : optional) {
      if (const Json* value = keys_.find(key(concat("rope.scaling.", theirs)))) scaling[ours] = *value;
    }
    const double mix = keys_.number(key("rope.scaling.yarn_ext_factor"), 1);
    if (mix != 1 && mix >= 0) keys_.unsupported(key("rope.scaling.yarn_ext_factor"));
    // The converter also puts `attn_factor` there, which transformers ignores. Unlike a gain, that is below 1. When
    // llama.cpp itself saves a model, it writes a negative mix and a gain of 1 for "not set".
    if (mix < 0 || keys_.number(key("rope.scaling.yarn_attn_factor"), 1) < 1) scaling.erase("attention_factor");
    if (!knows("kv_lora_rank")) return;
    // A tenth of `mscale_all_dim`, which llama.cpp takes `mscale` to equal.
    if (const double tenth = keys_.number(key("rope.scaling.yarn_log_multiplier"), 0); tenth != 0) {
      scaling["mscale"] = scaling["mscale_all_dim"] = 10 * tenth;
    }
  }

  /// A key of the architecture that nothing has read could change the results. Those of "prism" rotate the weights.
  void refuse_unread() {
    const std::size_t context = config["max_position_embeddings"];
    for (const auto& [name, value] : keys_.json().template get_ref<const Json::object_t&>()) {
      if (name.starts_with("prism.")) keys_.unsupported(name);
      if (!name.starts_with(prefix_) || read_.contains(name)) continue;
      if (!changes_nothing(name.substr(prefix_.size()), value, context)) keys_.unsupported(name);
    }
  }

  const StoredTensors& tensors_;
  Config keys_;
  std::string prefix_;
  std::set<std::string> read_;
  Family family_;
  Json defaults_;
};

}  // namespace gatefold::detail
