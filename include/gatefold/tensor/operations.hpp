// Operations on whole tensors, with result shapes worked out at compile time. They run on the layers' kernels, on the
// calling thread, and allocate their results.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "../kernels/gemm/gemm.hpp"
#include "../kernels/paths.hpp"
#include "../kernels/top_k.hpp"
#include "tensor.hpp"

namespace gatefold {
namespace detail {

/// The extents that the type of a tensor, a view or an xtensor container states.
template <class E>
consteval auto extents_of() {
  if constexpr (StaticShape<E>::known) {
    return StaticShape<E>::extents;
  } else {
    static_assert(
        requires(const E& values) { values.data(); },
        "gatefold: an operation takes no lazy expression; make a Tensor of it");
    static_assert(
        requires { std::tuple_size<typename E::shape_type>::value; },
        "gatefold: the rank of an xarray is not static; make a View or a Tensor of it");
    std::array<std::size_t, std::tuple_size_v<typename E::shape_type>> extents{};
    extents.fill(dynamic);
    return extents;
  }
}

template <class T, std::array Extents, class Axes = std::make_index_sequence<Extents.size()>>
struct TensorOf;

template <class T, std::array Extents, std::size_t... Axis>
struct TensorOf<T, Extents, std::index_sequence<Axis...>> {
  using type = Tensor<T, Extents[Axis]...>;
  using view_type = View<const T, Extents[Axis]...>;
};

template <class T, std::array Extents>
using TensorWith = typename TensorOf<T, Extents>::type;

template <class E>
using ViewOf = typename TensorOf<float, extents_of<E>()>::view_type;

template <std::size_t Rank>
constexpr std::array<std::size_t, Rank> with_last(std::array<std::size_t, Rank> shape, std::size_t extent) {
  shape.back() = extent;
  return shape;
}

template <std::size_t Rank>
constexpr std::array<std::size_t, Rank> last_two_swapped(std::array<std::size_t, Rank> shape) {
  std::swap(shape[Rank - 2], shape[Rank - 1]);
  return shape;
}

/// Copies (outer, inner, width) to (inner, outer, width).
inline void swap_axes(const float* in, std::size_t outer, std::size_t inner, std::size_t width, float* out) {
  for (std::size_t i = 0; i < outer * inner; ++i) {
    std::copy_n(in + i * width, width, out + (i % inner * outer + i / inner) * width);
  }
}

/// (rows, depth) times (depth, columns).
inline void multiply_plain(const float* a, const float* b, std::size_t rows, std::size_t depth, std::size_t columns,
                           float* out) {
  std::vector<float> transposed(depth * columns);
  swap_axes(b, depth, columns, 1, transposed.data());
  const Buffer panels(matrix_bytes(Format::f32, columns, depth));
  for (std::size_t first = 0; first < columns; first += panel_rows) {
    pack_floats<float>(transposed.data() + first * depth, std::min(panel_rows, columns - first), depth,
                       panels.data() + matrix_bytes(Format::f32, first, depth));
  }
  const Buffer scratch(arena_bytes<Partition>(1));
  multiply({&find_kernels(), nullptr, 1, Arena(scratch)}, a, rows, {{panels.data(), Format::f32, columns, depth}, out});
}

/// Calls `body(row, width)` for each row along the last axis.
template <class In, class Body>
void for_each_row(const In& in, const Body& body) {
  const std::size_t width = in.shape().back();
  for (std::size_t row = 0; row * width < in.size(); ++row) body(row, width);
}

}  // namespace detail

/// (M, K) · (K, N) gives (M, N), and (B, M, K) · (B, K, N) gives (B, M, N).
///
/// Here and below an argument is a `Tensor`, a `View`, or a row-major `xt::xtensor` or `xt::xtensor_fixed` of float.
/// Static extents that disagree do not compile, and dynamic ones throw `MismatchError`.
template <detail::Expression A, detail::Expression B>
auto matmul(const A& left, const B& right) {
  constexpr auto as = detail::extents_of<A>();
  constexpr auto bs = detail::extents_of<B>();
  constexpr std::size_t rank = detail::common_extent<as.size(), bs.size()>();
  static_assert(rank == 2 || rank == 3, "gatefold: matmul takes matrices or batches of them");
  static_cast<void>(detail::common_extent<as[rank - 1], bs[rank - 2]>());
  constexpr std::size_t first = detail::common_extent<as[0], rank == 3 ? bs[0] : dynamic>();
  constexpr auto extents = [&] {
    auto result = detail::with_last(as, bs.back());
    result[0] = first;
    return result;
  }();

  const detail::ViewOf<A> a(left);
  const detail::ViewOf<B> b(right);
  const std::size_t batch = rank == 3 ? a.shape()[0] : 1;
  const std::size_t rows = a.shape()[rank - 2];
  const std::size_t depth = a.shape()[rank - 1];
  const std::size_t columns = b.shape()[rank - 1];
  if (b.shape()[rank - 2] != depth || (rank == 3 && b.shape()[0] != batch)) {
    fail<MismatchError>("matmul: ", detail::shape_text(a.shape()), " and ", detail::shape_text(b.shape()),
                        " do not fit");
  }
  detail::TensorWith<float, extents> result(detail::with_last(a.shape(), columns));
  for (std::size_t i = 0; i < batch; ++i) {
    detail::multiply_plain(a.data() + i * rows * depth, b.data() + i * depth * columns, rows, depth, columns,
                           result.data() + i * rows * columns);
  }
  return result;
}

/// (…, M, N) gives (…, N, M).
template <detail::Expression E>
auto transposed(const E& values) {
  using In = detail::ViewOf<E>;
  const In in(values);
  static_assert(In::rank >= 2, "gatefold: transposed takes matrices or batches of them");
  detail::TensorWith<float, detail::last_two_swapped(In::extents)> result(detail::last_two_swapped(in.shape()));
  const std::size_t rows = in.shape()[In::rank - 2];
  const std::size_t columns = in.shape().back();
  for (std::size_t at = 0; at < in.size(); at += rows * columns) {
    detail::swap_axes(in.data() + at, rows, columns, 1, result.data() + at);
  }
  return result;
}

/// exp(x) / Σ exp(x) along the last axis.
template <detail::Expression E>
auto softmax(const E& values) {
  using In = detail::ViewOf<E>;
  const In in(values);
  detail::TensorWith<float, In::extents> result(in.shape());
  detail::for_each_row(in, [&](std::size_t row, std::size_t width) {
    detail::find_kernels().softmax(in.data() + row * width, result.data() + row * width, width);
  });
  return result;
}

/// weight · x / sqrt(mean(x²) + epsilon) along the last axis.
template <detail::Expression E, detail::Expression W>
auto rms_norm(const E& values, const W& weight, float epsilon = 1e-6F) {
  using In = detail::ViewOf<E>;
  const In in(values);
  const View<const float, In::extents.back()> weights(weight);
  detail::check_shape("the weight of rms_norm", std::array{in.shape().back()}, weights.shape());
  detail::TensorWith<float, In::extents> result(in.shape());
  detail::for_each_row(in, [&](std::size_t row, std::size_t width) {
    detail::find_kernels().rms_norm(in.data() + row * width, weights.data(), epsilon, result.data() + row * width,
                                    width);
  });
  return result;
}

/// The result of `top_k`.
template <class Values, class Indices>
struct TopK {
  Values values;    ///< largest first
  Indices indices;  ///< where each stood
};

/// The `K` largest values along the last axis: (…, N) gives two tensors of (…, K). Of equal values the one with the
/// lower index wins, and a NaN loses to every number.
template <std::size_t K, detail::Expression E>
auto top_k(const E& values) {
  using In = detail::ViewOf<E>;
  const In in(values);
  constexpr std::size_t available = In::extents.back();
  static_assert(K <= available, "gatefold: top_k asks for more values than a row has");
  if (K > in.shape().back()) fail<MismatchError>("top_k asks for ", K, " of ", in.shape().back(), " values");
  using Values = detail::TensorWith<float, detail::with_last(In::extents, K)>;
  using Indices = detail::TensorWith<std::uint32_t, Values::extents>;
  TopK<Values, Indices> result{Values(detail::with_last(in.shape(), K)), Indices(detail::with_last(in.shape(), K))};
  detail::for_each_row(in, [&](std::size_t row, std::size_t width) {
    const std::span scores(in.data() + row * width, width);
    const std::span best(result.indices.data() + row * K, K);
    detail::select_top(scores, best, [](std::size_t) { return true; });
    std::ranges::transform(best, result.values.data() + row * K, [&](std::uint32_t index) { return scores[index]; });
  });
  return result;
}

/// (T, H · D) gives (H, T, D).
template <std::size_t H, detail::Expression E>
auto split_heads(const E& values) {
  using In = detail::ViewOf<E>;
  const In in(values);
  static_assert(In::rank == 2 && H > 0, "gatefold: split_heads takes rows, and at least one head");
  constexpr std::size_t width = In::extents[1];
  if constexpr (width != dynamic) detail::check_divides<H, width>();
  const auto [rows, found] = in.shape();
  if (found % H != 0) fail<MismatchError>(H, " heads do not divide the width ", found);
  Tensor<float, H, In::extents[0], width == dynamic ? dynamic : width / H> result(std::array{H, rows, found / H});
  detail::swap_axes(in.data(), rows, H, found / H, result.data());
  return result;
}

/// (H, T, D) gives (T, H · D).
template <detail::Expression E>
auto merge_heads(const E& values) {
  using In = detail::ViewOf<E>;
  const In in(values);
  static_assert(In::rank == 3, "gatefold: merge_heads takes (heads, tokens, width)");
  constexpr auto known = In::extents;
  const auto [heads, rows, width] = in.shape();
  Tensor<float, known[1], known[0] == dynamic || known[2] == dynamic ? dynamic : known[0] * known[2]> result(
      std::array{rows, heads * width});
  detail::swap_axes(in.data(), heads, rows, width, result.data());
  return result;
}

}  // namespace gatefold
