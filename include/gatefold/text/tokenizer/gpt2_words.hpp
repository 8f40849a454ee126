// A fast path for GPT-2's pre-tokenizer regex, which splits ASCII text into words without a regex engine.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "../../core/function_ref.hpp"

namespace gatefold::detail {

inline constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Takes words that follow one another. Each reaches from one of these offsets to the next.
using WordRunSink = FunctionRef<void(std::span<const std::size_t> bounds)>;

/// Whether a word of that pattern starts at a byte depends only on the kinds of that byte and of its neighbours. The
/// loops have fixed lengths and no tables or branches, so compilers vectorise them.
class Gpt2Block {
 public:
  static constexpr std::size_t size = 64;

  std::uint64_t starts = 0;  ///< a bit for each byte that starts a word
  std::size_t known = size;  ///< the bytes that it could tell; the next is followed by one for the engine

  /// Looks at the bytes from `first` on, which is at least 1 and lies in the text.
  Gpt2Block(std::string_view text, std::size_t first) {
    std::array<std::uint8_t, bytes_read> kinds;
    const std::string_view rest = text.substr(first - 1);
    if (rest.size() >= kinds.size()) {
      for (std::size_t at = 0; at < kinds.size(); ++at) kinds[at] = kind_of(static_cast<std::uint8_t>(rest[at]));
    } else {
      kinds.fill(0);
      std::memcpy(kinds.data(), rest.data(), rest.size());
      const auto in_text = static_cast<std::uint8_t>(rest.size());
      for (std::uint8_t at = 0; at < bytes_read; ++at) kinds[at] = kind_of(kinds[at]) & all_if(at < in_text);
    }

    Flags begins;
    Flags stops;
    std::uint8_t any_stop = 0;
    for (std::size_t at = 0; at < size; ++at) {
      const std::uint8_t before = kinds[at];
      const std::uint8_t own = kinds[at + 1];
      const std::uint8_t after = kinds[at + 2];
      // The last blank of a run leaves it, and if it is a space, it goes with the next word.
      const std::uint8_t as_blank = all_if((own & blank) != 0) & all_if(((before | after) & visible) != 0);
      const std::uint8_t as_visible =
          all_if((own & visible) != 0) & all_if(before != own) & all_if((before & space) == 0);
      begins[at] = as_blank | as_visible;
      stops[at] = all_if((after & for_the_engine) != 0);
      any_stop |= stops[at];
    }
    starts = bits_of(begins);
    if (any_stop == 0) return;
    known = static_cast<std::size_t>(std::countr_zero(bits_of(stops)));
    starts &= (std::uint64_t{1} << known) - 1;
  }

  static bool needs_engine(char byte) { return (kind_of(static_cast<std::uint8_t>(byte)) & for_the_engine) != 0; }

 private:
  using Flags = std::array<std::uint8_t, size>;

  static constexpr std::uint8_t bytes_read = size + 16;  // the block and its neighbours, in whole vectors

  // The bits of a kind. What lies beyond the text has none.
  static constexpr std::uint8_t visible = 1;
  static constexpr std::uint8_t letter = 2;
  static constexpr std::uint8_t digit = 4;
  static constexpr std::uint8_t blank = 8;
  static constexpr std::uint8_t space = 16;
  static constexpr std::uint8_t for_the_engine = 128;  // the bit of all that is not ASCII

  static std::uint8_t all_if(bool holds) { return holds ? 0xFF : 0; }

  static std::uint8_t kind_of(std::uint8_t byte) {
    const auto within = [](int code, char first, char last) {
      return all_if(static_cast<std::uint8_t>(code - first) <= last - first);
    };
    const std::uint8_t is_blank = within(byte, '\t', '\r') | all_if(byte == ' ');
    return static_cast<std::uint8_t>((~is_blank & visible) | (within(byte | 0x20, 'a', 'z') & letter) |
                                     (within(byte, '0', '9') & digit) | (is_blank & blank) |
                                     (all_if(byte == ' ') & space) | ((byte | all_if(byte == '\'')) & for_the_engine));
  }

  static std::uint64_t bits_of(const Flags& flags) {
    static_assert(std::endian::native == std::endian::little);
    std::uint64_t bits = 0;
    for (std::size_t at = 0; at < size; at += 8) {
      std::uint64_t eight = 0;
      std::memcpy(&eight, &flags[at], sizeof eight);
      bits |= (eight & 0x8040201008040201U) * 0x0101010101010101U >> 56U << at;
    }
    return bits;
  }
};

/// Gives the pattern's matches from `begin` on, as far as it can tell them. Returns where the engine must go on.
inline std::size_t for_each_gpt2_run(std::string_view text, std::size_t begin, WordRunSink found) {
  if (begin == text.size() || std::ranges::any_of(text.substr(begin, 2), Gpt2Block::needs_engine)) return begin;
  std::array<std::size_t, 3 * Gpt2Block::size> bounds;
  bounds[0] = begin;
  std::size_t count = 1;
  bool known = true;
  for (std::size_t first = begin + 1; known && first < text.size(); first += Gpt2Block::size) {
    if (count >= 2 * Gpt2Block::size) {
      found(std::span(bounds).first(count));
      bounds[0] = bounds[count - 1];
      count = 1;
    }
    const Gpt2Block block(text, first);
    for (std::uint64_t starts = block.starts; starts != 0; starts &= starts - 1)
      bounds[count++] = first + static_cast<std::size_t>(std::countr_zero(starts));
    known = block.known == Gpt2Block::size;
  }
  if (known) bounds[count++] = text.size();
  if (count > 1) found(std::span(bounds).first(count));
  return bounds[count - 1];
}

}  // namespace gatefold::detail
