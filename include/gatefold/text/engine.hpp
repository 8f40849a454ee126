// Answers requests from any number of threads with one model.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "../core/inline.hpp"
#include "../runtime/session.hpp"
#include "chat/reply.hpp"
#include "engine/engine_options.hpp"
#include "request.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "engine/engine_thread.hpp"
#endif

namespace gatefold {
namespace detail {
class EngineThread;
class Mailbox;
}  // namespace detail

/// A request that an `Engine` has taken. Destroying it cancels the request. It may outlive the engine.
class PendingReply {
 public:
  /// @private
  explicit PendingReply(std::shared_ptr<detail::Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}

  PendingReply(PendingReply&&) noexcept = default;  ///< takes the request over

  /// Cancels the request that it held.
  PendingReply& operator=(PendingReply other) noexcept {
    std::swap(mailbox_, other.mailbox_);
    std::swap(taken_, other.taken_);
    return *this;
  }

  /// Waits, for at most one pass, until the engine has let go of the request.
  ~PendingReply();

  /// Waits for the reply, and calls `on_text` with its pieces, on this thread. The engine does not wait for the
  /// callback, so after that has returned false, the reply may have more text than it was given. If it throws, the
  /// request is cancelled.
  ///
  /// Throws the request's error, `Cancelled`, or `InputError` if it was called before.
  Reply get(const ReplyCallback& on_text = {});

  /// Does not wait. It calls `on_text` with the pieces that have come, and returns whether `get` would return at once.
  bool poll(const ReplyCallback& on_text = {});

  /// Makes `get` throw `Cancelled`. Any thread may call it, also while another one waits.
  void cancel() const;

 private:
  detail::Mailbox& mailbox() const;

  std::shared_ptr<detail::Mailbox> mailbox_;
  bool taken_ = false;
};

/// Runs requests on a thread of its own, in passes that they share. Each gets the tokens and log-probabilities that it
/// would get alone, and what their prompts have in common is computed once. Any thread may call it at any time.
class Engine {
 public:
  /// The model must outlive the engine. Throws as the constructor of `Batch` does.
  template <Runnable Model>
  Engine(const Model& model, Tokenizer tokenizer, const EngineOptions& options = {}) {
    start(detail::ref_to(model), model.info, std::move(tokenizer), options);
  }

  template <Runnable Model>
  Engine(const Model&& model, Tokenizer tokenizer, const EngineOptions& options = {}) = delete;

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// Cancels the requests that are unfinished.
  ~Engine() = default;

  /// Puts a request into the queue. Throws `QueueFullError`, and what `Chat::reply` or `generate` throws for a request
  /// that cannot start.
  [[nodiscard]] PendingReply submit(Request request);

  /// Short for `submit(request).get(on_text)`.
  Reply reply(Request request, const ReplyCallback& on_text = {}) { return submit(std::move(request)).get(on_text); }

  /// See `EngineStatus`.
  [[nodiscard]] EngineStatus status() const;

  /// The most tokens in a request and its answer, or `endless`.
  [[nodiscard]] std::size_t context() const;

 private:
  void start(const detail::ModelRef& model, const ModelInfo& info, Tokenizer tokenizer, const EngineOptions& options);

  std::shared_ptr<detail::EngineThread> thread_;
};

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE PendingReply::~PendingReply() {
  if (mailbox_) mailbox_->cancel_and_wait();
}

GATEFOLD_INLINE detail::Mailbox& PendingReply::mailbox() const {
  if (!mailbox_ || taken_) fail<InputError>("the reply was taken already, or moved");
  return *mailbox_;
}

GATEFOLD_INLINE Reply PendingReply::get(const ReplyCallback& on_text) {
  mailbox().deliver(on_text, true);
  taken_ = true;
  return mailbox_->take();
}

GATEFOLD_INLINE bool PendingReply::poll(const ReplyCallback& on_text) { return mailbox().deliver(on_text, false); }

GATEFOLD_INLINE void PendingReply::cancel() const {
  if (mailbox_) mailbox_->stop.request_stop();
}

[[gnu::cold]] GATEFOLD_INLINE void Engine::start(const detail::ModelRef& model, const ModelInfo& info,
                                                 Tokenizer tokenizer, const EngineOptions& options) {
  thread_ = std::make_shared<detail::EngineThread>(model, info, std::move(tokenizer), options);
}

GATEFOLD_INLINE PendingReply Engine::submit(Request request) {
  return PendingReply(thread_->submit(std::move(request)));
}
GATEFOLD_INLINE EngineStatus Engine::status() const { return thread_->status(); }
GATEFOLD_INLINE std::size_t Engine::context() const { return thread_->context(); }
#endif

}  // namespace gatefold
