// The typed front of every operation: it checks the shapes, finds room for the result, and erases the types.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "../../core/function_ref.hpp"
#include "../place.hpp"
#include "../tensor.hpp"
#include "argument.hpp"
#include "call.hpp"
#include "lazy.hpp"

namespace gatefold::detail::ops {

/// `Of<T, extents...>`.
template <template <class, std::size_t...> class Of, class T, Shape S, class Axes = std::make_index_sequence<S.rank>>
struct Shaped;

template <template <class, std::size_t...> class Of, class T, Shape S, std::size_t... Axis>
struct Shaped<Of, T, S, std::index_sequence<Axis...>> {
  using type = Of<T, S.of[Axis]...>;
};

template <std::size_t Rank>
std::array<std::size_t, Rank> array_of(const Shape& shape) {
  std::array<std::size_t, Rank> extents{};
  for (std::size_t axis = 0; axis < Rank; ++axis) extents[axis] = shape.of[axis];
  return extents;
}

template <class P>
Workspace workspace_of(P& place) {
  if constexpr (IsInto<P>) {
    if constexpr (!std::same_as<typename P::Helper, Heap>) return workspace_of(*place.with);
  } else if constexpr (HasScratch<P>) {
    return ScratchOf<std::remove_const_t<P>>::work(place);
  } else if constexpr (Threads<P>) {
    return workspace_on(&place);
  }
  return workspace_on(nullptr);
}

template <class P>
[[gnu::noinline]] Call call_at(const char* name, P& place) {
  return {name, workspace_of(place), Allocates<P>};
}

/// Takes room for a result from the caller's own scratch, so that it outlasts the call.
template <class P>
Region take_result(Call& call, P& place, const Shape& shape, std::size_t value_bytes) {
  static_assert(!std::is_const_v<P>, "gatefold: a result cannot take scratch from a constant Pass or Scratch");
  const Region region = call.take(shape, value_bytes);
  ScratchOf<P>::work(place).arena = call.work.arena;
  return region;
}

/// Checks the caller's memory for a result of values `V`, of which the types say `S`, and makes it the destination.
template <class T, class V, Shape S, class Out>
[[gnu::noinline]] Values<T> destination(Call& call, Out& out, const Shape& shape) {
  static_assert(!Lazy<std::remove_const_t<Out>>, "gatefold: a destination must lie in memory");
  static_assert(!std::is_const_v<ElementOf<Out>>, "gatefold: a view of const values cannot be written to");
  static_assert(std::same_as<ValueOf<Out>, V> || (Real<V> && Real<ValueOf<Out>>),
                "gatefold: the destination must hold the result's type, or both must hold floats");
  static_cast<void>(checked<same_shape(S, stated<Out>)>());
  const Region region = region_of(out);
  if (same_shape(shape, region.shape).clash != Clash::none)
    refuse_shape(concat("the destination of ", call.name), shape.span(), region.shape.span());
  call.write_to(region);
  return values_at<T, ValueOf<Out>>(region);
}

template <class T>
using Fill = FunctionRef<void(Call&, const Values<T>&)>;

template <class T, class V>
[[gnu::noinline]] void fill_at(Call& call, V* data, const Shape& shape, Fill<T> fill) {
  call.out = Region::row_major(data, sizeof(V), shape);
  fill(call, values_at<T, V>(call.out));
}

/// Calls `fill(call, out)` with the destination as values of `T`, and returns what the place calls for.
template <class T, class V, Shape S, class P>
auto produce(Call& call, P& place, const Shape& shape, Fill<T> fill) {
  if constexpr (IsInto<P>) {
    static_assert(Borrows<decltype(place.out)>, "gatefold: into() is given a temporary tensor, so the result is lost");
    fill(call, destination<T, V, S>(call, place.out, shape));
  } else if constexpr (S.rank == 0) {
    V value{};
    fill_at<T>(call, &value, shape, fill);
    return value;
  } else if constexpr (HasScratch<P>) {
    static_assert(S.ranked(), "gatefold: a result in scratch needs a static rank; pass a View of the xarray");
    V* data = reinterpret_cast<V*>(take_result(call, place, shape, sizeof(V)).data);
    fill_at<T>(call, data, shape, fill);
    return typename Shaped<View, V, S>::type(data, array_of<S.rank>(shape), ScratchOf<P>::owner(place));
  } else if constexpr (S.ranked()) {
    typename Shaped<Tensor, V, S>::type result(array_of<S.rank>(shape));
    fill_at<T>(call, result.data(), shape, fill);
    return result;
  } else {
    auto result = EvaluatedAs<V, void>::type::from_shape(shape.span());
    fill_at<T>(call, result.data(), shape, fill);
    return result;
  }
}

/// It is shared by all calls of an operation, whatever their types.
template <class Rule, std::same_as<Shape>... Shapes>
[[gnu::noinline]] Shape result_shape(const char* name, const Rule& rule, const Shapes&... shapes) {
  return checked(name, rule(shapes...), {shapes...});
}

/// `produce`, with the shape that `Rule` gives for those arguments.
template <class T, class V, auto Rule, class P, class... Xs>
auto apply_rule(const char* name, P& place, Fill<T> fill, const Xs&... arguments) {
  constexpr Shape known = checked<Rule(stated<Xs>...)>();
  const Shape shape = result_shape(name, Rule, shape_of(arguments)...);
  Call call = call_at(name, place);
  return produce<T, V, known>(call, place, shape, fill);
}

/// An argument as values of `T`. A lazy one is evaluated, and one in memory must keep clear of the destination.
template <class T, class P, class X>
[[gnu::noinline]] Values<T> input(Call& call, const X& x, InPlace in_place = InPlace::no) {
  using V = ValueOf<X>;
  if constexpr (Lazy<X>) {
    static_assert(HasRoom<P>, "gatefold: a lazy argument needs scratch; write into(out, scratch) or into(out, pass)");
    const Region region = call.take(shape_of(x), sizeof(V));
    call.check_apart(region, InPlace::no);
    write_lazy(call, x, values_at<V>(region));
    return values_at<T, V>(region);
  } else {
    const Region region = region_of(x);
    call.check_apart(region, in_place);
    return values_at<T, V>(region);
  }
}

/// Writes any argument that broadcasts to `out`. If it may read `out` in other places, it goes through a copy.
template <class T, class X>
void assign_values(Call& call, const X& x, const Values<T>& out, bool may_be_read, bool has_room) {
  const bool detour = may_be_read && ops::may_read(x, out, InPlace::yes);
  if (detour && !has_room) {
    fail<InputError>(call.name, ": the values may read their destination in other places, which needs scratch; ",
                     "write into(out, scratch) or into(out, pass)");
  }
  const Values<T> first = detour ? values_at<T>(call.take(out.shape, sizeof(T))) : out;
  if constexpr (Lazy<X>) {
    write_lazy(call, x, first);
  } else {
    copy_values(call, values_at<T, ValueOf<X>>(region_of(x)), first);
  }
  if (detour) copy_values(call, first, out);
}

}  // namespace gatefold::detail::ops
