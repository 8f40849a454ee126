// Which format each matrix gets when a whole model is to have one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "inventory.hpp"

namespace gatefold::detail {

/// Rounding these costs the most for their size: on Granite, q6 for them cuts q4's KL divergence to a third. Keys and
/// outputs count only beside experts, where they are a small share of the weights.
inline bool is_sensitive(const Inventory& model, std::string_view name) {
  const auto is_in = [&](std::string_view ending, std::string_view kind, std::string_view sibling = {}) {
    if (!name.ends_with(ending)) return false;
    std::string part = concat(name.substr(0, name.size() - ending.size()), sibling);
    if (part.ends_with('.')) part.pop_back();
    const auto found = model.structure.find(part);
    return found != model.structure.end() && found->second == kind;
  };
  return is_in("embedding.weight", "Decoder") || is_in("head.weight", "Decoder") ||
         is_in("embedding.tokens.weight", "Decoder") || is_in("value.weight", "Attention") ||
         is_in("attention.key.weight", "MoE", "ffn") || is_in("attention.output.weight", "MoE", "ffn");
}

/// For a parameter that comes as `own`.
inline Format format_for(const Inventory& model, const Parameter& parameter, std::optional<Format> wanted, Format own) {
  if (parameter.keeps_format() || !wanted) return own;
  return wanted == Format::q4 && is_sensitive(model, parameter.name) ? Format::q6 : *wanted;
}

}  // namespace gatefold::detail
