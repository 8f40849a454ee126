// Feed-forward networks on all threads: one, or all the chosen experts of a layer, in two steps.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "../../core/inline.hpp"
#include "gemm.hpp"

namespace gatefold::detail {

/// One of ours, or the user's own.
struct ActivationKernel {
  Activation kind = Activation::relu;
  float limit = 0;  ///< unless 0, `Kernels::clamped_swiglu` takes the place of `kind`
  float alpha = 0;
  const void* own = nullptr;
  void (*apply_own)(const void* own, const float* gate, float* values, std::size_t size) = nullptr;

  /// values = f(values), or f(gate) · values if there is a gate. Rows begin `stride` apart.
  void apply(const Kernels& kernels, const float* gate, float* values, std::size_t rows, std::size_t width,
             std::size_t stride) const {
    if (limit != 0) return kernels.clamped_swiglu(alpha, limit, gate, values, rows * stride);
    if (own == nullptr) return kernels.activate(kind, gate, values, rows * stride);
    for (std::size_t at = 0; at < rows * stride; at += stride)
      apply_own(own, gate != nullptr ? gate + at : nullptr, values + at, width);
  }
};

/// out = down(f(up x)), or down(f(gate x) · up x) if there is a gate.
struct Network {
  PackedMatrix gate;
  PackedMatrix up;
  PackedMatrix down;
  ActivationKernel activation;
};

/// One network and its tokens. Jobs that run together have matrices of the same sizes.
struct NetworkJob {
  Network network;
  const std::uint32_t* row_indices;  ///< the input row of each token; null for one after the other
  std::size_t first;                 ///< the output row of its first token
  std::size_t tokens;
  std::size_t node = all_nodes;  ///< the NUMA node that holds it
};

/// Hidden values go from the first products to the activation in pieces of this many a token, so they stay in cache.
inline constexpr std::size_t hidden_piece = span_columns;

constexpr std::size_t piece_floats(std::size_t tokens) { return std::min(tokens, Strip::max_tokens) * hidden_piece; }

/// For `tokens` input rows that give `uses` output rows in all.
inline std::size_t feed_forward_scratch(std::size_t tokens, std::size_t uses, std::size_t jobs, std::size_t width,
                                        std::size_t hidden, std::size_t workers) {
  return multiply_scratch(tokens, width, jobs) + arena_bytes<std::byte>(uses * any_input_bytes(hidden)) +
         arena_bytes<std::byte>(uses * rounded_input_bytes(hidden)) +
         arena_bytes<float>(workers * 2 * piece_floats(uses));
}

/// The jobs' output rows follow each other.
void run_networks(Workspace work, const float* in, std::size_t tokens, std::span<const NetworkJob> jobs, float* out);

#ifndef GATEFOLD_COMPILED_CORE
/// The first half for one strip. It leaves the hidden values in `form`.
inline void project_up(const Kernels& kernels, const Network& network, const Operand& operand, Strip strip,
                       float* gates, float* values, InputForm form, std::byte* hidden) {
  const bool gated = network.gate.data != nullptr;
  const std::size_t size = network.up.rows;
  for (const std::size_t end = strip.first_row + strip.rows; strip.first_row < end; strip.first_row += hidden_piece) {
    strip.rows = std::min(hidden_piece, end - strip.first_row);
    const std::size_t stride = round_up(strip.rows, panel_rows);
    if (gated)
      multiply_strip(kernels, network.gate, operand, strip, gates, stride, network.up.panel_of(strip.first_row));
    multiply_strip(kernels, network.up, operand, strip, values, stride,
                   gated ? network.gate.panel_of(strip.first_row + strip.rows) : nullptr);
    network.activation.apply(kernels, gated ? gates : nullptr, values, strip.tokens, strip.rows, stride);
    for (std::size_t token = 0; token < strip.tokens; ++token) {
      std::byte* row = hidden + (strip.first_token + token) * input_bytes(form, size);
      write_input(kernels, form, values + token * stride, strip.rows, row + input_bytes(form, strip.first_row));
    }
  }
}

/// The hidden values of some jobs, between their two steps.
///
/// A strip rounds its own values to the form that `down` reads. But for `InputSpan`s it must then cover whole spans.
/// Where such strips are too few to keep the threads busy, or a watcher wants to see the values, they stay floats until
/// `finish`.
class HiddenValues {
 public:
  HiddenValues(Workspace& work, std::span<const NetworkJob> jobs)
      : work_(work),
        jobs_(jobs),
        size_(jobs.front().network.up.rows),
        uses_(jobs.back().first + jobs.back().tokens),
        few_strips_((jobs.size() + uses_ / Strip::max_tokens) * divide_up(size_, span_columns) <
                    8 * (work.workers - 1)),
        written_(work.arena.take<std::byte>(uses_ * any_input_bytes(size_))),
        rounded_(work.arena.take<std::byte>(uses_ * rounded_input_bytes(size_))) {}

  /// What the first step writes for a job, and where.
  [[nodiscard]] InputForm written_form(const NetworkJob& job) const {
    const bool late = work_.watcher != nullptr || (few_strips_ && final_form(job) == InputForm::spans);
    return late ? InputForm::floats : final_form(job);
  }

  [[nodiscard]] std::byte* written(const NetworkJob& job) const {
    return written_ + job.first * any_input_bytes(size_);
  }

  /// Shows the values to the watcher, and rounds those that are left.
  void finish() const {
    for (const NetworkJob& job : work_.watcher != nullptr ? jobs_ : jobs_.first(0))
      work_.watcher->see(work_, {&job.network.down.data, 1}, floats(job));
    if (std::ranges::none_of(jobs_, [&](const NetworkJob& job) { return is_late(job); })) return;
    work_.for_rows(uses_, size_, [&](std::size_t use) {
      const NetworkJob& job = *std::partition_point(
          jobs_.begin(), jobs_.end(), [&](const NetworkJob& each) { return each.first + each.tokens <= use; });
      if (use < job.first || !is_late(job)) return;
      write_input(*work_.kernels, final_form(job), floats(job).row(use - job.first), size_,
                  finished(job) + (use - job.first) * input_bytes(final_form(job), size_));
    });
  }

  /// What the second step reads.
  [[nodiscard]] std::byte* finished(const NetworkJob& job) const {
    return is_late(job) ? rounded_ + job.first * rounded_input_bytes(size_) : written(job);
  }

 private:
  [[nodiscard]] InputForm final_form(const NetworkJob& job) const {
    return input_form(*work_.kernels, job.network.down);
  }
  [[nodiscard]] bool is_late(const NetworkJob& job) const { return written_form(job) != final_form(job); }

  [[nodiscard]] InputRows floats(const NetworkJob& job) const {
    return {reinterpret_cast<const float*>(written(job)), size_, job.tokens};
  }

  const Workspace& work_;
  std::span<const NetworkJob> jobs_;
  std::size_t size_;
  std::size_t uses_;
  bool few_strips_;
  std::byte* written_;
  std::byte* rounded_;
};

GATEFOLD_INLINE void run_networks(Workspace work, const float* in, std::size_t tokens, std::span<const NetworkJob> jobs,
                                  float* out) {
  if (jobs.empty()) return;
  const std::size_t width = jobs.front().network.up.columns;
  const std::size_t uses = jobs.back().first + jobs.back().tokens;
  Operand operand{{in}};
  for (const NetworkJob& job : jobs) {
    const Network& network = job.network;
    operand.prepare(work, tokens, network.gate);
    operand.prepare(work, tokens, network.up);
    work.kernels = network.down.kernels(work.kernels);
    const std::byte* const both[] = {network.gate.data, network.up.data};
    if (work.watcher != nullptr) work.watcher->see(work, both, {in, width, job.tokens, job.row_indices});
  }
  const HiddenValues hidden(work, jobs);
  auto* pieces = work.arena.take<float>(work.workers * 2 * piece_floats(uses));

  for_strips(
      work, jobs.size(),
      [&](std::size_t job) {
        ProductSize size = product_size(*work.kernels, jobs[job].network.up, jobs[job].tokens);
        if (hidden.written_form(jobs[job]) == InputForm::spans) size.row_unit = span_columns;
        return size.on_node(jobs[job].node);
      },
      [&](const Strip& strip, std::size_t worker) {
        const NetworkJob& job = jobs[strip.product];
        float* piece = pieces + worker * 2 * piece_floats(uses);
        Operand own = operand;
        own.row_indices = job.row_indices;
        project_up(*work.kernels, job.network, own, strip, piece, piece + piece_floats(uses), hidden.written_form(job),
                   hidden.written(job));
      });
  hidden.finish();
  for_strips(
      work, jobs.size(),
      [&](std::size_t job) {
        return product_size(*work.kernels, jobs[job].network.down, jobs[job].tokens).on_node(jobs[job].node);
      },
      [&](const Strip& strip, std::size_t) {
        const NetworkJob& job = jobs[strip.product];
        multiply_strip(*work.kernels, job.network.down, Operand::ready(hidden.finished(job)), strip,
                       out + (job.first + strip.first_token) * width + strip.first_row, width);
      });
}
#endif

}  // namespace gatefold::detail
