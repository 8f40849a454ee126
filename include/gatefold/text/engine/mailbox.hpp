// Carries one reply from the engine's thread to its caller's.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "../chat/reply.hpp"

namespace gatefold::detail {

class Mailbox {
 public:
  std::stop_source stop;

  /// A stop of `given` stops it too.
  Mailbox(const std::stop_token& given, std::thread::id engine)
      : forward_stop_(given, [this] { stop.request_stop(); }), engine_(engine) {}

  /// Returns whether the caller wants more.
  bool post(std::string_view text, ReplyPart part) {
    const std::scoped_lock lock(mutex_);
    pieces_.push_back({std::string(text), part});
    changed_.notify_all();
    return listening_;
  }

  void end(Reply reply, const std::exception_ptr& error) {
    const std::scoped_lock lock(mutex_);
    reply_ = std::move(reply);
    error_ = error;
    ended_ = true;
    changed_.notify_all();
  }

  /// Gives the pieces that have come to the callback, and with `wait` all the rest. Returns whether the reply has
  /// ended. If the callback throws, the request is cancelled.
  bool deliver(const ReplyCallback& on_text, bool wait) {
    for (;;) {
      std::unique_lock lock(mutex_);
      if (wait && !ended_ && std::this_thread::get_id() == engine_)  // once it has ended, a new thread may have that id
        fail<InputError>("a filter, a drafter or a progress callback cannot wait for its own engine");
      changed_.wait(lock, [&] { return !wait || ended_ || (on_text && !pieces_.empty()); });
      const bool ended = ended_;
      const std::vector<Piece> pieces = on_text ? std::exchange(pieces_, {}) : std::vector<Piece>();
      lock.unlock();
      try {
        for (const Piece& piece : pieces)
          listening_ = listening_ && !stop.stop_requested() ? on_text(piece.text, piece.part) : listening_.load();
      } catch (...) {
        cancel_and_wait();
        throw;
      }
      if (ended || !wait) return ended;
    }
  }

  /// Once it has ended.
  Reply take() {
    if (error_) std::rethrow_exception(error_);
    throw_if_stopped(stop.get_token(), "generation");
    if (!listening_) reply_.finish = Finish::callback;
    return std::move(reply_);
  }

  /// Afterwards the engine uses nothing that the request refers to.
  void cancel_and_wait() {
    stop.request_stop();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ended_ || std::this_thread::get_id() == engine_; });
  }

 private:
  struct Piece {
    std::string text;
    ReplyPart part;
  };

  std::stop_callback<std::function<void()>> forward_stop_;
  std::thread::id engine_;
  std::atomic<bool> listening_ = true;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Piece> pieces_;
  bool ended_ = false;
  Reply reply_;
  std::exception_ptr error_;
};

}  // namespace gatefold::detail
