// An open Hugging Face folder or GGUF file, and the loading of a model from it, written once for all types.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include "../io/file_kind.hpp"
#include "../io/tensor_files.hpp"
#include "chat_files.hpp"
#include "checkpoint_links.hpp"
#include "describe.hpp"
#include "generation_keys.hpp"
#include "gguf_config.hpp"
#include "gguf_rope.hpp"
#include "sentence_files.hpp"
#include "trained_length.hpp"
#include "weight_plan.hpp"

namespace gatefold::detail {

inline bool same_values(const TensorFiles& files, const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  constexpr std::size_t piece = std::size_t{1} << 16U;
  std::vector<float> from_a;
  std::vector<float> from_b;
  for (std::size_t first = 0; first < a.elements && from_a == from_b; first += piece) {
    from_a.resize(std::min(piece, a.elements - first));
    from_b.resize(from_a.size());
    files.read(a, first, from_a);
    files.read(b, first, from_b);
  }
  return from_a == from_b;
}

/// What a checkpoint holds, in transformers' terms.
struct CheckpointParts {
  Config config;
  Config generation;
  TensorFiles files;
  bool gguf = false;
  std::string sentence_config{};
  std::string chat_config{};
};

inline CheckpointParts open_folder(const std::filesystem::path& folder) {
  std::string sentence = read_sentence_files(folder);  // they may say that the model is elsewhere
  Config config = read_config(file_of(folder, "config.json"));
  static_cast<void>(describe(config));  // a family that we lack is the cause to name, not its files
  if (config.find("transformers_weights") != nullptr) config.unsupported("transformers_weights");
  const auto file = folder / "generation_config.json";
  TensorFiles files(folder);
  files.join_mxfp4();
  Config generation = is_present(file) ? read_config(file) : Config(generation_keys_of(config), config.subject());
  return {std::move(config),   std::move(generation),  std::move(files), false,
          std::move(sentence), read_chat_files(folder)};
}

[[gnu::cold]] inline CheckpointParts open_gguf(const std::filesystem::path& path) {
  Gguf gguf = read_gguf(path);
  std::string chat = read_chat_keys(gguf.metadata, shown(path));
  GgufConfig<> said(std::move(gguf.metadata), gguf.tensors, shown(path));
  const Blueprint blueprint = describe({said.config, shown(path)});
  const Heads heads = blueprint.decoder.heads;
  for (auto& [name, tensor] : gguf.tensors) {
    if (match_start("blk.*.attn_qkv", name))
      fail<UnsupportedError>(shown(path), ": has the fused tensor ", excerpt(name), "; convert without --fuse-qkv");
    const bool rotated = match_start("blk.*.attn_q", name) || match_start("blk.*.attn_k", name);
    if (rotated && blueprint.family.gguf_reorders_rows) tensor.interleaved_rows = heads.width;
    // The converter stores a matrix of one row as a vector.
    if (match_start("blk.*.ffn_gate_inp_shexp", name) && tensor.shape.size() == 1)
      tensor.shape.insert(tensor.shape.begin(), 1);
  }
  TensorFiles files(std::move(gguf.tensors));
  if (const StoredTensor* tensor = files.find(gguf_rope_divisors)) {
    if (tensor->shape != std::vector{heads.width / 2})
      tensor->refuse("does not have a value for each pair of channels");
    std::vector<float> divisors(tensor->elements);
    files.read(*tensor, 0, divisors);
    if (divisors != std::vector<float>(divisors.size(), 1)) {
      const Json scaling = llama3_scaling(divisors, said.config["rope_theta"].get<double>());
      if (scaling.is_null() || said.config.contains("rope_scaling")) {
        fail<UnsupportedError>(shown(path), ": its ", gguf_rope_divisors, " scales RoPE otherwise than Llama 3 does");
      }
      said.config["rope_scaling"] = scaling;
    }
  }
  return {{std::move(said.config), shown(path)},
          Config(std::move(said.generation), shown(path)),
          std::move(files),
          true,
          "",
          std::move(chat)};
}

class Checkpoint : CheckpointParts {
 public:
  explicit Checkpoint(const std::filesystem::path& path)
      : CheckpointParts(open(whole_checkpoint(path))), path_(path), blueprint_(describe(config)) {
    if (blueprint_.family.lineage == Lineage::bert) add_tokenizer_length(sentence_config, whole_checkpoint(path));
    const StoredTensor* embedding = nullptr;
    for (const std::string& name : blueprint_.embedding_tensors) {
      const StoredTensor* copy = files.find(name);
      if (embedding == nullptr) embedding = copy;
      if (copy != nullptr && copy != embedding && !same_values(files, *embedding, *copy)) {
        fail<UnsupportedError>(shown(path), ": its tensor ", name, " differs from ", embedding->name, ", but ",
                               blueprint_.family.name, " has one embedding");
      }
    }
    const StoredTensor* head = files.find(blueprint_.head_tensor);
    if (blueprint_.tied && embedding != nullptr && head != nullptr && !same_values(files, *embedding, *head)) {
      blueprint_ = describe(config, false);
    }
  }

  [[nodiscard]] std::string type() const { return blueprint_.type; }
  [[nodiscard]] std::optional<std::string> difference(const Inventory& inventory) const {
    return blueprint_.difference(inventory);
  }

  [[noreturn]] void refuse_type(std::string_view difference) const {
    fail<MismatchError>(shown(path_), ": ", difference, "; its type is: using Model = ", blueprint_.type, ";");
  }

  [[nodiscard]] ModelInfo info() const {
    constexpr std::string_view key = "eos_token_id";
    ModelInfo info;
    info.family = blueprint_.family.name;
    info.config = config.json().dump();
    info.end_tokens = known_keys(config, defaults_of(blueprint_.family)).tokens(key);
    info.sentence_config = sentence_config;
    info.chat_config = chat_config;
    info.trained_length = trained_length_of(config);
    if (const auto folder = whole_checkpoint(path_); !gguf)
      info.outside_links = outside_links(folder, info_file_names(folder));
    std::vector<Token> starts;  // the last one counts
    for (const std::string_view name : {"bos_token_id", "decoder_start_token_id"}) {
      for (const Config* place : {&config, &generation}) {
        if (blueprint_.family.lineage == Lineage::t5)
          std::ranges::copy(place->tokens(name), std::back_inserter(starts));
      }
    }
    info.start_token = starts.empty() ? 0 : starts.back();
    if (!generation.json().empty()) info.generation_config = generation.json().dump();
    if (generation.find(key) != nullptr) info.end_tokens = generation.tokens(key);
    return info;
  }

  /// Gives a type that fits the settings, and returns the bytes of the weights. Unless `measure`, it also loads them.
  std::size_t load(const Inventory& inventory, const LoadOptions& options, bool measure) const {
    const WeightPlan weights = plan(inventory, options);
    if (!measure) weights.run(options);
    return weights.bytes();
  }

  [[nodiscard]] const StoredTensors& tensors() const { return files.tensors(); }

  /// Gives a type that fits the settings. The plan reads from this object.
  [[nodiscard]] WeightPlan plan(const Inventory& inventory, const LoadOptions& options) const {
    check_names(inventory, options.names);
    for (const Setting& setting : inventory.settings) {
      if (const auto value = blueprint_.value_of(setting)) setting.set(*value);
    }
    const std::vector<Placement> names =
        placements(options.names, gguf ? gguf_names(blueprint_.decoder) : blueprint_.names);

    const auto need_of = [&](const Parameter& optional) {
      if (inventory.is_users(optional.name)) return Need::if_stored;
      return blueprint_.has_bias(optional) ? Need::required : Need::absent;
    };
    const auto may_remain = [&](const std::string& tensor) {
      if (gguf && is_spare_in_gguf(tensor)) return true;
      if (starts_as_any(blueprint_.unused, tensor)) return true;
      return std::ranges::any_of(names, [&](const Placement& name) {
        auto match = match_start(name.tensor, tensor);
        if (match) match->numbers.push_back(0);  // experts that share a tensor all have the type of the first
        return match && inventory.is_users(fill_in(name.parameter, *match));
      });
    };
    return {inventory, files, path_, options, names, need_of, may_remain};
  }

 private:
  static CheckpointParts open(const std::filesystem::path& path) {
    const FileKind kind = kind_of(path);
    if (kind == FileKind::gguf) return open_gguf(path);
    if (kind == FileKind::folder) return open_folder(path);
    fail<FileError>(
        shown(path),
        ": is a file, but neither GGUF nor packed; name the folder that holds config.json and the safetensors files");
  }

  std::filesystem::path path_;
  Blueprint blueprint_;
};

}  // namespace gatefold::detail
