// Activations: ours, which run in the SIMD kernels, and any type of the user's.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "../../kernels/gemm/feed_forward.hpp"
#include "../../module/pass.hpp"

namespace gatefold {

/// `Activation`, or a type with `float operator()(float) const`. Several threads call that at once.
template <class F>
concept ActivationFunction = std::same_as<std::remove_cv_t<F>, Activation> || requires(const F& f, float x) {
  { f(x) } -> std::convertible_to<float>;
};

namespace detail {

// Without these options g++ keeps the branch in `x > 0 ? x * x : 0`, which it mispredicts: 6 ns a value, not 0.5. It is
// never inlined, so that it rounds alike wherever it is called.
template <class F>
#if defined(__GNUC__) && !defined(__clang__)
[[gnu::flatten, gnu::optimize("no-trapping-math", "tree-vectorize", "vect-cost-model=dynamic")]]
#endif
[[gnu::noinline]] void
apply_own(const void* erased, const float* gate, float* values, std::size_t size) {
  const F& f = *static_cast<const F*>(erased);
  if (gate == nullptr) {
    for (std::size_t at = 0; at < size; ++at) values[at] = f(values[at]);
  } else {
    for (std::size_t at = 0; at < size; ++at) values[at] *= f(gate[at]);
  }
}

}  // namespace detail

/// Refers to an activation of any type, which must outlive it.
class ActivationRef {
 public:
  /// One of ours.
  ActivationRef(Activation kind) : kernel_{.kind = kind} {}

  /// One of the user's.
  template <ActivationFunction F>
    requires std::is_class_v<F>
  ActivationRef(const F& function) {
    kernel_.own = &function;
    kernel_.apply_own = detail::apply_own<F>;
  }

  /// gpt-oss's, which needs a gate: see `ClampedSwiGLU`. Throws `InputError` unless both numbers are above 0.
  static ActivationRef clamped_swiglu(double limit, double alpha) {
    if (!(limit > 0 && alpha > 0))
      fail<InputError>("ClampedSwiGLU needs a limit and an alpha above 0, not ", limit, " and ", alpha);
    ActivationRef ref(Activation::silu);
    ref.kernel_.limit = static_cast<float>(limit);
    ref.kernel_.alpha = static_cast<float>(alpha);
    return ref;
  }

  /// @private
  [[nodiscard]] const detail::ActivationKernel& kernel(bool gated) const {
    if (kernel_.limit != 0 && !gated) fail<InputError>("the clamped SwiGLU needs a gate");
    return kernel_;
  }

 private:
  detail::ActivationKernel kernel_;
};

/// x = f(x) or, if `gate` has rows, x = f(gate) · x. It runs on all threads.
inline void activate(const ActivationRef& f, RowSpan<float> x, const Pass& pass, RowSpan<const float> gate = {}) {
  if (gate.rows != 0) detail::check_rows_are("an activation's gate", gate, x.rows, x.width);
  pass.for_each_row(x.rows, x.width, [&](std::size_t row) {
    f.kernel(gate.rows != 0)
        .apply(*detail::state_of(pass).work.kernels, gate.rows != 0 ? gate[row].data() : nullptr, x[row].data(), 1,
               x.width, x.width);
  });
}

}  // namespace gatefold
