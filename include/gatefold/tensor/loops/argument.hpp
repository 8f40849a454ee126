// What an operation can take as a tensor, and what the type and the value of such an argument say about it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <type_traits>
#include <utility>

#include "../half.hpp"
#include "../xtensor/broadcast.hpp"
#include "../xtensor/expression.hpp"
#include "../xtensor/lifetime.hpp"
#include "region.hpp"

namespace gatefold::detail::ops {

/// `std::mdspan`, or a type of its form, with a strided layout over plain memory.
template <class E>
concept MdspanLike = requires(const E& e) {
  requires std::same_as<typename E::reference, typename E::element_type&>;
  { e.data_handle() } -> std::convertible_to<typename E::element_type*>;
  requires E::is_always_strided();
  E::static_extent(E::rank());
  e.stride(0);
};

/// One of Eigen's matrices, arrays, maps or blocks.
template <class E>
concept EigenLike = requires(const E& e) {
  E::RowsAtCompileTime;
  e.data();
  e.rowStride();
};

template <class E>
concept PlainRange =
    !Expression<E> && !EigenLike<E> && std::ranges::contiguous_range<const E> && Numeric<std::ranges::range_value_t<E>>;

template <class E>
concept Lazy = Expression<E> && !Stored<const E, const typename E::value_type>;

template <class E>
concept Argument = Expression<std::remove_cvref_t<E>> || MdspanLike<std::remove_cvref_t<E>> ||
                   EigenLike<std::remove_cvref_t<E>> || PlainRange<std::remove_cvref_t<E>>;

template <class E>
concept Absent = std::same_as<E, std::nullopt_t>;

template <class E>
concept OptionalArgument = Argument<E> || Absent<E>;

/// A pointer to the first value. Of a lazy expression, only its type counts.
template <class X>
auto* first_of(X& x) {
  using E = std::remove_const_t<X>;
  if constexpr (Numeric<E>) {
    return &x;
  } else if constexpr (Absent<E>) {
    return static_cast<const bool*>(nullptr);
  } else if constexpr (Lazy<E>) {
    return static_cast<const typename E::value_type*>(nullptr);
  } else if constexpr (Expression<E>) {
    return x.data() + x.data_offset();
  } else if constexpr (MdspanLike<E>) {
    return static_cast<typename E::element_type*>(x.data_handle());
  } else {
    return std::data(x);
  }
}

/// With `const` if it cannot be written.
template <class X>
using ElementOf = std::remove_pointer_t<decltype(first_of(std::declval<X&>()))>;

template <class X>
using ValueOf = std::remove_const_t<ElementOf<X>>;

template <class A, class... Others>
struct Promotion {
  using type = A;
};

/// As in PyTorch, floats win over integers, and two kinds of 16-bit floats give `float`.
template <class A, class B, class... Others>
struct Promotion<A, B, Others...> {
  static auto pick() {
    if constexpr (std::same_as<A, B> || (Real<A> && !Real<B>)) {
      return A{};
    } else if constexpr (Real<B> && !Real<A>) {
      return B{};
    } else {
      return A{} + B{};
    }
  }
  using type = typename Promotion<decltype(pick()), Others...>::type;
};

template <class... Xs>
using Promoted = typename Promotion<ValueOf<Xs>...>::type;

/// The type that values of that type are computed in.
template <class V>
using Computed =
    std::conditional_t<HalfFloat<V>, float, std::conditional_t<std::integral<V> && sizeof(V) < 8, std::int64_t, V>>;

template <class V>
struct RealOnly {
  static_assert(Real<V>, "gatefold: this operation takes floats; convert whole numbers with evaluate<float>");
  using type = Computed<V>;
};

template <class V>
using ComputedReal = typename RealOnly<V>::type;

template <class E>
consteval Shape stated_shape() {
  Shape shape{0};
  const auto add = [&](auto extent) {
    if (shape.rank < max_axes) shape.of[shape.rank] = static_cast<std::size_t>(extent);  // Eigen's -1 is `dynamic`
    ++shape.rank;
  };
  if constexpr (Expression<E>) {
    if (!StaticShape<E>::known && !requires { std::tuple_size<typename E::shape_type>::value; }) return {};
    for (std::size_t axis = 0; axis < stated_rank<E>(); ++axis)
      add(StaticShape<E>::known ? stated_extents<E>()[axis] : dynamic);
  } else if constexpr (MdspanLike<E>) {
    for (std::size_t axis = 0; axis != E::rank(); ++axis) add(E::static_extent(axis));
  } else if constexpr (EigenLike<E>) {
    if (!E::IsVectorAtCompileTime) add(E::RowsAtCompileTime);
    add(E::IsVectorAtCompileTime ? int{E::SizeAtCompileTime} : int{E::ColsAtCompileTime});
  } else if constexpr (PlainRange<E>) {
    add(decltype(std::span(std::declval<const E&>()))::extent);
  }
  return shape;
}

template <class E>
struct StatedShape {
  static constexpr Shape value = stated_shape<E>();
  static_assert(!value.ranked() || value.rank <= max_axes, "gatefold: an operation takes at most 8 axes");
};

/// What the type says of the shape.
template <class X>
inline constexpr Shape stated = StatedShape<std::remove_cvref_t<X>>::value;

template <class E>
Shape shape_of(const E& x) {
  Shape shape = stated<E>;
  if constexpr (Expression<E>) {
    const auto& found = checked_shape(x);
    shape.rank = found.size();
    if (shape.rank > max_axes) fail<MismatchError>("an operation takes at most ", max_axes, " axes, not ", shape.rank);
    for (std::size_t axis = 0; axis < shape.rank; ++axis) shape.of[axis] = static_cast<std::size_t>(found[axis]);
  } else if constexpr (MdspanLike<E>) {
    for (std::size_t axis = 0; axis < shape.rank; ++axis) shape.of[axis] = static_cast<std::size_t>(x.extent(axis));
  } else if constexpr (EigenLike<E>) {
    shape.of[0] = static_cast<std::size_t>(shape.rank == 1 ? x.size() : x.rows());
    if (shape.rank == 2) shape.of[1] = static_cast<std::size_t>(x.cols());
  } else if constexpr (PlainRange<E>) {
    shape.of[0] = std::size(x);
  }
  return shape;
}

template <class E>
[[gnu::noinline]] Region region_of(const E& x) {
  Region region = Region::row_major(first_of(x), Absent<E> ? 0 : sizeof(ValueOf<E>), shape_of(x));
  if constexpr (MdspanLike<E> || (Expression<E> && !IsTensor<E>::value)) {
    for (std::size_t axis = 0; axis < region.shape.rank; ++axis) {
      if constexpr (Expression<E>) {
        region.strides[axis] = static_cast<std::ptrdiff_t>(x.strides()[axis]) * region.value_bytes;
      } else if constexpr (E::rank() > 0) {
        region.strides[axis] = static_cast<std::ptrdiff_t>(x.stride(axis)) * region.value_bytes;
      }
    }
  } else if constexpr (EigenLike<E>) {
    region.strides[0] = (E::IsVectorAtCompileTime ? x.innerStride() : x.rowStride()) * region.value_bytes;
    region.strides[1] = x.colStride() * region.value_bytes;
  }
  return region;
}

/// Whether the values live on after an argument of this type ends. Of Eigen's types, the owners can be resized.
template <class X, class E = std::remove_cvref_t<X>>
concept Borrows =
    borrows_values<X> || MdspanLike<E> || (EigenLike<E> && !requires(E& e) { e.conservativeResize(1, 1); });

}  // namespace gatefold::detail::ops
