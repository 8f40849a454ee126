// Softmax and the norms, along any axis. Each may write to its own argument.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "loops/apply.hpp"
#include "loops/kernels.hpp"
#include "loops/sums.hpp"

namespace gatefold {
namespace detail::ops {

template <class T>
void softmax_lane(const Kernels* kernels, bool logarithm, const Lane<T>& in, const Lane<T>& out) {
  T buffer[run_size];
  if constexpr (std::same_as<T, float>) {
    if (!logarithm && (in.size <= run_size || (in.direct() && out.direct()))) {
      kernels->softmax(in.read(0, in.size, buffer), out.room(0, buffer), in.size);
      return out.write(0, in.size, out.room(0, buffer));
    }
  }
  ExpSum<T> all;
  in.for_runs([&](const T* from, std::size_t, std::size_t count) {
    all = all.plus(softmax_run(kernels, from, buffer, count));
  });
  const T log_total = is_zero(all.total) ? std::numeric_limits<T>::quiet_NaN() : std::log(all.total);
  in.map(out, [&](const T* from, T* to, std::size_t, std::size_t count) {
    if (!logarithm) return scale_run(to, count, softmax_run(kernels, from, to, count).share_of(all));
    for (std::size_t at = 0; at < count; ++at) to[at] = (from[at] - all.largest) - log_total;
  });
}

template <class T>
void softmax_lanes(const Call& call, int axis, bool logarithm, const Values<T>& in, const Values<T>& out) {
  const Kernels* kernels = kernels_for<T>(call);
  const std::size_t along = axis_of(axis, in.shape.rank);
  if (in.shape.count() == 0) return;
  call.for_each(in.lanes(along), in.shape.of[along], [&](std::size_t index) {
    softmax_lane(kernels, logarithm, in.lane(index, along), out.lane(index, along));
  });
}

template <int Axis, class P, class X>
auto any_softmax(const char* name, bool logarithm, const X& x, P& place) {
  using T = ComputedReal<ValueOf<X>>;
  const auto fill = [&](Call& call, const Values<T>& out) {
    softmax_lanes(call, Axis, logarithm, input<T, P>(call, x, InPlace::yes), out);
  };
  return apply_rule<T, ValueOf<X>, Along{Axis}>(name, place, fill, x);
}

enum class NormKind : std::uint8_t { rms, layer, length };

template <class T>
struct NormJob {
  NormKind kind;
  double epsilon;
  Values<T> weight;
  Values<T> bias;

  /// False if the lanes are too long to be converted in one piece.
  bool on_kernels(const Kernels& kernels, const Lane<T>& in, const Lane<T>& out) const {
    const bool direct =
        in.direct() && out.direct() && weight.lane(0, 0).direct() && (!bias.present() || bias.lane(0, 0).direct());
    if (in.size > run_size && !direct) return false;
    T buffers[3][run_size];
    const T* from = in.read(0, in.size, buffers[0]);
    const T* weights = weight.lane(0, 0).read(0, in.size, buffers[1]);
    const T* biases = bias.present() ? bias.lane(0, 0).read(0, in.size, buffers[2]) : nullptr;
    T* to = out.room(0, buffers[0]);
    if (kind == NormKind::rms) kernels.rms_norm(from, weights, static_cast<T>(epsilon), to, in.size);
    if (kind == NormKind::layer) kernels.layer_norm(from, weights, biases, static_cast<T>(epsilon), to, in.size);
    out.write(0, in.size, to);
    return true;
  }

  void in_runs(const Lane<T>& in, const Lane<T>& out) const {
    using Sum = SumOf<T>;
    const Sum centre = kind == NormKind::layer ? mean_along(in) : 0;
    const Sum squares = squares_along(in, centre);
    const Sum size = std::sqrt(kind == NormKind::length ? squares : squares / static_cast<Sum>(in.size) + epsilon);
    const Sum factor = 1 / (kind == NormKind::length && size < epsilon ? epsilon : size);
    in.map(out, [&](const T* from, T* to, std::size_t first, std::size_t count) {
      T buffer[run_size];
      for (std::size_t at = 0; at < count; ++at) to[at] = static_cast<T>((from[at] - centre) * factor);
      const T* weights = weight.present() ? weight.lane(0, 0).read(first, count, buffer) : nullptr;
      for (std::size_t at = 0; weights != nullptr && at < count; ++at) to[at] *= weights[at];
      const T* biases = bias.present() ? bias.lane(0, 0).read(first, count, buffer) : nullptr;
      for (std::size_t at = 0; biases != nullptr && at < count; ++at) to[at] += biases[at];
    });
  }
};

/// Only with `Weighted` does it use the SIMD kernels, which need a weight.
template <bool Weighted, class T>
void norm_lanes(const Call& call, int axis, NormJob<T> job, const Values<T>& in, const Values<T>& out) {
  if (!(job.epsilon >= 0) || is_nan(job.epsilon))
    fail<InputError>(call.name, " needs an epsilon of at least 0, not ", job.epsilon);
  const std::size_t along = axis_of(axis, in.shape.rank);
  if (in.shape.count() == 0) return;
  job.weight.broadcast(Shape::from({in.shape.of[along]}));
  job.bias.broadcast(job.weight.shape);
  call.for_each(in.lanes(along), in.shape.of[along], [&](std::size_t index) {
    if constexpr (Weighted && std::same_as<T, float>) {
      if (job.on_kernels(*kernels_for<T>(call), in.lane(index, along), out.lane(index, along))) return;
    }
    job.in_runs(in.lane(index, along), out.lane(index, along));
  });
}

template <int Axis, class P, class X, class W, class B>
auto any_norm(const char* name, NormKind kind, const X& x, const W& weight, const B& bias, double epsilon, P& place) {
  using V = Promoted<X, W, B>;
  using T = ComputedReal<V>;
  const auto fill = [&](Call& call, const Values<T>& out) {
    norm_lanes<!Absent<W>, T>(call, Axis, {kind, epsilon, input<T, P>(call, weight), input<T, P>(call, bias)},
                              input<T, P>(call, x, InPlace::yes), out);
  };
  return apply_rule<T, V, Along{Axis}>(name, place, fill, x, weight, bias);
}

}  // namespace detail::ops

/// exp(x) / Σ exp(x) along an axis. Here and elsewhere, a negative axis counts from the end.
template <int Axis = -1, detail::ops::Argument X, Place P = detail::ops::Heap>
auto softmax(const X& x, P&& place = {}) {
  return detail::ops::any_softmax<Axis>("softmax", false, x, place);
}

/// x - log Σ exp(x) along an axis.
template <int Axis = -1, detail::ops::Argument X, Place P = detail::ops::Heap>
auto log_softmax(const X& x, P&& place = {}) {
  return detail::ops::any_softmax<Axis>("log_softmax", true, x, place);
}

/// weight · x / sqrt(mean(x²) + epsilon) along an axis. The weight may be `std::nullopt`.
template <int Axis = -1, detail::ops::Argument X, detail::ops::OptionalArgument W, Place P = detail::ops::Heap>
auto rms_norm(const X& x, const W& weight, double epsilon = 1e-6, P&& place = {}) {
  return detail::ops::any_norm<Axis>("rms_norm", detail::ops::NormKind::rms, x, weight, std::nullopt, epsilon, place);
}

/// weight · (x - mean(x)) / sqrt(variance(x) + epsilon) + bias along an axis. The weight and the bias may each be
/// `std::nullopt`.
template <int Axis = -1, detail::ops::Argument X, detail::ops::OptionalArgument W, detail::ops::OptionalArgument B,
          Place P = detail::ops::Heap>
auto layer_norm(const X& x, const W& weight, const B& bias, double epsilon = 1e-5, P&& place = {}) {
  return detail::ops::any_norm<Axis>("layer_norm", detail::ops::NormKind::layer, x, weight, bias, epsilon, place);
}

/// x / max(sqrt(Σ x²), epsilon) along an axis.
template <int Axis = -1, detail::ops::Argument X, Place P = detail::ops::Heap>
auto normalize(const X& x, double epsilon = 1e-12, P&& place = {}) {
  using detail::ops::NormKind;
  return detail::ops::any_norm<Axis>("normalize", NormKind::length, x, std::nullopt, std::nullopt, epsilon, place);
}

}  // namespace gatefold
