// Describes the decoders of Llama's lineage: RMSNorm before each branch, RoPE, and SwiGLU with or without experts.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "keys.hpp"
#include "rope.hpp"

namespace gatefold::detail {

inline constexpr std::string_view llama_defaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "num_hidden_layers": 32, "intermediate_size": 11008,
  "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
  "rms_norm_eps": 1e-6, "tie_word_embeddings": false, "max_position_embeddings": 2048, "eos_token_id": 2,
  "rope_theta": 10000, "rope_scaling": null, "rope_parameters": null, "original_max_position_embeddings": null})";

/// All three stand for the number of experts, in any family.
inline constexpr std::string_view expert_count_keys[] = {"num_local_experts", "num_experts", "n_routed_experts"};

/// A visitor that gives a blueprint all settings of a part.
template <class Part>
struct SettingsOf {
  const Part& part;
  std::string_view prefix;
  Blueprint& blueprint;

  static void kind(std::string_view /*name*/) {}

  template <class Member>
  void operator()(std::string_view name, Member Part::* member) const {
    blueprint.settings[concat(prefix, name)] = static_cast<double>(part.*member);
  }
};

template <class = void>
class LlamaDescription {
 public:
  LlamaDescription(Blueprint& blueprint, const Config& whole)
      : plan_(blueprint),
        family_(blueprint.family),
        shape_(blueprint.decoder),
        defaults_(defaults_of(family_, llama_defaults)),
        config_(known_keys(whole, defaults_)) {
    refuse_unsupported(whole);
    read_shape();
    if (!family_.experts_key.empty()) read_experts(whole);
    write_type();
    read_settings();
    read_windows(whole);
    write_names();
    write_unused(whole);
    allow_base_model_names();
    write_structure();
  }

 private:
  [[nodiscard]] bool knows(std::string_view key) const { return defaults_.contains(key); }

  [[gnu::cold]] void refuse_unsupported(const Config& whole) const {
    if (family_.expert == "SwiGLU" && config_.text("hidden_act", "silu") != "silu" &&
        config_.text("hidden_act", "") != "swish") {
      config_.unsupported("hidden_act", "silu");
    }
    if (whole.find("attention_chunk_size") != nullptr) whole.unsupported("attention_chunk_size");
    if (!whole.flag("is_causal", true)) whole.unsupported("is_causal");
    if (whole.flag("rope_interleaved")) whole.unsupported("rope_interleaved");
    if (whole.text("scoring_func", "sigmoid") != "sigmoid" && family_.router == "SigmoidRouter") {
      whole.unsupported("scoring_func", "sigmoid");
    }
    if (whole.text("topk_method", "noaux_tc") != "noaux_tc") whole.unsupported("topk_method", "noaux_tc");
    if (whole.size("moe_layer_freq", 1) != 1) whole.unsupported("moe_layer_freq");
    if (family_.windows == Windows::none && whole.find("sliding_window") != nullptr) {
      whole.unsupported("sliding_window", concat("no window in ", family_.name));
    }
    if (knows("partial_rotary_factor")) return;
    for (const Config& place : {whole, rope_keys(whole)}) {
      if (place.number("partial_rotary_factor", 1) != 1) place.unsupported("partial_rotary_factor");
    }
  }

  [[gnu::cold]] void read_shape() {
    shape_.vocabulary = read_vocabulary(config_);
    shape_.width = config_.size("hidden_size");
    shape_.layers = read_layers(config_, "num_hidden_layers");
    shape_.hidden = config_.size("intermediate_size");
    shape_.tied = plan_.tied = plan_.tied && config_.flag("tie_word_embeddings");
    if (config_.flag("use_qk_norm")) shape_.qk_norm = QueryKeyNorm::per_head;

    Heads& heads = shape_.heads;
    heads.query = config_.size("num_attention_heads");
    if (knows("kv_lora_rank")) {
      heads = {heads.query, heads.query, config_.size("qk_nope_head_dim")};
      shape_.rotary_width = config_.size("qk_rope_head_dim");
      shape_.value_width = config_.size("v_head_dim");
      shape_.kv_rank = config_.size("kv_lora_rank");
      shape_.query_rank = config_.size("q_lora_rank", 0);
      if (shape_.rotary_width % 2 != 0) config_.refuse("qk_rope_head_dim", "an even width");
      return;
    }
    heads.kv = config_.size("num_key_value_heads", heads.query);
    heads.width = config_.size("head_dim", shape_.width / heads.query);
    if (heads.query % heads.kv != 0) {
      config_.refuse("num_key_value_heads", concat("a divisor of the ", heads.query, " attention heads"));
    }
    if (heads.width == 0 || heads.width % 2 != 0)
      config_.refuse("head_dim", concat("an even width, not ", heads.width));
  }

  [[gnu::cold]] void read_experts(const Config& whole) {
    shape_.experts = defaults_.at(family_.experts_key).template get<std::size_t>();
    for (const std::string_view key : expert_count_keys) shape_.experts = whole.size(key, shape_.experts);
    shape_.top_k = config_.size("num_experts_per_tok");
    if (shape_.top_k > shape_.experts) config_.refuse("num_experts_per_tok", concat("at most ", shape_.experts));
    const std::size_t groups = config_.size("n_group", 1);
    if (shape_.experts % groups != 0)
      config_.refuse("n_group", concat("a divisor of the ", shape_.experts, " experts"));
    if (config_.size("topk_group", 1) > groups) config_.refuse("topk_group", concat("at most ", groups));
    if (const std::size_t open = shape_.experts / groups * config_.size("topk_group", 1); shape_.top_k > open) {
      config_.refuse("num_experts_per_tok", concat("at most the ", open, " experts of the kept groups"));
    }

    const std::size_t dense_hidden = shape_.hidden;
    if (knows("moe_intermediate_size")) shape_.hidden = config_.size("moe_intermediate_size");
    shape_.shared_hidden =
        config_.size("shared_expert_intermediate_size", config_.size("n_shared_experts", 0, 0) * shape_.hidden, 0);
    const std::vector<Token> all = config_.tokens("mlp_only_layers");
    const std::set<Token> listed(all.begin(), all.end());
    for (std::size_t layer = 0; layer < shape_.layers; ++layer) {
      if (layer < config_.size("first_k_dense_replace", 0, 0) ||
          (layer + 1) % config_.size("decoder_sparse_step", 1) != 0 || listed.contains(static_cast<Token>(layer))) {
        shape_.dense_layers.insert(layer);
        shape_.dense_hidden = dense_hidden;
      }
    }
  }

  [[gnu::cold]] void write_type() {
    plan_.type = TypeText(family_.alias, "DecoderShape")
                     .size("vocabulary", shape_.vocabulary)
                     .size("width", shape_.width)
                     .size("layers", shape_.layers)
                     .heads(shape_.heads)
                     .size("hidden", shape_.hidden)
                     .size("experts", shape_.experts)
                     .size("top_k", shape_.top_k)
                     .flag("tied", shape_.tied)
                     .size("shared_hidden", shape_.shared_hidden)
                     .layers("dense_layers", shape_.dense_layers)
                     .size("dense_hidden", shape_.dense_hidden)
                     .qk_norm(shape_.qk_norm)
                     .size("rotary_width", shape_.rotary_width)
                     .size("value_width", shape_.value_width)
                     .size("kv_rank", shape_.kv_rank)
                     .size("query_rank", shape_.query_rank)
                     .text();
  }

  [[gnu::cold]] void read_settings() {
    const bool latent = shape_.kv_rank != 0;
    const double epsilon = read_epsilon(config_, "rms_norm_eps");
    constexpr double latent_epsilon = 1e-6;  // whatever the config says
    const Rope rope = read_rope(config_);
    const double rotated = std::floor(static_cast<double>(shape_.heads.width) * rope.fraction);
    if (!latent && (rope.fraction > 1 || rotated < 2 || std::fmod(rotated, 2) != 0)) {
      config_.unsupported("partial_rotary_factor", "shares that give whole pairs of channels");
    }
    const double gain = latent ? yarn_gain(rope.factor, rope_keys(config_).number("mscale_all_dim", 0)) : 1;

    const auto set = [this](std::string_view name, double value) { plan_.settings[std::string(name)] = value; };
    for (const char* name :
         {"embedding.scale", "layers.*.ffn.router.renormalize", "layers.*.residual_scale", "logit_divisor"}) {
      set(name, 1);
    }
    for (const char* norm : {"layers.*.attention_norm", "layers.*.attention.key_norm", "layers.*.ffn_norm", "norm"}) {
      set(concat(norm, ".epsilon"), epsilon);
    }
    set("layers.*.attention.query_norm.epsilon", latent ? latent_epsilon : epsilon);
    set("layers.*.attention.latent_norm.epsilon", latent_epsilon);
    set("layers.*.attention.scale",
        gain * gain / std::sqrt(static_cast<double>(shape_.heads.width + shape_.rotary_width)));
    set("layers.*.attention.clip", 0);
    SettingsOf<Rope> rope_settings{rope, "layers.*.attention.positions.", plan_};
    Rope::visit(rope_settings);
    for (const auto& [key, setting, gguf_key] : family_.settings) {
      const Json& usual = defaults_.at(key);
      if (usual.is_boolean()) {
        set(setting, config_.flag(key) ? 1 : 0);
      } else if (usual.is_number_integer()) {
        set(setting, static_cast<double>(config_.size(key, usual.get<std::size_t>())));
      } else if (!usual.is_null() || config_.find(key) != nullptr) {
        set(setting, config_.positive(key, usual.is_null() ? 0 : usual.get<double>()));
      }
    }
    for (const auto& [key, parts] : family_.biases) {
      if (key.empty() || config_.flag(key))
        plan_.biased_parts.insert(plan_.biased_parts.end(), parts.begin(), parts.end());
    }
  }

  [[nodiscard]] bool has_window(std::size_t layer) const {
    const std::size_t border = config_.size("max_window_layers", 0, 0);
    if (family_.windows == Windows::from_max_window_layers) return layer >= border;
    if (family_.windows == Windows::even_below_max_window_layers) return layer % 2 == 0 && layer < border;
    return family_.windows == Windows::all || layer % 2 == 0;
  }

  [[gnu::cold]] void read_windows(const Config& whole) {
    const std::size_t window =
        config_.flag("use_sliding_window", !knows("use_sliding_window")) ? config_.size("sliding_window", 0) : 0;
    const Json* types = whole.find("layer_types");
    if (types != nullptr && (!types->is_array() || types->size() != shape_.layers)) {
      whole.refuse("layer_types", concat("a list of ", shape_.layers));
    }
    for (std::size_t layer = 0; layer < shape_.layers; ++layer) {
      const bool usual = window != 0 && has_window(layer);
      const bool sliding = types != nullptr ? types->at(layer) == "sliding_attention" : usual;
      if (types != nullptr && !sliding && types->at(layer) != "full_attention" && types->at(layer) != "attention") {
        whole.unsupported("layer_types", "full_attention and sliding_attention");
      }
      if (sliding != usual && !knows("layer_types")) {
        whole.unsupported("layer_types", concat("one kind of layer in ", family_.name));
      }
      if (sliding && window == 0) whole.refuse("layer_types", "no sliding_attention, as the model has no window");
      plan_.settings[concat("layers.", layer, ".attention.mask.window")] = sliding ? static_cast<double>(window) : 0;
    }
  }

  [[gnu::cold]] void write_names() {
    if (family_.names != nullptr) plan_.names = family_.names(shape_);
    constexpr std::pair<const char*, const char*> in_layers[] = {
        {"attention_norm", "input_layernorm"},
        {"attention.query", "self_attn.q_proj"},
        {"attention.key", "self_attn.k_proj"},
        {"attention.value", "self_attn.v_proj"},
        {"attention.output", "self_attn.o_proj"},
        {"attention.query_norm", "self_attn.q_norm"},
        {"attention.key_norm", "self_attn.k_norm"},
        {"attention.sinks", "self_attn.sinks"},
        {"ffn_norm", "post_attention_layernorm"},
        {"ffn.gate", "mlp.gate_proj"},
        {"ffn.up", "mlp.up_proj"},
        {"ffn.down", "mlp.down_proj"},
        {"ffn.router.selection_bias", "mlp.gate.e_score_correction_bias"},
        {"ffn.router", "mlp.gate"},
        {"ffn.shared.gate", "mlp.shared_experts.gate_proj"},
        {"ffn.shared.up", "mlp.shared_experts.up_proj"},
        {"ffn.shared.down", "mlp.shared_experts.down_proj"},
        {"ffn.experts.*.gate", "mlp.experts.*.gate_proj"},
        {"ffn.experts.*.up", "mlp.experts.*.up_proj"},
        {"ffn.experts.*.down", "mlp.experts.*.down_proj"},
    };
    for (const auto& [ours, theirs] : in_layers)
      plan_.names.push_back({concat("layers.*.", ours), concat("model.layers.*.", theirs)});
    plan_.names = with_fused_experts(std::move(plan_.names), "mlp", shape_.hidden);
    plan_.names.push_back({"norm", "model.norm"});
  }

  [[gnu::cold]] void write_unused(const Config& whole) {
    // RoPE's tables follow from the config, and TRL's value head serves only in training.
    plan_.unused = {"model.layers.*.self_attn.rotary_emb", "model.rotary_emb", "v_head"};
    if (shape_.shared_hidden == 0 && (knows("n_shared_experts") || family_.gated_shared_expert)) {  // they are empty
      for (const char* ending : {"", "s", "_gate"})
        plan_.unused.push_back(concat("model.layers.*.mlp.shared_expert", ending));
    }
    if (!knows("num_nextn_predict_layers")) return;
    // Layers after the last predict further tokens, for speculative decoding. Some configs do not count theirs.
    const std::size_t counted = whole.size("num_mtp_layers", config_.size("num_nextn_predict_layers", 0, 0), 0);
    const std::size_t extra = std::clamp<std::size_t>(counted, 1, Blueprint::max_layers);
    for (std::size_t layer = shape_.layers; layer < shape_.layers + extra; ++layer) {
      plan_.unused.push_back(concat("model.layers.", layer));
      plan_.unused.push_back(concat("blk.", layer));
    }
  }

  /// A base model, such as `LlamaModel`, saves its tensors without "model." before their names.
  [[gnu::cold]] void allow_base_model_names() {
    constexpr std::string_view prefix = "model.";
    for (Placement name : std::vector(plan_.names)) {
      name.tensor.erase(0, prefix.size());
      plan_.names.push_back(std::move(name));
    }
    for (const std::string& tensor : std::vector(plan_.unused)) {
      if (tensor.starts_with(prefix)) plan_.unused.push_back(tensor.substr(prefix.size()));
    }
  }

  [[gnu::cold]] void write_attention(const std::string& name) {
    if (shape_.kv_rank != 0) {
      plan_.part(name, "LatentAttention",
                 {{"query_heads", shape_.heads.query},
                  {"head_width", shape_.heads.width},
                  {"rotary_width", shape_.rotary_width},
                  {"value_width", shape_.value_width},
                  {"kv_rank", shape_.kv_rank},
                  {"query_rank", shape_.query_rank}});
      return;
    }
    plan_.attention(name, shape_.heads, "Causal", "Rope");
    const QueryKeyNorm norm = shape_.qk_norm != QueryKeyNorm::none ? shape_.qk_norm : family_.qk_norm;
    plan_.part(name + ".query_norm", norm != QueryKeyNorm::none ? "RMSNorm" : "absent");
    if (norm != QueryKeyNorm::none)
      plan_.structure.push_back({name + ".norms_whole", norm == QueryKeyNorm::whole ? "1" : "0"});
  }

  [[gnu::cold]] void write_experts(const std::string& name) {
    plan_.part(name, "MoE", {{"expert_count", shape_.experts}});
    plan_.part(name + ".router", family_.router, {{"top_k", shape_.top_k}});
    plan_.part(name + ".experts.0", family_.expert, {{"hidden", shape_.hidden}});
    if (shape_.shared_hidden == 0) return plan_.part(name + ".shared", "absent");
    if (family_.gated_shared_expert) plan_.part(name + ".shared", "SigmoidGated");
    plan_.part(name + (family_.gated_shared_expert ? ".shared.layer" : ".shared"), "SwiGLU",
               {{"hidden", shape_.shared_hidden}});
  }

  [[gnu::cold]] void write_structure() {
    plan_.part("", "Decoder");
    plan_.part("embedding", "Embedding", {{"vocabulary", shape_.vocabulary}, {"width", shape_.width}});
    plan_.part("layers", "Stack", {{"depth", shape_.layers}});
    for (std::size_t layer = 0; layer < shape_.layers; ++layer) {
      const std::string block = concat("layers.", layer);
      plan_.part(block, "PreNormBlock");
      plan_.part(block + ".attention_norm", "RMSNorm");
      write_attention(block + ".attention");
      plan_.part(block + ".cross_attention", "absent");
      if (shape_.experts != 0 && !shape_.dense_layers.contains(layer)) {
        write_experts(block + ".ffn");
      } else {
        plan_.part(block + ".ffn", "SwiGLU", {{"hidden", shape_.experts != 0 ? shape_.dense_hidden : shape_.hidden}});
      }
    }
    plan_.part("norm", "RMSNorm");
    plan_.head("head", "embedding", {"model.embed_tokens.weight", "embed_tokens.weight"});
  }

  Blueprint& plan_;
  const Family& family_;
  DecoderShape& shape_;
  Json defaults_;
  Config config_;
};

}  // namespace gatefold::detail
