// Caches the ids of the words that one call to `encode` has already seen.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../../core/token.hpp"

namespace gatefold::detail {

/// It lives for one call, so threads share nothing. A word has two slots to be in, so no text can make a search long.
///
/// Encoding prose with Granite's BPE on a Zen 5 spends a third of its time in these look-ups, and a quarter in merging
/// new words, which waits for memory.
class WordCache {
 public:
  static constexpr std::size_t short_word = 16;  ///< in bytes; up to here a slot holds the word itself
  static constexpr std::size_t longest = 255;

  /// A short text repeats too little to pay for slots.
  WordCache(std::size_t text_bytes, std::vector<Token>& ids)
      : ids_(ids), sets_(text_bytes < 1024 ? 0 : std::min<std::size_t>(std::bit_floor(text_bytes / 32), 32768)) {}

  bool has_slots() const { return !sets_.empty(); }

  /// What a word is known by.
  struct Key {
    std::uint64_t front;
    std::uint64_t back;
    std::uint16_t label;  ///< its size and its stage
    std::uint16_t set;
  };

  /// Takes a word of 1 to `longest` bytes, and starts to fetch its slots. The same bytes at another `stage`, which is
  /// below 256, are another word.
  Key prepare(std::string_view word, std::size_t stage) const {
    const auto [front, back] = bytes_of(word);
    const auto label = static_cast<std::uint16_t>((word.size() << 8U) | stage);
    const auto set = static_cast<std::uint16_t>((mix(mix(front + label) ^ back) >> 48U) & (sets_.size() - 1));
    __builtin_prefetch(&sets_[set]);
    return {front, back, label, set};
  }

  /// Appends a word's ids. If they are not known, `encode()` appends them.
  template <class Encode>
  void append(std::string_view word, const Key& key, const Encode& encode) {
    Set& set = sets_[key.set];
    for (const Slot& slot : set.slots) {
      if (((slot.front ^ key.front) | (slot.back ^ key.back) | (slot.label ^ key.label)) != 0) continue;
      if (word.size() > short_word && !std::string_view(long_words_).substr(slot.word_at).starts_with(word)) continue;
      ids_.push_back(slot.first_id);
      for (std::size_t next = 1; next < slot.count; ++next) ids_.push_back(later_ids_[slot.ids_at + next - 1]);
      return;
    }
    const std::size_t first = ids_.size();
    encode();
    const std::size_t count = ids_.size() - first;
    if (count == 0 || count > UINT16_MAX) return;
    if (later_ids_.size() * sizeof(Token) + long_words_.size() > room_beside_slots) forget();
    // Frequent words come early, and so keep the first slot.
    set.slots[set.slots[0].count == 0 ? 0 : 1] = {.front = key.front,
                                                  .back = key.back,
                                                  .label = key.label,
                                                  .count = static_cast<std::uint16_t>(count),
                                                  .first_id = ids_[first],
                                                  .ids_at = static_cast<std::uint32_t>(later_ids_.size()),
                                                  .word_at = static_cast<std::uint32_t>(long_words_.size())};
    later_ids_.insert(later_ids_.end(), ids_.begin() + static_cast<std::ptrdiff_t>(first + 1), ids_.end());
    if (word.size() > short_word) long_words_ += word;
  }

 private:
  struct Slot {
    std::uint64_t front = 0;
    std::uint64_t back = 0;
    std::uint16_t label = 0;
    std::uint16_t count = 0;
    Token first_id = 0;
    std::uint32_t ids_at = 0;
    std::uint32_t word_at = 0;
  };

  struct alignas(64) Set {
    std::array<Slot, 2> slots;
  };

  static constexpr std::size_t room_beside_slots = std::size_t{2} << 20U;

  void forget() {
    std::ranges::fill(sets_, Set{});
    later_ids_.clear();
    long_words_.clear();
  }

  static std::uint64_t mix(std::uint64_t bits) { return std::rotl(bits, 29) * 0x9E3779B97F4A7C15U; }

  /// Loads that overlap cover a short word, with no branch on its size.
  static std::array<std::uint64_t, 2> bytes_of(std::string_view word) {
    static constexpr std::array<char, 4> zeros{};
    const std::array<const char*, 2> sources{zeros.data(), std::span(word).data()};
    const char* const source = sources[word.size() >= 4 ? 1 : 0];
    const auto four = [source](std::size_t at) -> std::uint64_t {
      std::uint32_t bytes = 0;
      std::memcpy(&bytes, source + at, sizeof bytes);
      return bytes;
    };
    const auto one = [word](std::size_t at) -> std::uint64_t { return static_cast<std::uint8_t>(word[at]); };
    const std::size_t last = std::max<std::size_t>(word.size(), 4) - 4;
    const std::size_t step = word.size() / 8 * 4;
    const std::uint64_t few = (one(0) << 8U) | (one(word.size() / 2) << 16U) | (one(word.size() - 1) << 24U);
    return {(four(0) << 32U) | (four(step) + few * std::uint64_t{word.size() < 4}),
            (four(last) << 32U) | four(last - step)};
  }

  std::vector<Token>& ids_;
  std::vector<Set> sets_;
  std::vector<Token> later_ids_;
  std::string long_words_;
};

}  // namespace gatefold::detail
