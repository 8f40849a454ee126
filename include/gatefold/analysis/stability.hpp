// Measures how a model's routing changes under noise, or from one model to another.
#pragma once

#include <cstddef>

#include "../runtime/session.hpp"
#include "experiments.hpp"
#include "report.hpp"
#include "window.hpp"

namespace gatefold {
namespace detail {

template <class Feed>
Window window_over(const Feed& input) {
  return {reinterpret_cast<const std::byte*>(input.view.data()), input.view.shape()[0]};
}

}  // namespace detail

/// Adds noise from N(0, σ²) to each value that enters a layer, runs that layer's attention and router again, and
/// compares the routing with the clean one. `model` is a whole model, a stack, or a block on its own.
///
/// Throws `InputError` for a σ that is negative or not finite, no samples, an empty text or a model with no router, or
/// `Cancelled`.
template <Runnable Model>
StabilityReport measure_stability(const Model& model, const typename Session<Model>::Feed& text,
                                  const NoiseOptions& noise = {}, const StabilityOptions& options = {}) {
  return detail::measure_noise(detail::ref_to(model), detail::window_over(text), noise, options);
}

/// Compares two models' routing on one text, each on its own hidden states. The session's `top_k`, `masked_experts` and
/// `cache` apply to the second alone.
///
/// Throws as `measure_stability` does, and `MismatchError` unless both have the same experts.
template <Runnable Baseline, Runnable Changed>
StabilityReport compare_routing(const Baseline& baseline, const Changed& changed,
                                const typename Session<Baseline>::Feed& text, const StabilityOptions& options = {}) {
  return detail::measure_change(detail::ref_to(baseline), detail::ref_to(changed), detail::window_over(text), options);
}

}  // namespace gatefold
