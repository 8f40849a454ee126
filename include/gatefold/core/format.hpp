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
  q8,    ///< 8 bits, with a scale for each 256 weights of a row: 8.06 bits a weight
  q6,    ///< likewise 6.06 bits
  q4,    ///< likewise 4.06 bits. A whole model in q4 or q3 keeps its most sensitive matrices in more.
  q3,    ///< likewise 3.06 bits

  q8_32,  ///< 8 bits, with a scale for each 32 weights: 8.5 bits a weight. It is more exact than q8, and slower.
  q6_32,  ///< likewise 6.5 bits
  q4_32,  ///< likewise 4.5 bits

  q8_0,     ///< this and the rest are GGUF's types, which matrices keep from their file and cannot be converted to
  q4_0,     ///< from GGUF
  q4_1,     ///< from GGUF
  q5_0,     ///< from GGUF
  q5_1,     ///< from GGUF
  q2_k,     ///< from GGUF
  q3_k,     ///< from GGUF
  q4_k,     ///< from GGUF
  q5_k,     ///< from GGUF
  q6_k,     ///< from GGUF
  iq4_nl,   ///< from GGUF
  iq4_xs,   ///< from GGUF
  mxfp4,    ///< from GGUF, or from safetensors
  nvfp4,    ///< likewise
  iq3_s,    ///< from GGUF
  iq3_xxs,  ///< from GGUF
  iq2_s,    ///< from GGUF
  iq2_xs,   ///< from GGUF
  iq2_xxs,  ///< from GGUF
  iq1_m,    ///< from GGUF
  iq1_s,    ///< from GGUF
  tq2_0,    ///< from GGUF
  tq1_0,    ///< from GGUF
};

/// Whether a matrix follows when its model is loaded as, or converted to, another format.
enum class Precision : std::uint8_t {
  any,   ///< it does
  kept,  ///< it stays as it came. That is for routers, whose rounding changes which experts run and saves nothing.
};

namespace detail {

inline constexpr std::array<std::string_view, 33> format_names{
    "f32",   "f16",   "bf16",  "q8",      "q6",    "q4",     "q3",      "q8_32", "q6_32", "q4_32",  "q8_0",
    "q4_0",  "q4_1",  "q5_0",  "q5_1",    "q2_k",  "q3_k",   "q4_k",    "q5_k",  "q6_k",  "iq4_nl", "iq4_xs",
    "mxfp4", "nvfp4", "iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s", "tq2_0",  "tq1_0"};

/// What stored files call a format. That never changes, whatever its name for users.
constexpr std::string_view stored_name_of(Format format) {
  constexpr std::array<std::string_view, 7> ours{"q8_256", "q6_256", "q4_256", "q3_256", "q8", "q6", "q4"};
  const auto index = static_cast<std::size_t>(format);
  const bool own = format >= Format::q8 && format <= Format::q4_32;
  return own ? ours.at(index - static_cast<std::size_t>(Format::q8)) : format_names.at(index);
}

/// Whether floats can be rounded to it.
constexpr bool is_ours(Format format) { return format <= Format::q4_32; }

inline constexpr std::string_view our_formats = "f32, f16, bf16, q8, q6, q4, q3, q8_32, q6_32 and q4_32";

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
