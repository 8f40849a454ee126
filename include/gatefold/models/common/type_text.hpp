// Spells a family's alias with its shape, for `model_type`.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "../shapes.hpp"

namespace gatefold::detail {

/// Writes an alias with its shape. The fields come in the order of their struct, and those at their default stay out.
class TypeText {
 public:
  TypeText(std::string_view alias, std::string_view shape)
      : text_(concat("gatefold::", alias, "<gatefold::", shape, "{")) {}

  TypeText& size(std::string_view field, std::size_t value, std::size_t usual = 0) {
    return value == usual ? *this : add(field, concat(value));
  }

  TypeText& flag(std::string_view field, bool value) { return value ? add(field, "true") : *this; }

  TypeText& heads(const Heads& heads) {
    return add("heads", concat("{.query = ", heads.query, ", .kv = ", heads.kv, ", .width = ", heads.width, "}"));
  }

  TypeText& activation(Activation value, Activation usual) {
    constexpr const char* names[] = {"relu", "silu", "gelu", "gelu_tanh", "tanh", "sigmoid"};
    return value == usual ? *this
                          : add("activation", concat("gatefold::Activation::", names[static_cast<std::size_t>(value)]));
  }

  TypeText& qk_norm(QueryKeyNorm value) {
    if (value == QueryKeyNorm::none) return *this;
    return add("qk_norm", concat("gatefold::QueryKeyNorm::", value == QueryKeyNorm::whole ? "whole" : "per_head"));
  }

  TypeText& layers(std::string_view field, const LayerSet& set) {
    std::string list;
    for (std::size_t layer = 0; layer < LayerSet::limit; ++layer) {
      if (set.contains(layer)) list += concat(list.empty() ? "" : ", ", layer);
    }
    return list.empty() ? *this : add(field, concat("{", list, "}"));
  }

  [[nodiscard]] std::string text() const { return text_ + "}>"; }

 private:
  TypeText& add(std::string_view field, const std::string& value) {
    text_ += concat(text_.back() == '{' ? "." : ", .", field, " = ", value);
    return *this;
  }

  std::string text_;
};

}  // namespace gatefold::detail
