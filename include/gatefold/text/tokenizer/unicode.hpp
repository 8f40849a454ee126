// Reading UTF-8, and the classes of characters that tokenizers ask about.
#pragma once

#include <utf8proc.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "../../core/error.hpp"
#include "../../core/utf16.hpp"

namespace gatefold::detail {

/// What stands at the start of some bytes.
struct Utf8Char {
  enum class Status { whole, cut_short, invalid };
  Status status = Status::invalid;
  std::size_t size = 1;  ///< If not whole: the bytes that could begin a character, and at least one.
  char32_t code = 0;
};

/// Reads the first character of `bytes`, which must not be empty. Unlike utf8proc, it tells a character that more
/// bytes could complete from one that is already wrong, which a stream needs to know.
inline Utf8Char first_char(std::string_view bytes) {
  const auto lead = static_cast<std::uint8_t>(bytes[0]);
  if (lead < 0x80) return {Utf8Char::Status::whole, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {};
  const std::size_t size = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);

  // The range of the second byte rules out overlong forms, surrogates and codes past U+10FFFF.
  unsigned low = 0x80;
  unsigned high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xF4) high = 0x8F;

  char32_t code = lead & (0x7FU >> size);
  for (std::size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {Utf8Char::Status::cut_short, i};
    const auto byte = static_cast<std::uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {Utf8Char::Status::invalid, i};
    code = (code << 6U) | (byte & 0x3FU);
    low = 0x80;
    high = 0xBF;
  }
  return {Utf8Char::Status::whole, size, code};
}

/// Reads the last character of valid text, which must not be empty.
inline Utf8Char last_char(std::string_view text) {
  std::size_t at = text.size() - 1;
  while (at > 0 && (static_cast<std::uint8_t>(text[at]) & 0xC0U) == 0x80) --at;
  return first_char(text.substr(at));
}

/// The number of characters in valid text.
inline std::size_t count_chars(std::string_view text) {
  std::size_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(first_char(text).size);
  return count;
}

/// The number of ASCII characters that `text` starts with.
inline std::size_t count_ascii(std::string_view text) {
  std::size_t count = 0;
  for (std::uint64_t eight = 0; count + sizeof eight <= text.size(); count += sizeof eight) {
    std::memcpy(&eight, text.data() + count, sizeof eight);
    if ((eight & 0x8080808080808080U) != 0) break;
  }
  while (count < text.size() && static_cast<std::uint8_t>(text[count]) < 0x80) ++count;
  return count;
}

/// Throws `InputError` unless `text` is UTF-8.
inline void require_utf8(std::string_view text, std::string_view subject = "the text") {
  for (std::size_t at = count_ascii(text); at < text.size(); at += count_ascii(text.substr(at))) {
    const Utf8Char next = first_char(text.substr(at));
    if (next.status != Utf8Char::Status::whole)
      fail<InputError>(subject, " is not valid UTF-8 at byte ", at, looks_like_utf16(text) ? ": it is UTF-16" : "");
    at += next.size;
  }
}

inline void append_char(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = static_cast<std::size_t>(utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data()));
  for (std::size_t i = 0; i < size; ++i) text += static_cast<char>(bytes[i]);
}

/// `text` with every `from`, which must not be empty, turned into `to`.
inline std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (auto at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result += text;
  return result;
}

using CharClass = bool (*)(char32_t);

/// Whether the general category of `code` is one from `first` to `last`, in utf8proc's order.
inline bool has_category(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return first <= category && category <= last;
}

/// Unicode's White_Space.
inline bool is_blank_char(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

inline std::string_view without_first_blanks(std::string_view text) {
  while (!text.empty() && is_blank_char(first_char(text).code)) text.remove_prefix(first_char(text).size);
  return text;
}

inline std::string_view without_last_blanks(std::string_view text) {
  while (!text.empty() && is_blank_char(last_char(text).code)) text.remove_suffix(last_char(text).size);
  return text;
}

inline bool is_number_char(char32_t code) { return has_category(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

/// Unicode's `\w`: Alphabetic, marks, decimal digits, connectors and joiners.
inline bool is_word_char(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) { return first <= code && code <= last; };
  // Symbols by category, but Alphabetic.
  const bool enclosed_letter =
      within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) || within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189);
  return has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         has_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) || within(0x200C, 0x200D) || enclosed_letter;
}

}  // namespace gatefold::detail
