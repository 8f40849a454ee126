// Makes an `xt::view` without strides broadcast rightly: one of a lazy expression, or with `xt::keep` or `xt::drop`.
//
// The stepper that xtensor 0.27 has for those moves along axes of extent 1, and confuses its axes when broadcasting
// adds some. As in keep_dims.hpp, we replace it only in types that name one of ours.
#pragma once

#include <cstddef>
#include <type_traits>

#include "evaluated.hpp"

/// @cond
namespace xt {

template <bool IsConst, class Operand, class... Slices>
class xview_stepper;  // NOLINT(readability-identifier-naming): xtensor's name

/// It keeps an index, and asks the view for the value there.
template <bool IsConst, class Operand, class... Slices>
  requires gatefold::detail::HasOurOperand<Operand>
class xview_stepper<IsConst, Operand, Slices...> : public xindexed_stepper<xview<Operand, Slices...>, IsConst> {
  using Base = xindexed_stepper<xview<Operand, Slices...>, IsConst>;
  using Viewed = std::conditional_t<IsConst, const xview<Operand, Slices...>, xview<Operand, Slices...>>;

 public:
  xview_stepper() = default;

  xview_stepper(Viewed* view, const auto& /*operand*/, std::size_t added_axes, bool at_end = false,
                layout_type order = layout_type::row_major)
      : Base(view, added_axes), view_(view), added_axes_(added_axes) {
    if (at_end) to_end(order);
  }

  void step(std::size_t axis, std::size_t count = 1) {
    if (moves_along(axis)) Base::step(axis, count);
  }

  void step_back(std::size_t axis, std::size_t count = 1) {
    if (moves_along(axis)) Base::step_back(axis, count);
  }

  /// One step past the last value.
  void to_end(layout_type order) {
    const std::size_t axes = added_axes_ + view_->dimension();
    for (std::size_t axis = 0; axis < axes; ++axis) Base::reset_back(axis);
    if (axes != 0) step(order == layout_type::column_major ? 0 : axes - 1);
  }

 private:
  bool moves_along(std::size_t axis) const { return axis >= added_axes_ && view_->shape()[axis - added_axes_] != 1; }

  Viewed* view_ = nullptr;
  std::size_t added_axes_ = 0;
};

}  // namespace xt
/// @endcond
