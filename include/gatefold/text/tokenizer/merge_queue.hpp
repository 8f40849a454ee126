// A priority queue of the pending BPE merges in a long word.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace gatefold::detail {

/// Gives the lowest rank first, and of equal ones the leftmost. A merge nearly always makes pairs of a higher rank, so
/// this is a radix heap, which walks through memory in order. The exceptions go into a binary heap.
class MergeQueue {
 public:
  struct Pair {
    std::uint32_t at;
    std::uint32_t rank;
  };

  void push(Pair pair) {
    const std::uint64_t key = (std::uint64_t{pair.rank} << 32U) | pair.at;
    if (pair.rank > rank_) return bucket_of(key).push_back(key);
    early_.push_back(key);
    std::ranges::push_heap(early_, std::greater{});
  }

  std::optional<Pair> pop() {
    if (early_.empty() && next_ == later_[0].size() && !advance()) return std::nullopt;
    std::uint64_t key = 0;
    if (early_.empty() || (next_ < later_[0].size() && later_[0][next_] < early_.front())) {
      key = later_[0][next_++];
    } else {
      std::ranges::pop_heap(early_, std::greater{});
      key = early_.back();
      early_.pop_back();
    }
    return Pair{static_cast<std::uint32_t>(key), static_cast<std::uint32_t>(key >> 32U)};
  }

 private:
  using Keys = std::vector<std::uint64_t>;

  Keys& bucket_of(std::uint64_t key) { return later_[static_cast<std::size_t>(std::bit_width((key >> 32U) ^ rank_))]; }

  /// Goes on to the next rank, if there is one.
  bool advance() {
    later_[0].clear();
    next_ = 0;
    for (Keys& bucket : later_) {
      if (bucket.empty()) continue;
      rank_ = std::ranges::min(bucket) >> 32U;
      for (const std::uint64_t key : bucket) bucket_of(key).push_back(key);  // always into a lower one
      bucket = Keys();
      if (!std::ranges::is_sorted(later_[0])) std::ranges::sort(later_[0]);
      return true;
    }
    return false;
  }

  std::uint64_t rank_ = 0;
  std::array<Keys, 33> later_;  // by the highest bit in which their rank differs from `rank_`
  std::size_t next_ = 0;        // in `later_[0]`, which is sorted
  Keys early_;                  // those that came with no higher rank than `rank_`
};

}  // namespace gatefold::detail
