// Takes jobs from their prompts to their replies, one step for all at a time, on the calling thread. `Engine`, `Chat`,
// `generate_many` and `reply_many` all run on it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <functional>
#include <iterator>
#include <list>
#include <memory>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

#include "../../runtime/batch_runner.hpp"
#include "../speculation/token_feeder.hpp"
#include "job.hpp"
#include "slot_pool.hpp"

namespace gatefold::detail {

class Scheduler {
 public:
  /// Is given a job's reply, or its error, once the job is destroyed.
  using OnEnd = std::function<void(Reply reply, const std::exception_ptr& error)>;

  /// `session` is like those of the pool. The batch may be null if `at_once` is 1. While any job is decoding, a pass
  /// has at most `prompt_rows` tokens of prompts. What the arguments refer to must outlive it.
  Scheduler(const ModelInfo& info, const Runner& session, SlotPool pool, BatchRunner* batch, std::size_t at_once,
            std::size_t prompt_rows)
      : info_(&info),
        session_(&session),
        pool_(std::move(pool)),
        batch_(batch),
        at_once_(at_once),
        prompt_rows_(prompt_rows) {}

  void add(std::unique_ptr<Job> job, OnEnd on_end) {
    if (!job->key.lora) job->key.lora = session_->sequence().lora;
    AnswerTokens answer(*session_, *info_, job->options);
    waiting_.push_back({std::move(job), std::move(on_end), std::move(answer)});
  }

  [[nodiscard]] std::size_t running() const { return running_.size(); }
  [[nodiscard]] std::size_t waiting() const { return waiting_.size(); }
  [[nodiscard]] bool is_idle() const { return running_.empty() && waiting_.empty(); }
  [[nodiscard]] std::size_t bytes() const { return pool_.bytes(); }

  /// Runs one pass. It throws what an `OnEnd` throws, and `Cancelled` for `stop`; a job's own errors go to its `OnEnd`.
  void step(const std::stop_token& stop = {}) {
    for (Tasks* tasks : {&running_, &waiting_}) {
      for (Task& task : *tasks) guarded(task, [&] { throw_if_stopped(task.job->options.stop, "generation"); });
    }
    retire();
    admit();
    retire();
    keep_to_budget();
    if (running_.size() == 1) guarded(running_.front(), [&] { step_alone(running_.front()); });
    if (running_.size() > 1) step_together(stop);
    retire();
  }

  /// Ends every job with that error.
  void abandon(const std::exception_ptr& error) {
    for (Tasks* tasks : {&running_, &waiting_}) {
      for (Task& task : *tasks) task.error = error;
    }
    retire();
  }

 private:
  struct Task {
    std::unique_ptr<Job> job;
    OnEnd on_end;
    AnswerTokens answer;
    std::shared_ptr<Slot> slot{};           // null while it waits
    std::unique_ptr<TokenFeeder> feeder{};  // likewise
    std::size_t start = 0;                  // where its generated tokens begin in the slot
    std::size_t reused = endless;           // the least that any of its slots held
    std::size_t reported = 0;               // the prompt's tokens that its progress callback has been told of
    std::size_t rows = 0;                   // that it feeds in this step
    bool finished = false;
    bool starts_again = false;  // with a shorter prompt
    std::exception_ptr error{};

    [[nodiscard]] std::size_t unfed() const { return slot->tokens.size() - slot->position(); }
    [[nodiscard]] bool is_decoding() const { return unfed() == 1 && slot->position() >= start; }

    /// How many rows it takes until this request, or one that waits for its start, can go on.
    [[nodiscard]] std::size_t rows_to_go() const {
      return slot->awaited > slot->position() ? slot->awaited - slot->position() : unfed();
    }
  };
  using Tasks = std::list<Task>;

  static void guarded(Task& task, FunctionRef<void()> work) {
    try {
      if (!task.error) work();
    } catch (...) {
      task.error = std::current_exception();
    }
  }

  /// In the order of arrival, except that a job may wait for another to compute the start of its prompt.
  void admit() {
    bool has_memory = true;
    for (auto next = waiting_.begin(); next != waiting_.end() && running_.size() < at_once_ && has_memory;) {
      const auto task = next++;
      guarded(*task, [&] { has_memory = start(*task); });
      if (task->slot) running_.splice(running_.end(), waiting_, task);
    }
  }

  /// Returns false if memory is lacking.
  [[gnu::cold]] bool start(Task& task) {
    constexpr std::size_t first_tokens = 128;  // of the answer, which get their memory now so that few jobs must pause
    const Job& job = *task.job;
    const bool source = session_->plan().source_width != 0;
    std::vector<Token> tokens = source ? std::vector{info_->start_token} : job.prompt;
    task.start = tokens.size();
    tokens.insert(tokens.end(), task.answer.result.tokens.begin(), task.answer.result.tokens.end());
    if (pool_.should_wait(tokens, job.key)) return true;
    const std::size_t positions = tokens.size() + std::min(task.answer.remaining(), first_tokens);
    task.slot = pool_.take(tokens, job.key, std::min(std::max(positions, job.prompt.size()), session_->plan().context));
    if (!task.slot) return false;

    Slot& slot = *task.slot;
    task.reused = std::min(task.reused, slot.position());
    if (source) {
      slot.session->set_source({}, job.prompt.data(), job.prompt.size(),
                               {.progress = job.options.progress, .stop = job.options.stop});
      task.reported = task.start;
    }
    const std::size_t near_end = task.start - std::min(task.start, Slot::generation_prompt);
    if (job.snapshot_slot && slot.snapshots.at(*job.snapshot_slot) < near_end)  // not when a reply is generated again
      slot.plan_snapshot(*job.snapshot_slot, std::max(slot.position(), near_end));
    task.feeder = std::make_unique<TokenFeeder>(*slot.session, job.options.drafter, job.options.draft_length,
                                                source ? job.prompt : std::span<const Token>());
    return true;
  }

  /// The youngest jobs give up their memory and wait. Computing their tokens anew gives the same bits.
  void keep_to_budget() {
    bool fits = true;
    for (Task& task : running_) {
      const std::size_t drafts = running_.size() == 1 ? DraftPolicy::longest : 0;
      fits &= pool_.grow(*task.slot, std::min(task.slot->tokens.size() + drafts, session_->plan().context));
    }
    for (; !fits; fits = pool_.trim()) {
      release(running_.back(), false);
      waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
    }
  }

  void release(Task& task, bool keep) {
    if (const std::unique_ptr<TokenFeeder> feeder = std::move(task.feeder)) {
      task.answer.result.drafted_tokens += feeder->drafted;
      task.answer.result.accepted_tokens += feeder->accepted;
    }
    if (const std::shared_ptr<Slot> slot = std::move(task.slot)) pool_.give_back(slot, keep);
  }

  /// A router with a capacity must get the calls that `generate` would make.
  [[nodiscard]] std::size_t rows_for(const Task& task, std::size_t most) const {
    if (!session_->plan().needs.whole_calls) return std::min(task.unfed(), most);
    return task.slot->position() < task.start ? task.start - task.slot->position() : 1;
  }

  /// A job that has the passes to itself can check drafts, and be cancelled within a pass.
  void step_alone(Task& task) {
    const GenerateOptions& options = task.job->options;
    Slot& slot = *task.slot;
    if (task.is_decoding())
      return draw(task,
                  task.feeder->feed(slot.tokens.back(), task.answer.remaining(), task.answer.sampler(), options.stop));
    const std::size_t first = slot.position();
    const std::size_t rows = rows_for(task, session_->plan().chunk);
    logits_.resize(session_->model().output_width);
    ForwardOptions reading{.stop = options.stop};
    if (options.progress)
      reading.progress = [&](std::size_t done, std::size_t /*total*/) { report(task, first + done); };
    slot.session->forward(&slot.tokens[first], rows, logits_.data(), rows == task.unfed() ? 1 : 0, reading);
    if (task.unfed() == 0) draw(task, logits_);
  }

  /// The oldest prompt gets at least half of the rows, so it cannot starve. The rest go to the shortest.
  void share_rows() {
    std::vector<Task*> reading;
    for (Task& task : running_) {
      task.rows = task.is_decoding() ? 1 : 0;
      if (task.rows == 0) reading.push_back(&task);
    }
    std::size_t left = reading.size() == running_.size() ? session_->plan().chunk : prompt_rows_;
    const auto give = [&](Task& task, std::size_t most) {
      left += task.rows;
      task.rows = rows_for(task, most);
      left -= std::min(left, task.rows);
    };
    if (!reading.empty()) give(*reading.front(), divide_up(left, 2));
    std::ranges::sort(reading, {}, &Task::rows_to_go);
    for (Task* task : reading) {
      if (left != 0) give(*task, task->rows + left);
    }
  }

  void step_together(const std::stop_token& stop) {
    share_rows();
    std::vector<Task*> tasks;
    std::vector<BatchStep> steps;
    for (Task& task : running_) {
      if (task.rows == 0) continue;
      tasks.push_back(&task);
      steps.push_back({task.slot->session.get(), &task.slot->tokens[task.slot->position()], task.rows});
    }
    const std::size_t width = session_->model().output_width;
    logits_.resize(steps.size() * width);
    forward(tasks, steps, stop);
    session_->work().run(tasks.size(), [&](std::size_t at, std::size_t /*worker*/) {
      Task& task = *tasks[at];
      if (task.unfed() == 0)
        guarded(task, [&] { task.answer.sample_ahead(*task.slot->session, {&logits_[at * width], width}); });
    });
    for (std::size_t at = 0; Task * task : tasks) {
      const std::span<float> logits(&logits_[width * at++], width);
      guarded(*task, [&] {
        report(*task, task->slot->position());
        if (task->unfed() == 0) draw(*task, logits);
      });
    }
  }

  /// If the pass fails, each job runs the rest of its rows alone, so that the error stays with those that cause it.
  void forward(std::span<Task* const> tasks, std::span<const BatchStep> steps, const std::stop_token& stop) {
    try {
      return batch_->forward(steps, logits_.data(), {.stop = stop});
    } catch (...) {
      if (stop.stop_requested()) throw;
    }
    for (std::size_t at = 0; at < tasks.size(); ++at) {
      const Slot& slot = *tasks[at]->slot;
      const Token* next = slot.tokens.data() + slot.position();
      const auto rows = static_cast<std::size_t>(static_cast<const Token*>(steps[at].in) + steps[at].rows - next);
      if (rows != 0)
        guarded(*tasks[at],
                [&] { slot.session->forward(next, rows, &logits_[at * session_->model().output_width], 1); });
    }
  }

  static void report(Task& task, std::size_t position) {
    const Progress& progress = task.job->options.progress;
    if (progress && task.reported < task.start)
      progress(task.reported = std::clamp(position, task.reported, task.start), task.start);
  }

  void draw(Task& task, std::span<float> logits) {
    AnswerTokens& answer = task.answer;
    Runner& session = *task.slot->session;
    if (answer.goes_on() && session.room() == 0 &&
        task.job->make_room(answer.result.tokens.size(), answer.remaining())) {
      task.starts_again = true;
      return;
    }
    const auto token = answer.goes_on() ? answer.draw(session, logits, [&](Token next) { return task.job->push(next); })
                                        : std::nullopt;
    if (token) task.slot->tokens.push_back(*token);
    task.finished = !answer.goes_on();
    // The owner of a session finds every token in it, as after `generate`.
    if (token && task.finished && pool_.is_lent()) task.feeder->feed(*token, 0, answer.sampler(), {});
  }

  void retire() {
    for (Tasks* tasks : {&running_, &waiting_}) {
      for (auto next = tasks->begin(); next != tasks->end();) {
        const auto task = next++;
        if (task->finished || task->error) {
          end(*tasks, task);
        } else if (std::exchange(task->starts_again, false)) {
          release(*task, true);
          waiting_.splice(waiting_.begin(), *tasks, task);
        }
      }
    }
  }

  void end(Tasks& tasks, Tasks::iterator task) {
    release(*task, true);
    Reply reply;
    guarded(*task, [&] { reply = task->job->finish(std::move(task->answer.result)); });
    reply.prompt_tokens = task->job->prompt.size();
    reply.reused_tokens = std::min(task->reused, reply.prompt_tokens);
    const OnEnd on_end = std::move(task->on_end);
    const std::exception_ptr error = task->error;
    tasks.erase(task);
    on_end(std::move(reply), error);
  }

  const ModelInfo* info_;
  const Runner* session_;
  SlotPool pool_;
  BatchRunner* batch_;
  std::size_t at_once_;
  std::size_t prompt_rows_;
  Tasks waiting_;
  Tasks running_;  // the oldest first
  std::vector<float> logits_;
};

}  // namespace gatefold::detail
