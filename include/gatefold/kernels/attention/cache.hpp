// The pages of one attention layer's keys and values, for one sequence.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <utility>

#include "../../core/error.hpp"
#include "../../core/format.hpp"
#include "../../core/memory.hpp"
#include "../layout.hpp"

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

  [[nodiscard]] std::size_t page_bytes() const { return heads * head_bytes(); }

  [[nodiscard]] std::size_t blocks() const { return divide_up(positions, cache_block); }

  [[nodiscard]] std::size_t bytes() const {
    constexpr std::size_t limit = std::numeric_limits<std::size_t>::max() >> 16U;
    if (positions / cache_block > limit / (heads * head_bytes())) {
      fail<InputError>("a KV cache of ", positions, " positions is larger than any memory");
    }
    return blocks() * heads * head_bytes();
  }
};

/// The pages of a cache, which belong to something else.
class Cache {
 public:
  Cache(const CacheShape& shape, std::byte* const* pages)
      : first_{.pages = pages,
               .blocks = shape.blocks(),
               .offset = 0,
               .head_bytes = shape.head_bytes(),
               .width = shape.width,
               .values_offset = shape.keys_only ? 0 : shape.key_bytes(),
               .format = shape.format} {}

  /// Zeroed pages in scratch. Whole panels are multiplied, and what scratch held before could be subnormal and so slow.
  static Cache in_scratch(Arena& arena, const CacheShape& shape) {
    auto* memory = arena.take<std::byte>(shape.bytes());
    std::memset(memory, 0, shape.bytes());
    auto** pages = arena.take<std::byte*>(shape.blocks());
    for (std::size_t block = 0; block < shape.blocks(); ++block) pages[block] = memory + block * shape.page_bytes();
    return {shape, pages};
  }

  static std::size_t scratch_bytes(const CacheShape& shape) {
    return arena_bytes<std::byte>(shape.bytes()) + arena_bytes<std::byte*>(shape.blocks());
  }

  [[nodiscard]] HeadCache head(std::size_t index) const {
    HeadCache cache = first_;
    cache.offset = index * cache.head_bytes;
    return cache;
  }

 private:
  HeadCache first_;
};

/// Zeroes the slots of a page from `first` on, which may hold what an earlier sequence left.
inline void clear_slots(std::byte* page, std::size_t first, const CacheShape& shape) {
  const std::size_t size = shape.element_bytes();
  const std::size_t groups = divide_up(shape.width, panel_rows);
  for (std::byte* keys = page; keys < page + shape.page_bytes(); keys += shape.head_bytes()) {
    std::byte* values = keys + shape.key_bytes();
    for (std::size_t slot = first; slot < cache_block; ++slot) {
      std::byte* key = keys + (slot / panel_rows * panel_rows * shape.width + slot % panel_rows) * size;
      for (std::size_t at = 0; at < shape.width; ++at) std::memset(key + at * panel_rows * size, 0, size);
      for (std::size_t group = 0; group < groups; ++group) {
        const std::size_t place = group * cache_block + slot;
        if (!shape.keys_only) std::memset(values + place * panel_rows * size, 0, panel_rows * size);
        if (shape.format != Format::q8) continue;
        std::memset(keys + cache_block * shape.width + place * sizeof(float), 0, sizeof(float));
        if (!shape.keys_only)
          std::memset(values + cache_block * groups * panel_rows + place * sizeof(float), 0, sizeof(float));
      }
    }
  }
}

}  // namespace gatefold::detail
