// Operations that copy values: to evaluate or convert them, to join tensors, and to bring them into another order.
#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <tuple>
#include <type_traits>
#include <utility>

#include "loops/apply.hpp"

namespace gatefold {
namespace detail::ops {

struct ConcatenateRule {
  int axis;

  constexpr Fit operator()(const Shape& first, const std::same_as<Shape> auto&... others) const {
    Fit fit{first};
    if (!fit.has_axis(first, axis)) return fit;
    const std::size_t joined = axis_of(axis, first.rank);
    for (const Shape& part : std::initializer_list<Shape>{others...}) {
      const bool known = fit.has_rank(part, first.rank);
      for (std::size_t at = 0; at < first.rank; ++at) {
        std::size_t& extent = fit.shape.of[at];
        const std::size_t more = known ? part.of[at] : dynamic;
        if (at != joined) {
          extent = fit.equal(extent, more);
        } else {
          extent = extent == dynamic || more == dynamic ? dynamic : extent + more;
        }
      }
    }
    return fit;
  }
};

template <int Axis, class P, class... Xs>
auto join_parts(P& place, const Xs&... parts) {
  static_assert(sizeof...(Xs) > 0 && (Argument<Xs> && ...), "gatefold: concatenate takes tensors, and then a place");
  using V = Promoted<Xs...>;
  const auto fill = [&](Call& call, const Values<V>& out) {
    const std::size_t axis = axis_of(Axis, out.shape.rank);
    const auto for_slots = [&](const auto& body) {
      std::size_t first = 0;
      const auto next = [&](std::size_t count) {
        Values<V> slot = out;
        slot.narrow(axis, std::exchange(first, first + count), count);
        return slot;
      };
      (body(parts, next(shape_of(parts).of[axis])), ...);
    };
    for_slots([&]<class X>(const X& part, const Values<V>& slot) {
      if constexpr (!Lazy<X>) {
        if (same_places(region_of(part), slot)) return;
      }
      if (IsInto<P> && may_read(part, out, InPlace::no))
        fail<InputError>("concatenate: the destination may overlap a part, which is not in its own place there");
    });
    for_slots([&](const auto& part, const Values<V>& slot) { assign_values(call, part, slot, false, false); });
  };
  return apply_rule<V, V, ConcatenateRule{Axis}>("concatenate", place, fill, parts...);
}

struct TransposedRule {
  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    return fit.has_axes(x, 2) ? fit.gives(x.with(x.rank - 2, x.back()).with(x.rank - 1, x.back(1))) : fit;
  }
};

struct SplitHeadsRule {
  std::size_t heads;

  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    fit.has_rank(x, 2);
    const std::size_t width = fit.quotient(x.back(), heads);
    return fit.gives(Shape::from({heads, x.back(1), width}));
  }
};

struct MergeHeadsRule {
  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    fit.has_rank(x, 3);
    return fit.gives(Shape::from({x.back(1), Shape::from({x.back(2), x.back()}).count()}));
  }
};

/// An operation that copies after `arrange(in, out)` has brought both sides into one shape.
template <auto Rule, class P, class X>
auto rearranged(const char* name, P& place, const X& x, void (*arrange)(Region& in, Region& out)) {
  using V = ValueOf<X>;
  const auto fill = [&](Call& call, Values<V> out) {
    Values<V> in = input<V, P>(call, x);
    arrange(in, out);
    copy_values(call, in, out);
  };
  return apply_rule<V, V, Rule>(name, place, fill, x);
}

}  // namespace detail::ops

/// The values of any argument, such as the lazy `xt::where(a < b, a, b * 2)`, in row-major order and with the extents
/// that its type states. `evaluate<To>(x)` converts them to a type of floats.
///
/// The destination may be among the operands. If they read it in other places, the call needs scratch, and throws
/// `InputError` without. With an executor, several threads may call a function of yours in the expression at once.
template <class To = void, detail::ops::Argument X, Place P = detail::ops::Heap>
auto evaluate(const X& x, P&& place = {}) {
  using namespace detail::ops;
  static_assert(std::is_void_v<To> || detail::Real<To>,
                "gatefold: evaluate converts to floats; xt::cast does the rest");
  using V = std::conditional_t<std::is_void_v<To>, ValueOf<X>, To>;
  const auto fill = [&](Call& call, const Values<V>& out) { assign_values(call, x, out, IsInto<P>, HasRoom<P>); };
  return apply_rule<V, V, SameShape{}>("evaluate", place, fill, x);
}

/// Joins tensors along an axis: `concatenate<0>(a, b, c)`. A `Place` may follow them. A part that lies in its own place
/// in the destination already is left there.
template <int Axis, class... Parts>
auto concatenate(Parts&&... parts) {
  constexpr std::size_t last = sizeof...(Parts) - 1;
  if constexpr (Place<std::tuple_element_t<last, std::tuple<Parts...>>>) {
    const std::tuple<Parts&...> all(parts...);
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return detail::ops::join_parts<Axis>(std::get<last>(all), std::get<Index>(all)...);
    }(std::make_index_sequence<last>());
  } else {
    detail::ops::Heap heap;
    return detail::ops::join_parts<Axis>(heap, parts...);
  }
}

/// (…, M, N) gives a copy as (…, N, M). `transpose` gives a view.
template <detail::ops::Argument X, Place P = detail::ops::Heap>
auto transposed(const X& x, P&& place = {}) {
  using namespace detail::ops;
  return rearranged<TransposedRule{}>("transposed", place, x,
                                      [](Region& in, Region&) { in.swap_axes(in.shape.rank - 2, in.shape.rank - 1); });
}

/// (T, H · D) gives a copy as (H, T, D).
template <std::size_t H, detail::ops::Argument X, Place P = detail::ops::Heap>
auto split_heads(const X& x, P&& place = {}) {
  using namespace detail::ops;
  static_assert(H > 0 && H != dynamic, "gatefold: split_heads takes a static number of heads, of at least one");
  return rearranged<SplitHeadsRule{H}>("split_heads", place, x, [](Region& in, Region& out) {
    in.split_axis(1, H, out.shape.back());
    out.swap_axes(0, 1);  // so that it reads in the order of the memory
  });
}

/// (H, T, D) gives a copy as (T, H · D).
template <detail::ops::Argument X, Place P = detail::ops::Heap>
auto merge_heads(const X& x, P&& place = {}) {
  using namespace detail::ops;
  return rearranged<MergeHeadsRule{}>("merge_heads", place, x, [](Region& in, Region& out) {
    out.split_axis(1, in.shape.of[0], in.shape.back());
    in.swap_axes(0, 1);
  });
}

}  // namespace gatefold
