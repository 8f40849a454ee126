// Loads a PEFT folder's LoRA for a model, which stays as it is.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "../core/inline.hpp"
#include "../module/any_model.hpp"
#include "../module/lora.hpp"
#include "families.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../checkpoint/expected_model.hpp"
#include "../checkpoint/merge_lora.hpp"
#include "../core/digest.hpp"
#endif

namespace gatefold {
namespace detail {

Lora read_lora(const Inventory& model, const ModelInfo& info, const std::filesystem::path& folder,
               std::span<const Family> own);

#ifndef GATEFOLD_COMPILED_IO
inline Buffer in_panels(std::span<const float> values, std::size_t columns) {
  const std::size_t rows = values.size() / columns;
  Buffer panels(matrix_bytes(Format::f32, rows, columns));
  for (std::size_t row = 0; row < rows; row += panel_rows) {
    pack_floats<float>(&values[row * columns], std::min(panel_rows, rows - row), columns,
                       panels.data() + matrix_bytes(Format::f32, row, columns));
  }
  return panels;
}

[[gnu::cold]] GATEFOLD_INLINE Lora read_lora(const Inventory& model, const ModelInfo& info,
                                             const std::filesystem::path& folder, std::span<const Family> own) {
  const std::vector<Family> families = known_families(own);
  std::optional<ExpectedModel> expected;
  if (!info.config.empty()) {
    const Config config(parse_json_object(info.config, "the model's config"), "the model's config");
    expected = expected_for(model.structure, config, family_of(config, families));
  }
  const PeftFolder files(folder, model, expected ? &*expected : nullptr);
  const auto lora = std::make_shared<LoraWeights>();
  Digest digest;
  files.for_each_matrix([&](const LoraFactors& factors) {
    const Parameter& target = *factors.parameter;
    if (target.offloaded())
      fail<UnsupportedError>(shown(folder), ": adapts ", target.name,
                             ", but streamed or spread experts cannot have adapters");
    if (!target.present()) fail<InputError>("the parameter ", target.name, " is not set");
    digest.add(target.name);
    digest.add(std::as_bytes(std::span(factors.down)));
    digest.add(std::as_bytes(std::span(factors.up)));
    lora->terms[target.matrix->memory.get()] = {target.matrix->memory, target.name, factors.rank,
                                                in_panels(factors.down, target.columns()),
                                                in_panels(factors.up, factors.rank)};
  });
  files.check_other_tensors([](const Parameter& parameter, std::size_t row, float* out) {
    parameter.read(row, 1, out);
    return rounding_of(parameter.format());
  });
  lora->digest = digest.text();
  return {lora};
}
#endif

}  // namespace detail

/// Loads the LoRA in a folder that PEFT has saved, for this model and its copies, in any weight format. `families` is
/// as in `LoadOptions`. For a layer that came from no checkpoint, the adapter's modules have the names of its parts.
///
/// Throws `FileError`, `MismatchError` if the adapter was made for a model of other sizes, or `UnsupportedError` with
/// the name of a variant that is not implemented, such as DoRA.
template <class Model>
Lora load_lora(const Model& model, const std::filesystem::path& folder, const std::vector<Family>& families = {}) {
  ModelInfo info;
  if constexpr (detail::HasInfo<Model>) info = model.info;
  return detail::read_lora(detail::inventory_to_read(model), info, folder, families);
}

}  // namespace gatefold
