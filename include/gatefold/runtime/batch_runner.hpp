// The work of a batch, written once for all model types.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "../core/inline.hpp"
#include "runner.hpp"

namespace gatefold::detail {

struct BatchStep {
  Runner* session;
  const void* in;
  std::size_t rows;
};

class BatchRunner {
 public:
  BatchRunner(const ModelRef& model, const BatchOptions& options);

  /// Throws `InputError` if it was moved from, or if its model was.
  void check_usable() const { runner_.check_usable("batch"); }

  [[nodiscard]] Runner new_session() const {
    check_usable();
    return {runner_.model(), options_.session, runner_.executor()};
  }

  /// The same, with the scratch that any LoRA needs.
  [[nodiscard]] Runner new_session_for_any_lora() const;

  [[nodiscard]] const ModelRef& model() const { return runner_.model(); }

  /// Writes the last result of each step.
  void forward(std::span<const BatchStep> steps, float* out, const ForwardOptions& options);

 private:
  /// Consecutive rows of one step.
  struct Part {
    std::size_t step;
    std::size_t first;
    std::size_t rows;
  };

  void check(std::span<const BatchStep> steps, const ForwardOptions& options) const;
  void arrange(std::span<const BatchStep> steps);
  void run(std::span<const BatchStep> steps, float* out, const ForwardOptions& options, std::size_t done,
           std::size_t total);

  BatchOptions options_;
  PassRunner runner_;
  std::vector<std::size_t> order_;
  std::vector<Part> parts_;
  std::vector<Segment> segments_;
  std::vector<std::size_t> wanted_;
  std::vector<PendingSequence> waiting_;
  std::vector<std::byte> in_;
  std::vector<float> out_;
};

#ifndef GATEFOLD_COMPILED_CORE
/// A pass of a batch can have more rows than one context.
inline SessionOptions with_room_for_a_chunk(SessionOptions options) {
  if (options.context && *options.context != 0) options.context = std::max(*options.context, options.chunk);
  return options;
}

/// A LoRA without terms changes nothing, but has a session plan for those that have some.
inline SessionOptions with_room_for_loras(SessionOptions options) {
  if (!options.lora.weights) options.lora.weights = std::make_shared<const LoraWeights>();
  return options;
}

[[gnu::cold]] GATEFOLD_INLINE BatchRunner::BatchRunner(const ModelRef& model, const BatchOptions& options)
    : options_(options), runner_(model, with_room_for_a_chunk(with_room_for_loras(options.session))) {
  if (options.per_pass == 0) fail<InputError>("a batch must hold at least one sequence");
  if (runner_.plan().needs.whole_sequences) {
    fail<InputError>("an encoder keeps no sequences; its session takes several at once through `lengths`");
  }
}

GATEFOLD_INLINE Runner BatchRunner::new_session_for_any_lora() const {
  check_usable();
  return {runner_.model(), with_room_for_loras(options_.session), runner_.executor()};
}

GATEFOLD_INLINE void BatchRunner::check(std::span<const BatchStep> steps, const ForwardOptions& options) const {
  check_usable();
  if (!options.lengths.empty() || !options.attention_mask.empty() || !options.token_types.empty()) {
    fail<InputError>("a batch takes no lengths, attention mask or token types");
  }
  const SessionPlan& own = runner_.plan();
  for (const BatchStep& step : steps) {
    const auto index = &step - steps.data();
    try {
      step.session->check_input(step.in, step.rows, {});
    } catch (const ContextFullError& error) {
      fail<ContextFullError>("steps[", index, "]: ", error.what());
    } catch (const InputError& error) {
      fail<InputError>("steps[", index, "]: ", error.what());
    }
    const SessionPlan& plan = step.session->plan();
    if (step.session->model().model != model().model || plan.caches.size() != own.caches.size()) {
      fail<MismatchError>("the session of steps[", index, "] runs another model than the batch");
    }
    if (plan.needs.top_k != own.needs.top_k || plan.masked != own.masked ||
        &step.session->kernels() != &runner_.kernels()) {
      fail<MismatchError>("the session of steps[", index, "] differs from the batch in top_k, masked_experts or simd");
    }
    if (step.session->options().observer != nullptr && step.session->options().observer != runner_.options().observer) {
      fail<MismatchError>("the session of steps[", index,
                          "] has an observer, but a batch's passes go to its own alone");
    }
    if (own.needs.whole_calls && step.rows > own.needs.rows) {
      fail<ContextFullError>("steps[", index, "] has ", step.rows, " rows, more than the batch's context");
    }
    for (const BatchStep* earlier = steps.data(); earlier != &step; ++earlier) {
      if (earlier->session == step.session) fail<InputError>("steps[", index, "] has the session of an earlier one");
    }
  }
}

GATEFOLD_INLINE void BatchRunner::arrange(std::span<const BatchStep> steps) {
  order_.resize(steps.size());
  std::iota(order_.begin(), order_.end(), std::size_t{0});
  const std::vector<PassHook>& hooks = runner_.plan().needs.hooks;
  if (!options_.group_alike || steps.size() <= options_.per_pass || hooks.empty() || model().input.vocabulary == 0)
    return;
  waiting_.clear();
  for (const BatchStep& step : steps) {
    waiting_.push_back({step.session->peek_row(), *static_cast<const Token*>(step.in)});
  }
  const auto pass_over = [&](std::span<const Segment> segments) { return runner_.pass_over(segments); };
  hooks.front().arrange(hooks.front().self, waiting_, options_.per_pass, order_, pass_over);
}

GATEFOLD_INLINE void BatchRunner::forward(std::span<const BatchStep> steps, float* out, const ForwardOptions& options) {
  check(steps, options);
  const PlanState& needs = runner_.plan().needs;
  std::size_t total = 0;
  for (const BatchStep& step : steps) total += step.rows;
  for (const BatchStep& step : steps) step.session->replay(options, total);
  arrange(steps);
  for (std::size_t done = 0, next = 0, first = 0; done < total;) {
    throw_if_stopped(options.stop, "the forward pass");
    check_usable();
    parts_.clear();
    const std::size_t before = done;
    for (std::size_t room = needs.rows; room > 0 && next < steps.size() && parts_.size() < options_.per_pass;) {
      const BatchStep& step = steps[order_[next]];
      const std::size_t rows =
          step.session->take_snapshots(std::min({step.rows - first, room, step.session->plan().needs.rows}));
      if (needs.whole_calls && rows < step.rows) break;
      parts_.push_back({order_[next], first, rows});
      room -= rows;
      done += rows;
      first += rows;
      if (first < step.rows) break;
      first = 0;
      ++next;
    }
    run(steps, out, options, before, total);
    if (options.progress) options.progress(done, total);
  }
}

GATEFOLD_INLINE void BatchRunner::run(std::span<const BatchStep> steps, float* out, const ForwardOptions& options,
                                      std::size_t done, std::size_t total) {
  const std::size_t row_bytes = model().input.bytes();
  const std::size_t width = model().output_width;
  const auto input_of = [&](const Part& part) {
    return static_cast<const std::byte*>(steps[part.step].in) + part.first * row_bytes;
  };
  const auto ends = [&](const Part& part) { return part.first + part.rows == steps[part.step].rows; };
  segments_.clear();
  wanted_.clear();
  in_.clear();
  for (const Part& part : parts_) {
    segments_.push_back(steps[part.step].session->begin_rows(part.rows));
    in_.insert(in_.end(), input_of(part), input_of(part) + part.rows * row_bytes);
    if (ends(part)) wanted_.push_back(in_.size() / row_bytes - 1);
  }
  out_.resize(std::max(out_.size(), wanted_.size() * width));
  const std::size_t rows = in_.size() / row_bytes;
  runner_.run_with_progress(runner_.pass_over(segments_), options, done, rows, total, [&](Pass& pass) {
    state_of(pass).wanted = wanted_;
    runner_.run_model(in_.data(), rows, out_.data(), wanted_.size(), pass);
  });
  for (const float* result = out_.data(); const Part& part : parts_) {
    steps[part.step].session->end_rows(input_of(part), part.rows, runner_.options().observer);
    if (ends(part)) std::copy_n(std::exchange(result, result + width), width, out + part.step * width);
  }
}
#endif

}  // namespace gatefold::detail
