// The thread of an `Engine`, and the queue through which requests reach it.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <ranges>
#include <stop_token>
#include <thread>
#include <utility>

#include "engine_options.hpp"
#include "mailbox.hpp"
#include "scheduler.hpp"

namespace gatefold::detail {

class EngineThread {
 public:
  [[gnu::cold]] EngineThread(const ModelRef& model, ModelInfo info, Tokenizer tokenizer, const EngineOptions& options)
      : info_(std::move(info)),
        tokenizer_(std::move(tokenizer)),
        options_(checked(model, options)),
        batch_(model, {.session = options_.session}),
        empty_(batch_.new_session_for_any_lora()),
        inventory_(model.inventory()),
        setup_(JobSetup{&info_, &tokenizer_, nullptr}.for_session(empty_)),
        scheduler_(
            info_, empty_,
            SlotPool(empty_, options.memory.value_or(default_memory), std::min(options.at_once, endless / 2) * 2),
            &batch_, options.at_once, options.prompt_rows),
        thread_(std::function<void()>([this] { serve(); })) {}  // see `PoolThreads` for why it is a `std::function`

  EngineThread(const EngineThread&) = delete;
  EngineThread& operator=(const EngineThread&) = delete;

  ~EngineThread() {
    {
      const std::scoped_lock lock(mutex_);
      stop_.request_stop();
      for (const std::shared_ptr<Mailbox>& mailbox : unfinished_) mailbox->stop.request_stop();
    }
    wake_.notify_one();
    thread_.join();
  }

  /// The caller's thread renders and tokenizes the request, so that takes no time from the others.
  [[gnu::cold]] std::shared_ptr<Mailbox> submit(Request request) {
    JobSetup setup = setup_;
    {
      const std::scoped_lock lock(mutex_);
      check_queue();
      if (!request.messages.empty() && !options_.chat_template) options_.chat_template.emplace(info_);
      if (!request.messages.empty() && options_.chat_template) setup.format = &options_.chat_template->format();
    }
    empty_.check_usable("engine");
    if (request.lora.weights) request.lora.weights->check_fits(inventory_);
    auto mailbox = std::make_shared<Mailbox>(request.options.stop, thread_.get_id());
    request.options.stop = mailbox->stop.get_token();
    std::list<Arrival> arrival;
    arrival.push_back(
        {make_job(setup, std::move(request),
                  [&box = *mailbox](std::string_view text, ReplyPart part) { return box.post(text, part); }),
         mailbox});

    const std::scoped_lock lock(mutex_);
    check_queue();
    unfinished_.push_back(mailbox);
    arrivals_.splice(arrivals_.end(), arrival);
    wake_.notify_one();
    return mailbox;
  }

  [[nodiscard]] EngineStatus status() const {
    const std::scoped_lock lock(mutex_);
    const std::size_t running = std::min(status_.running, unfinished_.size());
    return {running, unfinished_.size() - running, status_.memory};
  }

  [[nodiscard]] std::size_t context() const { return setup_.context; }

 private:
  static constexpr std::size_t default_memory = std::size_t{4} << 30U;

  struct Arrival {
    std::unique_ptr<Job> job;
    std::shared_ptr<Mailbox> mailbox;
  };

  /// The options, with a context that fits their memory.
  [[gnu::cold]] static EngineOptions checked(const ModelRef& model, EngineOptions options) {
    check_generates(model);
    if (options.at_once == 0 || options.prompt_rows == 0)
      fail<InputError>("at_once and prompt_rows must be at least 1");
    if (!options.memory) return options;
    const SessionPlan plan = plan_session(model, options.session, 1, true);
    const SequenceBytes bytes(plan);
    const std::size_t pages = divide_up(std::min(plan.context, SessionPlan::max_context), cache_block);
    const auto fits = [&](std::size_t count) { return bytes.of(count) <= *options.memory; };
    if (fits(pages)) return options;
    if (!fits(1))
      fail<InputError>("the engine's memory is ", *options.memory, " bytes, but the shortest request takes ",
                       bytes.of(1));
    const std::size_t too_many = *std::ranges::partition_point(std::views::iota(std::size_t{1}, pages + 1), fits);
    options.session.context = (too_many - 1) * cache_block;
    return options;
  }

  void check_queue() const {
    if (unfinished_.size() >= options_.at_once && unfinished_.size() - options_.at_once >= options_.max_queued)
      fail<QueueFullError>("the engine has ", unfinished_.size(), " unfinished requests, and its queue holds ",
                           options_.max_queued);
  }

  void end(const std::shared_ptr<Mailbox>& mailbox, Reply reply, const std::exception_ptr& error) {
    {
      const std::scoped_lock lock(mutex_);
      unfinished_.remove(mailbox);
    }
    mailbox->end(std::move(reply), error);
  }

  void serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [this] { return !unfinished_.empty() || stop_.stop_requested(); });
      if (unfinished_.empty()) return;
      std::list<Arrival> arrivals = std::exchange(arrivals_, {});
      lock.unlock();
      for (Arrival& arrival : arrivals) add(std::move(arrival));
      try {
        scheduler_.step(stop_.get_token());
        const EngineStatus now{.running = scheduler_.running(), .memory = scheduler_.bytes()};
        lock.lock();
        status_ = now;
      } catch (...) {  // the engine is being destroyed, or has no memory for its own lists
        scheduler_.abandon(std::current_exception());
      }
    }
  }

  void add(Arrival arrival) {
    try {
      scheduler_.add(std::move(arrival.job),
                     [this, mailbox = arrival.mailbox](Reply reply, const std::exception_ptr& error) {
                       end(mailbox, std::move(reply), error);
                     });
    } catch (...) {
      arrival.job.reset();
      end(arrival.mailbox, {}, std::current_exception());
    }
  }

  ModelInfo info_;
  Tokenizer tokenizer_;
  EngineOptions options_;
  BatchRunner batch_;
  Runner empty_;
  Inventory inventory_;  // that each request's LoRA is checked against
  JobSetup setup_;
  Scheduler scheduler_;
  std::stop_source stop_;

  mutable std::mutex mutex_;  // for the four below, and the options' template
  std::condition_variable wake_;
  std::list<Arrival> arrivals_;
  std::list<std::shared_ptr<Mailbox>> unfinished_;
  EngineStatus status_;

  std::thread thread_;
};

}  // namespace gatefold::detail
