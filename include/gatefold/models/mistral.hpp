// The mistral family. Its GGUF files are those of llama.
#pragma once

#include "../checkpoint/family.hpp"
#include "../checkpoint/tool_syntax.hpp"
#include "../core/inline.hpp"
#include "common/decoder_types.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "common/decoder_family.hpp"
#endif

namespace gatefold {

/// The structure of `Llama`, with a window.
template <DecoderShape S>
using Mistral = detail::DecoderOf<S, SwiGLU<S.width, S.hidden>>;

namespace families {

/// Tool calls of Mistral 7B, Mixtral and Mistral NeMo.
inline constexpr ToolSyntax mistral_list_calls{
    .found_by = "[TOOL_CALLS]", .open = "[TOOL_CALLS]", .before = "[", .call = "$call", .between = ", ", .close = "]"};

/// Tool calls since Mistral Small 3.2.
inline constexpr ToolSyntax mistral_calls{.found_by = "[ARGS]",
                                          .open = "[TOOL_CALLS]",
                                          .call = "$name[ARGS]$json",
                                          .between = "[TOOL_CALLS]",
                                          .id_mark = "[CALL_ID]"};

/// How its checkpoints are read and written.
Family mistral();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_mistral(const FamilyConfig& keys) {
  DecoderConfig config(keys);
  config.read_heads();
  return describe_decoder(config, {.alias = "Mistral"});
}

[[gnu::cold]] GATEFOLD_INLINE Family mistral() {
  return {
      .name = "mistral",
      .architecture = "MistralForCausalLM",
      .defaults = {decoder_defaults,
                   R"({"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
        "sliding_window": 4096, "layer_types": null})"},
      .describe = describe_mistral,
      .write_config = [](ConfigWriter& out) { write_decoder(out, true); },
      .saves_any_decoder = true,
  };
}

#endif

}  // namespace families
}  // namespace gatefold
