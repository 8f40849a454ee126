// The recurrent mixers of the hybrid families: their keys and the names of their tensors.
#pragma once

#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "../../nn/mamba2.hpp"
#include "decoder_gguf.hpp"
#include "decoder_layers.hpp"
#include "layer_types.hpp"

namespace gatefold::families {

/// Heads of a mixer whose sizes are all dynamic.
inline constexpr MixerHeads dynamic_mixer_heads{dynamic, dynamic, dynamic, dynamic};

/// The keys of config.json that hold a mixer's sizes.
struct MixerKeys {
  std::string_view key_heads;    ///< as in `MixerHeads`
  std::string_view value_heads;  ///< likewise
  std::string_view key_width;    ///< likewise
  std::string_view value_width;  ///< likewise
  std::string_view taps;         ///< of the convolutions
};

/// The sizes of a mixer with heads. `value_width` stands in if the config has no number for that.
[[gnu::cold]] inline MixerShape read_mixer(const DecoderConfig& config, const MixerKeys& names,
                                           const LayerSet& attention_layers, std::size_t value_width = 0) {
  const FamilyConfig& keys = *config.keys;
  const MixerHeads h{keys.size(names.key_heads), keys.size(names.value_heads), keys.size(names.key_width),
                     value_width != 0 ? value_width : keys.size(names.value_width)};
  if (h.value % h.key != 0) keys.refuse(names.key_heads, detail::concat("a divisor of the ", h.value, " heads"));
  const std::size_t taps = keys.size(names.taps);
  limit_product(keys, names.key_width, {config.layers, h.key, h.key_width, taps}, 24);
  limit_product(keys, names.value_heads, {config.layers, h.value, h.value_width, taps}, 24);
  limit_product(keys, names.key_width, {config.layers, h.value, h.key_width, detail::round_up(h.value_width, 32)}, 30);
  return {attention_layers, h, taps};
}

/// The same sizes from a GGUF file.
[[gnu::cold]] inline void read_gguf_mixer(GgufConfig& file, const MixerKeys& names) {
  const std::size_t heads = file.size("ssm.time_step_rank");
  if (file.size("ssm.inner_size") % heads != 0)
    file.keys().refuse(file.key("ssm.inner_size"), detail::concat("a multiple of the ", heads, " heads"));
  file.config[names.key_heads] = file.size("ssm.group_count");
  file.config[names.value_heads] = heads;
  file.config[names.key_width] = file.size("ssm.state_size");
  file.config[names.value_width] = file.size("ssm.inner_size") / heads;
  file.config[names.taps] = file.size("ssm.conv_kernel");
  file.flatten("blk.*.ssm_norm");
}

/// A part of a mixer, and its channels.
struct MixerPart {
  std::string_view name;  ///< in the mixer
  std::size_t channels;   ///< outputs
};

/// Convolutions that follow each other in the tensors of one of PyTorch's depthwise `Conv1d`s.
[[gnu::cold]] inline void name_convolutions(std::vector<TensorName>& names, const std::string& tensor,
                                            std::initializer_list<MixerPart> parts) {
  for (std::size_t first = 0; const auto& [name, channels] : parts) {
    const std::string part = detail::concat("layers.*.attention.", name);
    names.push_back({.parameter = part + ".weight",
                     .tensor = tensor + ".weight",
                     .transpose = true,
                     .first_column = first,
                     .squeeze = {1}});
    names.push_back({part + ".bias", tensor + ".bias", first});
    first += channels;
  }
}

/// Parts of a mixer or of attention that take turns in the rows of a tensor, each with so many at a time.
[[gnu::cold]] inline void name_in_turns(std::vector<TensorName>& names, const std::string& tensor,
                                        std::initializer_list<MixerPart> parts) {
  std::size_t round = 0;
  for (const MixerPart& part : parts) round += part.channels;
  for (std::size_t first = 0; const auto& [name, channels] : parts) {
    names.push_back({.parameter = detail::concat("layers.*.attention.", name),
                     .tensor = tensor,
                     .first_row = first,
                     .row_step = round,
                     .row_run = channels});
    first += channels;
  }
}

/// The tensors that the gated delta rule and Mamba-2 name alike. `mixer` is the start of their names in transformers.
[[gnu::cold]] inline void name_mixer(DecoderParts& parts, const std::string& mixer,
                                     std::initializer_list<MixerPart> convolutions) {
  const std::string ours = "layers.*.attention.";
  parts.name(ours + "step_bias", mixer + ".dt_bias", "blk.*.ssm_dt.bias");
  parts.name(ours + "norm", mixer + ".norm", "blk.*.ssm_norm");
  parts.name(ours + "out", mixer + ".out_proj", "blk.*.ssm_out");
  parts.name(ours + "log_rates", mixer + ".A_log", "blk.*.ssm_a");
  parts.gguf_names.back().convert = {[](float rate) { return std::log(-rate); },
                                     [](float log) { return -std::exp(log); }};
  name_convolutions(parts.names, mixer + ".conv1d", convolutions);
  name_convolutions(parts.gguf_names, "blk.*.ssm_conv1d", convolutions);
}

/// The tensors of `Mamba2`.
[[gnu::cold]] inline void name_mamba(DecoderParts& parts, const std::string& mixer, const MixerHeads& h) {
  const std::size_t keys = h.key * h.key_width;
  name_mixer(parts, mixer, {{"value_conv", h.value * h.value_width}, {"key_conv", keys}, {"query_conv", keys}});
  parts.name("layers.*.attention.{gates,values,keys,queries,steps}", mixer + ".in_proj", "blk.*.ssm_in");
  parts.name("layers.*.attention.skips", mixer + ".D", "blk.*.ssm_d");
}

/// The parts of `Mamba2` that have a bias if its projections do.
inline BiasKey mamba_projection_bias(std::string_view key) {
  return {key,
          {"layers.*.attention.gates", "layers.*.attention.values", "layers.*.attention.keys",
           "layers.*.attention.queries", "layers.*.attention.steps", "layers.*.attention.out"},
          "blk.*.ssm_in.bias"};
}

/// The same for its convolutions.
inline BiasKey mamba_conv_bias(std::string_view key) {
  return {key,
          {"layers.*.attention.query_conv", "layers.*.attention.key_conv", "layers.*.attention.value_conv"},
          "blk.*.ssm_conv1d.bias"};
}

/// A `Mamba2` whose steps keep to the list of two numbers in `limit_key`.
[[gnu::cold]] inline AnyLayer make_mamba(const DecoderConfig& config, const MixerShape& shape,
                                         std::string_view limit_key) {
  Mamba2<dynamic, dynamic_mixer_heads, dynamic> mixer(config.width, shape.heads, shape.taps);
  mixer.norm.epsilon = config.epsilon;
  const Json* limits = config.keys->find(limit_key);
  if (limits == nullptr) return mixer;
  const auto limit = [&](std::size_t index) {
    const Json value = limits->is_array() && limits->size() == 2 ? limits->at(index) : Json();
    if (value.is_object() && value.value("__float__", Json()) == "Infinity") return mixer.max_step;
    if (!value.is_number()) config.keys->refuse(limit_key, "a list of two numbers");
    return std::min(value.get<double>(), mixer.max_step);
  };
  mixer.min_step = limit(0);
  mixer.max_step = limit(1);
  if (mixer.min_step > mixer.max_step) config.keys->refuse(limit_key, "the least step, and then the largest");
  return mixer;
}

}  // namespace gatefold::families
