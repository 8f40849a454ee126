// Aligned memory: an owned buffer, and the arena that a pass takes its scratch from.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include "error.hpp"
#include "system.hpp"

namespace gatefold::detail {

inline constexpr std::size_t cache_line = 64;

constexpr std::size_t divide_up(std::size_t value, std::size_t step) { return (value + step - 1) / step; }
constexpr std::size_t round_up(std::size_t value, std::size_t step) { return divide_up(value, step) * step; }

inline bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  const std::less<> before;
  return !a.empty() && !b.empty() && before(a.data(), b.data() + b.size()) && before(b.data(), a.data() + a.size());
}

/// Zeroed bytes that start on a cache line.
class Buffer {
 public:
  Buffer() = default;

  /// For bytes that will all be written soon.
  explicit Buffer(std::size_t size) : Buffer(std::calloc(size + cache_line, 1), {0}, size) {
    prefer_large_pages(data(), size);
  }

  /// For bytes of which only the first may ever be used. They take memory as they are written, and return it to the
  /// system at the end. `calloc` does neither once it has a freed block to use again.
  static Buffer on_demand(std::size_t size) {
    constexpr std::size_t worth_a_call = std::size_t{64} << 10U;
    constexpr std::size_t in_small_pages = std::size_t{2} << 20U;  // so a large page at most doubles what is in use
    if (size < worth_a_call) return Buffer(size);
    Buffer buffer(map_pages(size + cache_line), {size + cache_line}, size);
    if (size > in_small_pages) prefer_large_pages(buffer.data() + in_small_pages, size - in_small_pages);
    return buffer;
  }

  /// Null if it was moved from.
  [[nodiscard]] std::byte* data() const {
    void* start = block_.get();
    std::size_t space = size_ + cache_line;
    return static_cast<std::byte*>(std::align(cache_line, size_, start, space));
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  /// Gives the system back the memory of bytes that are no longer needed, if the buffer is large and `on_demand`.
  void release(std::size_t offset, std::size_t size) const {
    if (block_.get_deleter().mapped_bytes != 0) release_pages(data() + offset, size);
  }

  /// Commits every page now, so that no later write waits for the system.
  void commit() const {
    volatile std::byte* bytes = data();
    for (std::size_t at = 0; at < size_; at += 4096) bytes[at] = std::byte{0};
  }

 private:
  struct Free {
    std::size_t mapped_bytes;  // 0 for a block of the heap

    void operator()(void* block) const { mapped_bytes != 0 ? unmap_pages(block, mapped_bytes) : std::free(block); }
  };

  Buffer(void* block, Free free, std::size_t size) : block_(block, free), size_(size) {
    if (!block_) throw std::bad_alloc();
  }

  std::unique_ptr<void, Free> block_;
  std::size_t size_ = 0;
};

/// The bytes that an arena spends on `count` values of `T`.
template <class T>
constexpr std::size_t arena_bytes(std::size_t count) {
  return round_up(count * sizeof(T), cache_line);  // NOLINT(bugprone-sizeof-expression): T may be a pointer
}

/// Hands out the front of a buffer. It is a value: what a copy takes is free again once that copy is gone.
class Arena {
 public:
  Arena() = default;
  explicit Arena(const Buffer& buffer) : free_(buffer.data(), buffer.size()) {}

  template <class T>
    requires std::is_trivially_destructible_v<T>
  T* take(std::size_t count) {
    const std::size_t bytes = arena_bytes<T>(count);
    if (bytes > free_.size()) {
      fail<InputError>("a layer takes ", bytes, " bytes of scratch where ", free_.size(),
                       " are left: its plan() declares too little, or it has none");
    }
    return reinterpret_cast<T*>(std::exchange(free_, free_.subspan(bytes)).data());
  }

  /// One of `count` equal parts of what is left.
  [[nodiscard]] Arena share(std::size_t index, std::size_t count) const {
    const std::size_t bytes = free_.size() / count / cache_line * cache_line;
    Arena part;
    part.free_ = free_.subspan(index * bytes, bytes);
    return part;
  }

 private:
  std::span<std::byte> free_;
};

}  // namespace gatefold::detail
