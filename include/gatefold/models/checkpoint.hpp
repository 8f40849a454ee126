// An open Hugging Face folder, and the loading of a model from it, written once for all types.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "../io/tensor_files.hpp"
#include "blueprint.hpp"
#include "weight_plan.hpp"

namespace gatefold::detail {

inline Config read_config(const std::filesystem::path& file) { return {read_json(file), shown(file)}; }

inline bool same_values(const TensorFiles& files, const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  constexpr std::size_t piece = std::size_t{1} << 16U;
  std::vector<float> from_a;
  std::vector<float> from_b;
  for (std::size_t first = 0; first < a.elements && from_a == from_b; first += piece) {
    from_a.resize(std::min(piece, a.elements - first));
    from_b.resize(from_a.size());
    files.read(a, first, from_a);
    files.read(b, first, from_b);
  }
  return from_a == from_b;
}

class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder)
      : folder_(checked(folder)), config_(read_config(folder / "config.json")), blueprint_(config_), files_(folder) {
    const StoredTensor* embedding = files_.find("model.embed_tokens.weight");
    const StoredTensor* head = files_.find(head_name);
    if (blueprint_.shape.tied && embedding != nullptr && head != nullptr) {
      blueprint_.shape.tied = same_values(files_, *embedding, *head);
    }
  }

  [[nodiscard]] const Blueprint& blueprint() const { return blueprint_; }

  [[noreturn]] void refuse_type(std::string_view difference) const {
    fail<MismatchError>(shown(folder_), ": ", difference, "; its type is: using Model = ", blueprint_.type(), ";");
  }

  [[nodiscard]] ModelInfo info() const {
    constexpr std::string_view key = "eos_token_id";
    ModelInfo info;
    info.family = blueprint_.family.name;
    info.config = config_.json().dump();
    info.end_tokens = config_.json().contains(key) ? config_.tokens(key) : std::vector<Token>{2};
    if (const auto file = folder_ / "generation_config.json"; is_present(file)) {
      const Config generation = read_config(file);
      info.generation_config = generation.json().dump();
      if (generation.find(key) != nullptr) info.end_tokens = generation.tokens(key);
    }
    return info;
  }

  /// Gives a type that fits the checkpoint's settings, and pairs its parameters with the tensors.
  [[nodiscard]] WeightPlan prepare(const Inventory& inventory, LoadOptions options) const {
    check_names(inventory, options.names);
    for (const Setting& setting : inventory.settings) {
      if (const auto value = blueprint_.value_of(setting)) setting.set(*value);
    }
    for (TensorName& name : tensor_names(blueprint_.family, blueprint_.shape)) options.names.push_back(std::move(name));

    const auto need_of = [&](const Parameter& optional) {
      if (is_users(inventory, optional.name)) return Need::if_stored;
      return blueprint_.has_bias(optional) ? Need::required : Need::absent;
    };
    const auto may_remain = [&](const std::string& tensor) {
      if (tensor.ends_with(".rotary_emb.inv_freq") || (tensor == head_name && blueprint_.shape.tied)) return true;
      return std::ranges::any_of(options.names, [&](const TensorName& name) {
        auto match = match_start(name.tensor, tensor);
        if (match) match->numbers.push_back(0);  // experts that share a tensor all have the type of the first
        return match && is_users(inventory, fill_in(name.parameter, *match));
      });
    };
    return {inventory, files_, folder_, options, need_of, may_remain};
  }

 private:
  static constexpr std::string_view head_name = "lm_head.weight";

  static std::filesystem::path checked(const std::filesystem::path& folder) {
    std::error_code error;
    const auto status = std::filesystem::status(folder, error);
    if (error) fail<FileError>(shown(folder), ": ", error.message());
    if (!is_directory(status)) {
      fail<FileError>(shown(folder), ": is a file; name the folder that holds config.json and the safetensors files");
    }
    return folder;
  }

  /// Whether the name lies within a part of the user's own, which is free to do without the checkpoint's tensors.
  static bool is_users(const Inventory& inventory, std::string_view name) {
    for (std::string path; !name.empty();) {
      path = joined(path, next_word(name));
      const auto part = inventory.structure.find(path);
      if (part != inventory.structure.end() && part->second.empty()) return true;
    }
    return false;
  }

  std::filesystem::path folder_;
  Config config_;
  Blueprint blueprint_;
  TensorFiles files_;
};

}  // namespace gatefold::detail
