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

  TypeText& heads(const Heads& heads, std::string_view field = "heads") {
    return add(field, concat("{.query = ", heads.query, ", .kv = ", heads.kv, ", .width = ", heads.width, "}"));
  }

  /// Begins the alias's next argument, which is a struct of that name.
  TypeText& then(std::string_view shape) {
    text_ += concat("}, gatefold::", shape, "{");
    return *this;
  }

  TypeText& mixer(const MixerShape& shape) {
    then("MixerShape").layers("attention_layers", shape.attention_layers);
    if (const MixerHeads& h = shape.heads; h.key != 0) {
      add("heads", concat("{.key = ", h.key, ", .value = ", h.value, ", .key_width = ", h.key_width,
                          ", .value_width = ", h.value_width, "}"));
    }
    return size("taps", shape.taps, MixerShape{}.taps);
  }

  TypeText& activation(Activation value, Activation usual) {
    constexpr const char* names[] = {"relu", "silu", "gelu", "gelu_tanh", "tanh", "sigmoid", "squared_relu"};
    return value == usual ? *this
                          : add("activation", concat("gatefold::Activation::", names[static_cast<std::size_t>(value)]));
  }

  TypeText& qk_norm(QueryKeyNorm value) {
    if (value == QueryKeyNorm::none) return *this;
    return add("qk_norm", concat("gatefold::QueryKeyNorm::", value == QueryKeyNorm::whole ? "whole" : "per_head"));
  }

  TypeText& layers(std::string_view field, const LayerSet& set) {
    return list_of(set) == "{}" ? *this : add(field, list_of(set));
  }

  static std::string list_of(const LayerSet& set) {
    std::string list;
    for (std::size_t layer = 0; layer < LayerSet::limit; ++layer) {
      if (set.contains(layer)) list += concat(list.empty() ? "" : ", ", layer);
    }
    return concat("{", list, "}");
  }

  /// `last` is a further argument.
  [[nodiscard]] std::string text(std::string_view last = {}) const {
    return concat(text_, "}", last.empty() ? "" : ", ", last, ">");
  }

 private:
  TypeText& add(std::string_view field, const std::string& value) {
    text_ += concat(text_.back() == '{' ? "." : ", .", field, " = ", value);
    return *this;
  }

  std::string text_;
};

}  // namespace gatefold::detail
