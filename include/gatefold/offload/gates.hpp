// What the predictors and traces need to know of a model's routers.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "../core/digest.hpp"
#include "../module/inventory.hpp"

namespace gatefold::detail {

/// The router of one MoE layer. It keeps what it refers to alive.
struct Gate {
  std::size_t layer;  ///< as observers count
  std::size_t experts;
  std::size_t top_k;
  MatrixData weight{};                  ///< without memory in a router of the user's that has no such `weight`
  std::vector<float> bias{};            ///< or empty
  std::vector<float> selection_bias{};  ///< if it is there, it is added to the sigmoid of each logit
  std::vector<float> gain{};            ///< the weight of the norm before the layer, or ones

  [[nodiscard]] std::size_t width() const { return weight.columns; }
};

[[gnu::cold]] inline std::vector<Gate> gates_of(const Inventory& inventory) {
  std::vector<Gate> gates;
  for (const MoeLayer& moe : inventory.moe_layers) {
    Gate& gate = gates.emplace_back(Gate{moe.layer, moe.experts, moe.top_k});
    const auto sized = [&](const std::string& name, std::size_t size) {
      const Parameter* found = inventory.find(name);
      return found != nullptr && found->present() && found->size() == size ? found->floats() : std::vector<float>();
    };
    for (const std::string_view part : {"router", "router.base", "router.gate"}) {
      const std::string router = joined(moe.name, part);
      const Parameter* weight = inventory.find(router + ".weight");
      if (weight == nullptr || weight->matrix == nullptr || weight->rows() != moe.experts) continue;
      if (weight->columns() != moe.width) continue;
      gate.weight = *weight->matrix;
      gate.bias = sized(router + ".bias", gate.experts);
      gate.selection_bias = sized(router + ".selection_bias", gate.experts);
      const auto block = inventory.structure.find(moe.name.substr(0, moe.name.rfind('.')));
      const bool norm_after = block != inventory.structure.end() && block->second == "PostNormBlock";
      if (!norm_after) gate.gain = sized(moe.name + "_norm.weight", gate.width());
      gate.gain.resize(gate.width(), 1);
    }
  }
  return gates;
}

/// Tells models apart by their routers, which are the same in every format of the other weights.
[[gnu::cold]] inline std::string routers_digest(std::span<const Gate> gates) {
  Digest digest;
  for (const Gate& gate : gates) {
    digest.add(gate.experts);
    std::vector<float> row(gate.width());
    for (std::size_t expert = 0; gate.weight.memory && expert < gate.experts; ++expert) {
      unpack_row(gate.weight.packed(), expert, row.data());
      for (const float value : row) digest.add(std::bit_cast<std::uint32_t>(value));
    }
  }
  return digest.text();
}

/// The table of a `Decoder`'s tokens, or null.
inline const Parameter* embedding_of(const Inventory& inventory) {
  if (inventory.structure.at("") != "Decoder") return nullptr;
  const Parameter* table = inventory.find("embedding.weight");
  if (table == nullptr) table = inventory.find("embedding.tokens.weight");
  return table != nullptr && table->matrix != nullptr ? table : nullptr;
}

}  // namespace gatefold::detail
