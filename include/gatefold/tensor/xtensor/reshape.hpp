// `xt::reshape_view` and `xt::flatten` for our tensors and views. What xtensor 0.27 returns from them can lose assigned
// values, checks no size, and cannot be assigned to with XTENSOR_USE_XSIMD. These return a plain strided view.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "../shape.hpp"
#include "expression.hpp"

namespace gatefold::detail {

template <class E, xt::layout_type Order>
concept ReshapesInPlace = IsTensor<std::remove_cvref_t<E>>::value && Order == xt::layout_type::row_major;

/// One extent may be -1, and follows from the size. Throws `MismatchError` unless the shape holds all the values.
template <class E, class Given>
auto reshaped(E&& values, const Given& given) {
  xt::rebind_container_t<std::size_t, Given> shape;
  xt::resize_container(shape, given.size());
  std::ranges::transform(given, shape.begin(), [](auto extent) { return static_cast<std::size_t>(extent); });
  const auto open = std::ranges::find(shape, dynamic);  // which -1 has become
  std::size_t size = 1;
  for (auto extent = shape.begin(); extent != shape.end(); ++extent) size *= extent == open ? 1 : *extent;
  if (open != shape.end() && size != 0 && values.size() % size == 0) {
    *open = values.size() / size;
    size = values.size();
  }
  if (size != values.size() || std::ranges::count(shape, dynamic) != 0) {
    fail<MismatchError>(values.size(), " values do not fill the shape ", shape_text({shape.data(), shape.size()}));
  }
  xt::get_strides_t<decltype(shape)> strides;
  xt::resize_container(strides, shape.size());
  xt::compute_strides(shape, xt::layout_type::row_major, strides);
  return xt::strided_view(std::forward<E>(values), std::move(shape), std::move(strides), 0, xt::layout_type::row_major);
}

}  // namespace gatefold::detail

/// @cond
namespace xt {

template <layout_type L = XTENSOR_DEFAULT_TRAVERSAL, class E, class S>
  requires gatefold::detail::ReshapesInPlace<E, L> && (!detail::is_fixed<std::remove_cvref_t<S>>::value)
auto reshape_view(E&& e, S&& shape) {
  return gatefold::detail::reshaped(std::forward<E>(e), shape);
}

template <layout_type L = XTENSOR_DEFAULT_TRAVERSAL, class E, std::size_t... Extents>
  requires gatefold::detail::ReshapesInPlace<E, L>
auto reshape_view(E&& e, fixed_shape<Extents...> /*shape*/) {
  return gatefold::detail::reshaped(std::forward<E>(e), std::array{Extents...});
}

template <layout_type L = XTENSOR_DEFAULT_TRAVERSAL, class E>
  requires gatefold::detail::ReshapesInPlace<E, L>
auto ravel(E&& e) {
  const std::array shape{e.size()};
  return gatefold::detail::reshaped(std::forward<E>(e), shape);
}

}  // namespace xt
/// @endcond
