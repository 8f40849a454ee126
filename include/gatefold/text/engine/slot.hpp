// A session that requests take in turns, and what is known of its sequence.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "../../runtime/runner.hpp"

namespace gatefold::detail {

/// Sequences share their start only if they have the same key.
struct CacheKey {
  std::shared_ptr<const LoraWeights> lora;
  std::string group;

  bool operator==(const CacheKey&) const = default;
};

struct Slot {
  /// A template rewrites no more than so many tokens at the end of a prompt. The most that we know of is 7.
  static constexpr std::size_t generation_prompt = 16;

  std::shared_ptr<Runner> session;
  CacheKey key;
  std::vector<Token>
      tokens;               ///< all that the session holds, which an endless one forgets, and then those still to feed
  std::size_t prompt = 0;   ///< how many of them the latest request brought
  std::size_t awaited = 0;  ///< the first position that a waiting request needs it to reach, unless it is past that
  std::array<std::size_t, snapshot_slots> snapshots{};  ///< the position that each was planned for

  /// One for each page of positions that it has memory for. Slots that share a page of their caches share this too.
  std::vector<std::shared_ptr<const bool>> pages;

  [[nodiscard]] std::size_t position() const { return static_cast<std::size_t>(session->position()); }

  /// How many tokens it has in common with these, of which the last must be computed for its logits.
  [[nodiscard]] std::size_t common_start(std::span<const Token> others) const {
    others = others.first(others.size() - 1);
    return static_cast<std::size_t>(std::ranges::mismatch(others, tokens).in1 - others.begin());
  }

  /// How many of so many common tokens need not be computed again.
  [[nodiscard]] std::size_t reusable(std::size_t common) const {
    return static_cast<std::size_t>(session->resumable(std::min(common, position())));
  }

  void plan_snapshot(std::size_t index, std::size_t place) { session->snapshot_at(snapshots.at(index) = place, index); }
};

}  // namespace gatefold::detail
