// The decoder that the families share, and how a family says where it departs from it.
#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>
#include <vector>

#include "../layers/attention.hpp"
#include "../layers/block.hpp"
#include "../layers/decoder.hpp"
#include "../layers/embedding.hpp"
#include "../layers/feed_forward.hpp"
#include "../layers/rms_norm.hpp"
#include "../layers/stack.hpp"
#include "../moe/moe.hpp"
#include "options.hpp"

namespace gatefold {

/// The sizes that a family's alias takes.
struct DecoderShape {
  std::size_t vocabulary;   ///< tokens
  std::size_t width;        ///< of the rows between the layers
  std::size_t layers;       ///< blocks
  Heads heads;              ///< of each attention layer
  std::size_t hidden;       ///< the inner width of the FFN, or of one expert
  std::size_t experts = 0;  ///< in each layer of a MoE family
  std::size_t top_k = 0;    ///< of them for each token
  bool tied = false;        ///< whether the head is the embedding's matrix
};

namespace detail {

template <DecoderShape S, class Ffn>
using BaselineDecoder =
    Decoder<Embedding<S.vocabulary, S.width>,
            Repeat<S.layers, PreNormBlock<RMSNorm<S.width>, Attention<S.width, S.heads, Causal, Rope>, Ffn>>,
            RMSNorm<S.width>, std::conditional_t<S.tied, TiedHead, Linear<S.width, S.vocabulary>>>;

template <DecoderShape S>
using SparseFfn = MoE<TopKRouter<S.width, S.experts, S.top_k>, SwiGLU<S.width, S.hidden>>;

/// A key of config.json that holds a setting.
struct SettingKey {
  std::string_view key;
  std::string_view gguf_key;
  std::string_view setting;
  double fallback;
};

/// A key of config.json that says whether the layers of a part have biases.
struct BiasKey {
  std::string_view key;
  std::string_view part;
};

struct Family {
  std::string_view name;          ///< `model_type`
  std::string_view alias;         ///< our template
  std::string_view architecture;  ///< transformers' class
  std::string_view gguf_architecture;

  // What transformers assumes for a missing key.
  std::size_t hidden = 11008;
  std::size_t kv_heads = 0;  ///< 0 for as many as query heads
  std::size_t experts = 0;   ///< 0 in a dense family
  double epsilon = 1e-6;
  double rope_base = 10000;

  bool has_window = false;
  std::vector<SettingKey> settings{};
  std::vector<BiasKey> biases{};

  /// Those of the FFN, given its inner width. Saving uses the first that applies.
  std::vector<TensorName> (*ffn_names)(std::size_t hidden);
};

/// Experts as transformers 5 holds them in memory: all in two tensors, with each gate above its `up`.
inline std::vector<TensorName> with_fused_experts(std::vector<TensorName> names, std::string_view part,
                                                  std::size_t hidden) {
  const std::string experts = concat("model.layers.*.", part, ".experts.");
  names.push_back({"layers.*.ffn.experts.*.gate.weight", experts + "gate_up_proj"});
  names.push_back({"layers.*.ffn.experts.*.up.weight", experts + "gate_up_proj", hidden});
  names.push_back({"layers.*.ffn.experts.*.down.weight", experts + "down_proj"});
  return names;
}

inline std::vector<TensorName> tensor_names(const Family& family, const DecoderShape& shape) {
  std::vector<TensorName> names = family.ffn_names(shape.hidden);
  names.insert(names.end(), {
                                {"embedding", "model.embed_tokens"},
                                {"layers.*.attention_norm", "model.layers.*.input_layernorm"},
                                {"layers.*.attention.query", "model.layers.*.self_attn.q_proj"},
                                {"layers.*.attention.key", "model.layers.*.self_attn.k_proj"},
                                {"layers.*.attention.value", "model.layers.*.self_attn.v_proj"},
                                {"layers.*.attention.output", "model.layers.*.self_attn.o_proj"},
                                {"layers.*.ffn_norm", "model.layers.*.post_attention_layernorm"},
                                {"norm", "model.norm"},
                                {"head", "lm_head"},
                            });
  if (shape.tied) names.push_back({"embedding", "lm_head"});  // a writer may keep either of two tied tensors
  return names;
}

}  // namespace detail
}  // namespace gatefold
