// The merges of byte-pair encoding, by pair of ids.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../core/token.hpp"
#include "hash_slots.hpp"

namespace gatefold::detail {

/// A flat hash table: encoding looks up about three pairs for each character.
class MergeTable {
 public:
  struct Merge {
    Token left = -1;
    Token right = -1;
    Token joined = -1;
    std::uint32_t rank = 0;  ///< Lower ranks merge first.
  };

  /// If a pair is listed twice, the later one holds.
  explicit MergeTable(const std::vector<Merge>& merges)
      : slots_(std::bit_ceil(2 * merges.size() + 1)), marks_(slots_.size()) {
    for (const Merge& merge : merges) {
      const std::uint64_t hash = hash_of(merge.left, merge.right);
      marks_[home_of(hash)] |= mark_of(hash);
      slots_[slot_of(hash, merge.left, merge.right)] = merge;
    }
  }

  const Merge* find(Token left, Token right) const {
    const std::uint64_t hash = hash_of(left, right);
    if ((marks_[home_of(hash)] & mark_of(hash)) == 0) return nullptr;
    const Merge& merge = slots_[slot_of(hash, left, right)];
    return merge.left < 0 ? nullptr : &merge;
  }

 private:
  static std::uint64_t hash_of(Token left, Token right) {
    const std::uint64_t pair = (static_cast<std::uint64_t>(left) << 32U) | static_cast<std::uint32_t>(right);
    return pair * 0x9E3779B97F4A7C15U;  // Fibonacci hashing.
  }

  static std::uint8_t mark_of(std::uint64_t hash) { return static_cast<std::uint8_t>(1U << (hash >> 61U)); }

  std::size_t home_of(std::uint64_t hash) const { return static_cast<std::size_t>(hash >> 32U) & (slots_.size() - 1); }

  std::size_t slot_of(std::uint64_t hash, Token left, Token right) const {
    std::size_t at = home_of(hash);
    while (slots_[at].left >= 0 && (slots_[at].left != left || slots_[at].right != right))
      at = (at + 1) & (slots_.size() - 1);
    return at;
  }

  HashSlots<Merge> slots_;
  std::vector<std::uint8_t> marks_;  // A filter that fits the cache, and turns away most pairs that do not merge.
};

}  // namespace gatefold::detail
