// The operations of recurrent mixers, for a layer's `forward`. Each takes the rows of one sequence, runs on all threads
// and allocates nothing. A token's bits do not depend on how the sequence is divided into calls.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "../../core/error.hpp"
#include "../../core/inline.hpp"
#include "../../kernels/paths.hpp"
#include "../../module/pass.hpp"
#include "../../module/row_span.hpp"

namespace gatefold {

/// The heads of a recurrent mixer. In Mamba-2's terms the key heads are the groups, and their width is the state size.
struct MixerHeads {
  std::size_t key;          ///< heads of the queries and keys
  std::size_t value;        ///< heads of the values: a multiple of that
  std::size_t key_width;    ///< channels in a query or key
  std::size_t value_width;  ///< channels in a value
};

namespace detail {

struct alignas(64) ScanRow {
  float values[panel_rows];
};

}  // namespace detail

/// A matrix S of (key width, value width) for each value head, as a part of a layer's `State`.
struct MixerMemory {
  std::vector<detail::ScanRow> rows;  ///< @private

  /// All zeros.
  static MixerMemory zeros(const MixerHeads& heads) {
    return {std::vector<detail::ScanRow>(heads.value * detail::divide_up(heads.value_width, detail::panel_rows) *
                                         heads.key_width)};
  }
};

/// Describes, for each token and value head, S = decay · S + strength · k uᵀ and y = Sᵀ q. A row holds its heads one
/// after the other.
struct LinearAttentionSpec {
  MixerHeads heads;                ///< with no dynamic size
  RowSpan<const float> queries;    ///< q
  RowSpan<const float> keys;       ///< k
  RowSpan<const float> values;     ///< v
  RowSpan<const float> decays;     ///< one for each value head
  RowSpan<const float> strengths;  ///< likewise
  bool delta_rule = false;         ///< u = v - decay · Sᵀ k, which is what S lacks of v. Otherwise u = v.
  /// Value head j has the key head j % `heads.key`. Otherwise neighbouring value heads share one.
  bool tiled_heads = false;
};

/// Writes y, which may be the values, and updates the memory. Throws `MismatchError` if shapes disagree.
void linear_attention(const LinearAttentionSpec& spec, MixerMemory& memory, RowSpan<float> y, const Pass& pass);

/// Replaces each row's steps d, one for each head, by softplus(d + bias) within `least` and `most`, and writes
/// decays = exp(-exp(log_rates) · d).
void decays_of_steps(RowSpan<float> steps, RowSpan<const float> bias, RowSpan<const float> log_rates,
                     RowSpan<float> decays, const Pass& pass, double least = 0, double most = 1e38);

/// y[t, c] = bias[c] + Σ weight[j, c] · x[t + j + 1 - n, c], for the n rows of `weight`. `past` holds the n - 1 rows
/// before `x`, oldest first, and afterwards the last ones of `x`. The bias may have no rows.
void depthwise_conv(RowSpan<const float> x, RowSpan<const float> weight, RowSpan<const float> bias, RowSpan<float> past,
                    RowSpan<float> y, const Pass& pass);

#ifndef GATEFOLD_COMPILED_CORE

GATEFOLD_INLINE void linear_attention(const LinearAttentionSpec& spec, MixerMemory& memory, RowSpan<float> y,
                                      const Pass& pass) {
  const MixerHeads& h = spec.heads;
  const std::size_t panels = detail::divide_up(h.value_width, detail::panel_rows);
  if (h.key == 0 || h.value % h.key != 0)
    fail<MismatchError>("a mixer cannot have ", h.key, " key heads and ", h.value, " value heads");
  if (memory.rows.size() != h.value * panels * h.key_width) fail<MismatchError>("a mixer's memory is for other heads");
  detail::check_rows_are("a mixer's queries", spec.queries, y.rows, h.key * h.key_width);
  detail::check_rows_are("a mixer's keys", spec.keys, y.rows, h.key * h.key_width);
  detail::check_rows_are("a mixer's values", spec.values, y.rows, h.value * h.value_width);
  detail::check_rows_are("a mixer's output", y, y.rows, spec.values.width);
  detail::check_rows_are("a mixer's decays", spec.decays, y.rows, h.value);
  detail::check_rows_are("a mixer's strengths", spec.strengths, y.rows, h.value);
  const auto scan = detail::with_recurrence(*detail::state_of(pass).work.kernels).scan;
  pass.for_each_row(h.value, y.rows * h.key_width * h.value_width, [&](std::size_t head) {
    constexpr std::size_t run = 32;  // tokens whose queries and keys stay in the caches for all of a head's panels
    const std::size_t key_channel = (spec.tiled_heads ? head % h.key : head / (h.value / h.key)) * h.key_width;
    for (std::size_t token = 0; token < y.rows; token += run) {
      for (std::size_t panel = 0; panel < panels; ++panel) {
        const std::size_t channel = head * h.value_width + panel * detail::panel_rows;
        scan({.state = reinterpret_cast<float*>(memory.rows.data() + (head * panels + panel) * h.key_width),
              .key_width = h.key_width,
              .columns = std::min(detail::panel_rows, h.value_width - panel * detail::panel_rows),
              .tokens = std::min(run, y.rows - token),
              .queries = spec.queries[token].data() + key_channel,
              .keys = spec.keys[token].data() + key_channel,
              .key_stride = spec.keys.width,
              .values = spec.values[token].data() + channel,
              .out = y[token].data() + channel,
              .value_stride = y.width,
              .decays = spec.decays[token].data() + head,
              .strengths = spec.strengths[token].data() + head,
              .gate_stride = h.value,
              .delta = spec.delta_rule});
      }
    }
  });
}

GATEFOLD_INLINE void decays_of_steps(RowSpan<float> steps, RowSpan<const float> bias, RowSpan<const float> log_rates,
                                     RowSpan<float> decays, const Pass& pass, double least, double most) {
  detail::check_rows_are("the steps' bias", bias, 1, steps.width);
  detail::check_rows_are("the rates of decay", log_rates, 1, steps.width);
  detail::check_rows_are("the decays", decays, steps.rows, steps.width);
  if (!(least <= most)) fail<InputError>("a mixer's steps cannot be from ", least, " to ", most);
  constexpr std::size_t cost_of_step = 64;  // `exp` is scalar, unlike most work on rows
  pass.for_each_row(steps.rows, cost_of_step * steps.width, [&](std::size_t row) {
    for (std::size_t head = 0; head < steps.width; ++head) {
      const float sum = steps[row][head] + bias.data[head];
      const double step = sum > 20 ? sum : std::log1p(std::exp(sum));
      steps[row][head] = static_cast<float>(std::clamp(step, least, most));
      const float exponent = std::exp(log_rates.data[head]) * steps[row][head];
      decays[row][head] = exponent > 64 ? 0 : std::exp(-exponent);  // subnormal numbers would slow the recurrence
    }
  });
}

GATEFOLD_INLINE void depthwise_conv(RowSpan<const float> x, RowSpan<const float> weight, RowSpan<const float> bias,
                                    RowSpan<float> past, RowSpan<float> y, const Pass& pass) {
  detail::check_rows_are("a convolution's output", y, checked_rows(x, y), x.width);
  detail::check_rows_are("a convolution's taps", weight, past.rows + 1, x.width);
  detail::check_rows_are("a convolution's past", past, past.rows, x.width);
  if (bias.rows != 0) detail::check_rows_are("a convolution's bias", bias, 1, x.width);
  const auto convolve = detail::with_recurrence(*detail::state_of(pass).work.kernels).convolve_depthwise;
  pass.for_each_row(x.rows, weight.rows * x.width, [&](std::size_t row) {
    const std::size_t own = std::min(row, past.rows);  // earlier rows that come from `x`
    convolve({.past = past[own].data(),
              .past_rows = past.rows - own,
              .inputs = x[row - own].data(),
              .weight = weight.data,
              .bias = bias.data,
              .taps = weight.rows,
              .width = x.width,
              .out = y[row].data()});
  });
  for (std::size_t row = 0; x.rows != 0 && row < past.rows; ++row) {
    const std::size_t from = row + x.rows;
    std::copy_n(from < past.rows ? past[from].data() : x[from - past.rows].data(), x.width, past[row].data());
  }
}

#endif

}  // namespace gatefold
