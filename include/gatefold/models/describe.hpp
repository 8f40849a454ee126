// Finds a config's family, and has its lineage describe the model.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "describe/bert.hpp"
#include "describe/llama.hpp"
#include "describe/t5.hpp"
#include "families.hpp"

namespace gatefold::detail {

inline Json defaults_of(const Family& family) {
  if (family.lineage == Lineage::llama) return defaults_of(family, llama_defaults);
  return defaults_of(family, family.lineage == Lineage::bert ? bert_defaults : t5_defaults);
}

inline Family family_of(const Config& config) {
  const std::string name = config.text("model_type", "");
  std::string known;
  for (Family& candidate : families()) {
    if (candidate.name == name) return std::move(candidate);
    known += concat(known.empty() ? "" : ", ", candidate.name);
  }
  if (name.empty()) config.refuse("model_type", concat("one of ", known));
  config.unsupported("model_type", concat("the families ", known));
}

/// `auto_map` names classes in the checkpoint's own Python code. transformers puts its own in the place of those that
/// it has too, as for DeepSeek-V3. What any other class computes, nobody can tell from the config.
[[gnu::cold]] inline void refuse_custom_code(const Config& config, const Family& family) {
  const std::string_view architecture = family.architecture;
  const std::string_view stem = architecture.substr(0, std::min(architecture.find("For"), architecture.find("Model")));
  const Config classes = config.object("auto_map");
  for (const char* key : {"AutoModel", "AutoModelForCausalLM", "AutoModelForMaskedLM", "AutoModelForSeq2SeqLM"}) {
    const std::string path = classes.text(key, architecture);
    const std::string name = path.substr(path.rfind('.') + 1);
    if (name != concat(stem, "Model") && !name.starts_with(concat(stem, "For"))) classes.unsupported(key, architecture);
  }
}

/// The keys that transformers acts on in every family.
[[gnu::cold]] inline void refuse_common_keys(const Config& config, const Family& family) {
  if (config.find("quantization_config") != nullptr) {
    const bool known = defaults_of(family).contains("quantization_config");
    if (!known || config.object("quantization_config").text("quant_method", "") != "mxfp4") {
      config.unsupported("quantization_config", "mxfp4 for gpt_oss; take the model in bf16, or as GGUF");
    }
  }
  for (const char* key : {"configuration_files", "per_layer_config", "pruned_heads"}) {
    if (config.find(key) != nullptr && !config.find(key)->empty()) config.unsupported(key);
  }
  refuse_custom_code(config, family);
}

/// `may_tie` is false where the weights hold a head that differs from the embedding, whatever the config says.
template <class = void>
[[gnu::cold]] Blueprint describe(const Config& config, bool may_tie = true) {
  Blueprint blueprint{.family = family_of(config), .tied = may_tie};
  refuse_common_keys(config, blueprint.family);
  if (blueprint.family.lineage == Lineage::llama) {
    const LlamaDescription<> description(blueprint, config);
  } else if (blueprint.family.lineage == Lineage::t5) {
    const T5Description<> description(blueprint, config);
  } else {
    describe_bert(blueprint, config);
  }
  return blueprint;
}

}  // namespace gatefold::detail
