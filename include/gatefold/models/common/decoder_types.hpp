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

/// Of Llama, around these layers.
template <DecoderShape S, class Layers>
using DecoderAround =
    Decoder<Embedding<S.vocabulary, S.width>, Layers, RMSNorm<S.width>, HeadOf<S.tied, S.width, S.vocabulary>>;

/// The layers in `Others` have `Other` in the place of `Attn`.
template <DecoderShape S, class Ffn, class Attn, class Other, LayerSet Others>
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

  struct Blocks {
    template <unsigned Kind>
    using type = PreNormBlock<RMSNorm<S.width>, std::conditional_t<(Kind & 1U) != 0, Other, Attn>,
                              std::conditional_t<(Kind & 2U) != 0, SwiGLU<S.width, S.dense_hidden>, Ffn>>;
  };

  using type = DecoderAround<S, typename LayerRuns<S.layers, Blocks, Others, S.dense_layers>::type>;
};

template <DecoderShape S, class Ffn, class Attn = RotaryAttention<S>, class Other = Attn, LayerSet Others = LayerSet{}>
using DecoderOf = typename CheckedDecoder<S, Ffn, Attn, Other, Others>::type;

template <DecoderShape S, class Shared = NoLayer, class R = TopKRouter<S.width, S.experts, S.top_k>>
using SparseFfn = MoE<R, SwiGLU<S.width, S.hidden>, std::conditional_t<S.shared_hidden != 0, Shared, NoLayer>>;

/// For naming the MoE layer of a family in which it is optional. A shape without experts never uses that type.
consteval DecoderShape with_experts(DecoderShape shape) {
  if (shape.experts == 0) shape.experts = shape.top_k = 1;
  return shape;
}

template <DecoderShape S>
using SharedExpert = SwiGLU<S.width, std::max<std::size_t>(S.shared_hidden, 1)>;

template <DecoderShape S>
using SigmoidSparseFfn = SparseFfn<S, SharedExpert<S>, SigmoidRouter<S.width, S.experts, S.top_k>>;

}  // namespace gatefold::detail
