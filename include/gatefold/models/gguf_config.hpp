// Says what a GGUF file's metadata says as config.json and generation_config.json would.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../io/gguf.hpp"
#include "blueprint.hpp"

namespace gatefold::detail {

/// Holds Llama 3's scaling of RoPE, as a divisor for each frequency.
inline constexpr std::string_view gguf_rope_divisors = "rope_freqs.weight";

inline std::vector<TensorName> gguf_names(const DecoderShape& shape) {
  constexpr std::pair<const char*, const char*> names[] = {
      {"embedding", "token_embd"},
      {"layers.*.attention_norm", "blk.*.attn_norm"},
      {"layers.*.attention.query", "blk.*.attn_q"},
      {"layers.*.attention.key", "blk.*.attn_k"},
      {"layers.*.attention.value", "blk.*.attn_v"},
      {"layers.*.attention.output", "blk.*.attn_output"},
      {"layers.*.ffn_norm", "blk.*.ffn_norm"},
      {"layers.*.ffn.gate", "blk.*.ffn_gate"},
      {"layers.*.ffn.up", "blk.*.ffn_up"},
      {"layers.*.ffn.down", "blk.*.ffn_down"},
      {"layers.*.ffn.router", "blk.*.ffn_gate_inp"},
      {"layers.*.ffn.experts.*.gate", "blk.*.ffn_gate_exps"},
      {"layers.*.ffn.experts.*.up", "blk.*.ffn_up_exps"},
      {"layers.*.ffn.experts.*.down", "blk.*.ffn_down_exps"},
      {"layers.*.ffn.experts.*.gate", "blk.*.ffn_gate.*"},  // early Mixtral files
      {"layers.*.ffn.experts.*.up", "blk.*.ffn_up.*"},
      {"layers.*.ffn.experts.*.down", "blk.*.ffn_down.*"},
      {"layers.*.ffn.experts.*.gate", "blk.*.ffn_gate_up_exps"},
      {"norm", "output_norm"},
      {"head", "output"},
  };
  std::vector<TensorName> list;
  for (const auto& [ours, theirs] : names) list.push_back({ours, theirs});
  list.push_back({"layers.*.ffn.experts.*.up", "blk.*.ffn_gate_up_exps", shape.hidden});
  return list;
}

/// Llama 3's settings that give these divisors, or null if there are none.
inline Json llama3_scaling(const std::vector<float>& divisors, double base) {
  constexpr double context = 8192;  // any will do: the two borders scale with it
  const double factor = *std::max_element(divisors.begin(), divisors.end());
  const auto turns = [&](double pair) {
    return context / 2 / std::numbers::pi * std::pow(base, -pair / static_cast<double>(divisors.size()));
  };
  const auto kept = [&](double pair) { return (factor / divisors[static_cast<std::size_t>(pair)] - 1) / (factor - 1); };

  // The share that is kept is linear in the turns. Two blended pairs fix that line, and with fewer a steep one fits.
  double first = 0;
  for (const float divisor : divisors) first += divisor == 1 ? 1 : 0;
  double last = first - 1;
  for (const float divisor : divisors) last += divisor > 1 && divisor < factor ? 1 : 0;
  const double span = last > first ? (turns(first) - turns(last)) / (kept(first) - kept(last)) : turns(first) / 1000;
  const double low = turns(first) - (last < first ? 0 : kept(first)) * span;
  for (std::size_t pair = 0; pair < divisors.size(); ++pair) {
    const double share = std::clamp((turns(static_cast<double>(pair)) - low) / span, 0.0, 1.0);
    if (!(std::abs((share + (1 - share) / factor) * divisors[pair] - 1) < 1e-5)) return nullptr;
  }
  Json scaling;
  scaling["rope_type"] = "llama3";
  scaling["factor"] = factor;
  scaling["low_freq_factor"] = low;
  scaling["high_freq_factor"] = low + span;
  scaling["original_max_position_embeddings"] = context;
  return scaling;
}

class GgufConfig {
 public:
  GgufConfig(Json metadata, const StoredTensors& tensors, std::string subject)
      : keys_(std::move(metadata), std::move(subject)), prefix_(keys_.text("general.architecture", "") + ".") {
    const Family family = find_family();
    config["model_type"] = family.name;
    read_sizes(tensors);
    for (const SettingKey& setting : family.settings) {
      if (keys_.number(key(setting.gguf_key), 0) != 0) config[setting.key] = keys_.positive(key(setting.gguf_key));
    }
    // llama.cpp's default is the usual one, and Granite's is 1.
    if (!config.contains("attention_multiplier") && family.name == "granitemoe") {
      config["attention_multiplier"] = 1 / std::sqrt(config["head_dim"].get<double>());
    }
    config["attention_bias"] = tensors.contains("blk.0.attn_q.bias");
    config["mlp_bias"] = tensors.contains("blk.0.ffn_up.bias");
    config["tie_word_embeddings"] = !tensors.contains("output.weight");
    read_rope();
    refuse_unread();
    read_generation();
  }

  Json config = Json::object();
  Json generation = Json::object();

 private:
  std::string key(std::string_view name) { return *read_.insert(concat(prefix_, name)).first; }

  Family find_family() {
    const bool sparse = keys_.size(key("expert_count"), 0, 0) != 0;
    for (Family& family : families()) {
      if (concat(family.gguf_architecture, ".") == prefix_ && (family.experts != 0) == sparse) return std::move(family);
    }
    keys_.unsupported("general.architecture", "llama, with and without experts, and granitemoe");
  }

  std::size_t required(std::string_view name) {
    if (keys_.find(key(name)) == nullptr) keys_.refuse(key(name), "a size");
    return keys_.size(key(name), 0);
  }

  void require_equal(std::string_view name, std::size_t only) {
    if (keys_.size(key(name), only, 0) != only) keys_.unsupported(key(name), concat(only));
  }

  void read_sizes(const StoredTensors& tensors) {
    const auto embedding = tensors.find("token_embd.weight");
    if (embedding == tensors.end()) fail<FileError>(keys_.subject(), ": has no tensor token_embd.weight");
    config["vocab_size"] = embedding->second.shape.front();
    config["hidden_size"] = required("embedding_length");
    config["num_hidden_layers"] = required("block_count");
    config["intermediate_size"] = required("feed_forward_length");
    const std::size_t heads = required("attention.head_count");
    const std::size_t head_width = keys_.size(key("attention.key_length"), required("embedding_length") / heads);
    config["num_attention_heads"] = heads;
    config["num_key_value_heads"] = keys_.size(key("attention.head_count_kv"), heads);
    config["head_dim"] = head_width;
    config["rms_norm_eps"] = keys_.number(key("attention.layer_norm_rms_epsilon"), 1e-5);
    config["max_position_embeddings"] = keys_.size(key("context_length"), 2048);
    require_equal("attention.value_length", head_width);
    require_equal("rope.dimension_count", head_width);
    require_equal("expert_shared_feed_forward_length", 0);
    if (keys_.size(key("expert_count"), 0, 0) == 0) return;
    config["num_local_experts"] = required("expert_count");
    config["num_experts_per_tok"] = required("expert_used_count");
  }

  void read_rope() {
    config["rope_theta"] = keys_.positive(key("rope.freq_base"), 10000);
    const std::string type = keys_.text(key("rope.scaling.type"), "linear");
    if (type != "none" && type != "linear") keys_.unsupported(key("rope.scaling.type"), "none and linear");
    const double factor = keys_.number(key("rope.scaling.factor"), keys_.number(key("rope.scale_linear"), 0));
    if (type == "none" || factor == 0 || factor == 1) return;
    config["rope_scaling"]["rope_type"] = "linear";
    config["rope_scaling"]["factor"] = factor;
  }

  /// A key of the architecture that nothing has read could change the results.
  void refuse_unread() {
    for (const char* harmless :
         {"vocab_size", "expert_used_count", "rope.scaling.original_context_length", "rope.scaling.finetuned"}) {
      key(harmless);
    }
    if (!keys_.flag(key("attention.causal"), true)) keys_.unsupported(key("attention.causal"));
    for (const auto& [name, value] : keys_.json().get_ref<const Json::object_t&>()) {
      if (name.starts_with(prefix_) && !read_.contains(name)) keys_.unsupported(name);
    }
  }

  void read_generation() {
    std::set<Token> ends;
    for (const char* name :
         {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"}) {
      for (const Token id : keys_.tokens(name)) ends.insert(id);
    }
    // A file has room for one end token of each kind, so llama.cpp knows the others by their text.
    const Json* pieces = keys_.find("tokenizer.ggml.tokens");
    for (std::size_t id = 0; pieces != nullptr && pieces->is_array() && id < pieces->size(); ++id) {
      const auto* piece = (*pieces)[id].get_ptr<const std::string*>();
      for (const std::string_view end :
           {"</s>", "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|endoftext|>", "<|end_of_text|>"}) {
        if (piece != nullptr && *piece == end) ends.insert(static_cast<Token>(id));
      }
    }
    config["eos_token_id"] = ends;
    constexpr std::pair<const char*, const char*> sampling[] = {{"temp", "temperature"},
                                                                {"top_k", "top_k"},
                                                                {"top_p", "top_p"},
                                                                {"min_p", "min_p"},
                                                                {"penalty_repeat", "repetition_penalty"}};
    for (const auto& [theirs, ours] : sampling) {
      if (const Json* value = keys_.find(concat("general.sampling.", theirs)); value != nullptr && value->is_number())
        generation[ours] = *value;
    }
    generation["do_sample"] = generation.size() > generation.count("repetition_penalty");
  }

  Config keys_;
  std::string prefix_;
  std::set<std::string> read_;
};

}  // namespace gatefold::detail
