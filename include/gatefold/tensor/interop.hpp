// Hands values to code that takes an mdspan or one of Eigen's maps. It includes neither library.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "loops/apply.hpp"

namespace gatefold {
namespace detail::ops {

/// These make a `Target` as nearly like the region as its type allows.
template <MdspanLike Target>
Target foreign_view(typename Target::element_type* data, const Region& region, Target* /*tag*/) {
  using Index = typename Target::index_type;
  using Mapping = typename Target::mapping_type;
  std::array<Index, Target::rank()> extents{};
  std::array<Index, Target::rank()> strides{};
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const std::ptrdiff_t stride = region.strides[axis] / region.value_bytes;
    if (!std::in_range<Index>(region.shape.of[axis]) || !std::in_range<Index>(stride))
      fail<MismatchError>("view_as: the index type is too small for the shape ", shape_text(region.shape.span()));
    extents[axis] = static_cast<Index>(region.shape.of[axis]);
    strides[axis] = static_cast<Index>(stride > 0 ? stride : 1);  // an mdspan has no stride of 0
  }
  const typename Target::extents_type sizes(extents);
  if constexpr (std::constructible_from<Mapping, decltype(sizes), decltype(strides)>) {
    return Target(data, Mapping(sizes, strides));
  } else {
    return Target(data, Mapping(sizes));
  }
}

template <class T, template <class, int, class> class Map, class Plain, int Alignment, class Stride>
auto foreign_view(T* data, const Region& region, Map<Plain, Alignment, Stride>* /*tag*/) {
  using Target = Map<Plain, Alignment, Stride>;
  if constexpr (Alignment != 0) {
    if (reinterpret_cast<std::uintptr_t>(data) % Alignment != 0)
      fail<MismatchError>("view_as: the values are not aligned to ", Alignment, " bytes");
  }
  const auto stride_of = [&](std::size_t axis, std::ptrdiff_t fixed) {
    return fixed >= 0 ? fixed : region.strides[axis] / region.value_bytes;
  };
  constexpr bool vector = Target::IsVectorAtCompileTime;
  const std::ptrdiff_t inner = stride_of(!vector && Target::IsRowMajor ? 1 : 0, Stride::InnerStrideAtCompileTime);
  const std::ptrdiff_t outer = stride_of(vector || Target::IsRowMajor ? 0 : 1, Stride::OuterStrideAtCompileTime);
  const Stride stride = [&] {
    if constexpr (std::constructible_from<Stride, std::ptrdiff_t, std::ptrdiff_t>) {
      return Stride(outer, inner);
    } else {
      return Stride(int{Stride::InnerStrideAtCompileTime} == 0 ? outer : inner);  // `OuterStride` or `InnerStride`
    }
  }();
  if constexpr (vector) {
    return Target(data, to_signed(region.shape.of[0]), stride);
  } else {
    return Target(data, to_signed(region.shape.of[0]), to_signed(region.shape.of[1]), stride);
  }
}

}  // namespace detail::ops

/// The values of `x` as an mdspan or an `Eigen::Map`, without a copy. `x` must outlive that. Throws `MismatchError` if
/// `Target` cannot describe their shape or their strides.
template <class Target, detail::ops::Argument X>
  requires detail::ops::MdspanLike<Target> || detail::ops::EigenLike<Target>
Target view_as(X&& x) {
  using namespace detail::ops;
  using E = std::remove_cvref_t<X>;
  static_assert(!Lazy<E> && Borrows<X>, "gatefold: view_as needs values that outlive it; name the tensor first");
  static_cast<void>(checked<same_shape(stated<Target>, stated<X>)>());
  if constexpr (detail::Expression<E> && !std::is_lvalue_reference_v<X>) {
    if (detail::Owners::of(x).use_count() == 2)  // this copy, and the view that is about to end
      fail<InputError>("view_as is given the last view of a temporary: name that view first");
  }
  const Region region = region_of(x);
  checked("view_as", same_shape(stated<Target>, region.shape), {region.shape});
  for (std::size_t axis = 0; axis < region.shape.rank; ++axis) {
    if (region.strides[axis] < 0) fail<MismatchError>("view_as cannot pass on a negative stride");
  }
  Target target = foreign_view(first_of(x), region, static_cast<Target*>(nullptr));
  if (region.shape.count() != 0 && !same_places(region_of(target), region)) {
    fail<MismatchError>("view_as: the layout of the type does not describe these values of the shape ",
                        detail::shape_text(region.shape.span()), "; choose a row-major one, or one with strides");
  }
  return target;
}

}  // namespace gatefold
