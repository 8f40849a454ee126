// Times one layer for Google Benchmark. Only `TimedLayer` knows the layer's type.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numbers>
#include <optional>
#include <span>
#include <vector>

#include "../core/random.hpp"
#include "../profile/cost.hpp"
#include "../runtime/session.hpp"
#include "report.hpp"

namespace gatefold::detail {

/// A layer that is being benchmarked.
struct TimedLayer {
  using Forward = FunctionRef<void(const void* in, std::size_t rows, float* out)>;
  using Body = FunctionRef<void(Runner&, Forward)>;

  std::shared_ptr<const void> owner;
  ModelRef model;
  CostTally (*tally)(const void* layer, std::optional<std::size_t> top_k);
  void (*in_session)(const void* layer, const SessionOptions& options, Body body);
};

/// Takes over a layer that comes from `new`.
template <class L>
[[gnu::cold]] TimedLayer timed_layer(const L* layer) {
  using Erased = const void*;
  return {std::shared_ptr<const void>(
              Erased{layer}, +[](Erased erased) { delete static_cast<const L*>(erased); }),
          ref_to(*layer),
          [](Erased erased, std::optional<std::size_t> top_k) {
            return tally_weights(*static_cast<const L*>(erased), top_k);
          },
          [](Erased erased, const SessionOptions& options, TimedLayer::Body body) {
            Session<L> session(*static_cast<const L*>(erased), options);
            const ModelRef& model = session.runner().model();
            body(session.runner(), [&](const void* in, std::size_t rows, float* out) {
              if constexpr (runs_in_steps<L>) {  // views would take longer than the smallest layers
                session.forward_into(std::span(static_cast<const float*>(in), rows * L::input_width),
                                     std::span(out, rows * L::output_width));
              } else {
                session.forward_into(typed_input<L>(in, rows, model.input), {out, {rows, model.output_width}});
              }
            });
          }};
}

/// The sizes of one benchmark.
struct TimedCall {
  std::size_t rows;
  std::size_t depth;   ///< positions before them
  std::size_t source;  ///< rows that cross-attention reads
};

/// Random tokens, or rows of mean 0 and variance 1. They differ, so that routing is spread.
class RandomInput {
 public:
  [[gnu::cold]] RandomInput(InputKind kind, std::size_t rows) : kind_(kind), memory_(rows * kind.bytes()) {
    auto* tokens = reinterpret_cast<Token*>(memory_.data());
    auto* values = reinterpret_cast<float*>(memory_.data());
    for (std::size_t row = 0; kind.vocabulary != 0 && row < rows; ++row)
      tokens[row] = static_cast<Token>(random_bits(1, row) % kind.vocabulary);
    for (std::size_t at = 0; at < rows * kind.width; ++at)
      values[at] = (static_cast<float>(random_bits(1, at) >> 40U) * 0x1p-23F - 1) * std::numbers::sqrt3_v<float>;
  }

  [[nodiscard]] const std::byte* from(std::size_t row) const { return memory_.data() + row * kind_.bytes(); }

 private:
  InputKind kind_;
  Buffer memory_;
};

/// Feeds a session one call after another, so that each finds it at the same depth.
class Feeder {
 public:
  static constexpr std::size_t inputs = 64;  ///< that take turns

  [[gnu::cold]] Feeder(Runner& runner, TimedLayer::Forward forward, const TimedCall& call)
      : runner_(&runner),
        forward_(forward),
        call_(call),
        input_(runner.model().input, std::max(call.rows + inputs, call.depth)),
        out_(call.rows * runner.model().output_width * sizeof(float)),
        results_(reinterpret_cast<float*>(out_.data())),
        first_(input_.from(0)),
        step_(runner.model().input.bytes()),
        rewinds_(runner.plan().context != endless && !runner.plan().needs.whole_sequences),
        replays_(rewinds_ && call.depth != 0 && (runner.plan().has_own_state || call.rows > runner.plan().chunk)) {
    if (const std::size_t width = runner.plan().source_width; width != 0) {
      const InputKind kind = runner.model().encode != nullptr ? runner.model().source : InputKind{.width = width};
      runner.set_source(kind, RandomInput(kind, call.source).from(0), call.source, {});
    }
    if (call.depth != 0) runner.forward(first_, call.depth, nullptr, 0, {});
  }

  void feed() {
    forward_(first_ + turn_++ % inputs * step_, call_.rows, results_);
    if (rewinds_) runner_->rewind(call_.rows);
  }

  /// Whether the session must run earlier input again after each `feed`. That is no part of the layer's time.
  [[nodiscard]] bool replays() const { return replays_; }

 private:
  Runner* runner_;
  TimedLayer::Forward forward_;
  TimedCall call_;
  RandomInput input_;
  Buffer out_;
  float* results_;
  const std::byte* first_;
  std::size_t step_;
  bool rewinds_;
  bool replays_;
  std::size_t turn_ = 0;
};

/// Finds the share of a layer's experts that a pass uses.
class ExpertUse final : public Observer {
 public:
  void on_routes(std::size_t /*layer*/, Routes routes) override {
    std::vector<char> used(routes.expert_count);
    for (std::size_t at = 0; at < routes.experts.size(); ++at) {
      const std::size_t expert = routes.experts.data()[at];
      if (expert < used.size() && routes.weights.data()[at] != 0) used[expert] = 1;
    }
    chosen_ += static_cast<double>(std::count(used.begin(), used.end(), 1));
    offered_ += static_cast<double>(used.size());
  }

  [[nodiscard]] double share_or(double unseen) const { return offered_ > 0 ? chosen_ / offered_ : unseen; }

 private:
  double chosen_ = 0;
  double offered_ = 0;
};

/// The bytes of the experts that a call reads. Many rows share them, as far as the routers choose alike.
[[gnu::cold]] inline double expert_bytes(const TimedLayer& subject, const CostTally& token, const TimedCall& call,
                                         SessionOptions options) {
  if (call.rows == 1 || token.expert_bytes == 0) return token.chosen_bytes;
  ExpertUse use;
  options.observer = &use;
  subject.in_session(subject.owner.get(), options, [&](Runner& runner, TimedLayer::Forward forward) {
    Feeder feeder(runner, forward, {call.rows, 0, call.source});
    for (std::size_t rows = 0; rows < Feeder::inputs; rows += call.rows) feeder.feed();
  });
  const double if_even = 1 - std::pow(1 - token.chosen_bytes / token.expert_bytes, call.rows);
  return token.expert_bytes * use.share_or(if_even);
}

/// A call reads each weight, key and value that it uses once. It also reads its input and writes its output.
[[gnu::cold]] inline Workload workload_of(const TimedLayer& subject, const TimedCall& call,
                                          const SessionOptions& options) {
  const CostTally token = subject.tally(subject.owner.get(), options.top_k);
  const auto rows = static_cast<double>(call.rows);
  const auto row_bytes = static_cast<double>(subject.model.input.bytes() + subject.model.output_width * sizeof(float));
  Workload work{.bytes = token.dense_bytes + rows * (token.table_bytes + row_bytes), .threads = options.threads};
  for (std::size_t kind = 0; kind < work.operations.size(); ++kind)
    work.operations[kind] = rows * token.operations[kind];

  for (const PlannedAttention& attention : attentions_of(subject.model)) {
    const bool causal = attention.role == AttentionRole::causal;
    const std::size_t all = attention.role == AttentionRole::cross ? call.source : call.depth + call.rows;
    for (std::size_t row = 0; row < call.rows; ++row)
      work.operations[0] += attention.within_window(causal ? call.depth + row + 1 : all) * attention.heads.operations();
    const double read = causal ? attention.within_window(call.depth + 1) + rows - 1 : static_cast<double>(all);
    work.bytes += read * attention.heads.bytes(options.cache);
  }
  work.footprint = work.bytes + token.expert_bytes;
  work.bytes += expert_bytes(subject, token, call, options);
  return work;
}

/// A layer without a KV cache runs on and on, as in a stream. Any other gets just the context that it needs.
[[gnu::cold]] inline std::size_t context_for(const ModelRef& model, const TimedCall& call,
                                             const SessionOptions& options) {
  const SessionPlan plan = plan_session(model, options, 1, true);
  if (plan.needs.whole_sequences && call.depth != 0)
    fail<InputError>("each call of an encoder is a whole sequence, so its depth must be 0");
  if (plan.context == endless && attentions_of(model).empty()) return endless;
  return std::max(call.depth + call.rows, plan.source_width != 0 ? call.source : 0);
}

inline void time_layer(benchmark::State& state, const TimedLayer& subject, const TimedCall& call,
                       SessionOptions options) {
  using Clock = std::chrono::steady_clock;
  options.context = context_for(subject.model, call, options);
  const Workload work = workload_of(subject, call, options);
  std::chrono::duration<double> time{};
  subject.in_session(subject.owner.get(), options, [&](Runner& runner, TimedLayer::Forward forward) {
    Feeder feeder(runner, forward, call);
    feeder.feed();  // which commits the scratch
    spread_over_cpus(*runner.executor());
    const Clock::time_point start = Clock::now();
    for ([[maybe_unused]] const auto iteration : state) {
      if (feeder.replays()) {
        const Clock::time_point paused = Clock::now();
        state.PauseTiming();
        runner.replay({}, 0);
        state.ResumeTiming();
        time -= Clock::now() - paused;
      }
      feeder.feed();
    }
    time += Clock::now() - start;
  });
  // The session's threads are gone by now, so they do not disturb the measuring of the limits.
  report_counters(state, work, time.count(), find_kernels(options.simd).name);
}

}  // namespace gatefold::detail
