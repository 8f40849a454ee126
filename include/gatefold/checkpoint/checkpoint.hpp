// An open Hugging Face folder or GGUF file, and the loading of a model from it, written once for all types.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../io/file_kind.hpp"
#include "../io/tensor_files.hpp"
#include "expected_model.hpp"
#include "gguf/gguf_config.hpp"
#include "hf/chat_files.hpp"
#include "hf/dense_modules.hpp"
#include "hf/generation_keys.hpp"
#include "hf/links.hpp"
#include "hf/sentence_files.hpp"
#include "hf/trained_length.hpp"
#include "load_target.hpp"
#include "merge_lora.hpp"
#include "weight_plan.hpp"

namespace gatefold::detail {

inline bool same_values(const TensorFiles& files, const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  const std::size_t piece =
      round_up(std::size_t{1} << 16U, a.shape.empty() ? 1 : std::max<std::size_t>(a.shape.back(), 1));  // whole rows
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
  const Family* family;
  ExpectedModel expected;
  Config generation;
  TensorFiles files;
  bool gguf = false;
  std::string sentence_config{};
  std::string chat_config{};
};

[[gnu::cold]] inline CheckpointParts open_folder(const std::filesystem::path& folder,
                                                 std::span<const Family> families) {
  std::string sentence = read_sentence_files(folder);  // they may say that the model is elsewhere
  Config config = read_config(file_of(folder, "config.json"));
  const Family& family = family_of(config, families);
  config = text_config_of(config, family);
  ExpectedModel expected(config, family, {});  // a family or a setting that we lack is the cause to name, not its files
  if (config.find("transformers_weights") != nullptr) config.unsupported("transformers_weights");
  const auto file = folder / "generation_config.json";
  TensorFiles files(folder);
  files.join_scales(fp8_tile_of(config));
  Config generation = is_present(file) ? read_config(file) : Config(generation_keys_of(config), config.subject());
  if (!expected.model.generates()) add_tokenizer_length(sentence, folder);
  return {std::move(config), &family, std::move(expected), std::move(generation),
          std::move(files),  false,   std::move(sentence), read_chat_files(folder)};
}

/// An encoder's pooling, as sentence-transformers' files would say it.
[[gnu::cold]] inline std::string gguf_pooling(GgufConfig& file) {
  constexpr const char* modes[] = {"mean", "cls", "lasttoken"};
  const std::size_t type = file.size_or("pooling_type", 0);
  if (type == 0 || type > std::size(modes)) return "";
  Json files;
  files[usual_pooling_file]["pooling_mode"] = modes[type - 1];
  return files.dump();
}

[[gnu::cold]] inline CheckpointParts open_gguf(const std::filesystem::path& path, std::span<const Family> families) {
  Gguf gguf = read_gguf(path);
  std::string chat = read_chat_keys(gguf.metadata, shown(path));
  GgufConfig said(std::move(gguf.metadata), gguf.tensors, shown(path), families);
  Config config(std::move(said.config), shown(path));
  ExpectedModel expected(config, said.family(), {});
  join_gguf_scales(gguf.tensors, [&](const std::string& tensor) {
    return std::ranges::any_of(expected.gguf_names,
                               [&](const TensorName& name) { return matches(name.tensor, tensor); });
  });
  std::string sentence = expected.model.generates() ? "" : gguf_pooling(said);
  return {std::move(config),
          &said.family(),
          std::move(expected),
          Config(gguf_sampling(said.keys()), shown(path)),
          TensorFiles(std::move(gguf.tensors)),
          true,
          std::move(sentence),
          std::move(chat)};
}

class Checkpoint : CheckpointParts {
 public:
  /// The families must outlive it.
  [[gnu::cold]] Checkpoint(const std::filesystem::path& path, std::span<const Family> families)
      : CheckpointParts(read(whole_checkpoint(path), families)), path_(path) {
    const StoredTensor* embedding = nullptr;
    for (const std::string& name : expected.embedding_tensors) {
      const StoredTensor* copy = files.find(name);
      if (embedding == nullptr) embedding = copy;
      if (copy != nullptr && copy != embedding && !same_values(files, *embedding, *copy)) {
        fail<UnsupportedError>(shown(path), ": its tensor ", name, " differs from ", embedding->name, ", but ",
                               family->name, " has one embedding");
      }
    }
    const StoredTensor* head = files.find(expected.head_tensor);
    if (!expected.tied || embedding == nullptr || head == nullptr || same_values(files, *embedding, *head)) return;
    hints_.may_tie = false;
    expected = {config, *family, hints_};
  }

  [[nodiscard]] std::string type() const { return expected.type; }
  [[nodiscard]] AnyModel own_model() const { return expected.model; }

  /// Lists a type, and gives its dynamic sizes the checkpoint's.
  [[nodiscard]] Inventory sized(const Candidate& parts) {
    if (expected.head_part.empty() && hints_.head_kind != parts.head_kind) {
      expected = {config, *family, {.may_tie = hints_.may_tie, .head_kind = std::string(parts.head_kind)}};
      hints_.head_kind = parts.head_kind;
    }
    return expected.sized(parts);
  }

  [[nodiscard]] std::optional<std::string> difference(const Inventory& inventory) const {
    return expected.difference(inventory);
  }

  [[noreturn]] void refuse_type(std::string_view difference) const {
    fail<MismatchError>(shown(path_), ": ", difference, type_hint(expected.type));
  }

  [[gnu::cold]] [[nodiscard]] ModelInfo info() const {
    ModelInfo info;
    info.family = family->name;
    info.config = config.json().dump();
    info.end_tokens =
        generation.find("eos_token_id") != nullptr ? generation.tokens("eos_token_id") : expected.end_tokens();
    info.sentence_config = sentence_config;
    info.chat_config = chat_config;
    info.trained_length = trained_length_of(config);
    if (const auto folder = whole_checkpoint(path_); !gguf) {
      info.outside_links = outside_links(folder, info_file_names(folder));
      read_dense_modules(folder, info);
    }
    if (!generation.json().empty()) info.generation_config = generation.json().dump();
    if (expected.model.ref().encode == nullptr) return info;
    for (const std::string_view name : {"bos_token_id", "decoder_start_token_id"}) {  // the last one counts
      for (const Config* place : {&config, &generation}) {
        for (const Token start : place->tokens(name)) info.start_token = start;
      }
    }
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
  [[gnu::cold]] [[nodiscard]] WeightPlan plan(const Inventory& inventory, const LoadOptions& options) const {
    for (const Setting& setting : inventory.settings) {
      if (const auto value = expected.setting(setting.name)) setting.set(*value);
    }
    const std::vector<TensorName> names =
        all_names(inventory, options.names, gguf ? expected.gguf_names : expected.names);
    const auto need_of = [&](const Parameter& optional) {
      if (inventory.structure.is_users(optional.name)) return Need::if_stored;
      return expected.has_bias(optional) ? Need::required : Need::absent;
    };
    const auto may_remain = [&](const std::string& tensor) {
      if (starts_as_any(expected.unused, tensor)) return true;
      return std::ranges::any_of(names, [&](const TensorName& name) {
        auto match = match_start(name.tensor, tensor);
        if (match) match->numbers.push_back(0);  // experts that share a tensor all have the type of the first
        return match && inventory.structure.is_users(fill_in(name.parameter, *match));
      });
    };
    const auto places = [&](const Parameter& parameter) { return slices_of(parameter, names); };
    const auto merge = [&](std::span<Fill> fills) {
      if (!options.merge_lora.empty()) merge_lora(PeftFolder(options.merge_lora, inventory, &expected), fills);
    };
    return {inventory, files, path_, options, places, need_of, may_remain, merge};
  }

 private:
  static CheckpointParts read(const std::filesystem::path& path, std::span<const Family> families) {
    const FileKind kind = kind_of(path);
    if (kind == FileKind::gguf) return open_gguf(path, families);
    if (kind == FileKind::folder) return open_folder(path, families);
    fail<FileError>(
        shown(path),
        ": is a file, but neither GGUF nor packed; name the folder that holds config.json and the safetensors files");
  }

  std::filesystem::path path_;
  ModelHints hints_;
};

}  // namespace gatefold::detail
