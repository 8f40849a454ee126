// Keys of config.json that many families share.
#pragma once

#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include "../../checkpoint/description.hpp"
#include "../../kernels/table.hpp"

namespace gatefold::families {

/// A number of layers, which is at most 1,024.
inline std::size_t read_layers(const Config& config, std::string_view key, std::size_t fallback = 0) {
  constexpr std::size_t most = 1024;
  const std::size_t layers = config.size(key, fallback);
  if (layers == 0 || layers > most) config.refuse(key, detail::concat("from 1 to ", most));
  return layers;
}

/// Describing a model takes memory for its vectors and its parts before any weight is read. So that a hostile config
/// cannot ask for much, this refuses `key` if the product of the sizes is above 2 to the power of `bits`.
inline void limit_product(const Config& config, std::string_view key, std::initializer_list<std::size_t> sizes,
                          int bits) {
  double product = 1;
  for (const std::size_t size : sizes) product *= static_cast<double>(size);
  if (product > std::ldexp(1.0, bits))
    config.refuse(key, detail::concat("less: with the sizes that multiply it, the limit is ", std::size_t{1} << bits));
}

/// "vocab_size".
inline std::size_t read_vocabulary(const Config& config) {
  const std::size_t tokens = config.size("vocab_size");
  if (tokens > detail::max_entries)
    config.refuse("vocab_size", detail::concat("at most the limit of ", detail::max_entries));
  return tokens;
}

/// A norm's epsilon.
inline double read_epsilon(const Config& config, std::string_view key) {
  const double epsilon = config.number(key, -1);
  if (epsilon < 0) config.refuse(key, "a number that is not negative");
  return epsilon;
}

/// The activation that transformers calls `name`. That is what the config's `key` comes to.
inline Activation activation_named(std::string_view name, const Config& config, std::string_view key) {
  if (name == "relu") return Activation::relu;
  if (name == "relu2") return Activation::squared_relu;
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu" || name == "gelu_python") return Activation::gelu;
  for (const char* approximate : {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"}) {
    if (name == approximate) return Activation::gelu_tanh;
  }
  config.unsupported(key, "relu, relu2, silu, gelu, gelu_new and gelu_pytorch_tanh");
}

/// The activation that a key names.
inline Activation read_activation(const Config& config, std::string_view key) {
  return activation_named(config.text(key, ""), config, key);
}

/// "attention_bias", for all matrices of each attention layer.
inline BiasKey attention_bias() {
  return {"attention_bias",
          {"layers.*.attention.query", "layers.*.attention.key", "layers.*.attention.value", "layers.*.attention.gate",
           "layers.*.attention.output"},
          "blk.*.attn_q.bias"};
}

/// The same for the queries, keys and values alone.
inline BiasKey qkv_bias(std::string_view key) {
  return {key, {"layers.*.attention.query", "layers.*.attention.key", "layers.*.attention.value"}, "blk.0.attn_q.bias"};
}

}  // namespace gatefold::families
