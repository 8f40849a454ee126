// Turns a GGUF file's metadata into what config.json would say, with the help of its family.
#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../io/gguf.hpp"
#include "../../io/tensor_files.hpp"
#include "../expected_model.hpp"
#include "generation.hpp"
#include "spare_keys.hpp"

namespace gatefold {
namespace detail {

/// Some sizes may be a list with one for each layer. This moves those to `lists`, and leaves the first that is not 0.
[[gnu::cold]] inline Config with_one_size_for_all_layers(Json metadata, Json& lists, const std::string& subject) {
  const Json architecture = metadata.value("general.architecture", Json());
  for (const char* name : {"feed_forward_length", "attention.head_count", "attention.head_count_kv",
                           "expert_used_count", "expert_feed_forward_length"}) {
    const auto sizes =
        metadata.find(concat(architecture.is_string() ? architecture.get<std::string>() : "", ".", name));
    if (sizes == metadata.end() || !sizes->is_array() || sizes->empty()) continue;
    const Json& list = lists[sizes.key()] = *sizes;
    const auto first = std::find_if(list.begin(), list.end(), [](const Json& size) { return size != 0; });
    *sizes = first != list.end() ? *first : Json();
  }
  return {std::move(metadata), subject};
}

}  // namespace detail

/// What `GgufFamily::read` works on. A key of the file's architecture that it leaves unread is refused, unless that key
/// is known to change no result.
class GgufConfig {
 public:
  Json config = Json::object();  ///< the keys of config.json, to be filled in

  /// @private
  [[gnu::cold]] GgufConfig(Json metadata, detail::StoredTensors& tensors, const std::string& subject,
                           std::span<const Family> families)
      : tensors_(&tensors),
        keys_(detail::with_one_size_for_all_layers(std::move(metadata), lists_, subject)),
        prefix_(keys_.text("general.architecture", "") + "."),
        family_(&find_family(families)),
        defaults_(detail::defaults_of(*family_)) {
    config = detail::parse_json_object(family_->gguf.defaults, "a family's defaults");
    config["model_type"] = family_->text_model.type.empty() ? family_->name : family_->text_model.type;
    for (const SettingKey& setting : family_->settings) {
      const Json* value = setting.gguf_key.empty() ? nullptr : keys_.find(key(setting.gguf_key));
      if (value != nullptr && !detail::is_unset(*value)) config[setting.key] = *value;
    }
    for (const BiasKey& bias : family_->biases) {
      if (!bias.key.empty() && !bias.gguf_tensor.empty()) config[bias.key] = has_tensor(bias.gguf_tensor);
    }
    family_->gguf.read(*this);
    refuse_unread();
    config["eos_token_id"] = detail::gguf_end_tokens(keys_);
  }

  /// The file's metadata.
  [[nodiscard]] const Config& keys() const { return keys_; }

  /// The file's family.
  [[nodiscard]] const Family& family() const { return *family_; }

  /// The family's defaults for config.json.
  [[nodiscard]] const Json& defaults() const { return defaults_; }

  /// The full name of a key of the architecture, such as "block_count". That key then counts as read.
  std::string key(std::string_view name) { return *read_.insert(detail::concat(prefix_, name)).first; }

  /// A size that must be there.
  std::size_t size(std::string_view name) { return keys_.size(key(name)); }

  /// A size that may be missing or 0.
  std::size_t size_or(std::string_view name, std::size_t fallback) {
    const std::size_t found = keys_.size(key(name), 0, 0);
    return found != 0 ? found : fallback;
  }

  /// A size for each block. `size` gives the first that is not 0. A file whose blocks differ in a size is refused
  /// unless the family asks for this list.
  std::vector<std::size_t> sizes(std::string_view name) {
    const std::string full = key(name);
    const std::size_t blocks = size("block_count");
    if (!lists_.contains(full)) return std::vector(blocks, size_or(name, 0));
    listed_.insert(full);
    const Config lists(lists_, keys_.subject());
    const std::vector<Token> all = lists.tokens(full);
    if (all.size() != blocks) lists.refuse(full, detail::concat("a list of ", blocks));
    return {all.begin(), all.end()};
  }

  /// The same for a size that is the same in all blocks that do not have 0.
  std::vector<std::size_t> sizes_or_zeros(std::string_view name) {
    const std::vector<std::size_t> all = sizes(name);
    for (const std::size_t own : all) {
      if (own != 0 && own != size(name)) refuse_list(key(name));
    }
    return all;
  }

  /// Throws `UnsupportedError` if the size is there with another value.
  void require(std::string_view name, std::size_t only) {
    if (keys_.size(key(name), only, 0) != only) keys_.unsupported(key(name), detail::concat(only));
  }

  /// The shape of the first tensor whose name starts so, with a `*` for each number. Empty if there is none.
  [[nodiscard]] std::vector<std::size_t> shape_of(std::string_view pattern) const {
    for (const auto& [name, tensor] : *tensors_) {
      if (detail::match_start(pattern, name)) return tensor.shape;
    }
    return {};
  }

  /// Whether there is such a tensor.
  [[nodiscard]] bool has_tensor(std::string_view pattern) const { return !shape_of(pattern).empty(); }

  /// The values of the tensor of that name, which must be there.
  [[nodiscard]] std::vector<float> values_of(const std::string& name) const {
    const detail::TensorFiles files(detail::StoredTensors{{name, tensors_->at(name)}});
    std::vector<float> values(files.find(name)->elements);
    files.read(*files.find(name), 0, values);
    return values;
  }

  /// Says that llama.cpp's converter has interleaved the two halves of each head in the rows of such tensors.
  void deinterleave_heads(std::string_view pattern, std::size_t head_width) {
    for (auto& [name, tensor] : *tensors_) {
      if (detail::match_start(pattern, name)) tensor.interleaved_rows = head_width;
    }
  }

  /// Says that the converter has given such tensors more axes than their one.
  void flatten(std::string_view pattern) {
    for (auto& [name, tensor] : *tensors_) {
      if (detail::match_start(pattern, name) && tensor.blocks == nullptr) tensor.shape = {tensor.elements};
    }
  }

 private:
  [[noreturn]] void refuse_list(const std::string& name) const {
    Config(lists_, keys_.subject()).unsupported(name, "one size for all layers");
  }

  [[gnu::cold]] const Family& find_family(std::span<const Family> families) {
    const bool experts = keys_.size(key("expert_count"), 0, 0) != 0;
    std::string known;
    for (const Family& candidate : families) {
      const GgufFamily& gguf = candidate.gguf;
      if (gguf.read == nullptr) continue;
      for (const std::string_view name : {gguf.architecture, gguf.other_architecture}) {
        if (name.empty()) continue;
        if (detail::concat(name, ".") == prefix_ && gguf.experts.value_or(experts) == experts) return candidate;
        known += detail::concat(known.empty() ? "" : ", ", name, gguf.experts.value_or(false) ? " with experts" : "");
      }
    }
    keys_.unsupported("general.architecture", known);
  }

  /// A key of the architecture that nothing has read could change the results. Those of "prism" rotate the weights.
  void refuse_unread() {
    for (const auto& [name, list] : lists_.get_ref<const Json::object_t&>()) {
      if (!listed_.contains(name) && std::adjacent_find(list.begin(), list.end(), std::not_equal_to<>()) != list.end())
        refuse_list(name);
    }
    const std::size_t context = keys_.size(key("context_length"), 2048);
    for (const auto& [name, value] : keys_.json().get_ref<const Json::object_t&>()) {
      if (name.starts_with("prism.")) keys_.unsupported(name);
      if (!name.starts_with(prefix_) || read_.contains(name)) continue;
      if (!detail::changes_nothing(name.substr(prefix_.size()), value, context)) keys_.unsupported(name);
    }
  }

  detail::StoredTensors* tensors_;
  Json lists_ = Json::object();
  std::set<std::string> listed_;  // of those, the ones that the family has asked for
  Config keys_;
  std::string prefix_;
  std::set<std::string> read_;
  const Family* family_;
  Json defaults_;
};

}  // namespace gatefold
