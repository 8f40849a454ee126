// Unicode's normalisation form C, as `tokenizers` computes it.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "unicode.hpp"

namespace gatefold::detail {

/// Whether NFC must leave `code` alone and combine nothing across it.
///
/// `tokenizers` normalises by the tables of Unicode 9. These ranges hold the marks and compositions that versions 10
/// to 17 added, and U+11A7, which some releases of utf8proc take for the end of a Hangul syllable.
inline bool is_nfc_barrier(char32_t code) {
  struct Range {
    char32_t first;
    char32_t last;
  };
  static constexpr Range ranges[] = {{0x07FD, 0x07FD},   {0x0897, 0x089F},   {0x08CA, 0x08D3},   {0x09FE, 0x09FE},
                                     {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},   {0x0EBA, 0x0EBA},   {0x11A7, 0x11A7},
                                     {0x1715, 0x1715},   {0x1ABF, 0x1AEB},   {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},
                                     {0x105C0, 0x105FF}, {0x10D24, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B},
                                     {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11839, 0x11A99}, {0x11D42, 0x1613F},
                                     {0x16D40, 0x16FF1}, {0x1E08F, 0x1E6F5}};
  if (code < ranges[0].first) return false;
  for (const Range& range : ranges) {
    if (code <= range.last) return code >= range.first;
  }
  return false;
}

/// Sorts each run of marks by combining class, and keeps equal ones in order.
///
/// utf8proc does this in quadratic time, and libstdc++ 12's `std::stable_sort` makes Clang warn.
inline void order_marks(std::vector<utf8proc_int32_t>& codes) {
  if (codes.size() < 2) return;
  std::vector<std::tuple<int, std::size_t, utf8proc_int32_t>> run;  // Class, position and code.
  for (std::size_t at = 0; at <= codes.size(); ++at) {
    const int rank = at < codes.size() ? utf8proc_get_property(codes[at])->combining_class : 0;
    if (rank != 0) {
      run.emplace_back(rank, at, codes[at]);
      continue;
    }
    std::ranges::sort(run);
    for (std::size_t i = 0; i < run.size(); ++i) codes[at - run.size() + i] = std::get<2>(run[i]);
    run.clear();
  }
}

/// Orders and composes decomposed `codes`, moves them to the end of `text`, and leaves `codes` empty.
inline void compose_onto(std::string& text, std::vector<utf8proc_int32_t>& codes) {
  order_marks(codes);
  const auto size = utf8proc_normalize_utf32(codes.data(), std::ssize(codes),
                                             static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  for (utf8proc_ssize_t i = 0; i < size; ++i)
    append_char(text, static_cast<char32_t>(codes[static_cast<std::size_t>(i)]));
  codes.clear();
}

/// The NFC form of valid text.
inline std::string to_nfc(std::string_view text) {
  std::string result;
  std::vector<utf8proc_int32_t> codes;
  while (!text.empty()) {
    const Utf8Char next = first_char(text);
    text.remove_prefix(next.size);
    if (is_nfc_barrier(next.code)) {
      compose_onto(result, codes);
      append_char(result, next.code);
      continue;
    }
    // Nothing combines with an ASCII character from the left, so the buffer can stay short.
    if (next.code < 0x80) compose_onto(result, codes);
    std::array<utf8proc_int32_t, 4> parts{};  // The longest canonical decomposition.
    const auto size = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.code), parts.data(), std::ssize(parts),
                                              UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + std::min<utf8proc_ssize_t>(size, std::ssize(parts)));
  }
  compose_onto(result, codes);
  return result;
}

}  // namespace gatefold::detail
