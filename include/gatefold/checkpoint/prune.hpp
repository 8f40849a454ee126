// Lists a model as if it lacked some experts, or chose another number of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../module/inventory.hpp"
#include "names.hpp"
#include "options.hpp"

namespace gatefold::detail {

/// Its inventory refers to the model, and to the shortened routers that it holds itself.
class Pruned {
 public:
  Inventory inventory;
  std::size_t experts = 0;  ///< that each layer keeps; 0 if nothing is pruned

  Pruned(const Pruned&) = delete;
  Pruned& operator=(const Pruned&) = delete;
  ~Pruned() = default;

  Pruned(Inventory whole, const SaveOptions& options) : inventory(std::move(whole)) {
    if (options.without_experts.empty() && !options.top_k) return;
    find_layers(options.without_experts);
    for (auto& [name, value] : inventory.structure) {
      if (name.ends_with(".ffn.expert_count")) value = concat(experts);
      if (!name.ends_with(".top_k") || layer_of(name) == nullptr) continue;
      const std::size_t k = options.top_k.value_or(std::stoul(value));
      if (k == 0 || k > experts)
        fail<InputError>("top_k is ", k, ", but must be from 1 to the ", experts, " experts that are kept");
      value = concat(k);
    }
    std::erase_if(inventory.structure, [this](const auto& entry) { return is_dropped(entry.first); });
    std::erase_if(inventory.settings, [this](const Setting& setting) { return is_dropped(setting.name); });
    for (const Setting& setting : inventory.settings) {
      if (const Kept* kept = layer_of(setting.name); kept != nullptr && setting.name.ends_with(".groups"))
        check_groups(*kept, setting);
    }
    std::vector<Parameter> all = std::exchange(inventory.parameters, {});
    for (Parameter& parameter : all) {
      if (keep(parameter)) inventory.parameters.push_back(std::move(parameter));
    }
  }

 private:
  using Kept = std::vector<bool>;  // for each expert

  void find_layers(const std::vector<ExpertId>& dropped) {
    const auto encoder = inventory.structure.find("encoder.layers.depth");
    std::map<std::size_t, Kept*> by_index;
    for (const auto& [name, value] : inventory.structure) {
      for (const std::string_view stack : {"layers", "encoder.layers", "decoder.layers"}) {
        const auto match = match_start(concat(stack, ".*.ffn.expert_count"), name);
        if (!match) continue;
        const bool later = stack.starts_with("decoder") && encoder != inventory.structure.end();
        by_index[match->numbers[0] + (later ? std::stoul(encoder->second) : 0)] =
            &(layers_[concat(stack, ".", match->numbers[0], ".ffn.")] = Kept(std::stoul(value), true));
      }
    }
    if (layers_.empty()) fail<InputError>("the model has no experts to prune");
    for (const auto& [layer, expert] : dropped) {
      if (!by_index.contains(layer) || expert >= by_index[layer]->size())
        fail<InputError>("layer ", layer, " has no expert ", expert);
      (*by_index[layer])[expert] = false;
    }
    for (const auto& [layer, kept] : by_index) {
      const auto count = static_cast<std::size_t>(std::ranges::count(*kept, true));
      if (layer != by_index.begin()->first && count != experts) {
        fail<UnsupportedError>("a checkpoint has as many experts in each layer, but layer ", layer, " would keep ",
                               count, ", and those before it ", experts);
      }
      experts = count;
    }
  }

  static void check_groups(const Kept& kept, const Setting& groups) {
    const auto size = static_cast<std::ptrdiff_t>(static_cast<double>(kept.size()) / std::max(groups.get(), 1.0));
    for (auto first = kept.begin(); size > 0 && kept.end() - first >= size; first += size) {
      const std::ptrdiff_t count = std::count(first, first + size, true);
      if (count < 2 || count != std::count(kept.begin(), kept.begin() + size, true)) {
        fail<UnsupportedError>(groups.name, " is ", groups.get(),
                               ", and each group must keep as many experts, at least two");
      }
    }
  }

  /// `rest` gets what follows the MoE layer's own name.
  const Kept* layer_of(std::string_view name, std::string_view* rest = nullptr) const {
    constexpr std::string_view mark = ".ffn.";
    const std::size_t at = name.find(mark);
    const auto found = at == std::string_view::npos ? layers_.end() : layers_.find(name.substr(0, at + mark.size()));
    if (found == layers_.end()) return nullptr;
    if (rest != nullptr) *rest = name.substr(at + mark.size());
    return &found->second;
  }

  /// Whether the name is within an expert beyond the new count. All experts of a layer have the same sizes and
  /// settings.
  [[nodiscard]] bool is_dropped(std::string_view name) const {
    std::string_view rest;
    const auto match = layer_of(name, &rest) != nullptr ? match_start("experts.*", rest) : std::nullopt;
    return match && match->numbers[0] >= experts;
  }

  /// Renumbers an expert's parameter, and shortens a router's.
  bool keep(Parameter& parameter) {
    std::string_view rest;
    const Kept* kept = layer_of(parameter.name, &rest);
    if (kept == nullptr) return true;
    if (const auto match = match_start("experts.*", rest)) {
      const std::size_t expert = match->numbers[0];
      parameter.name = concat(parameter.name.substr(0, parameter.name.size() - rest.size()), "experts.",
                              std::count(kept->begin(), kept->begin() + static_cast<std::ptrdiff_t>(expert), true), ".",
                              match->rest);
      return (*kept)[expert];
    }
    if (experts == kept->size()) return true;
    if (!rest.starts_with("router.") || !parameter.present() || parameter.shape[0] != kept->size()) return true;
    const std::vector<float> all = parameter.floats();
    std::vector<float>& values = values_.emplace_back();
    for (std::size_t at = 0; at < all.size(); ++at) {
      if ((*kept)[at / (all.size() / kept->size())]) values.push_back(all[at]);
    }
    parameter.shape[0] = experts;
    parameter.matrix = nullptr;
    parameter.values = values.data();
    return true;
  }

  std::map<std::string, Kept, std::less<>> layers_;  // by the start of their parts' names
  std::deque<std::vector<float>> values_;
};

}  // namespace gatefold::detail
