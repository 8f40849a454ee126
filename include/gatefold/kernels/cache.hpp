// The memory of one attention layer's keys and values, for one sequence.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <utility>

#include "../core/error.hpp"
#include "../core/format.hpp"
#include "../core/memory.hpp"
#include "layout.hpp"

namespace gatefold::detail {

inline void check_room(std::size_t context, std::uint64_t used, std::size_t more) {
  if (more > context - used) {
    fail<ContextFullError>("the context is full: ", used, " of its ", context,
                           " positions are in use, which leaves no room for ", more, " more");
  }
}

struct CacheShape {
  std::size_t heads;
  std::size_t width;
  std::size_t positions;  ///< the latest ones that it must be able to hold
  Format format;
  bool keys_only = false;  ///< they serve as values too

  [[nodiscard]] std::size_t element_bytes() const {
    if (format == Format::q8) return 1;
    if (format != Format::f32 && format != Format::f16) {
      fail<UnsupportedError>("a KV cache is stored as f32, f16 or q8, not as ", name_of(format));
    }
    return format == Format::f32 ? sizeof(float) : sizeof(F16);
  }

  /// Of a block's keys or values, if they have so many channels.
  [[nodiscard]] std::size_t part_bytes(std::size_t channels) const {
    const std::size_t scales = format == Format::q8 ? divide_up(width, panel_rows) * sizeof(float) : 0;
    return cache_block * (channels * element_bytes() + scales);
  }

  [[nodiscard]] std::size_t key_bytes() const { return part_bytes(width); }
  [[nodiscard]] std::size_t head_bytes() const {
    return key_bytes() + (keys_only ? 0 : part_bytes(round_up(width, panel_rows)));
  }

  [[nodiscard]] std::size_t blocks() const { return divide_up(positions, cache_block); }

  [[nodiscard]] std::size_t bytes() const {
    constexpr std::size_t limit = std::numeric_limits<std::size_t>::max() >> 16U;
    if (positions / cache_block > limit / (heads * head_bytes())) {
      fail<InputError>("a KV cache of ", positions, " positions is larger than any memory");
    }
    return blocks() * heads * head_bytes();
  }
};

/// Blocks lie in the order of their positions, so a cache touches its memory only as the sequence grows.
class Cache {
 public:
  /// It sets aside room for so many positions, and for more in `make_room`.
  explicit Cache(const CacheShape& shape, std::size_t reserved = SIZE_MAX) : Cache(shape, nullptr) {
    CacheShape start = shape;
    start.positions = std::min(shape.positions, reserved);
    memory_ = Buffer::on_demand(start.bytes());
    first_.first_block = memory_.data();
  }

  /// In memory that is the caller's.
  Cache(const CacheShape& shape, std::byte* memory)
      : head_bytes_(shape.head_bytes()),
        first_{.first_block = memory,
               .block_stride = shape.heads * head_bytes_,
               .blocks = shape.blocks(),
               .width = shape.width,
               .values_offset = shape.keys_only ? 0 : shape.key_bytes(),
               .format = shape.format} {}

  [[nodiscard]] HeadCache head(std::size_t index) const {
    HeadCache cache = first_;
    cache.first_block += index * head_bytes_;
    return cache;
  }

  /// A position overwrites the one that lies this many before it.
  [[nodiscard]] std::size_t capacity() const { return first_.blocks * cache_block; }

  /// The blocks that hold the first so many positions, or all of a ring that has come round.
  [[nodiscard]] std::span<std::byte> blocks_of(std::uint64_t positions) const {
    const auto held = static_cast<std::size_t>(std::min<std::uint64_t>(positions, capacity()));
    return {first_.first_block, divide_up(held, cache_block) * first_.block_stride};
  }

  /// Grows, if it must, to hold so many positions. It keeps the first `filled`.
  void make_room(std::uint64_t positions, std::uint64_t filled) {
    const std::size_t needed = blocks_of(positions).size();
    if (needed <= memory_.size()) return;
    Buffer larger = Buffer::on_demand(std::clamp(2 * memory_.size(), needed, blocks_of(capacity()).size()));
    std::memcpy(larger.data(), memory_.data(), std::min(blocks_of(filled).size(), memory_.size()));
    memory_ = std::move(larger);
    first_.first_block = memory_.data();
  }

  /// Zeroes the slots of a block from this position on, which may hold what an earlier sequence left.
  void clear_rest_of_block(std::uint64_t position, const CacheShape& shape) const {
    const std::size_t first = position % cache_block;
    if (first == 0) return;
    const std::size_t size = shape.element_bytes();
    const std::size_t groups = divide_up(shape.width, panel_rows);
    for (std::size_t index = 0; index < shape.heads; ++index) {
      std::byte* keys = head(index).first_block + position / cache_block % first_.blocks * first_.block_stride;
      std::byte* values = keys + first_.values_offset;
      for (std::size_t slot = first; slot < cache_block; ++slot) {
        std::byte* key = keys + (slot / panel_rows * panel_rows * shape.width + slot % panel_rows) * size;
        for (std::size_t at = 0; at < shape.width; ++at) std::memset(key + at * panel_rows * size, 0, size);
        for (std::size_t group = 0; group < groups; ++group) {
          const std::size_t place = group * cache_block + slot;
          if (!shape.keys_only) std::memset(values + place * panel_rows * size, 0, panel_rows * size);
          if (shape.format != Format::q8) continue;
          std::memset(keys + cache_block * shape.width + place * sizeof(float), 0, sizeof(float));
          if (shape.keys_only) continue;
          std::memset(values + cache_block * groups * panel_rows + place * sizeof(float), 0, sizeof(float));
        }
      }
    }
  }

  void commit() const { memory_.commit(); }

  [[nodiscard]] bool was_moved_from() const { return memory_.data() == nullptr; }

 private:
  Buffer memory_;
  std::size_t head_bytes_;
  HeadCache first_;
};

}  // namespace gatefold::detail
