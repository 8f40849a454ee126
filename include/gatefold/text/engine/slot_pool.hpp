// Gives each request a session that holds as much of its prompt as any does, and keeps all within a memory budget.
#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "../../runtime/snapshot_state.hpp"
#include "slot.hpp"

namespace gatefold::detail {

/// The most bytes that the states of a sequence take.
class SequenceBytes {
 public:
  [[gnu::cold]] explicit SequenceBytes(const SessionPlan& plan) {
    for (std::size_t index = 0; const StateSpec& state : plan.needs.states) {
      const CacheShape& cache = plan.caches[index++];
      if (state.type != nullptr) {
        fixed_ +=
            (SnapshotState::copies + snapshot_slots) * SnapshotState::bytes_of(state, state.make(state.layer).get());
      } else if (cache.positions < plan.context) {
        rings_.push_back({cache.page_bytes(), cache.blocks() + snapshot_slots * (state.window / cache_block + 2)});
      } else {
        page_ += cache.page_bytes();
      }
    }
  }

  /// Of one page of positions, in the layers that keep them all.
  [[nodiscard]] std::size_t page() const { return page_; }

  /// Of the other layers, for a sequence of so many pages. It counts them as shared with no other.
  [[nodiscard]] std::size_t own(std::size_t pages) const {
    std::size_t bytes = fixed_;
    for (const Ring& ring : rings_) bytes += std::min(pages + snapshot_slots, ring.most_pages) * ring.page_bytes;
    return bytes;
  }

  [[nodiscard]] std::size_t of(std::size_t pages) const { return pages * page_ + own(pages); }

 private:
  struct Ring {
    std::size_t page_bytes;
    std::size_t most_pages;  // with those that snapshots keep
  };

  std::size_t fixed_ = 0;
  std::size_t page_ = 0;
  std::vector<Ring> rings_;
};

class SlotPool {
 public:
  /// Its sessions are siblings of `empty`, which must outlive it. It keeps at most `kept` that are not in use.
  SlotPool(const Runner& empty, std::size_t budget, std::size_t kept)
      : empty_(&empty),
        bytes_(empty.plan()),
        budget_(budget),
        kept_(kept),
        // An observer must see every row, and the others' results depend on more than the tokens before them.
        shares_(empty.options().observer == nullptr && !empty.plan().needs.whole_calls &&
                empty.plan().source_width == 0) {}

  /// It has only this slot, which must outlive it.
  explicit SlotPool(Slot& lent) : bytes_(SessionPlan()), idle_{{std::shared_ptr<void>(), &lent}} {}

  [[nodiscard]] bool is_lent() const { return empty_ == nullptr; }

  /// Whether a running request is about to compute so much of these tokens that it pays to wait for it.
  [[gnu::cold]] bool should_wait(std::span<const Token> tokens, const CacheKey& key) {
    const std::size_t reused = find(tokens, key).reused;
    return std::ranges::any_of(busy_, [&](const std::shared_ptr<Slot>& slot) {
      const std::size_t common = fits(*slot, key) ? slot->common_start(tokens) : 0;
      if (common <= slot->position() || common < reused + worth_sharing) return false;
      if (slot->snapshots[branch] <= slot->position()) slot->plan_snapshot(branch, common);
      if (slot->awaited <= slot->position() || common < slot->awaited) slot->awaited = common;
      return true;
    });
  }

  /// A slot that is to be fed the rest of these tokens, with memory for `positions`. It is null if those in use leave
  /// too little. A sequence that runs alone always gets its memory.
  [[gnu::cold]] std::shared_ptr<Slot> take(std::span<const Token> tokens, const CacheKey& key, std::size_t positions) {
    const auto [source, reused, common] = find(tokens, key);
    const bool is_idle = std::ranges::count(idle_, source) != 0;
    // The next turn of a conversation takes its place. Any other request leaves it for that turn.
    const bool in_place =
        is_idle && (is_lent() || source->common_start(tokens) + Slot::generation_prompt >= source->prompt);
    const auto next = std::make_shared<Slot>();
    if (source)
      next->pages.assign(
          source->pages.begin(),
          source->pages.begin() + static_cast<std::ptrdiff_t>(std::min(reused / cache_block, source->pages.size())));
    add_pages(*next, in_place ? std::max(positions, source->pages.size() * cache_block) : positions);
    if (!busy_.empty() && !is_within_budget(false, next.get())) return nullptr;

    const std::shared_ptr<Slot> slot = in_place ? source : next;
    if (!in_place) slot->session = std::make_shared<Runner>((source ? *source->session : *empty_).sibling());
    if (source) slot->snapshots = source->snapshots;
    if (!source) slot->session->set_lora({key.lora});
    slot->session->rewind(slot->position() - reused);
    slot->session->replay({}, 0);  // computes nothing, but lets go of the later pages, which the budget does not count
    for (std::size_t& place : slot->snapshots) place = place <= reused ? place : 0;
    if (common >= reused + worth_sharing && !is_lent()) slot->plan_snapshot(branch, common);  // for the next like it
    slot->tokens.assign(tokens.begin(), tokens.end());
    slot->key = key;
    slot->prompt = tokens.size();
    slot->awaited = 0;
    if (in_place) slot->pages = std::move(next->pages);
    busy_.push_back(slot);
    idle_.remove(slot);
    trim();
    return slot;
  }

  /// Gives a slot in use memory for so many positions. Returns false if the slots in use are then over the budget.
  bool grow(Slot& slot, std::size_t positions) { return !add_pages(slot, positions) || trim(); }

  /// Drops the slots that have been idle for longest. Returns whether that was enough.
  bool trim() {
    while (!idle_.empty() && (idle_.size() > kept_ || !is_within_budget(true))) idle_.pop_front();
    return busy_.size() <= 1 || is_within_budget(true);
  }

  /// With `keep`, later requests may start from what it holds.
  void give_back(const std::shared_ptr<Slot>& slot, bool keep) {
    slot->tokens.resize(std::min(slot->tokens.size(), slot->position()));
    const auto place = std::ranges::find(busy_, slot);
    idle_.splice(idle_.end(), busy_, place);
    if (!is_lent() && !(keep && shares_)) idle_.pop_back();
    while (idle_.size() > kept_) idle_.pop_front();
  }

  /// Of the slots in use, those that are kept, and one more if it is given.
  [[nodiscard]] std::size_t bytes(bool with_idle = true, const Slot* more = nullptr,
                                  bool count_shared_once = true) const {
    std::set<const bool*> pages;
    std::size_t total = 0;
    const auto add = [&](const Slot& slot) {
      total += count_shared_once ? bytes_.own(slot.pages.size()) : bytes_.of(slot.pages.size());
      for (std::size_t at = 0; count_shared_once && at < slot.pages.size(); ++at) {
        if (slot.pages[at].use_count() == 1 || pages.insert(slot.pages[at].get()).second) total += bytes_.page();
      }
    };
    for (const std::shared_ptr<Slot>& slot : busy_) add(*slot);
    for (const std::shared_ptr<Slot>& slot : idle_) {
      if (with_idle) add(*slot);
    }
    if (more != nullptr) add(*more);
    return total;
  }

 private:
  static constexpr std::size_t worth_sharing = 16;  // tokens; fewer are computed about as fast as a session is copied
  static constexpr std::size_t branch = 3;  // the snapshot for where another request's prompt parts from this one

  struct Source {
    std::shared_ptr<Slot> slot;
    std::size_t reused = 0;
    std::size_t common = 0;  // the most that any slot has in common, whether or not it can go back to there
  };

  [[nodiscard]] bool fits(const Slot& slot, const CacheKey& key) const { return shares_ && slot.key == key; }

  [[nodiscard, gnu::cold]] Source find(std::span<const Token> tokens, const CacheKey& key) const {
    if (is_lent()) return {idle_.front(), idle_.front()->reusable(idle_.front()->common_start(tokens))};
    Source best;
    for (const auto* slots : {&busy_, &idle_}) {
      for (const std::shared_ptr<Slot>& slot : *slots) {
        const std::size_t common = fits(*slot, key) ? slot->common_start(tokens) : 0;
        const std::size_t reused = slot->reusable(common);
        if (reused >= std::max(best.reused, worth_sharing)) best = {slot, reused, best.common};
        best.common = std::max(best.common, common);
      }
    }
    return best;
  }

  bool add_pages(Slot& slot, std::size_t positions) const {
    const std::size_t before = slot.pages.size();
    while (!is_lent() && slot.pages.size() * cache_block < positions)
      slot.pages.push_back(std::make_shared<const bool>());
    return slot.pages.size() > before;
  }

  [[nodiscard]] bool is_within_budget(bool with_idle, const Slot* more = nullptr) const {
    return bytes(with_idle, more, false) <= budget_ || bytes(with_idle, more) <= budget_;
  }

  const Runner* empty_ = nullptr;
  SequenceBytes bytes_;
  std::size_t budget_ = endless;
  std::size_t kept_ = 1;
  bool shares_ = false;
  std::list<std::shared_ptr<Slot>> busy_;
  std::list<std::shared_ptr<Slot>> idle_;  // the oldest first
};

}  // namespace gatefold::detail
