// The ways in which weights and cached keys and values are stored.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "error.hpp"

namespace gatefold {

/// How numbers are stored. Sums are always taken in f32.
enum class Format : std::uint8_t {
  f32,   ///< IEEE single precision
  f16,   ///< IEEE half precision
  bf16,  ///< the upper half of an f32
  q8,    ///< int8 with an f16 scale for each 32 weights of a row: 8.5 bits a weight
};

namespace detail {
inline constexpr std::array<std::string_view, 4> format_names{"f32", "f16", "bf16", "q8"};
}  // namespace detail

/// The enumerator's name, such as "bf16".
constexpr std::string_view name_of(Format format) { return detail::format_names.at(static_cast<std::size_t>(format)); }

/// The format of that name. Throws `InputError` if there is none.
inline Format parse_format(std::string_view name) {
  std::string known;
  for (std::size_t index = 0; index < detail::format_names.size(); ++index) {
    if (name == detail::format_names[index]) return static_cast<Format>(index);
    known += detail::concat(index == 0 ? "" : ", ", detail::format_names[index]);
  }
  detail::fail<InputError>("unknown format \"", name, "\": the formats are ", known);
}

}  // namespace gatefold
