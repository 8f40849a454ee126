// The static types that the aliases of the decoder families share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "../../moe/moe.hpp"
#include "../../moe/sigmoid_router.hpp"
#include "../../moe/top_k_router.hpp"
#include "../../nn/attention.hpp"
#include "../../nn/block.hpp"
#include "../../nn/embedding.hpp"
#include "../../nn/feed_forward.hpp"
#include "layer_pattern.hpp"

namespace gatefold::detail {

template <DecoderShape S, QueryKeyNorm N = QueryKeyNorm::none>
using RotaryAttention = Attention<S.width, S.heads, Causal, Rope, N>;

template <std::size_t Width, class Attn>
struct RmsNormBlock {
  template <class Ffn>
  using type = PreNormBlock<RMSNorm<Width>, Attn, Ffn>;
};

template <DecoderShape S, class Ffn, class Attn>
struct CheckedDecoder {
  static_assert(
      requires { &Ffn::router; } || (S.experts | S.top_k) == 0,
      "gatefold: this family has no use for the shape's experts and top_k");
  static_assert(
      requires(Ffn ffn) { requires Layer<decltype(ffn.shared)>; } || S.shared_hidden == 0,
      "gatefold: this family has no use for the shape's shared_hidden");
  static_assert(S.qk_norm == QueryKeyNorm::none || std::is_same_v<Attn, RotaryAttention<S, S.qk_norm>>,
                "gatefold: this family cannot have the shape's qk_norm");
  static_assert(
      requires { &Attn::latent_norm; } || (S.rotary_width | S.value_width | S.kv_rank | S.query_rank) == 0,
      "gatefold: this family has no use for the shape's sizes of latent attention");

  using type = Decoder<Embedding<S.vocabulary, S.width>,
                       typename MixedLayers<S.layers, S.dense_layers, RmsNormBlock<S.width, Attn>::template type,
                                            SwiGLU<S.width, S.dense_hidden>, Ffn>::type,
                       RMSNorm<S.width>, HeadOf<S.tied, S.width, S.vocabulary>>;
};

template <DecoderShape S, class Ffn, class Attn = RotaryAttention<S>>
using DecoderOf = typename CheckedDecoder<S, Ffn, Attn>::type;

template <DecoderShape S, class Shared = NoLayer, class R = TopKRouter<S.width, S.experts, S.top_k>>
using SparseFfn = MoE<R, SwiGLU<S.width, S.hidden>, std::conditional_t<S.shared_hidden != 0, Shared, NoLayer>>;

template <DecoderShape S>
using SharedExpert = SwiGLU<S.width, std::max<std::size_t>(S.shared_hidden, 1)>;

template <DecoderShape S>
using SigmoidSparseFfn = SparseFfn<S, SharedExpert<S>, SigmoidRouter<S.width, S.experts, S.top_k>>;

}  // namespace gatefold::detail
