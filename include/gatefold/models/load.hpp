// Loads a Hugging Face checkpoint into a type, and says which type and how much memory that takes.
#pragma once

#include <filesystem>
#include <string>

#include "../layers/session_plan.hpp"
#include "checkpoint.hpp"

namespace gatefold {
namespace detail {

template <class Model>
void load_into(Model& model, const Checkpoint& checkpoint, const LoadOptions& options) {
  static_assert(requires { model.info = ModelInfo(); }, "gatefold: load takes a Decoder; load_weights takes any layer");
  model.info = checkpoint.info();
  checkpoint.prepare(inventory_of(model), options).run(options);
}

}  // namespace detail

/// Loads the folder that holds `config.json` and the safetensors files. A part of the user's own gets the tensors and
/// settings of ours that it has names for.
///
/// Throws `FileError`; `UnsupportedError` for a family or setting that is not implemented; `MismatchError`, with the
/// first difference and the right type, if the checkpoint does not fit `Model`; or `Cancelled`.
template <class Model>
Model load(const std::filesystem::path& folder, const LoadOptions& options = {}) {
  const detail::Checkpoint checkpoint(folder);
  Model model;
  detail::load_into(model, checkpoint, options);
  return model;
}

/// What `load` and then a session would take, found without reading the weights. Throws as `load` does.
template <class Model>
Memory memory_needed(const std::filesystem::path& folder, const LoadOptions& options = {},
                     const SessionOptions& session = {}) {
  const detail::Checkpoint checkpoint(folder);
  Model model;
  const std::size_t weights = checkpoint.prepare(detail::inventory_of(model), options).bytes();
  Memory memory = detail::plan_session(detail::program_of(model), session).memory();
  memory.weights = weights;
  return memory;
}

/// The C++ type of a checkpoint, such as "gatefold::Llama<gatefold::DecoderShape{…}>". `path` is its folder or its
/// config.json. Where the weights are absent, the config alone says whether the head is tied.
inline std::string model_type(const std::filesystem::path& path) {
  std::error_code ignored;
  const bool is_folder = is_directory(path, ignored);
  const std::filesystem::path folder = is_folder ? path : absolute(path, ignored).parent_path();
  const bool has_weights =
      detail::is_present(folder / "model.safetensors") || detail::is_present(folder / "model.safetensors.index.json");
  if (has_weights && (is_folder || path.filename() == "config.json"))
    return detail::Checkpoint(folder).blueprint().type();
  return detail::Blueprint(detail::read_config(is_folder ? path / "config.json" : path)).type();
}

}  // namespace gatefold
