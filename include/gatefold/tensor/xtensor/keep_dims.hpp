// Makes a lazy reduction with `xt::keep_dims` broadcast rightly, as in `x / xt::sum(x, {1}, xt::keep_dims)`.
//
// xtensor 0.27 walks through an expression with a "stepper". When a reduction is broadcast along a reduced axis, its
// stepper moves the operand along that axis too, so that later sums begin in mid-row and run past the end. This file
// replaces that stepper, though only in types that name one of ours. Code that never includes gatefold so cannot have
// another definition of the same class.
#pragma once

#include <cstddef>
#include <optional>
#include <tuple>
#include <type_traits>

#include "evaluated.hpp"
#include "expression.hpp"

namespace gatefold::detail {

/// A reduction's options, under a name that selects our stepper.
template <class Options>
struct WithOurStepper : Options {
  static constexpr bool our_stepper = true;
};

template <class Operand, class Options>
concept UsesOurStepper = Options::keep_dims::value && (HasOurOperand<Operand> || requires { Options::our_stepper; });

template <class E>
struct HasFaultyStepper : std::false_type {};

template <class F, class Operand, class Axes, class Options>
struct HasFaultyStepper<xt::xreducer<F, Operand, Axes, Options>>
    : std::bool_constant<Options::keep_dims::value && !UsesOurStepper<Operand, Options>> {};

/// The same expression, in which the reductions of xtensor's own containers use our stepper too. It refers to `values`.
template <class E>
decltype(auto) with_our_steppers(const E& values) {
  if constexpr (!has_part<HasFaultyStepper, E>) {
    return values;
  } else if constexpr (IsElementwise<E>::value) {
    return std::apply(
        [&](const auto&... operands) {
          return xt::xfunction<typename E::functor_type,
                               xt::const_xclosure_t<decltype(with_our_steppers(operands))>...>(
              values.functor(), with_our_steppers(operands)...);
        },
        values.arguments());
  } else if constexpr (IsReduction<E>::value) {
    using Options = std::remove_cvref_t<decltype(values.options())>;
    return values.build_reducer(with_our_steppers(values.expression()), values.functors(),
                                WithOurStepper<Options>{values.options()});
  } else if constexpr (requires { values.build_broadcast(values.expression()); }) {
    return values.build_broadcast(with_our_steppers(values.expression()));
  } else {
    static_assert(
        requires { values.build_view(values.expression()); },
        "gatefold: wrap the keep_dims reduction in xt::eval; xtensor would broadcast it wrongly here");
    return values.build_view(with_our_steppers(values.expression()));
  }
}

}  // namespace gatefold::detail

/// @cond
/// It stands still along a reduced axis, and keeps its value meanwhile, so a row's sum is worked out once for the row.
template <class F, class Operand, class Axes, class Options>
  requires gatefold::detail::UsesOurStepper<Operand, Options>
class xt::xreducer_stepper<F, Operand, Axes, Options> {
  using Reduction = xt::xreducer<F, Operand, Axes, Options>;

 public:
  using value_type = typename Reduction::value_type;
  using reference = value_type;
  using pointer = typename Reduction::const_pointer;
  using size_type = typename Reduction::size_type;
  using difference_type = typename Reduction::difference_type;
  using shape_type = typename Reduction::shape_type;

  /// Broadcasting has put `added_axes` axes in front of the reduction's own.
  xreducer_stepper(const Reduction& reduction, size_type added_axes, bool at_end = false,
                   xt::layout_type order = xt::layout_type::row_major)
      : reduction_(&reduction),
        added_axes_(added_axes),
        operand_(reduction.expression().stepper_begin(reduction.expression().shape())) {
    if (at_end) to_end(order);
  }

  reference operator*() const {
    if (!value_) value_ = reduced();
    return *value_;
  }

  void step(size_type axis, size_type count = 1) {
    if (moves_along(axis)) operand_.step(axis - added_axes_, count);
  }

  void step_back(size_type axis, size_type count = 1) {
    if (moves_along(axis)) operand_.step_back(axis - added_axes_, count);
  }

  void reset(size_type axis) {
    if (moves_along(axis)) operand_.reset(axis - added_axes_);
  }

  void reset_back(size_type axis) {
    if (moves_along(axis)) operand_.reset_back(axis - added_axes_);
  }

  void to_begin() {
    value_.reset();
    operand_.to_begin();
  }

  /// One step past the last value.
  void to_end(xt::layout_type order) {
    to_begin();
    const size_type axes = added_axes_ + reduction_->dimension();
    if (axes == 0 || reduction_->expression().size() == 0) return;
    for (size_type axis = 0; axis < axes; ++axis) reset_back(axis);
    step(order == xt::layout_type::column_major ? 0 : axes - 1);
  }

 private:
  /// Forgets the value if so.
  bool moves_along(size_type axis) {
    const bool moves = axis >= added_axes_ && reduction_->shape()[axis - added_axes_] != 1;
    if (moves) value_.reset();
    return moves;
  }

  /// The first axis from `axis` on with several values to reduce, or else the number of axes.
  size_type next_reduced(size_type axis) const {
    while (axis < reduction_->dimension() && reduction_->shape()[axis] == reduction_->expression().shape()[axis])
      ++axis;
    return axis;
  }

  value_type reduced() const {
    const auto functors = reduction_->functors();
    const value_type value = reduction_->expression().size() == 0 ? static_cast<value_type>(xt::get<1>(functors)())
                                                                  : reduced_from(next_reduced(0), functors);
    if constexpr (Options::has_initial_value) return xt::get<2>(functors)(reduction_->options().initial_value, value);
    return value;
  }

  /// The functors take in a value, give the value of nothing, and merge two results.
  template <class Functors>
  value_type reduced_from(size_type axis, const Functors& functors) const {
    const auto& take_in = xt::get<0>(functors);
    if (axis == reduction_->dimension()) return take_in(static_cast<value_type>(xt::get<1>(functors)()), *operand_);
    const size_type inner = next_reduced(axis + 1);
    value_type value = reduced_from(inner, functors);
    for (size_type left = reduction_->expression().shape()[axis]; left > 1; --left) {
      operand_.step(axis);
      if (inner == reduction_->dimension()) {
        value = take_in(value, *operand_);
      } else {
        value = xt::get<2>(functors)(value, reduced_from(inner, functors));
      }
    }
    operand_.reset(axis);
    return value;
  }

  const Reduction* reduction_;
  size_type added_axes_;
  mutable typename Reduction::substepper_type operand_;
  mutable std::optional<value_type> value_;
};
/// @endcond
