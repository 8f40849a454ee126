// A fast path for GPT-2's pre-tokenizer regex, which splits ASCII text into words without a regex engine.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gatefold::detail {

inline constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Whether a word of that pattern starts at a byte depends only on the kinds of that byte and of its neighbours.
struct Gpt2Rules {
  enum Kind : std::uint8_t { for_the_engine, letter, digit, other, end, space, other_blank };
  std::array<Kind, 256> kinds{};
  std::array<std::uint8_t, 512> starts{};  ///< by three kinds in a row, of three bits each

  constexpr Gpt2Rules() {
    for (unsigned code = 0; code < 0x80; ++code) {
      kinds[code] = other;
      if ((code | 0x20U) >= 'a' && (code | 0x20U) <= 'z') kinds[code] = letter;
      if (code >= '0' && code <= '9') kinds[code] = digit;
      if (code >= '\t' && code <= '\r') kinds[code] = other_blank;
    }
    kinds[' '] = space;
    kinds['\''] = for_the_engine;
    for (unsigned row = 0; row < starts.size(); ++row) {
      const unsigned before = row >> 6U;
      const unsigned own = (row >> 3U) & 7U;
      const unsigned after = row & 7U;
      // The last blank of a run leaves it, and if it is a space, it goes with the next word.
      const bool begins = own >= space ? before < space || after < end : before != own && before != space;
      starts[row] = begins ? 1 : 0;
    }
  }
};

/// Calls `found(begin, end)` for the pattern's matches from `begin` on, as far as it can tell them. Returns where the
/// engine must go on.
template <class Found>
std::size_t for_each_gpt2_word(std::string_view text, std::size_t begin, const Found& found) {
  static constexpr Gpt2Rules rules;
  const auto kind_at = [text](std::size_t at) -> unsigned {
    return at < text.size() ? rules.kinds[static_cast<std::uint8_t>(text[at])] : Gpt2Rules::end;
  };
  if (kind_at(begin) == Gpt2Rules::for_the_engine || kind_at(begin + 1) == Gpt2Rules::for_the_engine) return begin;
  unsigned row = (kind_at(begin) << 3U) | kind_at(begin + 1);
  // Collecting the ends first takes no branch that depends on the length of a word.
  std::array<std::size_t, 256> ends;
  for (std::size_t at = begin + 1; at < text.size();) {
    const std::size_t stop = std::min(text.size(), at + ends.size());
    std::size_t count = 0;
    for (; at < stop && kind_at(at + 1) != Gpt2Rules::for_the_engine; ++at) {
      row = (row << 3U) + kind_at(at + 1);
      ends[count] = at;
      count += rules.starts[row % rules.starts.size()];
    }
    for (std::size_t word = 0; word < count; ++word) {
      found(begin, ends[word]);
      begin = ends[word];
    }
    if (at < stop) return begin;
  }
  if (begin < text.size()) found(begin, text.size());
  return text.size();
}

}  // namespace gatefold::detail
