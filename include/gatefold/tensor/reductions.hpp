// Reductions along one axis, and running sums. xtensor's own are lazy and have no static extents.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "../core/finite.hpp"
#include "loops/apply.hpp"
#include "loops/sums.hpp"

namespace gatefold {

/// Makes a reduction keep its axis with the extent 1, as in `sum<-1, keep_dims>(x)`. Without it the axis is dropped,
/// and a vector gives a plain number.
inline constexpr bool keep_dims = true;

namespace detail::ops {

struct ReduceRule {
  int axis;
  bool keeps;
  bool picks;  ///< there must be a value to pick, and its index must fit 32 bits

  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    if (!fit.has_axis(x, axis)) return fit;
    const std::size_t along = axis_of(axis, x.rank);
    if (picks && fit.at_most(1, x.of[along])) fit.at_most(x.of[along], std::numeric_limits<std::uint32_t>::max());
    return fit.gives(keeps ? x.with(along, 1) : x.without(along));
  }
};

template <class T, class Result>
void reduce_lanes(const Call& call, int axis, const Values<T>& in, const Values<Result>& out,
                  std::type_identity_t<FunctionRef<Result(const Lane<T>&)>> reduce) {
  const std::size_t along = axis_of(axis, in.shape.rank);
  call.for_each(in.lanes(along), in.shape.of[along], [&](std::size_t index) {
    const Result value = reduce(in.lane(index, along));
    out.codec.store(&value, 1, out.address(index, out.shape.rank), 0);
  });
}

template <ReduceRule Rule, class V, class P, class X, class Reduce>
auto reduced(const char* name, const X& x, P& place, const Reduce& reduce) {
  using T = Computed<ValueOf<X>>;
  const auto fill = [&](Call& call, const Values<Computed<V>>& out) {
    reduce_lanes(call, Rule.axis, input<T, P>(call, x), out, reduce);
  };
  return apply_rule<Computed<V>, V, Rule>(name, place, fill, x);
}

/// The type of a sum: whole numbers and truth values give 64 bits.
template <class X>
using Summed = std::conditional_t<Real<ValueOf<X>>, ValueOf<X>, Computed<ValueOf<X>>>;

template <class T>
struct Total {
  T operator()(const Lane<T>& lane) const { return static_cast<T>(sum_along(lane)); }
};

template <class T>
struct Mean {
  T operator()(const Lane<T>& lane) const { return static_cast<T>(mean_along(lane)); }
};

template <class T>
struct Variance {
  std::size_t correction;

  T operator()(const Lane<T>& lane) const {
    const auto freedom = static_cast<SumOf<T>>(lane.size - smaller(correction, lane.size));
    return static_cast<T>(squares_along(lane, mean_along(lane)) / freedom);
  }
};

/// Gives the largest or the smallest value, or its index. The first NaN wins, and otherwise the first of equals.
template <class T, bool Largest, bool Index>
struct Extreme {
  auto operator()(const Lane<T>& lane) const {
    T best = lane.get(0);
    std::size_t place = 0;
    bool settled = false;
    lane.for_runs([&](const T* values, std::size_t first, std::size_t count) {
      for (std::size_t at = 0; at < count && !settled; ++at) {
        if constexpr (std::floating_point<T>) settled = is_nan(values[at]);
        if (!settled && !(Largest ? values[at] > best : values[at] < best)) continue;
        best = values[at];
        place = first + at;
      }
    });
    if constexpr (Index) {
      return static_cast<std::int64_t>(place);
    } else {
      return best;
    }
  }
};

template <int Axis, bool Keep, bool Largest, bool Index, class P, class X>
auto extreme(const char* name, const X& x, P& place) {
  using V = std::conditional_t<Index, std::uint32_t, ValueOf<X>>;
  return reduced<ReduceRule{Axis, Keep, true}, V>(name, x, place, Extreme<Computed<ValueOf<X>>, Largest, Index>{});
}

template <class T>
void running_sums(const Call& call, int axis, const Values<T>& in, const Values<T>& out) {
  const std::size_t along = axis_of(axis, in.shape.rank);
  call.for_each(in.lanes(along), in.shape.of[along], [&](std::size_t index) {
    SumOf<T> total = 0;
    in.lane(index, along).map(out.lane(index, along), [&](const T* from, T* to, std::size_t, std::size_t count) {
      for (std::size_t at = 0; at < count; ++at) to[at] = static_cast<T>(total += static_cast<SumOf<T>>(from[at]));
    });
  });
}

}  // namespace detail::ops

/// Σ x along an axis. Floats are added in `double`. Smaller whole numbers and truth values give `std::int64_t`.
template <int Axis, bool Keep = false, detail::ops::Argument X, Place P = detail::ops::Heap>
auto sum(const X& x, P&& place = {}) {
  using namespace detail::ops;
  return reduced<ReduceRule{Axis, Keep, false}, Summed<X>>("sum", x, place, Total<Computed<ValueOf<X>>>{});
}

/// Σ x / n along an axis.
template <int Axis, bool Keep = false, detail::ops::Argument X, Place P = detail::ops::Heap>
auto mean(const X& x, P&& place = {}) {
  using namespace detail::ops;
  return reduced<ReduceRule{Axis, Keep, false}, ValueOf<X>>("mean", x, place, Mean<ComputedReal<ValueOf<X>>>{});
}

/// Σ (x - mean(x))² / (n - correction) along an axis. The default is PyTorch's; NumPy's and a layer norm's is 0.
template <int Axis, bool Keep = false, detail::ops::Argument X, Place P = detail::ops::Heap>
auto variance(const X& x, std::size_t correction = 1, P&& place = {}) {
  using namespace detail::ops;
  const Variance<ComputedReal<ValueOf<X>>> reduce{correction};
  return reduced<ReduceRule{Axis, Keep, false}, ValueOf<X>>("variance", x, place, reduce);
}

/// The largest value along an axis, or NaN if there is one. Throws `MismatchError` if the axis is empty.
template <int Axis, bool Keep = false, detail::ops::Argument X, Place P = detail::ops::Heap>
auto max(const X& x, P&& place = {}) {
  return detail::ops::extreme<Axis, Keep, true, false>("max", x, place);
}

/// The smallest, likewise.
template <int Axis, bool Keep = false, detail::ops::Argument X, Place P = detail::ops::Heap>
auto min(const X& x, P&& place = {}) {
  return detail::ops::extreme<Axis, Keep, false, false>("min", x, place);
}

/// The first index of what `max` gives, as `std::uint32_t`.
template <int Axis, bool Keep = false, detail::ops::Argument X, Place P = detail::ops::Heap>
auto argmax(const X& x, P&& place = {}) {
  return detail::ops::extreme<Axis, Keep, true, true>("argmax", x, place);
}

/// The first index of what `min` gives.
template <int Axis, bool Keep = false, detail::ops::Argument X, Place P = detail::ops::Heap>
auto argmin(const X& x, P&& place = {}) {
  return detail::ops::extreme<Axis, Keep, false, true>("argmin", x, place);
}

/// The running sums along an axis, in the type that `sum` gives. It may write to its own argument.
template <int Axis, detail::ops::Argument X, Place P = detail::ops::Heap>
auto cumsum(const X& x, P&& place = {}) {
  using namespace detail::ops;
  using T = Computed<ValueOf<X>>;
  const auto fill = [&](Call& call, const Values<T>& out) {
    running_sums(call, Axis, input<T, P>(call, x, InPlace::yes), out);
  };
  return apply_rule<T, Summed<X>, Along{Axis}>("cumsum", place, fill, x);
}

}  // namespace gatefold
