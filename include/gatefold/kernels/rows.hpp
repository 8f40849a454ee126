// Kernels that run along one row: activations, sums, norms, softmax and rotation.
#pragma once

#include <cstddef>
#include <limits>
#include <numbers>

#include "../core/finite.hpp"
#include "isa/vector.hpp"
#include "table.hpp"

namespace gatefold::detail::simd {

/// Abramowitz and Stegun's formula 7.1.26 gives the normal distribution's tail to 1e-7.
template <class A>
inline Floats<A> gelu(Floats<A> x) {
  const Floats<A> t = 1.0F / multiply_add<A>(xsimd::abs(x), 0.3275911F * 0.70710678F, 1.0F);
  const Floats<A> series = polynomial<A>(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F);
  const Floats<A> tail = 0.5F * t * series * exp<A>(-0.5F * x * x);
  return x * xsimd::select(x < 0.0F, tail, 1.0F - tail);
}

/// x · sigmoid(y), where y has the sign of x.
template <class A>
inline Floats<A> times_sigmoid(Floats<A> x, Floats<A> y) {
  return xsimd::select(y < -64.0F, Floats<A>(0.0F), x) / (1.0F + exp<A>(-y));
}

/// A rational function with a relative error of 2e-8, fitted up to 9. With rounding it is within 4e-7, and never
/// beyond ±1. It is arranged for a short chain of instructions, which is what a recurrent layer waits for.
template <class A>
Floats<A> tanh(Floats<A> x) {
  const Floats<A> square = multiply_add<A>(x, x, 1e-12F);  // the addend keeps its powers from becoming subnormal
  const Floats<A> fourth = square * square;
  const Floats<A> above = multiply_add<A>(polynomial<A>(square, 0.0034989962F, 2.06612646e-5F, 1.34198249e-8F), fourth,
                                          polynomial<A>(square, 1.0F, 0.133839804F));
  const Floats<A> below = multiply_add<A>(polynomial<A>(square, 0.0258902068F, 3.29103858e-4F, 7.80473057e-7F), fourth,
                                          polynomial<A>(square, 1.0F, 0.467173019F));
  const Floats<A> one = (x & Floats<A>(-0.0F)) | Floats<A>(1.0F);
  return xsimd::select(square > 7.9F * 7.9F, one, x * above / below);
}

template <class A>
inline Floats<A> activated(Activation f, Floats<A> x) {
  if (f == Activation::relu) return xsimd::select(x < 0.0F, Floats<A>(0.0F), x);
  if (f == Activation::squared_relu) return xsimd::select(x < 0.0F, Floats<A>(0.0F), x * x);
  if (f == Activation::gelu) return gelu<A>(x);
  if (f == Activation::tanh) return tanh<A>(x);
  return times_sigmoid<A>(f == Activation::sigmoid ? Floats<A>(1.0F) : x,
                          f == Activation::gelu_tanh ? x * polynomial<A>(x * x, 1.595769122F, 0.0713548163F) : x);
}

template <class A>
void activate(Activation f, const float* gate, float* values, std::size_t size) {
  for (std::size_t at = 0; at < size; at += lanes<A>) {
    Floats<A> x = activated<A>(f, load<A>((gate != nullptr ? gate : values) + at, size - at));
    if (gate != nullptr) x *= load<A>(values + at, size - at);
    store<A>(x, values + at, size - at);
  }
}

template <class A>
void clamped_swiglu(float alpha, float limit, const float* gate, float* values, std::size_t size) {
  const auto capped = [limit](Floats<A> x) { return xsimd::select(x > limit, Floats<A>(limit), x); };  // keeps a NaN
  for (std::size_t at = 0; at < size; at += lanes<A>) {
    const Floats<A> g = capped(load<A>(gate + at, size - at));
    const Floats<A> u = capped(-capped(-load<A>(values + at, size - at)));
    store<A>((u + 1.0F) * times_sigmoid<A>(g, g * alpha), values + at, size - at);
  }
}

template <class A>
void add_scaled(const float* a, const float* b, float scale, float* out, std::size_t size) {
  for (std::size_t at = 0; at < size; at += lanes<A>) {
    const Floats<A> start = a != nullptr ? load<A>(a + at, size - at) : Floats<A>(0.0F);
    store<A>(multiply_add<A>(load<A>(b + at, size - at), scale, start), out + at, size - at);
  }
}

template <class A>
void multiply_values(float* values, const float* factors, std::size_t size) {
  for (std::size_t at = 0; at < size; at += lanes<A>)
    store<A>(load<A>(values + at, size - at) * load<A>(factors + at, size - at), values + at, size - at);
}

template <class A>
inline float sum_of_squares(const float* row, std::size_t size) {
  Floats<A> squares(0.0F);
  for (std::size_t at = 0; at < size; at += lanes<A>) {
    const Floats<A> x = load<A>(row + at, size - at);
    squares = multiply_add<A>(x, x, squares);
  }
  return xsimd::reduce_add(squares);
}

template <class A>
void l2_norm(float* row, float epsilon, float factor, std::size_t size) {
  const Floats<A> scale = factor / xsimd::sqrt(Floats<A>(sum_of_squares<A>(row, size) + epsilon));
  for (std::size_t at = 0; at < size; at += lanes<A>)
    store<A>(load<A>(row + at, size - at) * scale, row + at, size - at);
}

template <class A>
void rms_norm(const float* row, const float* weight, float epsilon, float* out, std::size_t size) {
  const Floats<A> factor =
      1.0F / xsimd::sqrt(Floats<A>(sum_of_squares<A>(row, size) / static_cast<float>(size) + epsilon));
  for (std::size_t at = 0; at < size; at += lanes<A>) {
    store<A>(load<A>(row + at, size - at) * factor * load<A>(weight + at, size - at), out + at, size - at);
  }
}

template <class A>
void layer_norm(const float* row, const float* weight, const float* bias, float epsilon, float* out, std::size_t size) {
  Floats<A> sums(0.0F);
  for (std::size_t at = 0; at < size; at += lanes<A>) sums += load<A>(row + at, size - at);
  const float mean = xsimd::reduce_add(sums) / static_cast<float>(size);
  for (std::size_t at = 0; at < size; at += lanes<A>)
    store<A>(load<A>(row + at, size - at) - mean, out + at, size - at);
  rms_norm<A>(out, weight, epsilon, out, size);
  if (bias != nullptr) add_scaled<A>(out, bias, 1.0F, out, size);
}

/// Of one vector, whose unused lanes hold minus infinity. A router's weights thus stay in a register.
template <class A>
Floats<A> softmax_of_lanes(Floats<A> x) {
  const Floats<A> powers = exp<A>(x - Isa<A>::largest(x));
  return powers * (1.0F / xsimd::reduce_add(powers));
}

template <class A>
void softmax(const float* row, float* out, std::size_t size) {
  if (size <= lanes<A>) return store<A>(softmax_of_lanes<A>(load<A>(row, size, minus_infinity)), out, size);
  Floats<A> largest(minus_infinity);
  for (std::size_t at = 0; at < size; at += lanes<A>) {
    largest = xsimd::max(largest, load<A>(row + at, size - at, minus_infinity));
  }
  largest = xsimd::reduce_max(largest);
  Floats<A> total(0.0F);
  for (std::size_t at = 0; at < size; at += lanes<A>) {
    const Floats<A> power = exp<A>(load<A>(row + at, size - at, minus_infinity) - largest);
    store<A>(power, out + at, size - at);
    total += power;
  }
  add_scaled<A>(nullptr, out, 1.0F / xsimd::reduce_add(total), out, size);
}

/// Taylor series of the half angle, which stays within a quarter turn, and the formulas for the double.
template <class A>
void cos_sin(float* turns, float* sines, std::size_t size) {
  for (std::size_t at = 0; at < size; at += lanes<A>) {
    const Floats<A> x = load<A>(turns + at, size - at) * std::numbers::pi_v<float>;
    const Floats<A> square = x * x;
    const Floats<A> s = x * polynomial<A>(square, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880,
                                          -1.0F / 39916800.0F, 1.0F / 6227020800.0F);
    const Floats<A> c =
        polynomial<A>(square, 1.0F, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800, 1.0F / 479001600.0F);
    store<A>((c - s) * (c + s), turns + at, size - at);
    store<A>(2.0F * s * c, sines + at, size - at);
  }
}

template <class A>
void rotate(float* head, const float* cosines, const float* sines, std::size_t pairs, bool adjacent) {
  if (adjacent) {
    for (std::size_t pair = 0; pair < pairs; ++pair, head += 2) {
      const float x = head[0];
      head[0] = x * cosines[pair] - head[1] * sines[pair];
      head[1] = x * sines[pair] + head[1] * cosines[pair];
    }
    return;
  }
  for (std::size_t at = 0; at < pairs; at += lanes<A>) {
    const std::size_t left = pairs - at;
    const Floats<A> x = load<A>(head + at, left);
    const Floats<A> y = load<A>(head + pairs + at, left);
    const Floats<A> c = load<A>(cosines + at, left);
    const Floats<A> s = load<A>(sines + at, left);
    store<A>(multiply_add<A>(x, c, -(y * s)), head + at, left);
    store<A>(multiply_add<A>(x, s, y * c), head + pairs + at, left);
  }
}

}  // namespace gatefold::detail::simd
