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
  q8,    ///< 8 bits with an f16 scale for each 32 weights of a row: 8.5 bits a weight
  q6,    ///< likewise 6.5 bits
  q4,    ///< likewise 4.5 bits. A whole model in q4 keeps its most sensitive matrices in q6.

  q8_0,    ///< this and the rest are GGUF's types, which matrices keep from their file and cannot be converted to
  q4_0,    ///< from GGUF
  q4_1,    ///< from GGUF
  q5_0,    ///< from GGUF
  q5_1,    ///< from GGUF
  q2_k,    ///< from GGUF
  q3_k,    ///< from GGUF
  q4_k,    ///< from GGUF
  q5_k,    ///< from GGUF
  q6_k,    ///< from GGUF
  iq4_nl,  ///< from GGUF
  iq4_xs,  ///< from GGUF
  mxfp4,   ///< from GGUF
};

/// Whether a matrix follows when its model is loaded as, or converted to, another format.
enum class Precision : std::uint8_t {
  any,   ///< it does
  kept,  ///< it stays as it came. That is for routers, whose rounding changes which experts run and saves nothing.
};

namespace detail {

inline constexpr std::array<std::string_view, 19> format_names{
    "f32",  "f16",  "bf16", "q8",   "q6",   "q4",   "q8_0",   "q4_0",   "q4_1", "q5_0",
    "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs", "mxfp4"};

/// Whether floats can be rounded to it.
constexpr bool is_ours(Format format) { return format <= Format::q4; }

inline constexpr std::string_view our_formats = "f32, f16, bf16, q8, q6 and q4";

}  // namespace detail

/// The enumerator's name, such as "bf16".
constexpr std::string_view name_of(Format format) { return detail::format_names.at(static_cast<std::size_t>(format)); }

/// The format of that name. Throws `InputError` if there is none.
inline Format parse_format(std::string_view name) {
  for (std::size_t index = 0; index < detail::format_names.size(); ++index) {
    if (name == detail::format_names[index]) return static_cast<Format>(index);
  }
  fail<InputError>("unknown format \"", name, "\": the formats are ", detail::our_formats, ", and GGUF's types");
}

}  // namespace gatefold
