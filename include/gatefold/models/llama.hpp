// The llama family: LLaMA, Llama 2 and 3, SmolLM2.
#pragma once

#include <cstddef>

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// A dense decoder: RMSNorm, grouped-query attention with RoPE, and SwiGLU.
template <DecoderShape S>
using Llama = detail::DecoderOf<S, SwiGLU<S.width, S.hidden>>;

/// LLaMA 7B, and Llama 2 7B.
using Llama7B = Llama<DecoderShape{
    .vocabulary = 32000, .width = 4096, .layers = 32, .heads = {.query = 32, .kv = 32, .width = 128}, .hidden = 11008}>;

/// Llama 2 70B.
using Llama2_70B = Llama<DecoderShape{
    .vocabulary = 32000, .width = 8192, .layers = 80, .heads = {.query = 64, .kv = 8, .width = 128}, .hidden = 28672}>;

/// HuggingFaceTB/SmolLM2-135M and its instruction-tuned form.
using SmolLM2_135M = Llama<DecoderShape{.vocabulary = 49152,
                                        .width = 576,
                                        .layers = 30,
                                        .heads = {.query = 9, .kv = 3, .width = 64},
                                        .hidden = 1536,
                                        .tied = true}>;

namespace families {

/// Tool calls of Llama 3.1 to 3.3.
inline constexpr ToolSyntax llama_calls{.found_by = "<|start_header_id|>",
                                        .call = "$call",
                                        .arguments_key = "parameters",
                                        .other_open = "<|python_tag|>",
                                        .end_token = "<|eom_id|>"};

/// How its checkpoints are read and written.
Family llama();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_llama(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  return describe_decoder(config, {.alias = "Llama"});
}

[[gnu::cold]] inline void write_llama(ConfigWriter& out) {
  write_decoder(out);
  // transformers 5 refuses such a Llama, and takes it as a Mistral.
  const std::size_t heads = out.size("layers.0.attention.query_heads");
  if (!out.from_family && heads != 0 && out.size("embedding.width") % heads != 0)
    Config(out.config, "its config").unsupported("num_attention_heads", "divisors of the width");
}

[[gnu::cold]] GATEFOLD_INLINE Family llama() {
  return {
      .name = "llama",
      .architecture = "LlamaForCausalLM",
      .defaults = {decoder_defaults, R"({"attention_bias": false, "mlp_bias": false})"},
      .biases = {attention_bias(), {"mlp_bias", {"layers.*.ffn"}, "blk.0.ffn_up.bias"}},
      .describe = describe_llama,
      .write_config = write_llama,
      .saves_any_decoder = true,
      .gguf = {.architecture = "llama", .read = [](GgufConfig& file) { read_gguf_interleaved_heads(file); }},
  };
}

#endif

}  // namespace families
}  // namespace gatefold
