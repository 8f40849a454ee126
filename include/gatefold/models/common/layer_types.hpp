// Reads the lists that say of each layer which kind it is.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "../../checkpoint/config.hpp"
#include "../../checkpoint/gguf/gguf_config.hpp"
#include "../../core/function_ref.hpp"
#include "../shapes.hpp"

namespace gatefold::families {

/// The layers whose entry in the list at `key` is one of `chosen`, which is a JSON array as `others` is. It refuses an
/// entry that is in neither. Without the key, `usually` says which they are.
[[gnu::cold]] inline LayerSet read_layer_set(const Config& keys, std::string_view key, std::size_t layers,
                                             std::string_view chosen, std::string_view others,
                                             FunctionRef<bool(std::size_t layer)> usually) {
  const Json* types = keys.find(key);
  if (types != nullptr && (!types->is_array() || types->size() != layers))
    keys.refuse(key, detail::concat("a list of ", layers));
  const auto has = [](const Json& list, const Json& type) {
    return std::find(list.begin(), list.end(), type) != list.end();
  };
  const Json inside = Json::parse(chosen);
  const Json outside = Json::parse(others);
  LayerSet set;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    if (types != nullptr ? has(inside, types->at(layer)) : usually(layer)) {
      set.insert(layer);
    } else if (types != nullptr && !has(outside, types->at(layer))) {
      fail<UnsupportedError>(keys.subject(), ": ", key, " has ",
                             detail::excerpt(types->at(layer).dump(-1, ' ', false, Json::error_handler_t::replace)),
                             " for layer ", layer, ", which gatefold does not implement; it has ", chosen, " and ",
                             others);
    }
  }
  return set;
}

/// Writes the list at `key` of a GGUF file's config: `yes` for each layer that passes the test, and `no` for the
/// others.
[[gnu::cold]] inline void write_layer_types(GgufConfig& file, std::string_view key, const Json& yes, const Json& no,
                                            FunctionRef<bool(std::size_t layer)> test) {
  Json types = Json::array();
  for (std::size_t layer = 0; layer < file.config.at("num_hidden_layers").get<std::size_t>(); ++layer)
    types.push_back(test(layer) ? yes : no);
  file.config[key] = std::move(types);
}

/// `layer_types` from a GGUF file's pattern of windows. That is a flag for each layer, or a period in which one layer
/// has no window: the last or, with `first_is_full`, the first.
[[gnu::cold]] inline void read_gguf_windows(GgufConfig& file, std::size_t usual_period, bool first_is_full = false) {
  const Config& keys = file.keys();
  const std::string name = file.key("attention.sliding_window_pattern");
  const Json* pattern = keys.find(name);
  const bool listed = pattern != nullptr && pattern->is_array();
  if (listed && pattern->size() != file.size("block_count"))
    keys.refuse(name, detail::concat("a list of ", file.size("block_count")));
  const std::size_t period = listed ? 0 : keys.size(name, usual_period, 0);
  write_layer_types(file, "layer_types", "full_attention", "sliding_attention", [&](std::size_t layer) {
    if (listed) return detail::is_unset(pattern->at(layer));
    return period != 0 && (layer + (first_is_full ? 0 : 1)) % period == 0;
  });
}

/// `layer_types` of a hybrid, whose GGUF file has no key heads in the layers of the type `mixer`.
[[gnu::cold]] inline void read_gguf_attention_layers(GgufConfig& file, const char* mixer) {
  const std::vector<std::size_t> heads = file.sizes_or_zeros("attention.head_count_kv");
  write_layer_types(file, "layer_types", "full_attention", mixer, [&](std::size_t layer) { return heads[layer] != 0; });
}

}  // namespace gatefold::families
