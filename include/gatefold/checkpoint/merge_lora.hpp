// Adds a LoRA to the weights that are being loaded, before they are rounded.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "../module/fill.hpp"
#include "hf/peft_folder.hpp"

namespace gatefold::detail {

/// By what share of its length a row may change when it is stored so, or as bf16.
inline double rounding_of(Format format) {
  constexpr std::size_t columns = 256;
  const auto bits = static_cast<int>(8 * panel_bytes(format, columns) / (panel_rows * columns));
  return std::clamp(std::ldexp(12.0, -bits), 0.01, 0.5);
}

[[gnu::cold]] inline void merge_lora(const PeftFolder& folder, std::span<Fill> fills) {
  const auto fill_of = [&](const Parameter& parameter) -> Fill& {
    // Fills are in the order of the inventory, and only optional parameters have none.
    return *std::ranges::lower_bound(fills, &parameter, {}, &Fill::target);
  };
  folder.check_other_tensors([&](const Parameter& parameter, std::size_t row, float* out) {
    const Fill& fill = fill_of(parameter);
    if (fill.at_once) fail<UnsupportedError>("the adapter replaces ", parameter.name);
    fill.source(row, 1, out);
    return rounding_of(fill.panel_source ? fill.format : Format::f32);  // the source has not been rounded yet
  });
  folder.for_each_matrix([&](LoraFactors given) {
    if (given.of_tied_head)
      fail<UnsupportedError>(
          "a LoRA of lm_head cannot be merged, as the embedding has the same matrix; run it unmerged");
    Fill& fill = fill_of(*given.parameter);
    if (std::exchange(fill.panel_source, nullptr) && !is_ours(fill.format)) fill.format = Format::q8_32;
    if (fill.target->keeps_format()) fill.format = Format::f32;  // a router would round the sums to its file's format
    fill.source = [own = std::move(fill.source), lora = std::make_shared<const LoraFactors>(std::move(given))](
                      std::size_t first, std::size_t count, float* out) {
      own(first, count, out);
      const std::size_t columns = lora->parameter->columns();
      for (std::size_t at = 0; at < count * lora->rank; ++at) {
        const float factor = lora->up[first * lora->rank + at];
        const float* down = &lora->down[at % lora->rank * columns];
        float* row = out + at / lora->rank * columns;
        for (std::size_t column = 0; column < columns; ++column) row[column] += factor * down[column];
      }
    };
  });
}

}  // namespace gatefold::detail
