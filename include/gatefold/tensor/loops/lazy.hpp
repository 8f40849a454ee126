// Evaluates an xtensor expression run by run, so that threads can share it and any memory can take the result.
#pragma once

#include <cstddef>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "../xtensor/expression.hpp"
#include "../xtensor/keep_dims.hpp"
#include "argument.hpp"
#include "call.hpp"

namespace gatefold::detail::ops {

/// Whether all its leaves are numbers or lie in memory. A generator, such as `xt::random::rand`, may have state.
template <class E>
inline constexpr bool is_plain = xt::is_xscalar<E>::value || !Lazy<E>;

template <class F, class... Operands>
inline constexpr bool is_plain<xt::xfunction<F, Operands...>> =
    std::conjunction_v<std::bool_constant<is_plain<std::remove_cvref_t<Operands>>>...>;

/// Whether a value may depend on one of `out`, other than the one in its own place if `in_place` allows that.
template <class E>
bool may_read(const E& x, const Region& out, InPlace in_place) {
  if constexpr (IsElementwise<E>::value) {
    return std::apply([&](const auto&... parts) { return (ops::may_read(parts, out, in_place) || ...); },
                      x.arguments());
  } else if constexpr (xt::is_xscalar<E>::value) {
    return may_overlap(Region::row_major(&x.expression(), sizeof(x.expression()), {0}), out);
  } else if constexpr (!Lazy<E>) {
    const Region in = region_of(x);
    return may_overlap(in, out) && !(in_place == InPlace::yes && same_places(in, out));
  } else if constexpr (HasOperand<E>) {
    return ops::may_read(x.expression(), out, InPlace::no);
  } else {
    return true;  // such as `xt::concatenate`, which does not show its operands
  }
}

/// Whether each leaf of a plain expression is a number, or `count` values without gaps.
template <class E>
bool is_flat(const E& x, std::size_t count) {
  if constexpr (IsElementwise<E>::value) {
    return std::apply([&](const auto&... parts) { return (ops::is_flat(parts, count) && ...); }, x.arguments());
  } else if constexpr (xt::is_xscalar<E>::value) {
    return true;
  } else {
    return x.size() == count && is_row_major(x);
  }
}

/// A function from an index to the value there. It holds the leaves' pointers, so that a loop over it vectorises.
template <class E>
auto flat_reader(const E& x) {
  if constexpr (IsElementwise<E>::value) {
    const auto of = [&](auto... read) {
      return [&f = x.functor(), read...](std::size_t at) { return f(read(at)...); };
    };
    return std::apply([&](const auto&... parts) { return of(ops::flat_reader(parts)...); }, x.arguments());
  } else if constexpr (xt::is_xscalar<E>::value) {
    return [value = x.expression()](std::size_t) { return value; };
  } else {
    return [values = first_of(x)](std::size_t at) { return values[at]; };
  }
}

/// `x` must broadcast to the shape of `out`, and read it only in the place that is being written.
template <class T, class E>
void write_lazy(const Call& call, const E& x, const Values<T>& out) {
  if (out.shape.count() == 0) return;
  if constexpr (is_plain<E>) {
    if (out.is_row_major() && ops::is_flat(x, out.shape.count())) {
      return fill_runs(call, out.flat(), [&](std::size_t, std::size_t first, std::size_t count, T* to) {
        const auto read = ops::flat_reader(x);
        for (std::size_t at = 0; at < count; ++at) to[at] = static_cast<T>(read(first + at));
      });
    }
  }
  Call own(call.name, is_plain<E> ? call.work : call.work.for_worker(0), false);
  const auto& source = with_our_steppers(x);
  const std::span<const std::size_t> shape = out.shape.span();
  static_cast<void>(source.stepper_begin(shape));  // an `xt::view` works out its strides at first use, unguarded
  fill_runs(own, out, [&](std::size_t lane, std::size_t first, std::size_t count, T* to) {
    auto stepper = source.stepper_begin(shape);
    const std::size_t last = shape.size() - 1;
    for (std::size_t axis = last; lane != 0; lane /= shape[axis]) {
      --axis;
      if (lane % shape[axis] != 0) stepper.step(axis, lane % shape[axis]);
    }
    if (first != 0) stepper.step(last, first);
    to[0] = static_cast<T>(*stepper);
    for (std::size_t at = 1; at < count; ++at) {
      stepper.step(last);
      to[at] = static_cast<T>(*stepper);
    }
  });
}

}  // namespace gatefold::detail::ops
