// Saves a model as a Hugging Face folder of a known family.
#pragma once

#include <filesystem>

#include "../checkpoint/options.hpp"
#include "../core/inline.hpp"
#include "../module/any_model.hpp"
#include "families.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../checkpoint/hf/save_folder.hpp"
#endif

namespace gatefold {
namespace detail {

void save_model(const ModelRef& model, const ModelInfo& info, const std::filesystem::path& folder,
                const SaveOptions& options);

#ifndef GATEFOLD_COMPILED_IO
GATEFOLD_INLINE void save_model(const ModelRef& model, const ModelInfo& info, const std::filesystem::path& folder,
                                const SaveOptions& options) {
  save_folder(model, known_families(options.families), info, folder, options);
}
#endif

}  // namespace detail

/// Writes `config.json`, `generation_config.json` and `model.safetensors` into a folder, which `load` and transformers
/// open. Values are kept exactly: a quantised format becomes f32. If any cannot be written, the folder's files
/// stay as they were. Otherwise the shards of an earlier model there are removed. A chat template goes into
/// `chat_template.jinja`.
///
/// Throws `UnsupportedError` if no family can express the model's parts or settings, `FileError` (also for
/// `ModelInfo::outside_links`, and for a link in the folder to another checkpoint's file) or `Cancelled`.
template <class Model>
void save(const Model& model, const std::filesystem::path& folder, const SaveOptions& options = {}) {
  static_assert(requires { model.info; }, "gatefold: save takes a whole model; save_weights takes any layer");
  detail::save_model(detail::ref_to(model), model.info, folder, options);
}

}  // namespace gatefold
