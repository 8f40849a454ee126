// What a family is given of a checkpoint's config, and what it makes of it.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../module/any_model.hpp"
#include "config.hpp"
#include "family.hpp"
#include "options.hpp"

namespace gatefold {

/// What is known of a model beyond its config.
struct ModelHints {
  bool may_tie = true;      ///< false if its head differs from its embedding, whatever the config says
  bool has_weights = true;  ///< false for a config.json alone, where that cannot be found out
  std::string head_kind{};  ///< of the part "head" in the type that is loaded or saved; empty if there is none yet
};

/// The keys in a family's `defaults`, with the checkpoint's values where it has any. transformers ignores other keys
/// too.
struct FamilyConfig : Config {
  Config whole;           ///< every key of the checkpoint, so that one that would change results can be refused
  Json defaults;          ///< the family's, merged
  std::string_view name;  ///< the family's
  ModelHints hints;       ///< see there

  /// Whether the family's defaults have that key.
  [[nodiscard]] bool knows(std::string_view key) const { return defaults.contains(key); }
};

/// A model as a config describes it.
struct ModelDescription {
  AnyModel
      model;  ///< with all sizes and settings, and no weights. `open` fills it, and `load` compares its type with it.
  std::vector<TensorName> names{};       ///< which tensor holds which parameter; saving uses the first that applies
  std::vector<TensorName> gguf_names{};  ///< the same in GGUF files
  std::vector<std::string> unused{};     ///< tensors, or the starts of their names, that no parameter needs to take
  std::vector<std::string> biased{};     ///< parts whose optional parameters exist, beyond those of `Family::biases`
  std::string replaceable_part{};        ///< a part that a loaded type may choose for itself, such as BERT's head
  std::string type{};                    ///< the C++ type that fits, for `model_type` and for messages
  std::string reordered{};  ///< tensors with this in their names are not in transformers' order, so no LoRA fits them

  // A checkpoint may hold copies of its embedding. Loading checks that they are copies.
  std::string head_part{};                       ///< the part that may be a `TiedHead`
  bool tied = false;                             ///< whether the head uses the embedding's matrix
  std::string head_tensor{};                     ///< if it differs from the embedding, the model is described as untied
  std::vector<std::string> embedding_tensors{};  ///< of which a writer may keep any

  /// Names the tensors of a language model's embedding and of its head, which is "lm_head".
  void name_embedding(const std::string& embedding, const std::string& head, std::vector<std::string> tensors) {
    head_part = head;
    head_tensor = "lm_head.weight";
    embedding_tensors = std::move(tensors);
    names.push_back({head, "lm_head"});
    for (const std::string& tensor : embedding_tensors) names.push_back({embedding + ".weight", tensor});
    unused.insert(unused.end(), embedding_tensors.begin(), embedding_tensors.end());
    if (!tied) return;
    names.push_back({embedding, "lm_head"});
    unused.push_back(head_tensor);
  }
};

}  // namespace gatefold
