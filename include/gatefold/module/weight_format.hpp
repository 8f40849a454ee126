// Which format each matrix gets when a whole model is to have one.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "inventory.hpp"

namespace gatefold::detail {

/// Rounding these costs the most for their size: on Granite, 6 bits for them cut q4's KL divergence to a third. All of
/// attention counts only beside experts, where it is a small share of the weights.
inline bool is_sensitive(const Inventory& model, std::string_view name, bool queries_too) {
  const auto is_in = [&](std::string_view ending, std::string_view kind, std::string_view sibling = {}) {
    if (!name.ends_with(ending)) return false;
    std::string part = concat(name.substr(0, name.size() - ending.size()), sibling);
    if (part.ends_with('.')) part.pop_back();
    const auto found = model.structure.find(part);
    return found != model.structure.end() && found->second == kind;
  };
  return is_in("embedding.weight", "Decoder") || is_in("head.weight", "Decoder") ||
         is_in("embedding.tokens.weight", "Decoder") || is_in("value.weight", "Attention") ||
         is_in("attention.key.weight", "MoE", "ffn") || is_in("attention.output.weight", "MoE", "ffn") ||
         (queries_too && is_in("attention.query.weight", "MoE", "ffn"));
}

/// For a parameter that comes as `own`.
inline Format format_for(const Inventory& model, const Parameter& parameter, std::optional<Format> wanted, Format own) {
  if (parameter.keeps_format() || !wanted) return own;
  // Saved sessions hold digests of models in q4_32, so its choice must stay as it is.
  if (wanted == Format::q4_32) return is_sensitive(model, parameter.name, false) ? Format::q6_32 : *wanted;
  const bool narrow = wanted == Format::q4 || wanted == Format::q3;
  return narrow && is_sensitive(model, parameter.name, true) ? Format::q6 : *wanted;
}

/// What a calibration gives to the experts that matter most, in a model of q6, q4 or q3.
constexpr Format widened(Format format) {
  if (format == Format::q3) return Format::q4;
  return format == Format::q4 ? Format::q6 : Format::q8;
}

/// The same as `format_for`, for a packed file. What it holds in the like format with a scale for each 32 weights stays
/// as it is, since rounding again would only add to the error.
inline Format format_for_packed(const Inventory& model, const Parameter& parameter, std::optional<Format> wanted,
                                Format own) {
  for (const auto& [spans, blocks] :
       {std::pair{Format::q8, Format::q8_32}, {Format::q6, Format::q6_32}, {Format::q4, Format::q4_32}}) {
    if (wanted == spans && format_for(model, parameter, blocks, own) == own) return own;
  }
  return format_for(model, parameter, wanted, own);
}

}  // namespace gatefold::detail
