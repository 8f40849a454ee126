// Loads a checkpoint of any known family, into a type or as an `AnyModel`, and says how much memory that takes.
#pragma once

#include <concepts>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../checkpoint/load_target.hpp"
#include "../core/inline.hpp"
#include "../runtime/session_plan.hpp"
#include "families.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../checkpoint/checkpoint.hpp"
#include "../checkpoint/packed/packed_model.hpp"
#endif

namespace gatefold {
namespace detail {

/// Returns the bytes of the weights. With `measure` the model gets its sizes and settings alone.
std::size_t load_checkpoint(const std::filesystem::path& path, LoadTarget& target, const LoadOptions& options,
                            bool measure = false);

void load_bytes(std::span<const std::byte> bytes, LoadTarget& target, const LoadOptions& options);

std::string checkpoint_type(const std::filesystem::path& path, std::span<const Family> own);

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] GATEFOLD_INLINE std::size_t load_checkpoint(const std::filesystem::path& path, LoadTarget& target,
                                                          const LoadOptions& options, bool measure) {
  target.families = known_families(options.families);
  if (options.experts.loader && options.calibration.rounding)
    fail<UnsupportedError>(
        "a calibration does not go with LoadOptions::experts; pack the calibrated model, and load that");
  if (!options.merge_lora.empty() && (options.experts.loader || target.is_packed(path))) {
    fail<UnsupportedError>("a LoRA is merged only into a folder or a GGUF file, and not with LoadOptions::experts; ",
                           "pack the merged model, and load that");
  }
  if (options.experts.loader) return options.experts.loader->load(path, target, options, measure);
  const auto load_from = [&](auto source) { return source.load(target.choose(source), options, measure); };
  if (target.is_packed(path)) return load_from(PackedModel(PackedFile(path), target.families));
  return load_from(Checkpoint(path, target.families));
}

[[gnu::cold]] GATEFOLD_INLINE void load_bytes(std::span<const std::byte> bytes, LoadTarget& target,
                                              const LoadOptions& options) {
  if (options.experts.loader) fail<InputError>("LoadOptions::experts needs a file, not bytes in memory");
  if (!options.merge_lora.empty()) fail<InputError>("LoadOptions::merge_lora needs a folder or a GGUF file");
  target.families = known_families(options.families);
  PackedModel source(PackedFile(bytes), target.families);
  source.load(target.choose(source), options, false);
}

[[gnu::cold]] GATEFOLD_INLINE std::string checkpoint_type(const std::filesystem::path& path,
                                                          std::span<const Family> own) {
  const std::vector<Family> families = known_families(own);
  const FileKind kind = kind_of(path);
  const std::filesystem::path whole =
      kind == FileKind::packed || kind == FileKind::gguf ? path : whole_checkpoint(path);
  std::string type;
  if (kind == FileKind::packed) {
    type = PackedModel(PackedFile(path), families).expected().type;
  } else if (kind == FileKind::gguf || is_present(whole / weights_file) || is_present(whole / shard_index_file)) {
    type = Checkpoint(whole, families).type();
  } else {
    const Config config = read_config(kind == FileKind::folder ? file_of(path, "config.json") : path);
    const Family& family = family_of(config, families);
    type = ExpectedModel(text_config_of(config, family), family, {.has_weights = false}).type;
  }
  if (type.empty()) fail<UnsupportedError>(shown(path), ": its family names no static type");
  return type;
}

#endif

/// Runs `load(target)` for one type, or for the family's own model if that type is `AnyModel`.
template <class Model>
Model load_as(FunctionRef<void(LoadTarget&)> load) {
  if constexpr (std::same_as<Model, AnyModel>) {
    LoadTarget target;
    load(target);
    return std::move(target.opened).value();  // NOLINT(bugprone-unchecked-optional-access): loading has set it
  } else {
    Model model;
    const Candidate only = candidate(model);
    LoadTarget target{{&only, 1}};
    load(target);
    return model;
  }
}

}  // namespace detail

/// Loads a model from the folder that holds `config.json` and the safetensors files or from a GGUF file, or any layer
/// from a file of `save_packed`. That is mapped, and must not be written to while the model lives. Sizes that `Model`
/// leaves `dynamic` are the checkpoint's. A part of the user's own gets the tensors and settings of ours that it has
/// names for.
///
/// Throws `FileError`; `UnsupportedError` for a family or setting that is not implemented; `MismatchError`, with the
/// first difference and the right type, if the checkpoint does not fit `Model`; or `Cancelled`.
template <class Model>
Model load(const std::filesystem::path& path, const LoadOptions& options = {}) {
  return detail::load_as<Model>([&](detail::LoadTarget& target) { detail::load_checkpoint(path, target, options); });
}

/// Loads the bytes of a packed file, such as an array in the program. They must outlive the model, which uses them in
/// place if their address is a multiple of 64. Throws as the other `load` does.
template <class Model>
Model load(std::span<const std::byte> packed, const LoadOptions& options = {}) {
  return detail::load_as<Model>([&](detail::LoadTarget& target) { detail::load_bytes(packed, target, options); });
}

/// A temporary container would be gone before the model.
template <class Model, std::ranges::contiguous_range Bytes>
  requires(std::same_as<std::ranges::range_value_t<Bytes>, std::byte> && !std::ranges::borrowed_range<Bytes>)
Model load(Bytes&& packed, const LoadOptions& options = {}) = delete;

/// Loads a model of any known family and any size, from a folder, a GGUF file or a packed file. It gives the same bits
/// as the model's static type. It is short for `load<AnyModel>`, and throws likewise.
inline AnyModel open(const std::filesystem::path& path, const LoadOptions& options = {}) {
  return load<AnyModel>(path, options);
}

/// Loads a checkpoint into the first of `Models` that fits it. Throws as `load` does.
template <class... Models>
  requires(sizeof...(Models) > 0)
AnyModel load_any(const std::filesystem::path& path, const LoadOptions& options = {}) {
  std::optional<AnyModel> loaded;
  [&](Models... models) {
    const detail::Candidate candidates[] = {detail::candidate(models)...};
    detail::LoadTarget target{candidates};
    detail::load_checkpoint(path, target, options);
    ((target.index-- == 0 ? static_cast<void>(loaded.emplace(std::move(models))) : void()), ...);
  }(Models()...);
  return std::move(loaded).value();  // NOLINT(bugprone-unchecked-optional-access): one of them was loaded
}

/// What `load` and then a session would take, found without reading the weights. Throws as `load` does.
template <class Model = AnyModel>
Memory memory_needed(const std::filesystem::path& path, const LoadOptions& options = {},
                     const SessionOptions& session = {}) {
  std::size_t weights = 0;
  const auto model = detail::load_as<Model>(
      [&](detail::LoadTarget& target) { weights = detail::load_checkpoint(path, target, options, true); });
  Memory memory = detail::session_memory(detail::ref_to(model), session);
  memory.weights = weights;
  return memory;
}

/// The C++ type of a checkpoint, such as "gatefold::Llama<gatefold::DecoderShape{…}>". `path` is what `load` takes, or
/// a config.json. Where the weights are absent, the config alone says whether the head is tied.
inline std::string model_type(const std::filesystem::path& path, const std::vector<Family>& families = {}) {
  return detail::checkpoint_type(path, families);
}

}  // namespace gatefold
