// The containers that `xt::eval` or `xt::zeros_like` make of our tensors. They are xtensor's own, with an allocator of
// ours. Their types so name one of ours, and the corrections of keep_dims.hpp and lazy_views.hpp hold for them too.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <xtensor/containers/xarray.hpp>
#include <xtensor/containers/xtensor.hpp>
#include <xtensor/views/xview_utils.hpp>

#include "expression.hpp"

namespace gatefold::detail {

template <class T>
struct OurAllocator : std::allocator<T> {
  OurAllocator() = default;

  template <class U>
  OurAllocator(const OurAllocator<U>& /*other*/) noexcept {}
};

template <class T>
using OurStorage = xt::uvector<T, OurAllocator<T>>;

/// The container for values of that type, and for a shape of that type.
template <class T, class Shape>
struct EvaluatedAs {
  using type = xt::xarray_container<OurStorage<T>, XTENSOR_DEFAULT_LAYOUT>;
};

template <class T, class Extent, std::size_t Rank>
struct EvaluatedAs<T, std::array<Extent, Rank>> {
  using type = xt::xtensor_container<OurStorage<T>, Rank, XTENSOR_DEFAULT_LAYOUT>;
};

/// A tensor, a view, or such a container.
template <class E>
struct IsOurs : IsTensor<E> {};

template <class T, std::size_t... Extents>
struct IsOurs<StridedView<T, Extents...>> : std::true_type {};

template <class T, std::size_t Rank, xt::layout_type Order, class Tag>
struct IsOurs<xt::xtensor_container<OurStorage<T>, Rank, Order, Tag>> : std::true_type {};

template <class T, xt::layout_type Order, class Shape, class Tag>
struct IsOurs<xt::xarray_container<OurStorage<T>, Order, Shape, Tag>> : std::true_type {};

/// An expression that has one of those among its operands, at any depth.
template <class E>
concept HasOurOperand = has_part<IsOurs, std::remove_cvref_t<E>>;

}  // namespace gatefold::detail

/// @cond
template <class E>
  requires gatefold::detail::HasOurOperand<E>
struct xt::temporary_type_from_tag<xt::xtensor_expression_tag, E>
    : gatefold::detail::EvaluatedAs<typename std::remove_cvref_t<E>::value_type,
                                    typename std::remove_cvref_t<E>::shape_type> {};

template <class E, class... Slices>
  requires gatefold::detail::HasOurOperand<E>
struct xt::view_temporary_type<E, Slices...> {
  using Value = std::decay_t<typename E::value_type>;
  using Plain =
      typename detail::view_temporary_type_impl<Value, typename E::shape_type, XTENSOR_DEFAULT_LAYOUT, Slices...>::type;
  using type = typename gatefold::detail::EvaluatedAs<Value, typename Plain::shape_type>::type;
};
/// @endcond
