// The list of the families that gatefold brings.
#pragma once

#include <span>
#include <vector>

#include "../checkpoint/family.hpp"
#include "bert.hpp"
#include "deepseek_v3.hpp"
#include "glm4_moe.hpp"
#include "gpt_oss.hpp"
#include "granitemoe.hpp"
#include "llama.hpp"
#include "mistral.hpp"
#include "mixtral.hpp"
#include "olmoe.hpp"
#include "qwen2.hpp"
#include "qwen2_moe.hpp"
#include "qwen3.hpp"
#include "qwen3_moe.hpp"
#include "switch_transformers.hpp"
#include "t5.hpp"

namespace gatefold::detail {

/// The user's, and then ours. A decoder that no checkpoint gave is saved as the first that can express it.
[[gnu::cold]] inline std::vector<Family> known_families(std::span<const Family> own = {}) {
  namespace f = families;
  std::vector<Family> all(own.begin(), own.end());
  for (const auto family :
       {f::llama, f::mixtral, f::granitemoe, f::mistral, f::qwen2, f::qwen3, f::qwen2_moe, f::qwen3_moe, f::olmoe,
        f::deepseek_v3, f::glm4_moe, f::gpt_oss, f::bert, f::t5, f::switch_transformers}) {
    all.push_back(family());
  }
  return all;
}

}  // namespace gatefold::detail
