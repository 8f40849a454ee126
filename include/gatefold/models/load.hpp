// Loads a Hugging Face checkpoint into a type, and says which type and how much memory that takes.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "../layers/decoder.hpp"
#include "../layers/session_plan.hpp"
#include "options.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "checkpoint.hpp"
#endif

namespace gatefold {
namespace detail {

/// An empty model that a checkpoint may fit.
struct Candidate {
  Inventory inventory;
  ModelInfo* info;
};

template <class Model>
Candidate candidate(Model& model) {
  static_assert(requires { model.info = ModelInfo(); }, "gatefold: load takes a Decoder; load_weights takes any layer");
  return {inventory_of(model), &model.info};
}

/// Loads the first candidate that fits, and returns its index.
template <class = void>
std::size_t load_checkpoint(const std::filesystem::path& path, std::span<const Candidate> candidates,
                            const LoadOptions& options);

/// Gives the model the checkpoint's settings, and returns the bytes that its weights would take.
template <class = void>
std::size_t measure_checkpoint(const std::filesystem::path& path, const Inventory& inventory,
                               const LoadOptions& options);

template <class = void>
std::string checkpoint_type(const std::filesystem::path& path);

#ifndef GATEFOLD_COMPILED_IO
template <class>
std::size_t load_checkpoint(const std::filesystem::path& path, std::span<const Candidate> candidates,
                            const LoadOptions& options) {
  const Checkpoint checkpoint(path);
  std::string differences;
  for (std::size_t index = 0; index < candidates.size(); ++index) {
    const auto& [inventory, info] = candidates[index];
    if (const auto difference = checkpoint.blueprint().difference(inventory)) {
      differences += concat(index == 0 ? "" : "; with the next type, ", *difference);
      continue;
    }
    *info = checkpoint.info();
    checkpoint.prepare(inventory, options).run(options);
    return index;
  }
  checkpoint.refuse_type(differences);
}

template <class>
std::size_t measure_checkpoint(const std::filesystem::path& path, const Inventory& inventory,
                               const LoadOptions& options) {
  const Checkpoint checkpoint(path);
  if (const auto difference = checkpoint.blueprint().difference(inventory)) checkpoint.refuse_type(*difference);
  return checkpoint.prepare(inventory, options).bytes();
}

template <class>
std::string checkpoint_type(const std::filesystem::path& path) {
  std::error_code ignored;
  const bool is_folder = is_directory(path, ignored);
  const std::filesystem::path folder = is_folder ? path : absolute(path, ignored).parent_path();
  const bool has_weights =
      is_present(folder / "model.safetensors") || is_present(folder / "model.safetensors.index.json");
  if (has_weights && (is_folder || path.filename() == "config.json")) return Checkpoint(folder).blueprint().type();
  return Blueprint(read_config(is_folder ? path / "config.json" : path)).type();
}
#endif

}  // namespace detail

/// Loads the folder that holds `config.json` and the safetensors files. A part of the user's own gets the tensors and
/// settings of ours that it has names for.
///
/// Throws `FileError`; `UnsupportedError` for a family or setting that is not implemented; `MismatchError`, with the
/// first difference and the right type, if the checkpoint does not fit `Model`; or `Cancelled`.
template <class Model>
Model load(const std::filesystem::path& folder, const LoadOptions& options = {}) {
  Model model;
  const detail::Candidate only = detail::candidate(model);
  detail::load_checkpoint(folder, {&only, 1}, options);
  return model;
}

/// What `load` and then a session would take, found without reading the weights. Throws as `load` does.
template <class Model>
Memory memory_needed(const std::filesystem::path& folder, const LoadOptions& options = {},
                     const SessionOptions& session = {}) {
  Model model;
  const std::size_t weights = detail::measure_checkpoint(folder, detail::inventory_of(model), options);
  Memory memory = detail::session_memory(detail::program_of(model), session);
  memory.weights = weights;
  return memory;
}

/// The C++ type of a checkpoint, such as "gatefold::Llama<gatefold::DecoderShape{…}>". `path` is its folder or its
/// config.json. Where the weights are absent, the config alone says whether the head is tied.
inline std::string model_type(const std::filesystem::path& path) { return detail::checkpoint_type(path); }

}  // namespace gatefold
