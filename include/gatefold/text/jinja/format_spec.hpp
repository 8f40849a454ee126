// Formats one value by a Python format specification, such as `>8` or `.2f`.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "../../io/file.hpp"
#include "print.hpp"
#include "value.hpp"

namespace gatefold::detail::jinja {

/// A field that is not given is 0.
struct FormatSpec {
  char32_t fill = 0;
  char32_t align = 0;  ///< `<`, `>`, `^`, or `=` to fill between the sign and the digits
  char32_t sign = 0;   ///< `+` or a blank, to stand before a number that is not negative
  bool zeros = false;
  std::size_t width = 0;
  char32_t separator = 0;  ///< of thousands
  std::optional<std::size_t> precision{};
  char32_t type = 0;
};

/// Removes the first character and gives its code if it is one of `choices`, and otherwise gives 0.
inline char32_t take_one_of(TextView& text, TextView choices) {
  if (text.empty() || choices.find(text[0]) == Text::npos) return 0;
  const char32_t code = code_of(text[0]);
  text.remove_prefix(1);
  return code;
}

/// Removes the digits at the start, and gives their number.
inline std::size_t take_count(TextView& text) {
  std::size_t count = 0;
  while (const char32_t digit = take_one_of(text, U"0123456789")) {
    count = 10 * count + (digit - U'0');
    check_limit(count, max_characters, "characters in a string");
  }
  return count;
}

[[gnu::cold]] inline FormatSpec parse_format_spec(TextView whole) {
  TextView text = whole;
  FormatSpec spec;
  if (text.size() > 1 && TextView(U"<>^=").find(text[1]) != Text::npos) {
    spec.fill = text[0];
    text.remove_prefix(1);
  }
  spec.align = take_one_of(text, U"<>^=");
  spec.sign = take_one_of(text, U"+- ");
  spec.zeros = take_one_of(text, U"0") != 0;
  spec.width = take_count(text);
  spec.separator = take_one_of(text, U",_");
  if (take_one_of(text, U".") != 0) spec.precision = take_count(text);
  spec.type = take_one_of(text, U"sdboxXeEfFgG%");
  if (!text.empty()) fail<UnsupportedError>("the format ", excerpt(to_utf8(whole)), " is not implemented");
  return spec;
}

[[gnu::cold]] inline std::string integer_digits(std::int64_t number, const FormatSpec& spec) {
  if (spec.precision) fail<UnsupportedError>("a precision for an integer is not implemented");
  int base = spec.type == 'x' || spec.type == 'X' ? 16 : 10;
  if (spec.type == 'b' || spec.type == 'o') base = spec.type == 'b' ? 2 : 8;
  if (base != 10 && spec.separator != 0) fail<UnsupportedError>("grouping digits in this base is not implemented");
  const auto bits = static_cast<std::uint64_t>(number);
  char digits[64];
  return {digits, std::to_chars(digits, digits + sizeof digits, number < 0 ? 0 - bits : bits, base).ptr};
}

[[gnu::cold]] inline std::string real_digits(double number, const FormatSpec& spec) {
  constexpr std::size_t max_precision = 100;
  if (spec.type == 0 && spec.precision) fail<UnsupportedError>("a precision without e, f or g is not implemented");
  if (spec.type == 0) return real_text(std::abs(number));
  check_limit(spec.precision.value_or(0), max_precision, "digits after the point");
  auto format = spec.type == 'e' || spec.type == 'E' ? std::chars_format::scientific : std::chars_format::fixed;
  if (spec.type == 'g' || spec.type == 'G') format = std::chars_format::general;
  const double size = std::abs(spec.type == '%' ? 100 * number : number);
  char digits[320 + max_precision];  // the largest double has 309 before the point
  char* end =
      std::to_chars(digits, digits + sizeof digits, size, format, static_cast<int>(spec.precision.value_or(6))).ptr;
  return std::string(digits, end).append(spec.type == '%' ? "%" : "");
}

/// Without the sign.
[[gnu::cold]] inline Text number_text(const Value& number, const FormatSpec& spec) {
  const bool as_real = !number.is_whole() || TextView(U"eEfFgG%").find(spec.type) != Text::npos;
  if (spec.type == 's') refuse_value(number, "a string for the format s");
  if (as_real && TextView(U"dboxX").find(spec.type) != Text::npos) refuse_value(number, "an integer for its format");
  if (!number.text().empty()) fail<UnsupportedError>("formatting a number beyond 64 bits is not implemented");
  std::string digits = as_real ? real_digits(number.number(), spec) : integer_digits(number.integer(), spec);
  if (spec.separator != 0) {
    if (spec.zeros || spec.align == '=') fail<UnsupportedError>("grouping the digits of padding is not implemented");
    for (std::size_t at = std::min(digits.find_first_of(".e%"), digits.size()); at > 3; at -= 3)
      digits.insert(at - 3, 1, static_cast<char>(spec.separator));
  }
  const bool capitals = spec.type >= 'A' && spec.type <= 'Z';
  return with_case(from_utf8(digits), [&](std::size_t) { return capitals; });
}

/// `value` is a string or a number.
[[gnu::cold]] inline Text formatted(const Value& value, const FormatSpec& spec) {
  Text sign;
  Text body;
  char32_t align = spec.align;
  if (value.is_number()) {
    if (spec.sign == '+' || spec.sign == ' ') sign = spec.sign;
    if (std::signbit(value.number())) sign = U"-";
    body = number_text(value, spec);
    if (align == 0) align = spec.zeros ? U'=' : U'>';
  } else {
    body = TextView(string_of(value)).substr(0, spec.precision.value_or(Text::npos));
    if ((spec.type != 0 && spec.type != 's') || spec.sign != 0 || spec.separator != 0 || align == '=')
      refuse_value(value, "a number for its format");
  }
  const std::size_t missing = spec.width - std::min(spec.width, sign.size() + body.size());
  std::size_t before = align == '^' ? missing / 2 : 0;
  if (align == '>' || align == '=') before = missing;
  const char32_t usual_fill = spec.zeros ? U'0' : U' ';
  const char32_t fill = spec.fill != 0 ? spec.fill : usual_fill;
  const Text padding(before, fill);
  return (align == '=' ? sign + padding : padding + sign) + body + Text(missing - before, fill);
}

}  // namespace gatefold::detail::jinja
