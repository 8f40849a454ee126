// The pool that a KV cache takes its pages from. Forks share a page until one of them writes to it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "../core/memory.hpp"

namespace gatefold::detail {

/// Addresses for a run of pages, which take memory only once they are written.
class Slab {
 public:
  Slab(std::size_t pages, std::size_t page_bytes)
      : memory_(Buffer::on_demand(pages * page_bytes)), page_bytes_(page_bytes), holders_(pages) {}

  [[nodiscard]] std::size_t size() const { return holders_.size(); }
  [[nodiscard]] std::byte* data(std::size_t page) const { return memory_.data() + page * page_bytes_; }
  [[nodiscard]] bool is_shared(std::size_t page) const { return holders_[page] > one_holder; }
  void commit() const { memory_.commit(); }

  /// The first free page from there on, which then has one holder, or `size()`. Only the pool's owner takes pages.
  std::size_t take(std::size_t page) {
    while (page < size() && holders_[page] != free) ++page;
    if (page < size()) holders_[page] = one_holder;
    return page;
  }

  void add_holder(std::size_t page) { ++holders_[page]; }

  /// The last holder frees the page and, unless it will soon use it again, gives the memory back to the system.
  void drop_holder(std::size_t page, bool keep_memory) {
    if (holders_[page]-- != one_holder) return;
    if (!keep_memory) memory_.release(page * page_bytes_, page_bytes_);
    holders_[page] = free;
  }

  /// Gives back the memory of all free pages.
  void release_free() const {
    for (std::size_t first = 0, end = 0; first < size(); first = end + 1) {
      for (end = first; end < size() && holders_[end] == free;) ++end;
      if (end > first) memory_.release(first * page_bytes_, (end - first) * page_bytes_);
    }
  }

 private:
  // Between the two, the last holder is releasing the page on its own thread, and nobody may take it.
  static constexpr std::uint32_t free = 0;
  static constexpr std::uint32_t one_holder = 2;

  Buffer memory_;
  std::size_t page_bytes_;
  std::vector<std::atomic<std::uint32_t>> holders_;
};

/// Holds a page, and keeps its slab alive. A copy shares the page.
class Page {
 public:
  Page() = default;
  Page(const Page& other) : slab_(other.slab_), index_(other.index_) {
    if (slab_) slab_->add_holder(index_);
  }
  Page(Page&& other) noexcept = default;
  ~Page() { drop(false); }

  Page& operator=(Page other) noexcept {
    std::swap(slab_, other.slab_);
    std::swap(index_, other.index_);
    return *this;
  }

  /// Null if it holds none.
  [[nodiscard]] std::byte* data() const { return slab_ ? slab_->data(index_) : nullptr; }

  [[nodiscard]] bool is_writable() const { return slab_ && !slab_->is_shared(index_); }

 private:
  friend class PagePool;

  Page(std::shared_ptr<Slab> slab, std::size_t index) : slab_(std::move(slab)), index_(index) {}

  void drop(bool keep_memory) {
    if (const std::shared_ptr<Slab> slab = std::move(slab_)) slab->drop_holder(index_, keep_memory);
  }

  std::shared_ptr<Slab> slab_;
  std::size_t index_ = 0;
};

/// One thread at a time takes pages, with no lock, and with no allocation while a reserved one is free. Pages may be
/// dropped on any thread, and may outlive the pool.
class PagePool {
 public:
  PagePool(std::size_t reserved, std::size_t page_bytes)
      : page_bytes_(page_bytes), slabs_{{std::make_shared<Slab>(reserved, page_bytes)}} {}

  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  ~PagePool() {
    for (const Source& source : slabs_) {
      if (source.slab.use_count() > 1) source.slab->release_free();  // a fork keeps the slab, but needs only its pages
    }
  }

  /// A page of unspecified contents. If none is free, the pool doubles.
  Page take() {
    std::size_t total = 0;
    for (const bool from_start : {false, true}) {  // forks free pages without telling the pool
      total = 0;
      for (auto& [slab, next] : slabs_) {
        next = slab->take(from_start ? 0 : next);
        if (next < slab->size()) return {slab, next++};
        total += slab->size();
      }
    }
    slabs_.push_back({std::make_shared<Slab>(total, page_bytes_)});
    return take();
  }

  /// Drops a page of any pool. One of its own keeps its memory, so that makes no system call.
  void give_back(Page& page) {
    for (auto& [slab, next] : slabs_) {
      if (slab != page.slab_) continue;
      next = std::min(next, page.index_);
      return page.drop(true);
    }
    page.drop(false);
  }

  /// Takes the memory of the reserved pages now. They must all be free.
  void commit() const { slabs_.front().slab->commit(); }

 private:
  struct Source {
    std::shared_ptr<Slab> slab;
    std::size_t next = 0;  // where the search for a free page begins
  };

  std::size_t page_bytes_;
  std::vector<Source> slabs_;
};

}  // namespace gatefold::detail
