// Holds an object that has threads, so that it survives `fork()`.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <thread>
#include <utility>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace gatefold::detail {

/// A number that is higher in a child process than in its parent, and never 0. Unlike a process id, it cannot come
/// again further down the line.
inline const std::atomic<std::uint64_t>& fork_depth() {
  static std::atomic<std::uint64_t> depth = 1;
#ifndef _WIN32
  [[maybe_unused]] static const bool registered = [] {
    if (pthread_atfork(nullptr, nullptr, [] { ++depth; }) != 0) throw std::bad_alloc();
    return true;
  }();
#endif
  return depth;
}

/// A child process inherits none of its parent's threads, and any lock that they held stays locked. So the child never
/// touches or destroys the inherited object, and makes a new one at first use.
template <class T>
class PerProcess {
 public:
  explicit PerProcess(std::function<std::unique_ptr<T>()> make) : make_(std::move(make)), object_(make_().release()) {}
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;

  ~PerProcess() {
    if (made_at_ == depth_) delete object_;
  }

  /// Threads may call it at once. In a child it can throw what making the object throws.
  [[nodiscard]] T& get() const {
    while (made_at_ != depth_) make_again();
    return *object_;
  }

 private:
  [[gnu::cold]] void make_again() const {
    const std::uint64_t depth = depth_;
    if (claimed_at_.exchange(depth) == depth) return std::this_thread::yield();  // another thread is making it
    try {
      object_ = make_().release();
    } catch (...) {
      claimed_at_ = 0;
      throw;
    }
    made_at_ = depth;
  }

  const std::atomic<std::uint64_t>& depth_ = fork_depth();
  std::function<std::unique_ptr<T>()> make_;
  mutable T* object_;
  mutable std::atomic<std::uint64_t> made_at_ = depth_.load();
  mutable std::atomic<std::uint64_t> claimed_at_ = 0;
};

}  // namespace gatefold::detail
