// The memory of a hash table that is read at random.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

#include "../../core/memory.hpp"

namespace gatefold::detail {

/// Empty slots. Many of them lie on large pages, since otherwise most look-ups would miss the TLB.
template <class Slot>
class HashSlots {
  static_assert(std::is_trivially_destructible_v<Slot> && alignof(Slot) <= cache_line);

 public:
  HashSlots() = default;

  explicit HashSlots(std::size_t count) {
    constexpr std::size_t large_page = std::size_t{2} << 20U;
    const std::size_t bytes = count * sizeof(Slot);
    const bool large = bytes >= large_page / 2;
    memory_ = Buffer(large ? round_up(bytes, large_page) + large_page : bytes);
    void* start = memory_.data();
    std::size_t room = memory_.size();
    if (large) std::align(large_page, bytes, start, room);
    slots_ = {static_cast<Slot*>(start), count};
    std::uninitialized_fill_n(slots_.data(), count, Slot{});
  }

  Slot& operator[](std::size_t index) { return slots_[index]; }
  const Slot& operator[](std::size_t index) const { return slots_[index]; }
  Slot* data() { return slots_.data(); }
  std::size_t size() const { return slots_.size(); }

 private:
  Buffer memory_;
  std::span<Slot> slots_;
};

}  // namespace gatefold::detail
