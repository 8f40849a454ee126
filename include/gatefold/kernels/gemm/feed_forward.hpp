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
};

/// Hidden values go from the first products to the activation in pieces of this many a token, so they stay in cache.
inline constexpr std::size_t hidden_piece = 4 * panel_rows;

constexpr std::size_t piece_floats(std::size_t tokens) { return std::min(tokens, Strip::max_tokens) * hidden_piece; }

/// Room for one token's hidden values in any form.
constexpr std::size_t hidden_bytes(std::size_t hidden) { return round_up(hidden, block_columns) * sizeof(float); }

/// For `tokens` input rows that give `uses` output rows in all.
inline std::size_t feed_forward_scratch(std::size_t tokens, std::size_t uses, std::size_t jobs, std::size_t width,
                                        std::size_t hidden, std::size_t workers) {
  return multiply_scratch(tokens, width, jobs) + arena_bytes<std::byte>(uses * hidden_bytes(hidden)) +
         arena_bytes<float>(workers * 2 * piece_floats(uses));
}

/// The jobs' output rows follow each other.
void run_networks(Workspace work, const float* in, std::size_t tokens, std::span<const NetworkJob> jobs, float* out);

#ifndef GATEFOLD_COMPILED_CORE
/// The first half for one strip. It leaves the hidden values in the form that `down` reads.
inline void project_up(const Kernels& kernels, const Network& network, const Operand& operand, Strip strip,
                       float* gates, float* values, std::byte* hidden) {
  const bool gated = network.gate.data != nullptr;
  const std::size_t size = network.up.rows;
  const InputForm form = input_form(kernels, network.down);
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

GATEFOLD_INLINE void run_networks(Workspace work, const float* in, std::size_t tokens, std::span<const NetworkJob> jobs,
                                  float* out) {
  if (jobs.empty()) return;
  const std::size_t width = jobs.front().network.up.columns;
  const std::size_t size = jobs.front().network.up.rows;
  const std::size_t uses = jobs.back().first + jobs.back().tokens;
  Operand operand{{in}};
  for (const NetworkJob& job : jobs) {
    operand.prepare(work, tokens, job.network.gate);
    operand.prepare(work, tokens, job.network.up);
    work.kernels = job.network.down.kernels(work.kernels);
  }
  auto* hidden = work.arena.take<std::byte>(uses * hidden_bytes(size));
  auto* pieces = work.arena.take<float>(work.workers * 2 * piece_floats(uses));

  for_strips(
      work, jobs.size(),
      [&](std::size_t job) { return product_size(*work.kernels, jobs[job].network.up, jobs[job].tokens); },
      [&](const Strip& strip, std::size_t worker) {
        const NetworkJob& job = jobs[strip.product];
        float* piece = pieces + worker * 2 * piece_floats(uses);
        Operand own = operand;
        own.row_indices = job.row_indices;
        project_up(*work.kernels, job.network, own, strip, piece, piece + piece_floats(uses),
                   hidden + job.first * hidden_bytes(size));
      });
  for_strips(
      work, jobs.size(),
      [&](std::size_t job) { return product_size(*work.kernels, jobs[job].network.down, jobs[job].tokens); },
      [&](const Strip& strip, std::size_t) {
        const NetworkJob& job = jobs[strip.product];
        const std::byte* rows = hidden + job.first * hidden_bytes(size);
        multiply_strip(*work.kernels, job.network.down, {{rows, rows, rows, rows}}, strip,
                       out + (job.first + strip.first_token) * width + strip.first_row, width);
      });
}
#endif

}  // namespace gatefold::detail
