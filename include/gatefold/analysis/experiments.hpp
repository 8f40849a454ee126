// Runs the two stability experiments: one model under noise, and one model against another.
#pragma once

#include <cstddef>

#include "../core/inline.hpp"
#include "../module/model_ref.hpp"
#include "report.hpp"
#include "window.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "../core/finite.hpp"
#include "../nn/embedding.hpp"
#include "noise.hpp"
#include "probe.hpp"
#include "tally.hpp"
#endif

namespace gatefold::detail {

StabilityReport measure_noise(const ModelRef& model, Window text, const NoiseOptions& noise,
                              const StabilityOptions& options);
StabilityReport measure_change(const ModelRef& baseline, const ModelRef& changed, Window text,
                               const StabilityOptions& options);

#ifndef GATEFOLD_COMPILED_IO
inline void check_noise(const NoiseOptions& noise) {
  constexpr std::size_t max_samples = 10000;
  constexpr std::size_t max_sigmas = 100;
  if (noise.sigmas.empty() || noise.sigmas.size() > max_sigmas) {
    fail<InputError>("there must be from 1 to ", +max_sigmas, " values of sigma, not ", noise.sigmas.size());
  }
  for (const double sigma : noise.sigmas) {
    if (!is_finite(sigma) || sigma < 0) fail<InputError>("sigma must be finite and not negative, not ", sigma);
  }
  if (noise.samples == 0 || noise.samples > max_samples) {
    fail<InputError>("there must be from 1 to ", +max_samples, " samples, not ", noise.samples);
  }
}

inline double unit_of(NoiseScale scale, const Recording& clean, std::size_t layer) {
  if (scale == NoiseScale::absolute) return 1;
  const Recording::Rows& rows = scale == NoiseScale::layer_rms ? clean.inputs.at(layer) : clean.inputs.begin()->second;
  const std::size_t run = scale == NoiseScale::layer_rms ? rows.size() : rows.shape()[1];
  double total = 0;
  for (std::size_t first = 0; first < rows.size(); first += run) {
    double squares = 0;
    for (const double value : std::span(rows.data() + first, run)) squares += value * value;
    total += std::sqrt(squares);
  }
  return total /
         (scale == NoiseScale::layer_rms ? std::sqrt(static_cast<double>(run)) : static_cast<double>(rows.shape()[0]));
}

/// The layers at which noise enters.
inline std::vector<std::size_t> entry_layers(const Recording& clean, const NoiseOptions& noise) {
  if (clean.routings.empty()) fail<InputError>("no router of the model has run");
  std::vector<std::size_t> layers;
  layers.reserve(clean.routings.size());
  for (const auto& routing : clean.routings) layers.push_back(routing.first);
  if (noise.from_layer > layers.back()) {
    fail<InputError>("noise cannot enter at layer ", noise.from_layer.value_or(0), ": the last router is in layer ",
                     layers.back());
  }
  if (noise.from_layer) layers = {*noise.from_layer};
  for (const std::size_t layer : layers) {
    if (!clean.inputs.contains(layer))
      fail<InputError>("layer ", layer, " is in no Repeat or Stack, so its input cannot be changed");
  }
  return layers;
}

/// Calls `body(window, first_row)`.
inline void for_each_window(const ModelRef& model, Window text, const StabilityOptions& options,
                            FunctionRef<void(Window, std::size_t)> body) {
  if (model.input.vocabulary != 0)
    check_tokens({reinterpret_cast<const Token*>(text.data), text.rows}, model.input.vocabulary);
  for (std::size_t first = 0; first < text.rows; first += tokens_in_window(options.session)) {
    throw_if_stopped(options.stop, "the measurement");
    body({text.data + first * model.input.bytes(), std::min(tokens_in_window(options.session), text.rows - first)},
         first);
  }
}

GATEFOLD_INLINE StabilityReport measure_noise(const ModelRef& model, Window text, const NoiseOptions& noise,
                                              const StabilityOptions& options) {
  check_noise(noise);
  Probe probe(model, options, text.rows);
  Tally tally(noise.sigmas, noise.samples, std::min(options.kept_tokens, text.rows));
  const bool followed = noise.from_layer.has_value();
  const Workspace work = probe.runner().work();
  std::size_t done = 0;
  for_each_window(model, text, options, [&](Window window, std::size_t first_row) {
    const Recording clean = probe.clean(window, true, followed);
    const std::vector<std::size_t> layers = entry_layers(clean, noise);
    tally.add_clean(clean, layers.front(), window.rows);
    for (const std::size_t layer : layers) {
      const Recording::Rows& input = clean.inputs.at(layer);
      const double unit = unit_of(noise.scale, clean, layer);
      Recording::Rows drawn(input.shape());
      for (std::size_t sample = 0; sample < noise.samples; ++sample) {
        if (noise.fill) noise.fill(layer, sample, first_row, drawn);
        if (!noise.fill)
          draw_noise(noise.seed, layer, sample, first_row, drawn.shape()[1], {drawn.data(), drawn.size()});
        for (std::size_t sigma = 0; sigma < noise.sigmas.size(); ++sigma) {
          throw_if_stopped(options.stop, "the measurement");
          const double deviation = noise.sigmas[sigma] * unit;
          if (!(deviation < 1e15)) fail<InputError>("noise of the size ", deviation, " has squares beyond f32");
          const auto write = [&](View<float, dynamic, dynamic> rows) {
            const std::size_t width = input.shape()[1];
            work.for_rows(window.rows, width, [&](std::size_t row) {
              work.kernels->add_scaled(input.data() + row * width, drawn.data() + row * width,
                                       static_cast<float>(deviation), rows.data() + row * width, width);
            });
          };
          tally.add_run(clean, probe.perturbed(window, {layer, followed, write}), sigma, sample);
          done += window.rows;
          if (options.progress) options.progress(done, text.rows * layers.size() * noise.samples * noise.sigmas.size());
        }
      }
    }
  });
  StabilityReport report = tally.finish();
  report.noise = noise;
  report.noise->fill = nullptr;  // it may refer to what the report outlives
  return report;
}

GATEFOLD_INLINE StabilityReport measure_change(const ModelRef& baseline, const ModelRef& changed, Window text,
                                               const StabilityOptions& options) {
  if (baseline.input.width != changed.input.width || baseline.output_width != changed.output_width) {
    fail<MismatchError>("the two models do not take and give the same: one gives ", baseline.output_width,
                        " values a row, and the other ", changed.output_width);
  }
  StabilityOptions plain = options;
  plain.session.top_k.reset();
  plain.session.masked_experts.clear();
  plain.session.lora = {};
  plain.session.cache = Format::f32;
  Probe before(baseline, plain, text.rows);
  Probe after(changed, options, text.rows);
  const auto& ours = before.runner().plan().needs.routers;
  const auto& theirs = after.runner().plan().needs.routers;
  if (!std::ranges::equal(ours, theirs,
                          [](RouterSpec a, RouterSpec b) { return a.layer == b.layer && a.experts == b.experts; })) {
    fail<MismatchError>("the two models do not have the same numbers of experts in the same layers");
  }
  Tally tally({0}, 1, std::min(options.kept_tokens, text.rows));
  for_each_window(baseline, text, options, [&](Window window, std::size_t first_row) {
    const Recording clean = before.clean(window, false, true);
    tally.add_clean(clean, 0, window.rows);
    tally.add_run(clean, after.clean(window, false, true), 0, 0);
    if (options.progress) options.progress(first_row + window.rows, text.rows);
  });
  StabilityReport report = tally.finish();
  // Nothing was drawn, so nothing is uncertain.
  for (LayerStability& layer : report.layers)
    layer.results[0].jaccard.low = layer.results[0].jaccard.high = layer.results[0].jaccard.mean;
  for (Estimate& divergence : report.divergence) divergence.low = divergence.high = divergence.mean;
  return report;
}
#endif

}  // namespace gatefold::detail
