// The switch_transformers family.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "../moe/capacity_router.hpp"
#include "../moe/moe.hpp"
#include "../moe/top_k_router.hpp"
#include "t5.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../checkpoint/hf/config_writer.hpp"
#endif

namespace gatefold {

/// `T5` whose sparse layers send each token to one expert, up to that expert's capacity.
template <EncoderDecoderShape S>
using SwitchTransformers = detail::T5Of<S, MoE<CapacityRouter<TopKRouter<S.width, S.experts, 1>>, detail::T5Ffn<S>>>;

namespace families {

/// How its checkpoints are read and written.
Family switch_transformers();

#ifndef GATEFOLD_COMPILED_IO

/// The layers of the "encoder" or the "decoder" that have no experts.
[[gnu::cold]] inline LayerSet read_switch_dense_layers(const Config& keys, std::string_view side, std::size_t layers) {
  const std::size_t sparse = keys.size(detail::concat("num_sparse_", side, "_layers"), 0, 0);
  const std::size_t step = keys.size(detail::concat(side, "_sparse_step"), sparse != 0 ? layers / sparse : layers, 0);
  LayerSet dense;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    if (step == 0 || (step != 1 && layer % step != 1)) dense.insert(layer);
  }
  return dense;
}

[[gnu::cold]] inline ModelDescription describe_switch_transformers(const FamilyConfig& keys) {
  if (keys.text("router_dtype", "float32") != "float32") keys.unsupported("router_dtype", "float32");
  T5Config config(keys);
  config.experts = keys.size("num_experts");
  limit_product(keys, "num_experts", {config.encoder_layers + config.decoder_layers, config.experts}, 17);
  config.dense_encoder_layers = read_switch_dense_layers(keys, "encoder", config.encoder_layers);
  config.dense_decoder_layers = read_switch_dense_layers(keys, "decoder", config.decoder_layers);
  config.separate_embeddings = !keys.flag("tie_word_embeddings", true);  // as transformers 5 has it

  CapacityRouter<TopKRouter<dynamic, dynamic, dynamic>> router{
      {}, {config.width, config.experts, 1}, keys.size("expert_capacity", 0, 0)};
  router.base.renormalize = false;
  const auto make_ffn = [&](bool decoder, std::size_t layer) -> AnyLayer {
    if ((decoder ? config.dense_decoder_layers : config.dense_encoder_layers).contains(layer))
      return make_t5_ffn(config);
    return MoE(router, FFN<dynamic, dynamic>(config.width, config.hidden, config.activation));
  };
  if (!config.separate_embeddings) return describe_t5(config, "SwitchTransformers", make_ffn);

  ModelDescription model =
      name_t5(make_t5(config, make_ffn, Embedding<dynamic, dynamic>(config.vocabulary, config.width),
                      Linear<dynamic, dynamic>(config.width, config.vocabulary)),
              config, "SwitchTransformers");
  model.name_embedding("decoder.embedding", "decoder.head", {"decoder.embed_tokens.weight"});
  model.names.insert(model.names.end(), {{"encoder.embedding.weight", "encoder.embed_tokens.weight"},
                                         {"encoder.embedding.weight", "shared.weight"},
                                         {"decoder.embedding.weight", "shared.weight"}});
  model.unused.emplace_back("shared.weight");
  return model;
}

[[gnu::cold]] GATEFOLD_INLINE Family switch_transformers() {
  return {
      .name = "switch_transformers",
      .architecture = "SwitchTransformersForConditionalGeneration",
      .defaults = {t5_defaults,
                   R"({"d_model": 768, "num_layers": 12, "num_decoder_layers": 12, "num_heads": 12, "num_experts": 8,
        "expert_capacity": 64, "router_bias": false, "router_dtype": "float32", "num_sparse_encoder_layers": 3,
        "num_sparse_decoder_layers": 3, "encoder_sparse_step": null, "decoder_sparse_step": null})"},
      .biases = {{"router_bias", {"encoder.layers.*.ffn.router", "decoder.layers.*.ffn.router"}}},
      .describe = describe_switch_transformers,
      .write_config =
          [](ConfigWriter& out) {  // pruning changes the experts
            const std::size_t experts =
                std::max(out.size("encoder.layers.*.ffn.expert_count"), out.size("decoder.layers.*.ffn.expert_count"));
            if (experts != 0) out.config["num_experts"] = experts;
          },
  };
}

#endif

}  // namespace families
}  // namespace gatefold
