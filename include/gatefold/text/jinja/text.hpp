// Python-like strings in which each character records whether it came from the caller's data or from the template.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "../tokenizer/unicode.hpp"
#include "limits.hpp"

namespace gatefold::detail::jinja {

/// The bit that marks such a character. It survives every operation, and no comparison sees it.
inline constexpr char32_t typed_bit = 0x8000'0000;

constexpr char32_t code_of(char32_t character) { return character & ~typed_bit; }

struct TextTraits : std::char_traits<char32_t> {
  static constexpr bool eq(char32_t a, char32_t b) { return code_of(a) == code_of(b); }
  static constexpr bool lt(char32_t a, char32_t b) { return code_of(a) < code_of(b); }

  static constexpr int compare(const char32_t* a, const char32_t* b, std::size_t size) {
    for (std::size_t i = 0; i < size; ++i) {
      if (!eq(a[i], b[i])) return lt(a[i], b[i]) ? -1 : 1;
    }
    return 0;
  }

  static constexpr const char32_t* find(const char32_t* text, std::size_t size, char32_t wanted) {
    for (std::size_t i = 0; i < size; ++i) {
      if (eq(text[i], wanted)) return text + i;
    }
    return nullptr;
  }
};

using Text = std::basic_string<char32_t, TextTraits>;
using TextView = std::basic_string_view<char32_t, TextTraits>;

/// Every string that can grow by more than a fixed factor does so here.
[[gnu::noinline]] inline void append(Text& text, TextView more) {
  check_limit(text.size() + more.size(), max_characters, "characters in a string");
  text += more;
}

/// Throws `InputError` unless `bytes` are UTF-8.
[[gnu::noinline]] inline Text from_utf8(std::string_view bytes, char32_t mark = 0) {
  require_utf8(bytes);
  Text text;
  while (!bytes.empty()) {
    const Utf8Char next = first_char(bytes);
    text += next.code | mark;
    bytes.remove_prefix(next.size);
  }
  return text;
}

[[gnu::noinline]] inline std::string to_utf8(TextView text) {
  std::string bytes;
  for (const char32_t character : text) append_char(bytes, code_of(character));
  return bytes;
}

/// Python's `isspace`.
inline bool is_space(char32_t character) {
  const char32_t code = code_of(character);
  return (code >= 0x1C && code <= 0x1F) || is_blank_char(code);
}

/// What ends a line for Python's `splitlines`.
inline constexpr TextView line_ends = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";

enum class Sides : std::uint8_t { left, right, both };

/// Without `characters`, it strips blanks.
[[gnu::noinline]] inline TextView strip(TextView text, Sides sides, const Text* characters = nullptr) {
  const auto goes = [&](char32_t c) { return characters != nullptr ? characters->find(c) != Text::npos : is_space(c); };
  while (sides != Sides::right && !text.empty() && goes(text.front())) text.remove_prefix(1);
  while (sides != Sides::left && !text.empty() && goes(text.back())) text.remove_suffix(1);
  return text;
}

/// In capitals where `is_upper(index)` holds, and otherwise in small letters.
template <class Choice>
Text with_case(TextView text, const Choice& is_upper) {
  Text result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto code = static_cast<utf8proc_int32_t>(code_of(text[i]));
    const char32_t mark = text[i] & typed_bit;
    if (code == 0xDF && is_upper(i)) {
      result.append(2, U'S' | mark);
    } else {
      result += static_cast<char32_t>(is_upper(i) ? utf8proc_toupper(code) : utf8proc_tolower(code)) | mark;
    }
  }
  return result;
}

inline Text lowered(TextView text) {
  return with_case(text, [](std::size_t) { return false; });
}

/// A backslash, a letter and `code` in so many hexadecimal digits.
[[gnu::noinline]] inline Text hex_escape(char32_t letter, char32_t code, unsigned digits, char32_t mark) {
  Text text{U'\\' | mark, letter | mark};
  while (digits-- > 0) text += U"0123456789abcdef"[(code >> (4 * digits)) & 15U] | mark;
  return text;
}

}  // namespace gatefold::detail::jinja
