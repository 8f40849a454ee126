// The work of a batch, written once for all model types.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "runner.hpp"

namespace gatefold::detail {

struct BatchStep {
  Runner<>* session;
  const void* in;
  std::size_t rows;
};

/// Its own runner lends scratch and threads, and holds no sequence.
template <class = void>
class BatchRunner {
 public:
  BatchRunner(const Program& program, const BatchOptions& options);

  /// Throws `InputError` if it was moved from, or if its model was.
  void check_usable() const {
    if (!runner_.executor()) fail<InputError>("the batch was moved from");
    runner_.check_usable();
  }

  [[nodiscard]] Runner<> new_session() const {
    check_usable();
    return {runner_.program(), options_.session, runner_.executor()};
  }

  [[nodiscard]] const Program& program() const { return runner_.program(); }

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
  void run(std::span<const BatchStep> steps, float* out);

  BatchOptions options_;
  Runner<> runner_;
  std::vector<std::size_t> order_;
  std::vector<Part> parts_;
  std::vector<Segment> segments_;
  std::vector<std::size_t> picks_;
  std::vector<Waiting> waiting_;
  std::vector<std::byte> in_;
  std::vector<float> out_;
};

#ifndef GATEFOLD_COMPILED_CORE
/// A pass of a batch can have more rows than one context.
inline SessionOptions with_room_for_a_chunk(SessionOptions options) {
  if (options.context && *options.context != 0) options.context = std::max(*options.context, options.chunk);
  return options;
}

template <class T>
[[gnu::cold]] BatchRunner<T>::BatchRunner(const Program& program, const BatchOptions& options)
    : options_(options), runner_(program, with_room_for_a_chunk(options.session)) {
  if (options.per_pass == 0) fail<InputError>("a batch must hold at least one sequence");
  if (runner_.plan().needs.whole_sequences) {
    fail<InputError>("an encoder keeps no sequences; its session takes several at once through `lengths`");
  }
}

template <class T>
void BatchRunner<T>::check(std::span<const BatchStep> steps, const ForwardOptions& options) const {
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
    if (step.session->program().model != program().model || plan.caches.size() != own.caches.size()) {
      fail<MismatchError>("the session of steps[", index, "] runs another model than the batch");
    }
    if (plan.needs.top_k != own.needs.top_k || plan.masked != own.masked ||
        &step.session->kernels() != &runner_.kernels()) {
      fail<MismatchError>("the session of steps[", index, "] differs from the batch in top_k, masked_experts or simd");
    }
    if (step.session->observer() != nullptr && step.session->observer() != runner_.observer()) {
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

template <class T>
void BatchRunner<T>::arrange(std::span<const BatchStep> steps) {
  order_.resize(steps.size());
  std::iota(order_.begin(), order_.end(), std::size_t{0});
  const std::vector<Prelude>& preludes = runner_.plan().needs.preludes;
  if (!options_.group_alike || steps.size() <= options_.per_pass || preludes.empty() || program().input.vocabulary == 0)
    return;
  waiting_.clear();
  for (const BatchStep& step : steps) {
    waiting_.push_back({step.session->continue_with(1, {}), *static_cast<const Token*>(step.in)});
  }
  const auto pass_over = [&](std::span<const Segment> segments) { return runner_.pass_over(segments); };
  preludes.front().arrange(preludes.front().self, waiting_, options_.per_pass, order_, pass_over);
}

template <class T>
void BatchRunner<T>::forward(std::span<const BatchStep> steps, float* out, const ForwardOptions& options) {
  check(steps, options);
  arrange(steps);
  const PlanState& needs = runner_.plan().needs;
  std::size_t total = 0;
  for (const BatchStep& step : steps) total += step.rows;
  for (std::size_t done = 0, next = 0, first = 0; done < total;) {
    throw_if_stopped(options.stop, "the forward pass");
    check_usable();
    parts_.clear();
    for (std::size_t room = needs.rows; room > 0 && next < steps.size() && parts_.size() < options_.per_pass;) {
      const BatchStep& step = steps[order_[next]];
      const std::size_t rows = std::min({step.rows - first, room, step.session->plan().needs.rows});
      if (needs.whole_calls && rows < step.rows) break;
      parts_.push_back({order_[next], first, rows});
      room -= rows;
      done += rows;
      first += rows;
      if (first < step.rows) break;
      first = 0;
      ++next;
    }
    run(steps, out);
    if (options.progress) options.progress(done, total);
  }
}

template <class T>
void BatchRunner<T>::run(std::span<const BatchStep> steps, float* out) {
  const std::size_t row_bytes = program().input.bytes();
  const std::size_t width = program().output_width;
  const auto input_of = [&](const Part& part) {
    return static_cast<const std::byte*>(steps[part.step].in) + part.first * row_bytes;
  };
  const auto ends = [&](const Part& part) { return part.first + part.rows == steps[part.step].rows; };
  segments_.clear();
  picks_.clear();
  in_.clear();
  for (const Part& part : parts_) {
    segments_.push_back(steps[part.step].session->continue_with(part.rows, {}));
    in_.insert(in_.end(), input_of(part), input_of(part) + part.rows * row_bytes);
    if (ends(part)) picks_.push_back(in_.size() / row_bytes - 1);
  }
  out_.resize(std::max(out_.size(), picks_.size() * width));
  Pass pass = runner_.pass_over(segments_);
  pass.state().picks = picks_;
  runner_.run_model(in_.data(), in_.size() / row_bytes, out_.data(), picks_.size(), pass);
  for (const float* result = out_.data(); const Part& part : parts_) {
    steps[part.step].session->advance(input_of(part), part.rows);
    if (ends(part)) std::copy_n(std::exchange(result, result + width), width, out + part.step * width);
  }
}
#endif

}  // namespace gatefold::detail
