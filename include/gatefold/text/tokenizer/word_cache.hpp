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

#include "../../core/function_ref.hpp"
#include "../../core/token.hpp"
#include "hash_slots.hpp"

namespace gatefold::detail {

/// It lives for one call, so threads share nothing. A word has two slots to be in, so no text can make a search long.
class WordCache {
 public:
  static constexpr std::size_t short_word = 16;  ///< in bytes; up to here a slot holds the word itself
  static constexpr std::size_t longest = 255;
  static constexpr std::size_t row = 64;  ///< so many words wait together for their slots to come from memory

  /// Appends the ids of a word.
  using Encode = FunctionRef<void(std::string_view)>;

  /// A short text repeats too little to pay for slots.
  WordCache(std::size_t text_bytes, std::vector<Token>& ids) : ids_(ids) {
    if (text_bytes < 1024) return;
    sets_ = HashSlots<Set>(std::min<std::size_t>(std::bit_floor(text_bytes / 32), 32768));
    set_mask_ = sets_.size() - 1;
  }

  bool has_slots() const { return sets_.size() != 0; }

  /// A word, and what it is known by.
  struct Word {
    std::uint64_t front;
    std::uint64_t back;
    const char* data;
    std::uint16_t label;  ///< its size and its stage
    std::uint16_t set;

    std::string_view text() const { return {data, std::size_t{label} >> 8U}; }
  };

  /// Takes the first 1 to `longest` bytes of `rest` as a word, and starts to fetch its slots. The same bytes at another
  /// `stage`, which is below 256, are another word.
  [[gnu::always_inline]] Word prepare(std::string_view rest, std::size_t size, std::size_t stage) const {
    std::array<std::uint64_t, 2> bytes{};
    std::array<std::uint64_t, 2> mask{};
    if (rest.size() >= short_word) [[likely]] {
      std::memcpy(bytes.data(), rest.data(), short_word);
    } else {
      bytes = padded(rest);
    }
    std::memcpy(mask.data(), &masks[short_word - std::min(size, short_word)], short_word);
    std::uint64_t front = bytes[0] & mask[0];
    const std::uint64_t back = bytes[1] & mask[1];
    if (size > short_word) [[unlikely]] {
      std::memcpy(bytes.data(), &rest[size - short_word], short_word);
      front ^= mix(mix(bytes[0]) ^ bytes[1]);
    }
    const auto label = static_cast<std::uint16_t>((size << 8U) | stage);
    const auto set = static_cast<std::uint16_t>((mix(mix(front + label) ^ back) >> 48U) & set_mask_);
#ifdef __GNUC__
    __builtin_prefetch(&sets_[set]);
#endif
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the label holds the size
    return {front, back, rest.data(), label, set};
  }

  /// Appends the ids of up to `row` words. It calls `encode` for those that are not known.
  void append(std::span<const Word> words, Encode encode) {
    std::array<Token, row * inline_ids> found;
    Token* end = found.data();
    const Set* const sets = sets_.data();
    for (const Word& word : words) {
      const Set& set = sets[word.set];
      const Slot& slot = set.slots[holds(set.slots[0], word) ? 0 : 1];
      if (holds(slot, word) && slot.count != 0) [[likely]] {
        std::memcpy(end, slot.ids.data(), sizeof slot.ids);
        end += slot.count;
      } else {
        ids_.insert(ids_.end(), found.data(), end);
        end = found.data();
        append_slowly(word, encode);
      }
    }
    ids_.insert(ids_.end(), found.data(), end);
  }

 private:
  static constexpr std::size_t inline_ids = 3;

  struct Slot {
    std::uint64_t front = 0;
    std::uint64_t back = 0;
    std::uint16_t label = 0;
    std::uint16_t count = 0;  // 0 if the ids are in `spilled_ids_`

    /// The ids themselves, or else where they are, their number, and where a long word is in `long_words_`.
    std::array<Token, inline_ids> ids{};
  };

  struct alignas(64) Set {
    std::array<Slot, 2> slots;
  };

  static constexpr std::size_t room_beside_slots = std::size_t{2} << 20U;

  static constexpr std::array<std::uint8_t, 2 * short_word> masks{255, 255, 255, 255, 255, 255, 255, 255,
                                                                  255, 255, 255, 255, 255, 255, 255, 255};

  static bool holds(const Slot& slot, const Word& word) {
    return ((slot.front ^ word.front) | (slot.back ^ word.back) | (slot.label ^ word.label)) == 0;
  }

  static std::uint64_t mix(std::uint64_t bits) { return std::rotl(bits, 29) * 0x9E3779B97F4A7C15U; }

  [[gnu::noinline]] static std::array<std::uint64_t, 2> padded(std::string_view text) {
    std::array<std::uint64_t, 2> bytes{};
    std::memcpy(bytes.data(), text.data(), text.size());
    return bytes;
  }

  /// For a word that is new or long, or has many ids.
  [[gnu::noinline]] void append_slowly(const Word& word, Encode encode) {
    const std::string_view text = word.text();
    for (const Slot& slot : sets_[word.set].slots) {
      if (!holds(slot, word)) continue;
      const auto [first, count, word_at] = slot.ids;
      if (text.size() > short_word &&
          !std::string_view(long_words_).substr(static_cast<std::size_t>(word_at)).starts_with(text))
        continue;
      ids_.insert(ids_.end(), spilled_ids_.begin() + first, spilled_ids_.begin() + first + count);
      return;
    }
    const std::size_t first = ids_.size();
    encode(text);
    store(word, std::span(ids_).subspan(first));
  }

  void store(const Word& word, std::span<const Token> own) {
    if (own.empty() || own.size() > UINT16_MAX) return;
    if (spilled_ids_.size() * sizeof(Token) + long_words_.size() > room_beside_slots) forget();
    // Frequent words come early, and so keep the first slot.
    Set& set = sets_[word.set];
    Slot& slot = set.slots[set.slots[0].label == 0 ? 0 : 1];
    slot = {.front = word.front, .back = word.back, .label = word.label};
    const bool is_long = word.text().size() > short_word;
    if (!is_long && own.size() <= inline_ids) {
      slot.count = static_cast<std::uint16_t>(own.size());
      for (std::size_t at = 0; at < inline_ids; ++at) slot.ids[at] = own[std::min(at, own.size() - 1)];
      return;
    }
    slot.ids = {static_cast<Token>(spilled_ids_.size()), static_cast<Token>(own.size()),
                static_cast<Token>(long_words_.size())};
    spilled_ids_.insert(spilled_ids_.end(), own.begin(), own.end());
    if (is_long) long_words_ += word.text();
  }

  void forget() {
    std::fill_n(sets_.data(), sets_.size(), Set{});
    spilled_ids_.clear();
    long_words_.clear();
  }

  std::vector<Token>& ids_;
  HashSlots<Set> sets_;
  std::size_t set_mask_ = 0;
  std::vector<Token> spilled_ids_;
  std::string long_words_;
};

}  // namespace gatefold::detail
