// Finds the largest values of a row.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "../core/finite.hpp"

namespace gatefold::detail {

/// Writes the indices of the largest `scores`, largest first, among those that `allowed(index)` accepts. Of equal
/// scores the lower index wins, and a NaN loses to every number. At least `best.size()` must be allowed.
template <class Allowed>
void select_top(std::span<const float> scores, std::span<std::uint32_t> best, const Allowed& allowed) {
  if (best.empty()) return;
  const auto beats = [&](std::size_t index, std::size_t other) {
    return !is_nan(scores[index]) && (is_nan(scores[other]) || scores[index] > scores[other]);
  };
  std::size_t found = 0;
  for (std::size_t index = 0; index < scores.size(); ++index) {
    if (!allowed(index) || (found == best.size() && !beats(index, best.back()))) continue;
    std::size_t place = found < best.size() ? found++ : found - 1;
    for (; place > 0 && beats(index, best[place - 1]); --place) best[place] = best[place - 1];
    best[place] = static_cast<std::uint32_t>(index);
  }
}

}  // namespace gatefold::detail
