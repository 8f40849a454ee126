// The largest values along an axis, and the order that sorts it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

#include "../core/finite.hpp"
#include "../kernels/top_k.hpp"
#include "loops/apply.hpp"

namespace gatefold {

/// The result of `top_k`.
template <class Values, class Indices>
struct TopK {
  Values values;    ///< largest first
  Indices indices;  ///< where each stood
};

/// Lets you write `TopK{values, indices}`.
template <class Values, class Indices>
TopK(Values, Indices) -> TopK<Values, Indices>;

namespace detail::ops {

struct RankRule {
  int axis;
  std::size_t kept;  ///< `dynamic` for all

  constexpr Fit operator()(const Shape& x) const {
    Fit fit{x};
    if (!fit.has_axis(x, axis)) return fit;
    const std::size_t along = axis_of(axis, x.rank);
    fit.at_most(kept, x.of[along]);
    fit.at_most(x.of[along], std::numeric_limits<std::uint32_t>::max());
    return kept == dynamic ? fit : fit.gives(x.with(along, kept));
  }
};

/// For so many largest values, insertion is faster than a heap.
inline constexpr std::size_t few = 32;

/// `select_top` for `few` values at most. In a long row it first finds a bound that enough values reach, from the
/// largest of each of `few` interleaved parts. That takes no branch, and saves most insertions, whose branches are
/// mispredicted.
inline void select_few(std::span<const float> values, std::span<std::uint32_t> best) {
  if (values.size() < 8 * few) return select_top(values, best, [](std::size_t) { return true; });
  float largest[few];
  for (std::size_t part = 0; part < few; ++part) largest[part] = values[part];
  for (std::size_t first = few; first + few <= values.size(); first += few) {
    for (std::size_t part = 0; part < few; ++part)
      largest[part] = values[first + part] > largest[part] ? values[first + part] : largest[part];
  }
  select_top(largest, best, [](std::size_t) { return true; });
  const float bound = largest[best.back()];
  const bool unbounded = is_nan(bound);
  select_top(values, best, [=](std::size_t index) { return unbounded || values[index] >= bound; });
}

/// Finds the first values of a lane in sorted order. Their indices form a heap in the destination, with the one that
/// comes last on top, so it needs no scratch.
template <class T>
struct Ranking {
  Lane<T> values;
  Lane<std::uint32_t> indices;
  bool largest_first;

  [[nodiscard]] std::uint32_t& at(std::size_t place) const {
    return *reinterpret_cast<std::uint32_t*>(indices.data + to_signed(place) * indices.stride);
  }

  [[nodiscard]] bool beats(const T& a, const T& b) const {
    if constexpr (std::floating_point<T>) {
      if (is_nan(a) || is_nan(b)) return !is_nan(a);
    }
    return largest_first ? a > b : a < b;
  }

  [[nodiscard]] bool before(std::uint32_t a, std::uint32_t b) const {
    const T of_a = values.get(a);
    const T of_b = values.get(b);
    if (of_a < of_b || of_a > of_b) return (of_a > of_b) == largest_first;
    return a < b ? !beats(of_b, of_a) : beats(of_a, of_b);
  }

  [[gnu::noinline]] void sink(std::size_t place, std::size_t size) const {
    for (std::size_t child = 2 * place + 1; child < size; place = child, child = 2 * place + 1) {
      if (child + 1 < size && before(at(child), at(child + 1))) ++child;
      if (!before(at(place), at(child))) return;
      std::swap(at(place), at(child));
    }
  }

  void run() const {
    const std::size_t kept = indices.size;
    if constexpr (std::same_as<T, float>) {
      if (largest_first && kept <= few && values.direct() && indices.direct())
        return select_few({values.room(0, nullptr), values.size}, {&at(0), kept});
    }
    for (std::size_t place = 0; place < kept; ++place) at(place) = static_cast<std::uint32_t>(place);
    for (std::size_t place = kept / 2; place-- > 0;) sink(place, kept);
    T last = values.get(at(0));
    // One comparison settles most values. It is false for a NaN.
    const auto is_behind = [falling = largest_first](T a, T b) { return falling ? a < b : a > b; };
    values.for_runs([&](const T* run, std::size_t first, std::size_t count) {
      for (std::size_t i = kept > first ? kept - first : 0; i < count; ++i) {
        if (is_behind(run[i], last) || !beats(run[i], last)) continue;
        at(0) = static_cast<std::uint32_t>(first + i);
        sink(0, kept);
        last = values.get(at(0));
      }
    });
    for (std::size_t size = kept; size-- > 1; sink(0, size)) std::swap(at(0), at(size));
  }
};

/// `values` may be absent.
template <class T>
void rank_lanes(const Call& call, int axis, bool largest_first, const Values<T>& in, const Values<T>& values,
                const Values<std::uint32_t>& indices) {
  const std::size_t along = axis_of(axis, in.shape.rank);
  if (indices.shape.count() == 0) return;
  call.for_each(in.lanes(along), in.shape.of[along] + 32 * indices.shape.of[along], [&](std::size_t index) {
    const Ranking<T> ranking{in.lane(index, along), indices.lane(index, along), largest_first};
    ranking.run();
    if (!values.present()) return;
    const Lane<T> out = values.lane(index, along);
    for (std::size_t place = 0; place < out.size; ++place) out.set(place, ranking.values.get(ranking.at(place)));
  });
}

}  // namespace detail::ops

/// The `K` largest values along an axis: (…, N) gives a `TopK` of two tensors of (…, K), with `std::uint32_t` indices.
/// Of equal values the one with the lower index wins, and a NaN loses to every number.
template <std::size_t K, int Axis = -1, detail::ops::Argument X, Place P = detail::ops::Heap>
auto top_k(const X& x, P&& place = {}) {
  using namespace detail::ops;
  using V = ValueOf<X>;
  using T = Computed<V>;
  using Index = std::uint32_t;
  static_assert(K != dynamic, "gatefold: top_k takes a static K; slice what argsort gives for any other");
  constexpr RankRule rule{Axis, K};
  constexpr Shape known = checked<rule(stated<X>)>();
  const Shape shape = result_shape("top_k", rule, shape_of(x));
  Call call = call_at("top_k", place);
  const auto fill = [&](const Values<T>& values, const Values<Index>& indices) {
    const Values<T> in = input<T, P>(call, x);
    if (may_overlap(values, indices) || may_overlap(values, in) || may_overlap(indices, in))
      fail<InputError>("top_k: the argument, the values and the indices must not overlap");
    rank_lanes(call, Axis, true, in, values, indices);
  };
  if constexpr (IsInto<P>) {
    static_assert(std::is_reference_v<decltype(place.out)> ||
                      (Borrows<decltype(place.out.values)> && Borrows<decltype(place.out.indices)>),
                  "gatefold: into() is given a temporary TopK of tensors, so the result is lost; make it of views");
    fill(destination<T, V, known>(call, place.out.values, shape),
         destination<Index, Index, known>(call, place.out.indices, shape));
  } else {
    auto values = produce<T, V, known>(call, place, shape, [](Call&, const Values<T>&) {});
    auto indices = produce<Index, Index, known>(
        call, place, shape, [&](Call&, const Values<Index>& out) { fill(values_at<T, V>(region_of(values)), out); });
    if constexpr (HasScratch<P>) {
      return TopK<decltype(values), decltype(indices)>{values, indices};  // a view that was moved is not assignable
    } else {
      return TopK<decltype(values), decltype(indices)>{std::move(values), std::move(indices)};
    }
  }
}

/// The `std::uint32_t` indices that sort an axis, smallest first unless `descending`. Equal values keep their order,
/// and a NaN comes last either way.
template <int Axis, detail::ops::Argument X, Place P = detail::ops::Heap>
auto argsort(const X& x, bool descending = false, P&& place = {}) {
  using namespace detail::ops;
  using T = Computed<ValueOf<X>>;
  const auto fill = [&](Call& call, const Values<std::uint32_t>& out) {
    rank_lanes<T>(call, Axis, descending, input<T, P>(call, x), {}, out);
  };
  return apply_rule<std::uint32_t, std::uint32_t, RankRule{Axis, dynamic}>("argsort", place, fill, x);
}

}  // namespace gatefold
