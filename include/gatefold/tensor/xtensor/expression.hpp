// What the type of an xtensor expression says about it.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <ranges>
#include <tuple>
#include <type_traits>
#include <utility>
#include <xtensor/containers/xtensor.hpp>

namespace gatefold {

template <bool Owns, class T, std::size_t... Extents>
class BasicTensor;

template <class T, std::size_t... Extents>
class StridedView;

namespace detail {

template <class E>
concept Expression = xt::is_xexpression<E>::value;

/// A plain range whose values of the type `T` follow each other. xtensor's and Eigen's may have gaps.
template <class Range, class T>
concept RangeOf = !Expression<Range> && std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                  std::convertible_to<decltype(std::ranges::data(std::declval<Range&>())), T*>;

/// An xtensor expression whose values lie in memory as `T`, if perhaps with gaps.
template <class E, class T>
concept Stored = Expression<E> && requires(E& e) {
  requires std::same_as<std::remove_cvref_t<decltype(*e.data())>, std::remove_const_t<T>>;
  { e.data() + e.data_offset() } -> std::convertible_to<T*>;
  e.strides();
  requires std::is_pointer_v<decltype(e.storage().data())>;  // `xt::flatten` may have an iterator there
};

template <class E>
bool is_row_major(const E& values) {
  std::ptrdiff_t stride = 1;
  for (std::size_t axis = values.dimension(); axis-- > 0;) {
    const auto extent = static_cast<std::ptrdiff_t>(values.shape()[axis]);
    if (extent > 1 && static_cast<std::ptrdiff_t>(values.strides()[axis]) != stride) return values.size() == 0;
    stride *= extent;
  }
  return true;
}

/// What the type of an expression says of its shape: `known`, and if so its `extents`.
template <class E, class Shape = typename E::shape_type>
struct StaticShape {
  static constexpr bool known = false;
};

template <class E, std::size_t... Extents>
struct StaticShape<E, xt::fixed_shape<Extents...>> {
  static constexpr bool known = true;
  static constexpr std::array<std::size_t, sizeof...(Extents)> extents{Extents...};
};

template <class E, class Shape>
  requires requires { E::extents; }
struct StaticShape<E, Shape> {
  static constexpr bool known = true;
  static constexpr auto extents = E::extents;
};

template <class T, std::size_t... Extents, class Shape>
struct StaticShape<StridedView<T, Extents...>, Shape> {
  static constexpr bool known = true;
  static constexpr std::array<std::size_t, sizeof...(Extents)> extents{Extents...};
};

/// A `Tensor` or a `View`.
template <class E>
struct IsTensor : std::false_type {};

template <bool Owns, class T, std::size_t... Extents>
struct IsTensor<BasicTensor<Owns, T, Extents...>> : std::true_type {};

/// A lazy operation that works value by value, such as `a + b` or `xt::exp(a)`.
template <class E>
struct IsElementwise : std::false_type {};

template <class F, class... Operands>
struct IsElementwise<xt::xfunction<F, Operands...>> : std::true_type {};

/// A lazy reduction, such as `xt::sum(a, {1})`.
template <class E>
struct IsReduction : std::false_type {};

template <class F, class Operand, class Axes, class Options>
struct IsReduction<xt::xreducer<F, Operand, Axes, Options>> : std::true_type {};

/// An expression with one operand, which `expression()` gives: a reduction, a broadcast or one of xtensor's views.
template <class E>
concept HasOperand = requires(const E& e) {
  { e.expression() } -> Expression;
};

template <class E>
struct OperandsOf {
  using type = std::tuple<>;
};

template <HasOperand E>
struct OperandsOf<E> {
  using type = std::tuple<std::remove_cvref_t<decltype(std::declval<const E&>().expression())>>;
};

template <class F, class... Operands>
struct OperandsOf<xt::xfunction<F, Operands...>> {
  using type = std::tuple<std::remove_cvref_t<Operands>...>;
};

/// Whether `Is` holds for the expression, or for an operand at any depth.
template <template <class> class Is, class E, class Operands = typename OperandsOf<E>::type>
inline constexpr bool has_part = false;

template <template <class> class Is, class E, class... Operands>
inline constexpr bool has_part<Is, E, std::tuple<Operands...>> =
    std::disjunction_v<Is<E>, std::bool_constant<has_part<Is, Operands>>...>;

}  // namespace detail
}  // namespace gatefold
