// Products of vectors, matrices and batches of them.
#pragma once

#include <cstddef>
#include <optional>

#include "loops/apply.hpp"
#include "loops/product.hpp"

namespace gatefold {
namespace detail::ops {

struct MatmulRule {
  constexpr Fit operator()(const Shape& a, const Shape& b) const {
    Fit fit;
    if (!fit.has_axes(a, 1) || !fit.has_axes(b, 1)) return fit;
    fit.shape.rank = 0;
    fit.equal(a.back(), b.back(b.rank == 1 ? 0 : 1));
    for (std::size_t before = a.rank > b.rank ? a.rank : b.rank; before-- > 2;)
      fit.append(fit.broadcast(a.back(before), b.back(before)));
    if (a.rank > 1) fit.append(a.back(1));
    if (b.rank > 1) fit.append(b.back());
    return fit;
  }
};

struct LinearRule {
  constexpr Fit operator()(const Shape& x, const Shape& weight, const Shape& bias = {0}) const {
    Fit fit;
    fit.has_rank(weight, 2);
    fit.per_channel(bias, weight.back(1));
    if (!fit.has_axes(x, 1)) return fit;
    fit.equal(x.back(), weight.back());
    return fit.gives(x.with(x.rank - 1, weight.back(1)));
  }
};

/// A vector on the left is one row, and one on the right is one column.
template <class T>
void multiply_any(const Call& call, Values<T> a, Values<T> b, const Values<T>& bias, Values<T> out) {
  if (b.shape.rank == 1) {
    b.insert_axis(1);
    out.insert_axis(out.shape.rank);
  }
  if (a.shape.rank == 1) {
    a.insert_axis(0);
    out.insert_axis(out.shape.rank - 1);
  }
  multiply_batches(call, a, b, bias, out);
}

}  // namespace detail::ops

/// (…, M, K) · (…, K, N) gives (…, M, N), and the axes in front broadcast. As in PyTorch, a vector stands for a row on
/// the left and for a column on the right, and the result lacks that axis. Two vectors give a number.
template <detail::ops::Argument A, detail::ops::Argument B, Place P = detail::ops::Heap>
auto matmul(const A& left, const B& right, P&& place = {}) {
  using namespace detail::ops;
  using V = Promoted<A, B>;
  using T = ComputedReal<V>;
  const auto fill = [&](Call& call, const Values<T>& out) {
    multiply_any<T>(call, input<T, P>(call, left), input<T, P>(call, right), {}, out);
  };
  return apply_rule<T, V, MatmulRule{}>("matmul", place, fill, left, right);
}

/// x · weightᵀ + bias: (…, In), (Out, In) and (Out) give (…, Out). The bias may be `std::nullopt`.
template <detail::ops::Argument X, detail::ops::Argument W, detail::ops::OptionalArgument B,
          Place P = detail::ops::Heap>
auto linear(const X& x, const W& weight, const B& bias, P&& place = {}) {
  using namespace detail::ops;
  using V = Promoted<X, W, B>;
  using T = ComputedReal<V>;
  const auto fill = [&](Call& call, const Values<T>& out) {
    Values<T> columns = input<T, P>(call, weight);
    columns.swap_axes(0, 1);
    multiply_any<T>(call, input<T, P>(call, x), columns, input<T, P>(call, bias), out);
  };
  return apply_rule<T, V, LinearRule{}>("linear", place, fill, x, weight, bias);
}

/// The same without a bias.
template <detail::ops::Argument X, detail::ops::Argument W, Place P = detail::ops::Heap>
auto linear(const X& x, const W& weight, P&& place = {}) {
  return gatefold::linear(x, weight, std::nullopt, place);
}

}  // namespace gatefold
