// The threads that read experts, and the sessions that wait for them.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "../core/function_ref.hpp"
#include "../core/system.hpp"
#include "../module/expert_bank.hpp"
#include "slots.hpp"
#include "timeline.hpp"

namespace gatefold::detail {

/// Any number of threads may use it. It cannot deadlock, however small it is: an expert that is needed keeps its place
/// until it has run, and a session runs each as soon as it is whole.
class ExpertCache {
  using Clock = Timeline::Clock;

 public:
  /// Is told where an expert is about to be read to. Nobody uses that expert meanwhile.
  using Placed = std::function<void(std::size_t id, const std::byte* place)>;

  /// Is told that all of an expert has arrived, before anybody uses it. It throws if the expert is damaged.
  using Verify = std::function<void(std::size_t id)>;

  /// The experts that one pass needs of one layer, from their routing until they have run.
  class Need {
   public:
    /// It reorders `groups`, and takes as many more in `spare`.
    Need(ExpertCache& cache, std::size_t layer, std::size_t rows, std::span<ExpertGroup> groups,
         std::span<ExpertGroup> spare)
        : cache_(cache),
          layer_(layer),
          first_(cache.slots_.eviction().first_of(layer)),
          waiting_(groups),
          spare_(spare) {
      const std::unique_lock lock(cache.mutex_);
      // `visit` ends the forecast, so `spare` notes it first.
      for (std::size_t at = 0; at < groups.size(); ++at) {
        spare[at].first = cache.slots_.eviction().chance(first_ + groups[at].expert) >= 0.5F ? 1 : 0;
      }
      cache.slots_.visit(layer, rows);
      for (std::size_t at = 0; at < groups.size(); ++at) {
        cache.slots_.need(first_ + groups[at].expert, groups[at].rows.size(), spare[at].first != 0);
      }
      cache.wake_reader();
    }

    Need(const Need&) = delete;
    Need& operator=(const Need&) = delete;

    ~Need() {
      if (given_.empty() && waiting_.empty()) return;
      const std::unique_lock lock(cache_.mutex_);
      release(given_);
      release(waiting_);
    }

    /// Waits for some more to be whole, and lets go of those that it gave before. They keep their order. Gives none at
    /// the end. Throws `FileError`.
    std::span<const ExpertGroup> next() {
      std::unique_lock lock(cache_.mutex_);
      release(given_);
      if (waiting_.empty() || take_whole()) return given_;
      const Clock::time_point start = Clock::now();
      do {
        cache_.await_read(lock);
      } while (!take_whole());
      cache_.slots_.count_stall(std::chrono::duration<double>(Clock::now() - start).count());
      cache_.timeline_.add(Timeline::Kind::stall, start, layer_, waiting_.size() + given_.size());
      return given_;
    }

   private:
    void release(std::span<ExpertGroup>& groups) {
      for (const ExpertGroup& group : std::exchange(groups, {})) cache_.slots_.release(first_ + group.expert);
      cache_.wake_reader();
    }

    bool take_whole() {
      for (const ExpertGroup& group : waiting_) {
        try {
          if (const auto& failure = cache_.slots_.failure(first_ + group.expert)) std::rethrow_exception(failure);
        } catch (const std::runtime_error& error) {
          fail<FileError>("expert ", group.expert, " of MoE layer ", layer_, " cannot be read: ", error.what());
        }
      }
      std::size_t whole = 0;
      std::size_t left = 0;
      for (const ExpertGroup& group : waiting_) {
        (cache_.slots_.is_whole(first_ + group.expert) ? spare_[whole++] : waiting_[left++]) = group;
      }
      given_ = spare_.first(whole);
      waiting_ = waiting_.first(left);
      return whole > 0;
    }

    ExpertCache& cache_;
    std::size_t layer_;
    std::size_t first_;
    std::span<ExpertGroup> waiting_;
    std::span<ExpertGroup> spare_;
    std::span<ExpertGroup> given_;
  };

  ExpertCache(Slots slots, const StreamOptions& options, ExpertReader reader, Placed offloaded, Verify verify)
      : slots_(std::move(slots)),
        timeline_(options.timeline),
        reader_(std::move(reader)),
        offloaded_(std::move(offloaded)),
        verify_(std::move(verify)) {
    try {
      while (threads_.size() < options.readers) threads_.emplace_back(std::function<void()>([this] { serve(); }));
    } catch (...) {
      stop();
      throw;
    }
  }

  ExpertCache(const ExpertCache&) = delete;
  ExpertCache& operator=(const ExpertCache&) = delete;

  /// Waits for the pieces in flight.
  ~ExpertCache() { stop(); }

  /// Only what never changes may be asked of it.
  [[nodiscard]] const Slots& slots() const { return slots_; }

  [[nodiscard]] Timeline& timeline() { return timeline_; }

  [[nodiscard]] StreamCounters counters() const {
    const std::unique_lock lock(mutex_);
    return slots_.counters();
  }

  /// A `Forecast`.
  void set_prediction(std::size_t layer, std::span<const float> chances) {
    slots_.eviction().check_forecast(layer, chances.size());
    const std::unique_lock lock(mutex_);
    slots_.set_prediction(layer, chances);
    wake_reader();
  }

 private:
  void wake_reader() {
    if (idle_readers_ > 0 && slots_.has_work()) work_.notify_one();
  }

  /// Waking a CPU from sleep takes a good part of a read, so it spins first. Yielding leaves the CPU to the readers.
  void await_read(std::unique_lock<std::mutex>& lock) {
    constexpr std::chrono::microseconds spin_time{1000};
    const std::uint64_t seen = reads_;
    lock.unlock();
    for (const auto end = Clock::now() + spin_time; reads_ == seen && Clock::now() < end;) std::this_thread::yield();
    lock.lock();
    arrival_.wait(lock, [&] { return reads_ != seen; });
  }

  void serve() {
    prefer_short_slices();
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      const std::optional<Slots::Read> read = slots_.next_read();
      if (!read) {
        ++idle_readers_;
        work_.wait(lock);
        --idle_readers_;
        continue;
      }
      if (read->first) offloaded_(read->id, read->out.data());
      wake_reader();
      std::exception_ptr failure = attempt(lock, [&] { read_piece(*read); });
      if (!failure && slots_.completes(*read)) failure = attempt(lock, [&] { verify_(read->id); });
      slots_.finish(*read, std::move(failure));
      ++reads_;
      arrival_.notify_all();
    }
  }

  /// Works without the lock. A reader allocates nothing outside of this, since nobody would catch its `bad_alloc`.
  static std::exception_ptr attempt(std::unique_lock<std::mutex>& lock, FunctionRef<void()> work) {
    std::exception_ptr failure;
    lock.unlock();
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    return failure;
  }

  void read_piece(const Slots::Read& read) {
    const Clock::time_point start = Clock::now();
    reader_(read.offset, read.out);
    const std::size_t layer = slots_.eviction().layer_of(read.id);
    timeline_.add(read.needed ? Timeline::Kind::needed_read : Timeline::Kind::guessed_read, start, layer,
                  read.id - slots_.eviction().first_of(layer));
  }

  void stop() {
    {
      const std::unique_lock lock(mutex_);
      stopping_ = true;
    }
    work_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  Slots slots_;
  Timeline timeline_;
  ExpertReader reader_;
  Placed offloaded_;
  Verify verify_;
  mutable std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable arrival_;
  std::atomic<std::uint64_t> reads_ = 0;
  std::size_t idle_readers_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace gatefold::detail
