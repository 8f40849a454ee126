// Reading a Unigram piece's score with exactly the rounding of `tokenizers`.
#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>

#include "json_field.hpp"

namespace gatefold::detail {

/// `tokenizers` rounds a number's digits to a double and then divides by a power of ten, which can miss the nearest
/// double by a bit. That bit decides between spellings with the same pieces, such as "00" "0" and "0" "00".
///
/// The digits are taken to be the fewest that identify the double, as Python and `tokenizers` write them.
inline double read_score(const TokenizerField& field) {
  const double nearest = field.number();
  const double size = std::abs(nearest);
  if (!(size >= 1e-5 && size < 1e15)) return nearest;  // Within these, both the digits and the power fit.

  std::array<char, 32> text{};
  const char* const end = std::to_chars(text.data(), text.data() + text.size(), size, std::chars_format::fixed).ptr;
  std::uint64_t digits = 0;
  double power = 1;
  bool in_fraction = false;
  for (const char* at = text.data(); at != end; ++at) {
    if (*at == '.') {
      in_fraction = true;
    } else {
      digits = 10 * digits + static_cast<std::uint64_t>(*at - '0');
      if (in_fraction) power *= 10;
    }
  }
  return std::copysign(static_cast<double>(digits) / power, nearest);
}

}  // namespace gatefold::detail
