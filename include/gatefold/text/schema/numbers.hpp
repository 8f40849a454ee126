// The ways to write a number that lies between two bounds.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "dfa.hpp"

namespace gatefold::detail::schema {

/// What a schema asks of a number. Bounds are inclusive.
struct NumberRule {
  static constexpr std::size_t max_digits = 18;  // so that an integer fits 64 bits, and every number is finite
  static constexpr std::int64_t largest = 999'999'999'999'999'999;
  static constexpr double huge = std::numeric_limits<double>::max();

  double least = -huge;
  double most = huge;
  std::int64_t least_integer = -largest;  ///< the same bounds for integers, which a double may not hold
  std::int64_t most_integer = largest;
  std::int64_t multiple_of = 0;  ///< 0 for any number

  [[nodiscard]] bool is_free() const { return least == -huge && most == huge && multiple_of == 0; }

  /// Adds a lower bound or, with a `side` of -1, an upper one. `whole` has it exactly, if it was written as an integer.
  [[gnu::cold]] void bound(double value, const std::int64_t* whole, int side, bool exclusive) {
    value *= side;
    // A text is read as the nearest double, so an exclusive bound is the next one.
    const bool inward = exclusive || (whole != nullptr && std::abs(value) > 0x1p53);
    const double next = value == 0 ? std::numeric_limits<double>::min()  // -ffast-math takes a subnormal number for 0
                                   : std::nextafter(value, huge);
    const double real = inward ? next : value;
    const double within = std::clamp(value, -2e18, 2e18);
    auto integer = static_cast<std::int64_t>(exclusive ? std::floor(within) : std::ceil(within));
    if (whole != nullptr && std::abs(value) < 2e18) integer = *whole * side;
    integer += exclusive ? 1 : 0;
    if (side > 0) {
      least = std::max(least, real);
      least_integer = std::max(least_integer, integer);
    } else {
      most = std::min(most, -real);
      most_integer = std::min(most_integer, -integer);
    }
  }
};

/// Numbers without an exponent that are at least `bound`, or at most. It is a decimal with no sign, as they are.
[[gnu::cold]] inline std::string magnitudes_beyond(std::string_view bound, bool above) {
  const std::size_t whole = std::min(bound.find('.'), bound.size());
  // The other digits differ from the bound's at some place, or the number is a start of the bound, or the reverse.
  std::string rest = above ? R"((\.?\d+)?)" : R"((\.?0+)?)";
  if (whole < bound.size()) rest = above ? R"(\d*)" : "0*";
  for (std::size_t at = bound.size(); at-- > 0;) {
    const std::string_view digit = bound.substr(at, 1);
    std::string ways = concat(at == whole ? R"(\.)" : digit, rest);
    if (at != whole && digit != (above ? "9" : "0"))
      ways +=
          above ? concat("|[", digit[0] - '0' + 1, R"(-9][\d.]*)") : concat("|[0-", digit[0] - '0' - 1, R"(][\d.]*)");
    rest = concat("(", ways, !above && at >= whole ? ")?" : ")");
  }
  const std::string same_length = concat(R"((?=\d{)", whole, R"(}(\.|$)))", rest);
  return above ? concat(same_length, R"(|\d{)", whole + 1, R"(}[\d.]*)")
               : concat(same_length, R"(|\d{0,)", whole - 1, R"(}(\.\d+)?)");
}

/// The same with signs.
[[gnu::cold]] inline Dfa numbers_beyond(std::string_view bound, bool above) {
  const bool negative = bound.starts_with('-');
  const std::string magnitudes = magnitudes_beyond(bound.substr(negative ? 1 : 0), above != negative);
  std::string pattern = concat(negative ? "-(" : "(", magnitudes, ")");
  if (above == negative) pattern += above ? R"(|[\d.]+)" : R"(|-[\d.]+)";
  return Dfa::of_pattern(std::u32string(pattern.begin(), pattern.end()), true);
}

/// A bound with no more digits than a number may have, and one more if that has moved it.
[[gnu::cold]] inline std::string decimal_of(double bound) {
  char digits[400];
  const double within = bound == 0 ? 0 : std::clamp(bound, -1e18, 1e18);
  std::string text(digits, std::to_chars(digits, digits + sizeof digits, within, std::chars_format::fixed).ptr);
  const std::size_t end = std::min(text.find('.'), text.size()) + 1 + NumberRule::max_digits;
  return text.size() > end ? text.substr(0, end) + "1" : text;
}

[[gnu::cold]] inline Dfa multiples_of(std::int64_t divisor) {
  return Dfa::explore(0, [&](std::uint64_t remainder) {
    Dfa::State state{{{'-', '-', remainder}}, remainder == 0};
    for (char32_t digit = '0'; digit <= '9'; ++digit)
      state.steps.push_back({digit, digit, (10 * remainder + digit - '0') % static_cast<std::uint64_t>(divisor)});
    return state;
  });
}

[[gnu::cold]] inline Dfa numbers_of(const NumberRule& rule, bool integers) {
  const std::u32string whole = UR"(-?(0|[1-9]\d{0,17}))";
  integers |= rule.multiple_of != 0;
  if (rule.is_free()) return Dfa::of_pattern(integers ? whole : whole + UR"((\.\d{1,18})?([eE][+-]?\d\d?)?)", true);
  if (!integers) {
    return Dfa::of_pattern(whole + UR"((\.\d{1,18})?)", true) & numbers_beyond(decimal_of(rule.least), true) &
           numbers_beyond(decimal_of(rule.most), false);
  }
  const Dfa within = Dfa::of_pattern(whole, true) & numbers_beyond(concat(rule.least_integer), true) &
                     numbers_beyond(concat(rule.most_integer), false);
  return rule.multiple_of > 1 ? within & multiples_of(rule.multiple_of) : within;
}

}  // namespace gatefold::detail::schema
