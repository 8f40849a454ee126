// The merges of byte-pair encoding, by pair of ids.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../core/token.hpp"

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
  explicit MergeTable(const std::vector<Merge>& merges) : slots_(std::bit_ceil(2 * merges.size() + 1)) {
    for (const Merge& merge : merges) slots_[slot_of(merge.left, merge.right)] = merge;
  }

  const Merge* find(Token left, Token right) const {
    const Merge& merge = slots_[slot_of(left, right)];
    return merge.left < 0 ? nullptr : &merge;
  }

 private:
  std::size_t slot_of(Token left, Token right) const {
    const std::uint64_t pair = (static_cast<std::uint64_t>(left) << 32U) | static_cast<std::uint32_t>(right);
    const std::size_t mask = slots_.size() - 1;
    auto at = static_cast<std::size_t>((pair * 0x9E3779B97F4A7C15U) >> 32U) & mask;  // Fibonacci hashing.
    while (slots_[at].left >= 0 && (slots_[at].left != left || slots_[at].right != right)) at = (at + 1) & mask;
    return at;
  }

  std::vector<Merge> slots_;
};

}  // namespace gatefold::detail
