// Which expert lies where in memory, how much of it has arrived, and what is to be read next.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "../core/memory.hpp"
#include "../core/system_file.hpp"
#include "eviction.hpp"

namespace gatefold::detail {

/// Whole pages of a file.
struct ExpertExtent {
  std::uint64_t offset;
  std::size_t bytes;
};

/// The bytes that a stream takes of `budget`. Throws `InputError` if no expert fits.
inline std::size_t slots_bytes(std::span<const ExpertExtent> extents, std::size_t budget) {
  std::size_t all = 0;
  std::size_t largest = 0;
  for (const ExpertExtent& extent : extents) {
    all += extent.bytes;
    largest = std::max(largest, extent.bytes);
  }
  if (budget < largest) {
    fail<InputError>("the memory for experts is ", budget, " bytes; the least that works is ", largest, " (",
                     divide_up(largest, 1024), "K), which holds one");
  }
  return all <= budget ? all : budget / largest * largest;
}

/// A doubtful guess is read in pieces, so that it can give way to a need, or be dropped, half-way.
/// It knows nothing of threads: `ExpertCache` holds the lock.
class Slots {
 public:
  struct Read {
    std::size_t id;
    std::uint64_t offset;
    std::span<std::byte> out;
    bool needed;
    bool first;  ///< then `out` is the start of the expert's new place
  };

  Slots(std::span<const ExpertExtent> extents, std::span<const std::size_t> experts_of_layers,
        const StreamOptions& options)
      : bytes_(slots_bytes(extents, options.memory)),
        memory_(bytes_ + SystemFile::direct_unit),
        eviction_(experts_of_layers, options.policy),
        readers_(options.readers) {
    void* start = memory_.data();
    std::size_t space = memory_.size();
    auto* next = static_cast<std::byte*>(std::align(SystemFile::direct_unit, bytes_, start, space));
    std::size_t all = 0;
    std::size_t largest = 0;
    for (const ExpertExtent& extent : extents) {
      entries_.push_back({extent});
      all += extent.bytes;
      largest = std::max(largest, extent.bytes);
    }
    holds_all_ = all == bytes_;
    for (std::size_t id = 0; holds_all_ && id < entries_.size(); ++id) {
      entries_[id].place = std::exchange(next, next + entries_[id].extent.bytes);
    }
    for (std::size_t slot = holds_all_ ? 0 : bytes_ / largest; slot-- > 0;) free_.push_back(next + slot * largest);
    for (auto* list : {&placed_, &needed_, &guessed_}) list->reserve(entries_.size());
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] bool holds_all() const { return holds_all_; }
  [[nodiscard]] const Eviction& eviction() const { return eviction_; }
  [[nodiscard]] const StreamCounters& counters() const { return counters_; }
  void count_stall(double seconds) { counters_.stalled_seconds += seconds; }

  [[nodiscard]] bool is_whole(std::size_t id) const { return entries_[id].arrived == entries_[id].extent.bytes; }

  /// Why an expert that is needed will not come; null if it will.
  [[nodiscard]] const std::exception_ptr& failure(std::size_t id) const { return entries_[id].failure; }

  /// A layer has routed so many rows, which makes its guesses stale. `need` follows for each of their experts.
  void visit(std::size_t layer, std::size_t rows) {
    drop_guesses(layer);
    eviction_.visit(layer, rows);
  }

  /// It stays until as many calls of `release`.
  void need(std::size_t id, std::size_t rows, bool foreseen) {
    Entry& entry = entries_[id];
    eviction_.use(id, rows);
    ++counters_.uses;
    counters_.hits += is_whole(id) ? 1 : 0;
    counters_.foreseen += foreseen ? 1 : 0;
    counters_.wasted_bytes -= std::exchange(entry.unused, 0);
    if (entry.users++ == 0) needed_.push_back(id);
  }

  void release(std::size_t id) {
    if (--entries_[id].users > 0) return;
    entries_[id].failure = nullptr;
    std::erase(needed_, id);
  }

  void set_prediction(std::size_t layer, std::span<const float> chances) {
    drop_guesses(layer);
    for (std::size_t id = eviction_.first_of(layer); const float chance : chances) {
      eviction_.set_prediction(id, chance);
      if (chance >= least_chance && !is_whole(id)) guessed_.push_back(id);
      ++id;
    }
  }

  /// Whether `next_read` may find one.
  [[nodiscard]] bool has_work() const {
    const auto unread = [this](std::size_t id) { return is_unread(id); };
    return std::any_of(needed_.begin(), needed_.end(), unread) || best_guess() ||
           (holds_all_ && preloaded_ < entries_.size());
  }

  /// The most urgent piece that has room. `finish` must follow.
  std::optional<Read> next_read() {
    bool starved = false;
    for (const std::size_t id : needed_) {
      if (!is_unread(id)) continue;
      if (entries_[id].place != nullptr || (!starved && find_place(id))) return begin_read(id);
      starved = true;
    }
    if (const auto id = best_guess(); id && !starved) {
      if (entries_[*id].place != nullptr || find_place(*id)) return begin_read(*id);
    }
    for (; holds_all_ && preloaded_ < entries_.size(); ++preloaded_) {
      if (is_unread(preloaded_)) return begin_read(preloaded_);
    }
    return std::nullopt;
  }

  /// Whether `finish` would make the expert whole.
  [[nodiscard]] bool completes(const Read& read) const {
    return entries_[read.id].arrived + read.out.size() == entries_[read.id].extent.bytes;
  }

  /// `failure` is null if the bytes have arrived.
  void finish(const Read& read, std::exception_ptr failure) {
    Entry& entry = entries_[read.id];
    --entry.in_flight;
    --in_flight_;
    if (!failure) {
      entry.arrived += read.out.size();
      counters_.read_bytes += read.out.size();
      if (entry.users == 0) entry.unused += read.out.size();
      if (entry.users == 0) counters_.wasted_bytes += read.out.size();
    } else {
      // A guess that fails is forgotten. The read is tried again when the expert is needed.
      entry.spoiled = true;
      if (entry.users > 0) entry.failure = std::move(failure);
      std::erase(guessed_, read.id);
      preloaded_ = entries_.size();
    }
    if (entry.spoiled && entry.in_flight == 0) entry.forget();
  }

 private:
  // These were tuned on Granite, with a disk of 3 GB/s. A read costs some 50 us of a CPU, so few large ones are best.
  static constexpr std::size_t piece_bytes = std::size_t{4} << 20U;
  static constexpr std::size_t doubtful_piece_bytes = std::size_t{900} << 10U;
  static constexpr float least_chance = 0.5F;
  static constexpr float doubtful_chance = 0.9F;
  static constexpr float certain_chance = 0.995F;  // below it, a guess leaves half of the readers free for needs
  static constexpr float chance_per_layer = 0.2F;  // what a guess loses in rank for each layer that it can wait

  struct Entry {
    ExpertExtent extent;
    std::byte* place = nullptr;
    std::size_t issued = 0;  // bytes, as are the next two
    std::size_t arrived = 0;
    std::size_t unused = 0;
    std::size_t in_flight = 0;
    std::size_t users = 0;
    bool spoiled = false;  // a piece has failed, so it begins anew when the others have ended
    std::exception_ptr failure{};

    void forget() {
      issued = arrived = unused = 0;
      spoiled = false;
    }
  };

  [[nodiscard]] bool is_unread(std::size_t id) const {
    const Entry& entry = entries_[id];
    return entry.issued < entry.extent.bytes && !entry.spoiled && !entry.failure;
  }

  void drop_guesses(std::size_t layer) {
    std::erase_if(guessed_, [&](std::size_t id) { return eviction_.layer_of(id) == layer; });
  }

  [[nodiscard]] std::optional<std::size_t> best_guess() const {
    std::optional<std::size_t> best;
    float highest = std::numeric_limits<float>::lowest();
    for (const std::size_t id : guessed_) {
      const float rank = eviction_.chance(id) - chance_per_layer * static_cast<float>(eviction_.layers_ahead(id));
      if (rank <= highest || !is_unread(id)) continue;
      if (2 * in_flight_ >= readers_ && eviction_.chance(id) < certain_chance) continue;
      highest = rank;
      best = id;
    }
    return best;
  }

  bool find_place(std::size_t id) {
    if (free_.empty()) evict_for(id);
    if (free_.empty()) return false;
    entries_[id].place = free_.back();
    free_.pop_back();
    placed_.push_back(id);
    eviction_.touch(id);
    return true;
  }

  void evict_for(std::size_t id) {
    std::size_t* victim = nullptr;
    double longest = -1;
    for (std::size_t& other : placed_) {
      const Entry& entry = entries_[other];
      if (entry.users > 0 || entry.in_flight > 0) continue;
      const bool abandoned = !is_whole(other) && eviction_.chance(other) < least_chance;
      const double idleness = abandoned ? std::numeric_limits<double>::max() : eviction_.idleness(other);
      if (idleness <= longest) continue;
      longest = idleness;
      victim = &other;
    }
    if (victim == nullptr) return;
    const bool abandoned = longest == std::numeric_limits<double>::max();
    if (entries_[id].users == 0 && !abandoned && !eviction_.displaces(id, *victim)) return;
    entries_[*victim].forget();
    free_.push_back(std::exchange(entries_[*victim].place, nullptr));
    *victim = placed_.back();
    placed_.pop_back();
  }

  Read begin_read(std::size_t id) {
    Entry& entry = entries_[id];
    const std::size_t total = entry.extent.bytes;
    const bool doubtful = entry.users == 0 && !holds_all_ && eviction_.chance(id) < doubtful_chance;
    const std::size_t pieces = divide_up(total, doubtful ? doubtful_piece_bytes : piece_bytes);
    const std::size_t piece = round_up(divide_up(total, pieces), SystemFile::direct_unit);
    const std::size_t start = std::exchange(entry.issued, std::min(total, entry.issued + piece));
    ++entry.in_flight;
    ++in_flight_;
    return {id, entry.extent.offset + start, {entry.place + start, entry.issued - start}, entry.users > 0, start == 0};
  }

  std::size_t bytes_;
  Buffer memory_;
  Eviction eviction_;
  std::size_t readers_;
  std::size_t in_flight_ = 0;
  bool holds_all_ = false;
  std::size_t preloaded_ = 0;
  std::vector<Entry> entries_;
  std::vector<std::byte*> free_;
  std::vector<std::size_t> placed_;
  std::vector<std::size_t> needed_;  // the oldest need first
  std::vector<std::size_t> guessed_;
  StreamCounters counters_;
};

}  // namespace gatefold::detail
