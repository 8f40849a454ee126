// The list of the families that gatefold brings.
#pragma once

#include <span>
#include <vector>

#include "../checkpoint/family.hpp"
#include "bert.hpp"
#include "deepseek_v3.hpp"
#include "gemma3.hpp"
#include "gemma4.hpp"
#include "glm4_moe.hpp"
#include "glm4_moe_lite.hpp"
#include "gpt2.hpp"
#include "gpt_oss.hpp"
#include "granite.hpp"
#include "granitemoe.hpp"
#include "granitemoehybrid.hpp"
#include "lfm2.hpp"
#include "llama.hpp"
#include "mistral.hpp"
#include "mixtral.hpp"
#include "modernbert.hpp"
#include "nemotron_h.hpp"
#include "olmoe.hpp"
#include "qwen2.hpp"
#include "qwen2_moe.hpp"
#include "qwen3.hpp"
#include "qwen3_5.hpp"
#include "qwen3_moe.hpp"
#include "qwen3_next.hpp"
#include "roberta.hpp"
#include "smollm3.hpp"
#include "switch_transformers.hpp"
#include "t5.hpp"

namespace gatefold::detail {

/// A chat template has the first of these whose `found_by` it contains. Fine-tunes take their templates from any
/// family.
inline constexpr ToolSyntax known_tool_syntaxes[] = {
    families::gpt_oss_calls,       families::gemma4_calls,        families::qwen3_5_calls,
    families::glm4_moe_lite_calls, families::glm4_moe_calls,      families::qwen2_calls,
    families::mistral_calls,       families::mistral_list_calls,  families::nemotron_h_calls,
    families::deepseek_v3_calls,   families::deepseek_v3_1_calls, families::lfm2_calls,
    families::granite_calls,       families::llama_calls};

/// The user's, and then ours. A decoder that no checkpoint gave is saved as the first that can express it.
[[gnu::cold]] inline std::vector<Family> known_families(std::span<const Family> own = {}) {
  namespace f = families;
  std::vector<Family> all(own.begin(), own.end());
  for (const auto family : {f::llama,
                            f::mixtral,
                            f::granitemoe,
                            f::mistral,
                            f::qwen2,
                            f::qwen3,
                            f::qwen2_moe,
                            f::qwen3_moe,
                            f::olmoe,
                            f::deepseek_v3,
                            f::glm4_moe,
                            f::gpt_oss,
                            f::granite,
                            f::smollm3,
                            f::glm4_moe_lite,
                            f::gemma3,
                            f::gemma4,
                            f::gpt2,
                            f::qwen3_next,
                            f::qwen3_5,
                            f::qwen3_5_moe,
                            f::lfm2,
                            f::lfm2_moe,
                            f::granitemoehybrid,
                            f::nemotron_h,
                            f::bert,
                            f::roberta,
                            f::xlm_roberta,
                            f::modernbert,
                            f::t5,
                            f::switch_transformers}) {
    all.push_back(family());
  }
  return all;
}

}  // namespace gatefold::detail
