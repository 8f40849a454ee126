// The keys and values of one attention layer for one sequence, in pages of 64 positions.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "../kernels/attention/cache.hpp"
#include "../module/sequence.hpp"
#include "page_pool.hpp"

namespace gatefold::detail {

/// The pages form a ring of `CacheShape::positions`. If a sequence outgrows that, its oldest page serves again.
class PagedCache final : public SequenceState {
 public:
  /// No pass allocates up to `reserved` positions. `window` is 0 for a layer that sees all.
  PagedCache(const CacheShape& shape, std::size_t window, std::size_t reserved)
      : shape_(shape),
        window_(window),
        pool_(reserved_pages(shape, reserved), shape.page_bytes()),
        view_(shape, nullptr) {
    pages_.reserve(reserved_pages(shape, reserved));
    addresses_.reserve(pages_.capacity());
  }

  PagedCache(const PagedCache&) = delete;
  PagedCache& operator=(const PagedCache&) = delete;
  ~PagedCache() override { drop_from(0); }

  [[nodiscard]] void* object() override { return &view_; }

  void prepare(std::uint64_t position, std::size_t rows) override {
    if (first_ > first_seen(position) || end_ * cache_block < position) {  // only a predictor's cache can have gaps
      start_at(first_seen(position));
      while (end_ * cache_block < position) std::memset(append(), 0, shape_.page_bytes());
    }
    const std::uint64_t end = end_block(position + rows);
    for (std::uint64_t block = position / cache_block; block < std::min(end, end_); ++block) make_writable(block);
    while (end_ < end) append();
  }

  [[nodiscard]] std::uint64_t resumable(std::uint64_t position) const override {
    if (first_ <= first_seen(position)) return position;
    std::uint64_t latest = 0;
    for (const Kept& kept : kept_) latest = kept.position <= position ? std::max(latest, kept.position) : latest;
    return latest;
  }

  void roll_back(std::uint64_t position) override {
    for (Kept& kept : kept_) {
      if (kept.position > position) forget(kept);
    }
    for (const Kept& kept : kept_) {
      if (kept.position != position || position == 0 || first_ <= first_seen(position)) continue;
      start_at(first_seen(position));
      for (const Page& page : kept.pages) set_page(page);
      return;
    }
    if (position <= first_) return start_at(position);
    drop_from(end_block(position));
  }

  /// It shares the pages of the window, which the ring then replaces instead of overwriting.
  void keep_snapshot(std::size_t slot, std::uint64_t position) override {
    Kept& kept = kept_.at(slot);
    forget(kept);
    if (window_ == 0 || first_ > first_seen(position) || end_ < end_block(position)) return;
    for (std::uint64_t block = first_seen(position) / cache_block; block < end_block(position); ++block)
      kept.pages.push_back(pages_[slot_of(block)]);
    kept.position = position;
  }

  void commit() override { pool_.commit(); }

  void copy_from(const SequenceState& other) override {
    const auto& original = static_cast<const PagedCache&>(other);
    start_at(original.first_);
    while (end_ < original.end_) set_page(original.pages_[slot_of(end_)]);
    kept_ = original.kept_;
  }

  /// The first position that it holds, as eight bytes, and then the pages from that one's on.
  void save(std::uint64_t position, Writer write) const override {
    write(std::as_bytes(std::span(&first_, 1)));
    for (std::uint64_t block = first_ / cache_block; block < end_block(position); ++block) {
      const std::span<const std::byte> page(addresses_[slot_of(block)], shape_.page_bytes());
      if (position >= (block + 1) * cache_block) {
        write(page);
        continue;
      }
      std::vector<std::byte> last(page.begin(), page.end());
      clear_slots(last.data(), position % cache_block, shape_);
      write(last);
    }
  }

  [[nodiscard]] bool load(std::uint64_t position, std::span<const std::byte> bytes) override {
    std::uint64_t first = 0;
    if (bytes.size() < sizeof first) return false;
    std::memcpy(&first, bytes.data(), sizeof first);
    bytes = bytes.subspan(sizeof first);
    const std::size_t size = shape_.page_bytes();
    if (first > first_seen(position) || bytes.size() % size != 0 ||
        bytes.size() / size != end_block(position) - first / cache_block) {
      return false;
    }
    start_at(first);
    for (std::size_t at = 0; at < bytes.size(); at += size) std::memcpy(append(), bytes.data() + at, size);
    return true;
  }

 private:
  /// A snapshot that the caller asked for.
  struct Kept {
    std::uint64_t position = 0;
    std::vector<Page> pages;
  };

  void forget(Kept& kept) {
    for (Page& page : kept.pages) pool_.give_back(page);
    kept = {};
  }

  static std::size_t reserved_pages(CacheShape shape, std::size_t reserved) {
    shape.positions = std::clamp<std::size_t>(reserved, 1, std::max<std::size_t>(shape.positions, 1));
    return shape.bytes() / shape.page_bytes();  // which refuses more than any memory
  }

  static std::uint64_t end_block(std::uint64_t position) { return (position + cache_block - 1) / cache_block; }

  [[nodiscard]] std::uint64_t first_seen(std::uint64_t position) const {
    return window_ != 0 && position >= window_ ? position + 1 - window_ : 0;
  }

  [[nodiscard]] std::size_t slot_of(std::uint64_t block) const {
    return static_cast<std::size_t>(block % shape_.blocks());
  }

  void drop_from(std::uint64_t block) {
    for (; end_ > std::max(block, first_ / cache_block); --end_) pool_.give_back(pages_[slot_of(end_ - 1)]);
  }

  void start_at(std::uint64_t position) {
    drop_from(0);
    first_ = position;
    end_ = position / cache_block;
  }

  /// Adds a block at the end, whose page the caller may write.
  std::byte* append() {
    const std::size_t slot = slot_of(end_);
    return set_page(slot < pages_.size() && pages_[slot].is_writable() ? std::move(pages_[slot]) : pool_.take());
  }

  std::byte* set_page(Page page) {
    const std::size_t slot = slot_of(end_);
    if (slot >= pages_.size()) {
      addresses_.resize(slot + 1);
      view_ = {shape_, addresses_.data()};
      pages_.resize(slot + 1);
    }
    pages_[slot] = std::move(page);
    if (++end_ > shape_.blocks()) first_ = std::max(first_, (end_ - shape_.blocks()) * cache_block);
    return addresses_[slot] = pages_[slot].data();
  }

  void make_writable(std::uint64_t block) {
    Page& page = pages_[slot_of(block)];
    if (page.is_writable()) return;
    Page copy = pool_.take();
    std::memcpy(copy.data(), page.data(), shape_.page_bytes());
    page = std::move(copy);
    addresses_[slot_of(block)] = page.data();
  }

  CacheShape shape_;
  std::size_t window_;
  PagePool pool_;
  std::vector<Page> pages_;
  std::vector<std::byte*> addresses_;
  std::array<Kept, snapshot_slots> kept_;
  Cache view_;
  std::uint64_t first_ = 0;  // the first position that it holds
  std::uint64_t end_ = 0;    // the block after the last that it holds
};

}  // namespace gatefold::detail
