// A view whose values may have gaps between them or lie in any order, and how any argument becomes a view.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>
#include <xtensor/containers/xbuffer_adaptor.hpp>
#include <xtensor/containers/xtensor.hpp>

#include "loops/apply.hpp"
#include "tensor.hpp"

/// @cond
template <class T, std::size_t... Extents>
struct xt::xcontainer_inner_types<gatefold::StridedView<T, Extents...>>
    : xt::xcontainer_inner_types<gatefold::View<T, Extents...>> {
  static constexpr xt::layout_type layout = xt::layout_type::dynamic;
};

template <class T, std::size_t... Extents>
struct xt::xiterable_inner_types<gatefold::StridedView<T, Extents...>>
    : xt::xcontainer_iterable_types<gatefold::StridedView<T, Extents...>> {};
/// @endcond

namespace gatefold {
namespace detail::ops {

/// Values for a view, and what keeps them alive if the user does not.
struct Held : Region {
  std::shared_ptr<const void> owner{};
};

/// A temporary is moved to the heap, and a lazy expression is evaluated there.
template <class X>
Held hold(X&& x) {
  using E = std::remove_cvref_t<X>;
  if constexpr (Lazy<E>) {
    Call call("a view", workspace_on(nullptr), true);
    const Region region = call.take(shape_of(x), sizeof(ValueOf<E>));
    write_lazy(call, x, values_at<ValueOf<E>>(region));
    return {region, call.release()};
  } else if constexpr (!Borrows<X>) {
    const auto owner = owner_of(new E(std::forward<X>(x)));
    return {region_of(*static_cast<const E*>(owner.get())), owner};
  } else if constexpr (Expression<E>) {
    return {region_of(x), Owners::of(x)};
  } else {
    return {region_of(x)};
  }
}

}  // namespace detail::ops

/// Like a `View`, for values with any strides that are not negative, such as some columns of a matrix. It is an xtensor
/// expression, and assigning to it writes those values. It converts to a `View` if they turn out to have no gaps.
template <class T, std::size_t... Extents>
class StridedView : public xt::xcontainer<StridedView<T, Extents...>>,
                    public xt::xview_semantic<StridedView<T, Extents...>>,
                    public detail::bases::TensorMembers<xt::xcontainer_inner_types<StridedView<T, Extents...>>> {
  using Container = xt::xcontainer<StridedView>;
  using Semantic = xt::xview_semantic<StridedView>;
  using Types = xt::xcontainer_inner_types<StridedView>;
  using Shape = typename Types::shape_type;
  using Members = detail::bases::TensorMembers<Types>;
  using Storage = typename Types::storage_type;

 public:
  /// @cond
  using expression_tag = xt::xtensor_expression_tag;
  using temporary_type = typename Types::temporary_type;
  /// @endcond

  static constexpr std::size_t rank = sizeof...(Extents);  ///< the number of axes

  /// As given. It is not named `extents`, by which the functions on rows know a type without gaps.
  static constexpr Shape static_extents{Extents...};

  /// A view of any argument in memory, such as an `xt::xarray` or one of xtensor's views. Throws `MismatchError` for
  /// another shape or a negative stride.
  template <detail::ops::Argument X>
    requires(!std::same_as<std::remove_cvref_t<X>, StridedView> && !detail::ops::Lazy<std::remove_cvref_t<X>> &&
             std::convertible_to<detail::ops::ElementOf<std::remove_reference_t<X>>*, T*>)
  StridedView(X&& values) : StridedView(detail::ops::hold(std::forward<X>(values))) {
    static_cast<void>(detail::ops::checked<same_shape(detail::ops::stated<StridedView>, detail::ops::stated<X>)>());
  }

  /// @private
  explicit StridedView(const detail::ops::Held& held) {
    detail::check_shape("view", static_extents, held.shape.span());
    std::size_t reach = 1;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      this->shape_[axis] = held.shape.of[axis];
      if (this->shape_[axis] < 2) continue;  // xtensor broadcasts by a stride of 0
      if (held.strides[axis] < 0)
        fail<MismatchError>("a view cannot have a negative stride: evaluate the values first");
      this->strides_[axis] = held.strides[axis] / held.value_bytes;
      this->backstrides_[axis] = this->strides_[axis] * detail::ops::to_signed(this->shape_[axis] - 1);
      reach += static_cast<std::size_t>(this->backstrides_[axis]);
    }
    this->storage_ = Storage(reinterpret_cast<T*>(held.data), held.shape.count() == 0 ? 0 : reach);
    this->origin_.owner = held.owner;
  }

  /// Another view of the same values.
  StridedView(const StridedView&) = default;

  /// A view that was moved from is empty.
  StridedView(StridedView&& other) noexcept : Members(std::move(other)) {}

  ~StridedView() = default;

  /// As for a `View`.
  StridedView& operator=(StridedView other) {
    if constexpr (!std::is_const_v<T>) {
      if (this->origin_.assignment_writes(other.origin_, other.data() == this->data())) {
        operator= <StridedView>(other);
        return *this;
      }
    }
    this->take_place_of(other);
    return *this;
  }

  /// Writes values of the same shape. If they may read this view in other places, they go through a copy.
  template <detail::Expression E>
  StridedView& operator=(const E& values) {
    static_cast<void>(detail::ops::checked<same_shape(detail::ops::stated<StridedView>, detail::ops::stated<E>)>());
    detail::check_shape("assignment to a view", this->shape_, detail::checked_shape(values));
    assign_xexpression(values);
    return *this;
  }

  /// @private
  [[nodiscard]] xt::layout_type layout() const noexcept {
    return is_contiguous() ? xt::layout_type::row_major : xt::layout_type::dynamic;
  }

  /// Whether the values are row-major and without gaps.
  [[nodiscard]] bool is_contiguous() const noexcept { return detail::is_row_major(*this); }

  /// @cond
  // What `xt::noalias` and the compound assignments call.
  template <class E>
  StridedView& assign_xexpression(const xt::xexpression<E>& expression) {
    using namespace detail::ops;
    static_assert(!std::is_const_v<T>, "gatefold: a view of const values, such as an Input, cannot be written to");
    detail::check_broadcasts_to<StridedView, E>();
    const E& values = expression.derived_cast();
    Call call("assignment", workspace_on(nullptr), true);
    call.write_to(region_of(*this));
    checked(call.name, broadcasts_to(call.out.shape, shape_of(values)), {call.out.shape, shape_of(values)});
    assign_values(call, values, values_at<std::remove_const_t<T>>(call.out), true, true);
    return *this;
  }

  template <class E>
  StridedView& computed_assign(const xt::xexpression<E>& expression) {
    return assign_xexpression(expression);
  }

  template <class Scalar, class Operation>
  StridedView& scalar_computed_assign(Scalar scalar, Operation operation) {
    return assign_xexpression(xt::make_lambda_xfunction([=](T value) { return operation(value, scalar); }, *this));
  }
  /// @endcond

 private:
  friend Container;
  friend Semantic;
  friend detail::Owners;
};

}  // namespace gatefold
