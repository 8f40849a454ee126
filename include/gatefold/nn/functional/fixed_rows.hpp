// Operations on a `FixedRow`, for a layer's `step`. Each gives the bits of its namesake on the rows of a pass.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "../../module/matrix.hpp"
#include "../../module/step.hpp"
#include "activation.hpp"
#include "linear.hpp"

namespace gatefold {

/// Refers to a `Tensor<float, Width>`, such as a bias, or to none.
template <std::size_t Width>
struct FixedValues {
  const float* data = nullptr;  ///< null for none

  /// None.
  FixedValues() = default;

  /// That tensor.
  FixedValues(const Tensor<float, Width>& tensor) : data(tensor.data()) {}

  /// That tensor, if it is there.
  FixedValues(const std::optional<Tensor<float, Width>>& tensor) : data(tensor ? tensor->data() : nullptr) {}
};

/// What a convolution's matrix multiplies for one output: columns[c · taps + k] is channel c of the row k · dilation
/// among the `past` rows, oldest first, and `x` after them. Throws `MismatchError` if the sizes do not fit.
inline void gather_taps(RowSpan<const float> past, std::span<const float> x, std::size_t dilation,
                        std::span<float> columns) {
  const std::size_t taps = dilation == 0 ? 0 : past.rows / dilation + 1;
  if (taps == 0 || past.rows % dilation != 0 || past.width != x.size() || columns.size() != taps * x.size()) {
    fail<MismatchError>(past.rows, " rows of ", past.width, " and one of ", x.size(), " do not give ", columns.size(),
                        " columns at the dilation ", dilation);
  }
  for (std::size_t tap = 0; tap < taps; ++tap) {
    const std::span<const float> row = tap + 1 == taps ? x : past[tap * dilation];
    for (std::size_t c = 0; c < x.size(); ++c) columns[c * taps + tap] = row[c];
  }
}

namespace detail {

using simd::Native;

template <std::size_t Width>
const float* norm_weights(FixedValues<Width> weight) {
  if (weight.data == nullptr) fail<InputError>("a norm has no weight");
  return weight.data;
}

template <std::size_t Width>
FixedRow<Width> row_at(const float* values) {
  return FixedRow<Width>(std::span<const float, Width>(values, Width));
}

/// Runs `kernel(in, out)`, which is one of the table's, on a row.
template <std::size_t Width, class Kernel>
FixedRow<Width> through_kernel(const FixedRow<Width>& x, const Kernel& kernel) {
  FixedRow<Width> y;
  kernel(x.floats(), y.floats());
  return FixedRow<Width>::from_vectors([&](std::size_t v) { return y.vectors[v]; });
}

/// f(x), or f(gate) · x if there is a gate, where `f` is known only at run time.
template <class A>
[[gnu::noinline]] void activate_by_kind(const ActivationRef& f, const float* gate, float* x, std::size_t size) {
  const ActivationKernel& kernel = f.kernel(gate != nullptr);
  if (kernel.limit != 0) return simd::clamped_swiglu<A>(kernel.alpha, kernel.limit, gate, x, size);
  kernel.own != nullptr ? kernel.apply_own(kernel.own, gate, x, size) : simd::activate<A>(kernel.kind, gate, x, size);
}

/// A product that is not f32, or that has a LoRA.
[[gnu::cold]] inline void multiply_by_table(simd::FixedInput in, const float* past, const float* x,
                                            const LinearRef& map, float* y, Pass pass) {
  const std::span<float> columns = pass.take<float>(in.taps > 1 ? in.channels * in.taps : 0);
  if (in.taps > 1)
    gather_taps({past, (in.taps - 1) * in.dilation, in.channels}, {x, in.channels}, in.dilation, columns);
  linear({in.taps > 1 ? columns.data() : x, 1, in.channels * in.taps}, map, {y, 1, map.outputs()}, pass);
}

template <simd::FixedInput In, std::size_t Rows, std::size_t Columns, Precision P>
FixedRow<Rows> multiply_row(const float* past, const FixedRow<In.channels>& x, const Matrix<Rows, Columns, P>& weight,
                            FixedValues<Rows> bias, Step& step) {
  const MatrixData& matrix = *weight.ref().matrix;
  FixedRow<Rows> y{typename FixedRow<Rows>::Unset()};
  if (matrix.format == Format::f32 && matrix.memory && !step.has_lora_for(matrix)) [[likely]] {
    const auto* panels = reinterpret_cast<const float*>(matrix.memory.get());
    simd::multiply_fixed<Native, FixedRow<Rows>::count, In>(panels, past, x.vectors, y.vectors);
  } else {
    y = step.with_pass<Rows>(x, [&matrix, past](const float* in, float* out, Pass pass) {
      multiply_by_table(In, past, in, {&matrix}, out, pass);
    });
  }
  return bias.data == nullptr ? y : y + row_at<Rows>(bias.data);
}

}  // namespace detail

/// W x + b. The bias may be `{}`.
template <std::size_t Rows, std::size_t Columns, Precision P>
FixedRow<Rows> linear(const FixedRow<Columns>& x, const Matrix<Rows, Columns, P>& weight,
                      std::type_identity_t<FixedValues<Rows>> bias, Step& step) {
  return detail::multiply_row<detail::simd::FixedInput{Columns}>(nullptr, x, weight, bias, step);
}

/// Σ W[:, c · Taps + k] · rows[k · Dilation, c] + b: one output of a convolution, whose rows are the `past` ones,
/// oldest first, and then `x`. If the matrix is not f32, it takes a row of `Columns` from the scratch. Throws
/// `MismatchError` if `past` has another shape.
template <std::size_t Taps, std::size_t Dilation, std::size_t Rows, std::size_t Columns, Precision P>
FixedRow<Rows> convolve(RowSpan<const float> past, const FixedRow<Columns / Taps>& x,
                        const Matrix<Rows, Columns, P>& weight, std::type_identity_t<FixedValues<Rows>> bias,
                        Step& step) {
  static_assert(size_divides<Taps, Columns>, "gatefold: the taps must divide the columns of a convolution's matrix");
  constexpr detail::simd::FixedInput in{Columns / Taps, Taps, Dilation};
  detail::check_rows_are("a convolution's past", past, (Taps - 1) * Dilation, in.channels);
  return detail::multiply_row<in>(past.data, x, weight, bias, step);
}

/// The same with all the rows in memory. That is slower if the last has only just been written.
template <std::size_t Taps, std::size_t Dilation, std::size_t Rows, std::size_t Columns, Precision P>
FixedRow<Rows> convolve(RowSpan<const float> rows, const Matrix<Rows, Columns, P>& weight,
                        std::type_identity_t<FixedValues<Rows>> bias, Step& step) {
  constexpr std::size_t past = (Taps - 1) * Dilation;
  detail::check_rows_are("a convolution's input", rows, past + 1, Columns / Taps);
  return convolve<Taps, Dilation>({rows.data, past, rows.width}, FixedRow<Columns / Taps>(rows[past]), weight, bias,
                                  step);
}

/// a + factor · b.
template <std::size_t Width>
FixedRow<Width> add_scaled(const FixedRow<Width>& a, const FixedRow<Width>& b, double factor) {
  return FixedRow<Width>::from_vectors([&](std::size_t v) {
    return detail::simd::multiply_add<detail::Native>(b.vectors[v], static_cast<float>(factor), a.vectors[v]);
  });
}

/// f(x).
template <ActivationFunction F, std::size_t Width>
FixedRow<Width> activate(const F& f, const FixedRow<Width>& x) {
  if constexpr (std::is_class_v<F>) {
    FixedRow<Width> y = x;
    detail::apply_own<F>(&f, nullptr, y.floats(), Width);
    return y;
  } else {
    return FixedRow<Width>::from_vectors(
        [&](std::size_t v) { return detail::simd::activated<detail::Native>(f, x.vectors[v]); });
  }
}

/// f(gate) · x.
template <ActivationFunction F, std::size_t Width>
FixedRow<Width> activate(const F& f, const FixedRow<Width>& x, const FixedRow<Width>& gate) {
  if constexpr (std::is_class_v<F>) {
    FixedRow<Width> y = x;
    detail::apply_own<F>(&f, gate.floats(), y.floats(), Width);
    return y;
  } else {
    return activate(f, gate) * x;
  }
}

/// Either of those, for any activation. It is not inlined.
template <std::size_t Width, std::same_as<FixedRow<Width>>... Gate>
  requires(sizeof...(Gate) <= 1)
FixedRow<Width> activate(const ActivationRef& f, const FixedRow<Width>& x, const Gate&... gate) {
  // Only the copies need a place in memory.
  const auto copy = [](const FixedRow<Width>& row) {
    return FixedRow<Width>::from_vectors([&](std::size_t v) { return row.vectors[v]; });
  };
  FixedRow<Width> rows[] = {copy(x), copy(gate)...};
  detail::activate_by_kind<detail::Native>(f, sizeof...(Gate) == 0 ? nullptr : rows[sizeof...(Gate)].floats(),
                                           rows[0].floats(), Width);
  return FixedRow<Width>::from_vectors([&](std::size_t v) { return rows[0].vectors[v]; });
}

/// The same, for a setting `f` that nearly always has the value `Usual`. Only that case is inlined.
template <ActivationFunction auto Usual, std::size_t Width, std::same_as<FixedRow<Width>>... Gate>
FixedRow<Width> activate(const std::remove_const_t<decltype(Usual)>& f, const FixedRow<Width>& x, const Gate&... gate) {
  if constexpr (std::is_enum_v<decltype(Usual)>) {
    if (f != Usual) [[unlikely]]
      return activate(ActivationRef(f), x, gate...);
    return activate(Usual, x, gate...);
  } else {
    return activate(f, x, gate...);
  }
}

/// tanh(x), to 4e-7.
template <std::size_t Width>
FixedRow<Width> tanh(const FixedRow<Width>& x) {
  return activate(Activation::tanh, x);
}

/// 1 / (1 + exp(-x)), to 3e-7. It comes from `tanh`, and so takes half the time of `Activation::sigmoid`, which also
/// keeps the digits of tiny results.
template <std::size_t Width>
FixedRow<Width> gate_sigmoid(const FixedRow<Width>& x) {
  return add_scaled(FixedRow<Width>(0.5F), tanh(0.5F * x), 0.5);
}

/// x, with 0 for each value that is nearer to 0 than 2^-64. A state that fades away thus never becomes subnormal, which
/// would slow some CPUs a hundredfold.
template <std::size_t Width>
FixedRow<Width> flush_tiny(const FixedRow<Width>& x) {
  return FixedRow<Width>::from_vectors(
      [&](std::size_t v) { return detail::simd::flush_below<detail::Native>(x.vectors[v], 0x1p-64F); });
}

// The rest deduce `Arch`, so that the axis in a tensor's `softmax<0>(x)` is not taken for a row's width.

/// exp(x) / Σ exp(x).
template <std::size_t Width, class Arch>
FixedRow<Width> softmax(const BasicFixedRow<Width, Arch>& x) {
  namespace simd = detail::simd;
  if constexpr (Width == 2) {
    return FixedRow<Width>::from_vectors([&](std::size_t) { return simd::softmax_of_two<simd::Native>(x.vectors[0]); });
  } else if constexpr (FixedRow<Width>::count == 1) {
    return FixedRow<Width>::from_vectors([&](std::size_t) {
      return simd::softmax_of_lanes<simd::Native>(simd::only_first<simd::Native, Width>(x.vectors[0]));
    });
  }
  return detail::through_kernel(
      x, [](const float* in, float* out) { detail::simd::softmax<detail::Native>(in, out, Width); });
}

/// weight · x / sqrt(mean(x²) + epsilon).
template <std::size_t Width, class Arch>
FixedRow<Width> rms_norm(const BasicFixedRow<Width, Arch>& x, std::type_identity_t<FixedValues<Width>> weight,
                         double epsilon) {
  const float* weights = detail::norm_weights(weight);
  return detail::through_kernel(x, [&](const float* in, float* out) {
    detail::simd::rms_norm<detail::Native>(in, weights, static_cast<float>(epsilon), out, Width);
  });
}

/// weight · (x - mean(x)) / sqrt(variance(x) + epsilon) + bias. The bias may be `{}`.
template <std::size_t Width, class Arch>
FixedRow<Width> layer_norm(const BasicFixedRow<Width, Arch>& x, std::type_identity_t<FixedValues<Width>> weight,
                           std::type_identity_t<FixedValues<Width>> bias, double epsilon) {
  const float* weights = detail::norm_weights(weight);
  const FixedRow<Width> y = detail::through_kernel(x, [&](const float* in, float* out) {
    detail::simd::layer_norm<detail::Native>(in, weights, nullptr, static_cast<float>(epsilon), out, Width);
  });
  return bias.data == nullptr ? y : y + detail::row_at<Width>(bias.data);
}

/// `Count` values from `First` on.
template <std::size_t First, std::size_t Count, std::size_t Width, class Arch>
FixedRow<Count> slice(const BasicFixedRow<Width, Arch>& x) {
  static_assert(First + Count <= Width, "gatefold: a slice leaves its row");
  constexpr std::size_t lanes = detail::simd::lanes<detail::Native>;
  return FixedRow<Count>::from_vectors([&](std::size_t v) {
    const std::size_t low = First / lanes + v;
    if constexpr (First % lanes == 0) {
      return x.vectors[low];
    } else {
      return detail::simd::lanes_from<detail::Native, First % lanes>(
          x.vectors[low], x.vectors[low + 1 < FixedRow<Width>::count ? low + 1 : low],
          std::make_index_sequence<lanes>());
    }
  });
}

/// `Count` pieces of equal width, as PyTorch's `chunk` gives: `auto [a, b] = gf::split<2>(x)`.
template <std::size_t Count, std::size_t Width, class Arch>
auto split(const BasicFixedRow<Width, Arch>& x) {
  detail::check_divides<Count, Width>();
  return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    return std::array{slice<Index*(Width / Count), Width / Count>(x)...};
  }(std::make_index_sequence<Count>());
}

}  // namespace gatefold
