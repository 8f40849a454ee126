// Other views of the same values: reshaped, permuted, sliced or split. They can be written if their argument can, and
// they keep a temporary argument alive. A lazy expression is first evaluated into new memory.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "loops/apply.hpp"
#include "strided_view.hpp"

namespace gatefold {
namespace detail::ops {

/// Whether the type says that the values are row-major and without gaps.
template <class X, class E = std::remove_cvref_t<X>>
concept Gapless = Lazy<E> || PlainRange<E> || (E::contiguous_layout && E::static_layout == xt::layout_type::row_major);

template <class X>
using ViewedAs = ElementOf<std::remove_reference_t<X>>;

/// A `View` if the values are known to have no gaps, and otherwise a `StridedView`.
template <class T, Shape S, bool Dense>
auto view_of(const Held& held) {
  static_assert(S.ranked(), "gatefold: the rank of an xarray is not static; make a View or a StridedView of it");
  static_assert(S.rank != 0, "gatefold: a view needs an axis; read a single value with x(i)");
  if constexpr (Dense) {
    if (!held.is_row_major()) fail<MismatchError>("a view needs row-major values without gaps");
    return typename Shaped<View, T, S>::type(reinterpret_cast<T*>(held.data), array_of<S.rank>(held.shape), held.owner);
  } else {
    return typename Shaped<StridedView, T, S>::type(held);
  }
}

/// The view that `change(region, shape)` makes, where `Rule` gives that shape.
template <auto Rule, bool StaysDense, class X, class Change>
auto changed_view(const char* name, X&& x, const Change& change) {
  constexpr Shape known = checked<Rule(stated<X>)>();
  const Shape shape = result_shape(name, Rule, shape_of(x));
  Held held = hold(std::forward<X>(x));
  change(held, shape);
  return view_of < ViewedAs<X>, known, StaysDense && Gapless < X >> (held);
}

/// Whether only axes of the extent 1 come before that one, so that a part of it has no gaps.
template <class X>
consteval bool is_outermost(int axis) {
  return Fit().has_axis(stated<X>, axis) && stated<X>.count(0, axis_of(axis, stated<X>.rank)) == 1;
}

/// Fills in the one dynamic extent of `wanted`, if there is one, so that it holds `total` values.
constexpr Fit filled(Shape wanted, std::size_t total) {
  Fit fit;
  for (std::size_t axis = 0; axis < wanted.rank; ++axis) {
    if (wanted.of[axis] != dynamic) continue;
    const std::size_t extent = fit.quotient(total, wanted.with(axis, 1).count());
    return fit.gives(wanted.with(axis, extent));
  }
  fit.equal(total, wanted.count());
  return fit.gives(wanted);
}

/// Gives the region that shape, if strides can describe its values in the same order.
[[gnu::noinline]] inline bool restride(Region& region, const Shape& shape) {
  Region result = Region::row_major(region.data, static_cast<std::size_t>(region.value_bytes), shape);
  std::size_t old = region.shape.rank;
  std::size_t left = 1;  // of a run of old axes that lie evenly, the values that no new axis has yet
  std::ptrdiff_t stride = 0;
  for (std::size_t axis = shape.rank; shape.count() != 0 && axis-- > 0;) {
    while (left % shape.of[axis] != 0) {
      if (region.shape.of[--old] == 1) continue;
      if (left == 1) stride = region.strides[old];
      if (region.strides[old] != stride * to_signed(left) || stride < 0) return false;
      left *= region.shape.of[old];
    }
    result.strides[axis] = stride;
    stride *= to_signed(shape.of[axis]);
    left /= shape.of[axis];
  }
  region = result;
  return true;
}

template <Shape S, class X, class P>
auto reshaped_to(const char* name, X&& x, const Shape& shape, P& place) {
  static_assert(!IsInto<P>, "gatefold: to write a reshaped tensor, pass it to evaluate");
  using E = std::remove_cvref_t<X>;
  using V = ValueOf<E>;
  Held held;
  if constexpr (!Lazy<E>) held = hold(std::forward<X>(x));
  if constexpr (Lazy<E> || !Gapless<X>) {
    if (Lazy<E> || !restride(held, shape)) {
      Call call = call_at(name, place);
      Held copy;
      const Shape old = Lazy<E> ? shape_of(x) : held.shape;  // NOLINT(bugprone-use-after-move): only one holds
      if constexpr (HasScratch<P>) {
        copy = {take_result(call, place, old, sizeof(V)), ScratchOf<P>::owner(place)};
      } else {
        copy = {call.take(old, sizeof(V)), call.release()};
      }
      if constexpr (Lazy<E>) {
        write_lazy(call, x, values_at<V>(copy));
      } else {
        copy_values(call, values_at<V>(held), values_at<V>(copy));
      }
      held = copy;
    }
  }
  restride(held, shape);
  return view_of<std::conditional_t<Gapless<X>, ViewedAs<X>, const V>, S, Gapless<X>>(held);
}

struct FlattenRule {
  int first;
  int last;

  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    if (!x.ranked() && first == 0 && last == -1) return {Shape::from({dynamic})};
    if (!fit.has_axis(x, first) || !fit.has_axis(x, last)) return fit;
    const std::size_t from = axis_of(first, x.rank);
    const std::size_t to = axis_of(last, x.rank);
    fit.at_most(from, to);
    for (std::size_t axis = 0; axis < x.rank; ++axis) {
      if (axis <= from || axis > to) fit.append(axis == from ? x.count(from, to + 1) : x.of[axis]);
    }
    return fit;
  }
};

struct UnflattenRule {
  int axis;
  Shape parts;

  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    if (!fit.has_axis(x, axis)) return fit;
    const std::size_t along = axis_of(axis, x.rank);
    const Fit inner = filled(parts, x.of[along]);
    fit = inner.gives({0});
    for (std::size_t old = 0; old < x.rank; ++old) {
      for (std::size_t at = 0; at < (old == along ? parts.rank : 1); ++at)
        fit.append(old == along ? inner.shape.of[at] : x.of[old]);
    }
    return fit;
  }
};

struct UnsqueezeRule {
  int axis;

  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    if (!fit.has_axes(x, static_cast<std::size_t>(axis < 0 ? -axis - 1 : axis))) return fit;
    const std::size_t added = axis_of(axis, x.rank + 1);
    for (std::size_t at = 0; at <= x.rank; ++at) fit.append(at == added ? 1 : x.of[at < added ? at : at - 1]);
    return fit;
  }
};

/// Of `squeeze` and `select`.
struct DropRule {
  int axis;
  std::size_t extent;  ///< that the axis must have, or `dynamic`

  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    if (!fit.has_axis(x, axis)) return fit;
    fit.equal(x.of[axis_of(axis, x.rank)], extent);
    return fit.gives(x.without(axis_of(axis, x.rank)));
  }
};

template <int... Axes>
struct PermuteRule {
  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    if (fit.has_rank(x, sizeof...(Axes)) && (fit.has_axis(x, Axes) && ...))
      (fit.append(x.of[axis_of(Axes, x.rank)]), ...);
    return fit;
  }
};

struct TransposeRule {
  int one;
  int other;

  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    if (!fit.has_axis(x, one) || !fit.has_axis(x, other)) return fit;
    const std::size_t a = axis_of(one, x.rank);
    const std::size_t b = axis_of(other, x.rank);
    return {x.with(a, x.of[b]).with(b, x.of[a])};
  }
};

/// A part of an axis that ends at `end`, and is one of `pieces` equal ones if `count` is dynamic.
struct SliceRule {
  int axis;
  std::size_t count = dynamic;
  std::size_t end = dynamic;
  std::size_t pieces = dynamic;
  bool ends_axis = false;

  constexpr Fit operator()(const Shape& x) const {
    Fit fit;
    if (!fit.has_axis(x, axis)) return fit;
    const std::size_t along = axis_of(axis, x.rank);
    if (ends_axis) fit.equal(x.of[along], end);
    fit.at_most(end, x.of[along]);
    const std::size_t extent = count != dynamic ? count : fit.quotient(x.of[along], pieces);
    return fit.gives(x.with(along, extent));
  }
};

/// Throws `InputError` if the entries leave the axis.
[[gnu::noinline]] inline void slice_region(Region& region, int axis, std::size_t first, std::size_t count,
                                           std::size_t step = 1) {
  const std::size_t along = axis_of(axis, region.shape.rank);
  const std::size_t extent = region.shape.of[along];
  if (step == 0 || step > dynamic / 2) fail<InputError>("a slice needs a step of at least 1, not ", to_signed(step));
  if (first > extent || count > divide_up(extent - first, step)) {
    fail<InputError>("a slice of ", count, " from ", first, step == 1 ? "" : concat(" in steps of ", step),
                     " leaves the axis ", along, " of the shape ", shape_text(region.shape.span()));
  }
  region.narrow(along, first, count);
  if (count > 1) region.strides[along] *= to_signed(step);
}

/// Piece number `index`, which begins at `first` if that is static.
template <SliceRule Rule, class X>
auto piece_of(Held held, std::size_t index, std::size_t first) {
  const Shape shape = result_shape("split", Rule, held.shape);
  const std::size_t count = shape.of[axis_of(Rule.axis, shape.rank)];
  slice_region(held, Rule.axis, first != dynamic ? first : index * count, count);
  return view_of < ViewedAs<X>, checked<Rule(stated<X>)>(), Gapless<X> && is_outermost<X>(Rule.axis) > (held);
}

}  // namespace detail::ops

/// Any argument as one of our views, with the extents that its type states, and without a copy.
template <detail::ops::Argument X>
auto as_view(X&& x) {
  using namespace detail::ops;
  return view_of<ViewedAs<X>, stated<X>, Gapless<X>>(hold(std::forward<X>(x)));
}

/// The same values in row-major order, in another shape. One extent may be `dynamic`, and follows from the size.
///
/// Of values without gaps it is a `View`. Of any others it is a read-only `StridedView`, which refers to a copy if no
/// strides can describe the new shape. That copy goes to the place's scratch, if it has any.
template <std::size_t... Extents, detail::ops::Argument X, Place P = detail::ops::Heap>
auto reshape(X&& x, P&& place = {}) {
  using namespace detail::ops;
  static_assert(sizeof...(Extents) <= max_axes && (0 + ... + int{Extents == dynamic}) <= 1,
                "gatefold: reshape takes up to 8 extents, and needs the whole shape if several are dynamic");
  constexpr Shape wanted = Shape::from({Extents...});
  const Shape shape = checked("reshape", filled(wanted, shape_of(x).count()), {shape_of(x)});
  return reshaped_to<checked<filled(wanted, stated<X>.count())>()>("reshape", std::forward<X>(x), shape, place);
}

/// The same with all extents given, for several that are dynamic: `reshape<dynamic, dynamic, 8>(x, {a, b, 8})`.
template <std::size_t... Extents, detail::ops::Argument X, Place P = detail::ops::Heap>
auto reshape(X&& x, const std::array<std::size_t, sizeof...(Extents)>& shape, P&& place = {}) {
  using namespace detail::ops;
  static_assert(sizeof...(Extents) <= max_axes, "gatefold: reshape takes up to 8 extents");
  constexpr Shape wanted = Shape::from({Extents...});
  Shape given{0};
  for (const std::size_t extent : shape) given.of[given.rank++] = given_size("reshape", extent);
  checked_bytes("reshape", given, 1);
  checked("reshape", same_shape(wanted, given), {wanted, given});
  checked("reshape", filled(given, shape_of(x).count()), {shape_of(x), given});
  return reshaped_to<checked<filled(wanted, stated<X>.count())>()>("reshape", std::forward<X>(x), given, place);
}

/// Makes one axis of those from `First` to `Last`, as `reshape` does.
template <int First, int Last = -1, detail::ops::Argument X, Place P = detail::ops::Heap>
auto flatten(X&& x, P&& place = {}) {
  using namespace detail::ops;
  constexpr FlattenRule rule{First, Last};
  const Shape shape = result_shape("flatten", rule, shape_of(x));
  return reshaped_to<checked<rule(stated<X>)>()>("flatten", std::forward<X>(x), shape, place);
}

/// Makes several axes of one, and never copies: `unflatten<1, 4, 16>` turns (T, 64) into (T, 4, 16). One extent may be
/// `dynamic`.
template <int Axis, std::size_t... Extents, detail::ops::Argument X>
auto unflatten(X&& x) {
  using namespace detail::ops;
  static_assert(sizeof...(Extents) > 0 && sizeof...(Extents) <= max_axes && (0 + ... + int{Extents == dynamic}) <= 1,
                "gatefold: unflatten takes 1 to 8 extents, of which one may be dynamic");
  const auto change = [](Region& region, const Shape& shape) {
    if (!restride(region, shape))
      fail<MismatchError>("a view cannot have a negative stride: evaluate the values first");
  };
  return changed_view<UnflattenRule{Axis, Shape::from({Extents...})}, true>("unflatten", std::forward<X>(x), change);
}

/// Drops an axis. Unlike PyTorch's, it refuses one whose extent is not 1, since the rank is part of the type.
template <int Axis, detail::ops::Argument X>
auto squeeze(X&& x) {
  using namespace detail::ops;
  const auto change = [](Region& region, const Shape&) { region.remove_axis(axis_of(Axis, region.shape.rank)); };
  return changed_view<DropRule{Axis, 1}, true>("squeeze", std::forward<X>(x), change);
}

/// Adds an axis of the extent 1, which has that number in the result.
template <int Axis, detail::ops::Argument X>
auto unsqueeze(X&& x) {
  using namespace detail::ops;
  const auto change = [](Region& region, const Shape& shape) { region.insert_axis(axis_of(Axis, shape.rank)); };
  return changed_view<UnsqueezeRule{Axis}, true>("unsqueeze", std::forward<X>(x), change);
}

/// Axis `i` of the result is axis `Axes[i]` of `x`.
template <int... Axes, detail::ops::Argument X>
auto permute(X&& x) {
  using namespace detail::ops;
  constexpr std::size_t rank = sizeof...(Axes);
  static_assert((0U | ... | (1U << axis_of(Axes, rank) % 16)) == (1U << rank) - 1,
                "gatefold: permute must name each axis once");
  const auto change = [](Region& region, const Shape& shape) {
    const Region old = region;
    region.shape = shape;
    for (std::size_t axis = 0; const int from : {Axes...}) region.strides[axis++] = old.strides[axis_of(from, rank)];
  };
  return changed_view<PermuteRule<Axes...>{}, false>("permute", std::forward<X>(x), change);
}

/// Exchanges two axes.
template <int One, int Other, detail::ops::Argument X>
auto transpose(X&& x) {
  using namespace detail::ops;
  const auto change = [](Region& region, const Shape& shape) {
    region.swap_axes(axis_of(One, shape.rank), axis_of(Other, shape.rank));
  };
  return changed_view<TransposeRule{One, Other}, false>("transpose", std::forward<X>(x), change);
}

/// `count` entries of an axis, from `first` on. Throws `InputError` if they leave the tensor.
template <int Axis, detail::ops::Argument X>
auto slice(X&& x, std::size_t first, std::size_t count) {
  using namespace detail::ops;
  const auto change = [&](Region& region, const Shape&) { slice_region(region, Axis, first, count); };
  return changed_view<SliceRule{Axis}, is_outermost<X>(Axis)>("slice", std::forward<X>(x), change);
}

/// The same for `count` entries that are `step` apart.
template <int Axis, detail::ops::Argument X>
auto slice(X&& x, std::size_t first, std::size_t count, std::size_t step) {
  using namespace detail::ops;
  const auto change = [&](Region& region, const Shape&) { slice_region(region, Axis, first, count, step); };
  return changed_view<SliceRule{Axis}, false>("slice", std::forward<X>(x), change);
}

/// The same with a static extent. A slice that leaves a static extent does not compile, and one that leaves a dynamic
/// extent throws `MismatchError`.
template <int Axis, std::size_t First, std::size_t Count, detail::ops::Argument X>
auto slice(X&& x) {
  using namespace detail::ops;
  static_assert((First | Count) <= dynamic / 2, "gatefold: pass a slice's dynamic start and count as arguments");
  const auto change = [](Region& region, const Shape&) { slice_region(region, Axis, First, Count); };
  return changed_view<SliceRule{Axis, Count, First + Count}, is_outermost<X>(Axis)>("slice", std::forward<X>(x),
                                                                                    change);
}

/// One entry of an axis, without that axis. Throws `InputError` if there is no such entry.
template <int Axis, detail::ops::Argument X>
auto select(X&& x, std::size_t index) {
  using namespace detail::ops;
  const auto change = [&](Region& region, const Shape&) {
    slice_region(region, Axis, index, 1);
    region.remove_axis(axis_of(Axis, region.shape.rank));
  };
  return changed_view<DropRule{Axis, dynamic}, is_outermost<X>(Axis)>("select", std::forward<X>(x), change);
}

/// An array of `Count` equal pieces of an axis: `auto [q, k, v] = split<3>(x)`.
template <std::size_t Count, int Axis = -1, detail::ops::Argument X>
auto split(X&& x) {
  using namespace detail::ops;
  static_assert(Count > 0 && Count != dynamic, "gatefold: split takes a static number of pieces, of at least one");
  const Held held = hold(std::forward<X>(x));
  return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    return std::array{piece_of<SliceRule{.axis = Axis, .pieces = Count}, X>(held, Index, dynamic)...};
  }(std::make_index_sequence<Count>());
}

/// A tuple of pieces of those sizes, which must add up to the axis.
template <int Axis, std::size_t... Sizes, detail::ops::Argument X>
auto split_sizes(X&& x) {
  using namespace detail::ops;
  static_assert(sizeof...(Sizes) > 0 && ((Sizes != dynamic) && ...), "gatefold: split_sizes takes static sizes");
  constexpr std::size_t total = (0 + ... + Sizes);
  const Held held = hold(std::forward<X>(x));
  std::size_t end = 0;
  const auto next = [&](std::size_t size) { return std::exchange(end, end + size); };
  const auto named = [](const auto& view) -> const auto& { return view; };  // a moved view could not be assigned
  return std::tuple{named(piece_of<SliceRule{Axis, Sizes, total, dynamic, true}, X>(held, 0, next(Sizes)))...};
}

}  // namespace gatefold
