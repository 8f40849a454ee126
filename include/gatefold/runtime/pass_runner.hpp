// Runs passes through a model of any type. It has the plan, the threads and the scratch, and no sequence.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "../core/finite.hpp"
#include "../core/inline.hpp"
#include "../core/thread_pool.hpp"
#include "../kernels/paths.hpp"
#include "../module/model_ref.hpp"
#include "session_plan.hpp"

namespace gatefold::detail {

class PassRunner {
 public:
  /// With `shared`, that executor takes the place of the options' threads.
  PassRunner(const ModelRef& model, const SessionOptions& options, std::shared_ptr<Executor> shared = {});
  /// The copy has the same scratch, so only one of the two may run at a time.
  PassRunner(const PassRunner&);
  PassRunner(PassRunner&&) noexcept;
  PassRunner& operator=(const PassRunner&) = delete;
  PassRunner& operator=(PassRunner&&) noexcept;
  ~PassRunner();

  [[nodiscard]] const ModelRef& model() const { return model_; }
  [[nodiscard]] const SessionOptions& options() const { return options_; }
  [[nodiscard]] const Kernels& kernels() const { return *kernels_; }
  [[nodiscard]] const SessionPlan& plan() const { return plan_; }
  [[nodiscard]] const std::shared_ptr<Executor>& executor() const { return executor_; }

  /// Its threads and kernels, with no scratch.
  [[nodiscard]] Workspace work() const {
    return {.kernels = kernels_,
            .executor = executor_.get(),
            .workers = plan_.needs.workers,
            .arena = {},
            .read_once = plan_.read_once};
  }

  /// Throws `InputError` if it was moved from, or if its model was.
  void check_usable(const char* owner = "session") const;

  /// A pass over rows of any sequences of this plan.
  [[nodiscard]] Pass pass_over(std::span<const Segment> segments) const;

  /// Feeds `rows` tokens or rows to the model, and writes the results of the wanted ones.
  void run_model(const std::byte* in, std::size_t rows, float* out, std::size_t wanted, Pass pass) const;

  /// Runs `body` with a pass that heeds the options' stop token. Its `rows` follow `done` of the call's `total`.
  void run_with_progress(Pass pass, const ForwardOptions& options, std::size_t done, std::size_t rows,
                         std::size_t total, FunctionRef<void(Pass&)> body) const;

  /// See `PassState::entry_layer`. The layers that are left out keep nothing, so such a sequence cannot be continued.
  void enter_at(std::optional<std::size_t> layer) { entry_layer_ = layer; }

 protected:
  void commit_scratch() const { scratch_->commit(); }

 private:
  ModelRef model_;
  SessionOptions options_;
  const Kernels* kernels_;
  std::shared_ptr<Executor> executor_;
  SessionPlan plan_;
  std::shared_ptr<const Buffer> scratch_;
  std::optional<std::size_t> entry_layer_;
};

#ifndef GATEFOLD_COMPILED_CORE

[[gnu::cold]] GATEFOLD_INLINE PassRunner::PassRunner(const ModelRef& model, const SessionOptions& options,
                                                     std::shared_ptr<Executor> shared)
    : model_(model),
      options_(options),
      kernels_(&find_kernels(options.simd)),
      executor_(shared ? std::move(shared) : choose_executor(options.executor, options.threads)),
      plan_(plan_session(model, options, executor_->workers(), true)),
      scratch_(std::make_shared<const Buffer>(Buffer::on_demand(plan_.scratch))) {}

GATEFOLD_INLINE PassRunner::PassRunner(const PassRunner&) = default;
GATEFOLD_INLINE PassRunner::PassRunner(PassRunner&&) noexcept = default;
GATEFOLD_INLINE PassRunner& PassRunner::operator=(PassRunner&&) noexcept = default;
GATEFOLD_INLINE PassRunner::~PassRunner() = default;

GATEFOLD_INLINE void PassRunner::check_usable(const char* owner) const {
  if (!executor_) fail<InputError>("the ", owner, " was moved from");
  plan_.needs.model.check();
}

inline void find_loras(PassState& pass) {
  bool differ = false;
  std::size_t rows = 0;
  for (const Segment& segment : pass.segments) {
    if (segment.sequence->lora) pass.lora = segment.sequence->lora.get();
    differ |= segment.sequence->lora != pass.segments.front().sequence->lora;
    rows += segment.rows;
  }
  pass.plain = pass.plain && pass.lora == nullptr;
  if (!differ) return;
  auto* next = pass.work.arena.take<const LoraWeights*>(rows);
  pass.row_loras = {next, rows};
  for (const Segment& segment : pass.segments) next = std::fill_n(next, segment.rows, segment.sequence->lora.get());
}

GATEFOLD_INLINE Pass PassRunner::pass_over(std::span<const Segment> segments) const {
  Arena arena(*scratch_);
  const std::span<bool> used(arena.take<bool>(plan_.caches.size()), plan_.caches.size());
  std::ranges::fill(used, false);
  InputWatcher* watcher = options_.observer != nullptr ? options_.observer->input_watcher() : nullptr;
  Workspace own = work();
  own.arena = arena;
  own.watcher = watcher;
  Pass pass({.work = own,
             .segments = segments,
             .states = plan_.needs.states,
             .used_states = used,
             .masked = plan_.masked,
             .top_k = plan_.needs.top_k,
             .observer = options_.observer,
             .entry_layer = entry_layer_,
             .shares_caches = plan_.needs.shares_caches,
             .layer = plan_.needs.first_layer,
             .plain = plan_.plain});
  if (plan_.needs.has_loras) find_loras(state_of(pass));
  return pass;
}

/// The values themselves or, if one is subnormal or -0, a copy with 0 in its place.
inline const float* without_subnormals(std::span<const float> values, Pass& pass) {
  const auto flushed_bits = [](const float& value) {
    return (bits_of(value) & infinity_bits<float>) == 0 ? bits_of(value) : 0;
  };
  std::uint32_t found = 0;
  for (const float& value : values) found |= flushed_bits(value);
  if (found == 0) return values.data();
  const std::span<float> copy = pass.take<float>(values.size());
  for (std::size_t at = 0; at < values.size(); ++at) copy[at] = flushed_bits(values[at]) != 0 ? 0.0F : values[at];
  return copy.data();
}

GATEFOLD_INLINE void PassRunner::run_model(const std::byte* in, std::size_t rows, float* out, std::size_t wanted,
                                           Pass pass) const {
  if (model_.input.vocabulary != 0) state_of(pass).tokens = {reinterpret_cast<const Token*>(in), rows};
  if (model_.input.vocabulary != 0 && !entry_layer_) {
    for (const PassHook& hook : plan_.needs.hooks) hook.run(hook.self, pass.tokens(), pass);
  }
  if (model_.fixed_size) {  // its steps read subnormal values as zeros too
    const std::span given(reinterpret_cast<const float*>(in), rows * model_.input.width);
    in = reinterpret_cast<const std::byte*>(without_subnormals(given, pass));
  }
  const RowSpan<float> results(out, wanted, model_.output_width);
  if (model_.gives_logits || wanted == rows) return model_.forward(model_.model, in, rows, model_.input, results, pass);
  const RowSpan<float> all(pass.take<float>(rows * results.width).data(), rows, results.width);
  model_.forward(model_.model, in, rows, model_.input, all, pass);
  state_of(pass).copy_wanted(all, results);
}

GATEFOLD_INLINE void PassRunner::run_with_progress(Pass pass, const ForwardOptions& options, std::size_t done,
                                                   std::size_t rows, std::size_t total,
                                                   FunctionRef<void(Pass&)> body) const {
  if (!options.progress && !options.stop.stop_possible()) return body(pass);
  throw_if_stopped(options.stop, "the forward pass");
  const std::size_t first = pass.layer();
  const auto report = [&](std::size_t layer) {
    const std::size_t layers = std::max(plan_.needs.layers, layer + 1) - first;
    if (options.progress) options.progress(done + rows * (std::max(layer, first) - first) / layers, total);
    check_usable();
  };
  Heartbeat heartbeat(options.stop, report);
  heartbeat.layer = first;
  state_of(pass).work.heartbeat = &heartbeat;
  body(pass);
}

#endif

}  // namespace gatefold::detail
