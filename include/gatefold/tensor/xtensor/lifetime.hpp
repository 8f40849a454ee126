// What a view must know to outlive a temporary, and to be moved about by the standard library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <utility>

#include "../../core/error.hpp"
#include "expression.hpp"

namespace gatefold::detail {

/// Whether the values that an argument of this type shows live on after the argument ends.
template <class E>
inline constexpr bool borrows_values = std::ranges::enable_borrowed_range<E>;

template <class E>
inline constexpr bool borrows_values<E&> = true;

template <class E>
inline constexpr bool borrows_values<const E> = borrows_values<E>;

template <class T, std::size_t... Extents>
inline constexpr bool borrows_values<BasicTensor<false, T, Extents...>> = true;

template <class T, std::size_t... Extents>
inline constexpr bool borrows_values<StridedView<T, Extents...>> = true;

template <class Pointer, class Allocator>
inline constexpr bool borrows_values<xt::xbuffer_adaptor<Pointer, xt::no_ownership, Allocator>> = true;

// xtensor's views and adaptors hold a reference to a named operand, but a temporary one itself.

template <class Operand, class... Slices>
inline constexpr bool borrows_values<xt::xview<Operand, Slices...>> = borrows_values<Operand>;

template <class Operand, class Shape, xt::layout_type Order, class Getter>
inline constexpr bool borrows_values<xt::xstrided_view<Operand, Shape, Order, Getter>> = borrows_values<Operand>;

template <class Operand, std::size_t Rank, xt::layout_type Order, class Tag>
inline constexpr bool borrows_values<xt::xtensor_adaptor<Operand, Rank, Order, Tag>> = borrows_values<Operand>;

template <class Operand, xt::layout_type Order, class Shape, class Tag>
inline constexpr bool borrows_values<xt::xarray_adaptor<Operand, Order, Shape, Tag>> = borrows_values<Operand>;

template <class Operand, class Shape, xt::layout_type Order, bool Sharable, class Tag>
inline constexpr bool borrows_values<xt::xfixed_adaptor<Operand, Shape, Order, Sharable, Tag>> =
    borrows_values<Operand>;

/// How a view came by its values. Assigning to a view writes values, but `std::swap`, `std::sort` and containers assign
/// in order to move the view itself. They do so to a view that they have moved from, which is how we tell.
class ViewOrigin {
 public:
  std::shared_ptr<const void> owner;  ///< the temporary that the view was made from, or null

  ViewOrigin() = default;
  ViewOrigin(const ViewOrigin& other) : owner(other.owner), state_(other.state_after(State::bound)) {}

  ViewOrigin(ViewOrigin&& other) noexcept : owner(std::move(other.owner)), state_(other.state_after(State::moved_to)) {
    other.state_ = State::moved_from;
  }

  ViewOrigin& operator=(ViewOrigin other) noexcept {
    owner = std::move(other.owner);
    state_ = other.state_after(State::bound);
    return *this;
  }

  ~ViewOrigin() = default;

  /// Whether assigning `other` to this writable view writes values, and does not move the view. Throws `InputError` if
  /// it could mean either.
  bool assignment_writes(const ViewOrigin& other, bool same_values) const {
    if (!is_moved_from() && other.state_ == State::moved_to && !same_values) {
      fail<InputError>("a view was moved onto another, which would overwrite that one's values: to copy ",
                       "values, assign a named view; to erase or replace views, use std::list or emplace");
    }
    return !is_moved_from();
  }

 private:
  enum class State : std::uint8_t { bound, moved_to, moved_from };

  bool is_moved_from() const { return state_ == State::moved_from; }
  State state_after(State usual) const { return is_moved_from() ? State::moved_from : usual; }

  State state_ = State::bound;
};

/// Reaches the `ViewOrigin` of our views.
struct Owners {
  /// What keeps the values of a view alive, or of one of xtensor's views of that. Null if the user does.
  template <class E>
  static std::shared_ptr<const void> of(const E& values) {
    if constexpr (requires { values.origin_; }) {
      return values.origin_.owner;
    } else if constexpr (HasOperand<E>) {
      return of(values.expression());
    } else {
      return nullptr;
    }
  }
};

}  // namespace gatefold::detail
