// Extents that are known at compile time or at run time, and how they compare.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../core/error.hpp"

namespace gatefold {

/// Stands for an extent that is known only at run time.
inline constexpr std::size_t dynamic = std::dynamic_extent;

/// Consecutive rows.
struct RowRange {
  std::size_t first;  ///< the index of the first
  std::size_t count;  ///< how many
};

namespace detail {

/// Stops the compilation, with both values in the message, if two extents are static and differ.
template <std::size_t Expected, std::size_t Found>
consteval std::size_t common_extent() {
  if constexpr (Expected != dynamic && Found != dynamic) {
    static_assert(Expected == Found, "gatefold: two extents that must be equal differ");
  }
  return Expected != dynamic ? Expected : Found;
}

/// Stops the compilation, with both values in the message, unless `Total` things can be shared out among `Heads`.
template <std::size_t Heads, std::size_t Total>
consteval void check_divides() {
  // A compiler prints the two sides of the comparison that fails, so those are the sizes, not the remainder.
  static_assert((Total % Heads == 0 ? Total : Heads) == Total,
                "gatefold: the heads must divide the channels or query heads");
}

/// A shape as "(6, 4096)", with "?" for a dynamic extent.
[[gnu::cold, gnu::noinline]] inline std::string shape_text(std::span<const std::size_t> shape) {
  std::string text = "(";
  for (const std::size_t extent : shape) {
    text.append(text.size() > 1 ? ", " : "")
        .append(extent == dynamic ? MessagePart("?").text() : MessagePart(extent).text());
  }
  return text.append(")");
}

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_shape(std::string_view what,
                                                                std::span<const std::size_t> expected,
                                                                std::span<const std::size_t> found) {
  fail<MismatchError>(what, ": expected the shape ", shape_text(expected), ", found ", shape_text(found));
}

/// Throws `MismatchError` unless `found` has the rank of `expected` and all its static extents.
template <class Expected, class Found>
void check_shape(std::string_view what, const Expected& expected, const Found& found) {
  bool fits = expected.size() == found.size();
  for (std::size_t axis = 0; fits && axis < expected.size(); ++axis) {
    fits = expected[axis] == dynamic || expected[axis] == static_cast<std::size_t>(found[axis]);
  }
  if (fits) return;
  if constexpr (std::is_convertible_v<const Found&, std::span<const std::size_t>>) {
    refuse_shape(what, expected, found);
  } else {
    refuse_shape(what, expected, std::vector<std::size_t>(found.begin(), found.end()));
  }
}

}  // namespace detail
}  // namespace gatefold
