// Operations on a `FixedRow`, for a layer's `step`. Each gives the bits of its namesake on the rows of a pass.
#pragma once

#include <array>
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

/// A product that is not f32.
[[gnu::cold]] inline void multiply_by_table(simd::FixedInput in, const float* x, const LinearRef& map, float* y,
                                            Pass pass) {
  const std::span<float> columns = pass.take<float>(in.taps > 1 ? in.channels * in.taps : 0);
  for (std::size_t at = 0; at < columns.size(); ++at) columns[at] = x[at / in.taps + at % in.taps * in.stride];
  linear({in.taps > 1 ? columns.data() : x, 1, in.channels * in.taps}, map, {y, 1, map.outputs()}, pass);
}

/// `x` is a `FixedRow` or a pointer.
template <simd::FixedInput In, class X, std::size_t Rows, std::size_t Columns, Precision P>
FixedRow<Rows> multiply_row(const X& x, const Matrix<Rows, Columns, P>& weight, FixedValues<Rows> bias, Step& step) {
  const MatrixData& matrix = *weight.ref().matrix;
  constexpr auto values = [](const X& input) {
    if constexpr (std::is_pointer_v<X>) {
      return input;
    } else {
      return input.floats();
    }
  };
  FixedRow<Rows> y{typename FixedRow<Rows>::Unset()};
  if (matrix.format == Format::f32 && matrix.memory) [[likely]] {
    const auto* panels = reinterpret_cast<const float*>(matrix.memory.get());
    simd::multiply_fixed<Native, FixedRow<Rows>::count, In>(panels, values(x), y.vectors);
  } else {
    y = step.with_pass<Rows>(x, [&matrix](const X& in, float* out, Pass pass) {
      multiply_by_table(In, decltype(values)()(in), {&matrix}, out, pass);
    });
  }
  return bias.data == nullptr ? y : y + row_at<Rows>(bias.data);
}

}  // namespace detail

/// W x + b. The bias may be `{}`.
template <std::size_t Rows, std::size_t Columns, Precision P>
FixedRow<Rows> linear(const FixedRow<Columns>& x, const Matrix<Rows, Columns, P>& weight,
                      std::type_identity_t<FixedValues<Rows>> bias, Step& step) {
  return detail::multiply_row<detail::simd::FixedInput{Columns}>(x, weight, bias, step);
}

/// Σ W[:, c · Taps + k] · x[k · Dilation, c] + b: one output of a convolution over the rows `x`, oldest first. If the
/// matrix is not f32, it takes a row of `Columns` from the scratch. Throws `MismatchError` if `x` has another shape.
template <std::size_t Taps, std::size_t Dilation, std::size_t Rows, std::size_t Columns, Precision P>
FixedRow<Rows> convolve(RowSpan<const float> x, const Matrix<Rows, Columns, P>& weight,
                        std::type_identity_t<FixedValues<Rows>> bias, Step& step) {
  static_assert(size_divides<Taps, Columns>, "gatefold: the taps must divide the columns of a convolution's matrix");
  constexpr std::size_t channels = Columns / Taps;
  constexpr std::size_t reach = (Taps - 1) * Dilation + 1;
  if (x.rows != reach || x.width != channels)
    fail<MismatchError>("a convolution takes ", reach, " rows of ", channels, ", not ", x.rows, " of ", x.width);
  return detail::multiply_row<detail::simd::FixedInput{channels, Taps, Dilation * channels}>(x.data, weight, bias,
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
  if constexpr (FixedRow<Width>::count == 1) {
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
