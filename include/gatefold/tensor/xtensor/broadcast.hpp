// Works out the static extents of an elementwise expression, and stops the compilation if its operands' disagree.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <tuple>
#include <type_traits>

#include "../shape.hpp"
#include "evaluated.hpp"
#include "expression.hpp"

namespace gatefold::detail {

/// Empty if the type states none.
template <class E>
consteval std::span<const std::size_t> stated_extents() {
  if constexpr (StaticShape<E>::known) return StaticShape<E>::extents;
  return {};
}

template <class E>
consteval std::size_t stated_rank() {
  if constexpr (requires { std::tuple_size<typename E::shape_type>::value; })
    return std::tuple_size_v<typename E::shape_type>;
  return stated_extents<E>().size();
}

/// The last `Rank` extents of the result, and two that clash, if any do.
template <std::size_t Rank>
struct Broadcast {
  std::array<std::size_t, Rank> extents{};
  std::size_t one = 0;
  std::size_t other = 0;

  constexpr Broadcast() { extents.fill(1); }

  constexpr void add(std::size_t rank, std::span<const std::size_t> stated) {
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const std::size_t extent = stated.empty() ? dynamic : stated[axis];
      std::size_t& common = extents[Rank - rank + axis];
      if (common == 1 || (common == dynamic && extent != 1)) {
        common = extent;
      } else if (extent != 1 && extent != dynamic && extent != common) {
        one = common;
        other = extent;
      }
    }
  }
};

template <class... Operands>
inline constexpr auto broadcast_of = [] {
  Broadcast<std::max({std::size_t{0}, stated_rank<Operands>()...})> result;
  (result.add(stated_rank<Operands>(), stated_extents<Operands>()), ...);
  return result;
}();

template <std::size_t One, std::size_t Other>
struct Broadcastable {
  static_assert(One == Other, "gatefold: two extents must be equal, or one of them 1, to be broadcast");
};

template <class F, class... Operands, class Extent, std::size_t Rank>
  requires(Rank > 0 && broadcast_of<std::remove_cvref_t<Operands>...>.extents.size() == Rank)
struct StaticShape<xt::xfunction<F, Operands...>, std::array<Extent, Rank>> {
  static constexpr bool known = true;
  static constexpr auto extents = broadcast_of<std::remove_cvref_t<Operands>...>.extents;
};

/// Stops the compilation if `E` cannot be broadcast to the static extents of `Target`.
template <class Target, class E>
consteval void check_broadcasts_to() {
  constexpr std::size_t rank = stated_rank<Target>();
  static_assert(stated_rank<E>() <= rank, "gatefold: the values have more axes than what they are assigned to");
  constexpr auto clash = [] {
    const std::span<const std::size_t> to = stated_extents<Target>();
    const std::span<const std::size_t> from = stated_extents<E>();
    for (std::size_t back = 1; back <= from.size() && back <= rank; ++back) {
      const std::array pair{to[rank - back], from[from.size() - back]};
      if (pair[0] != dynamic && pair[1] != dynamic && pair[1] != 1 && pair[0] != pair[1]) return pair;
    }
    return std::array<std::size_t, 2>{};
  }();
  static_cast<void>(common_extent<clash[0], clash[1]>());
}

/// The shape of an expression. Throws `MismatchError`, in place of xtensor's exception, if its operands' disagree.
template <class E>
decltype(auto) checked_shape(const E& values) {
  if constexpr (IsElementwise<E>::value) {
    try {
      return values.shape();
    } catch (const xt::broadcast_error& error) {
      fail<MismatchError>("two shapes cannot be broadcast: ", error.what());
    }
  } else {
    return values.shape();
  }
}

}  // namespace gatefold::detail

/// @cond
// Every elementwise expression derives from this hook's `type`. As in keep_dims.hpp, only ours are affected.
template <class F, class... Operands>
  requires(gatefold::detail::HasOurOperand<Operands> || ...)
struct xt::extension::xfunction_base_impl<xt::xtensor_expression_tag, F, Operands...>
    : gatefold::detail::Broadcastable<gatefold::detail::broadcast_of<std::remove_cvref_t<Operands>...>.one,
                                      gatefold::detail::broadcast_of<std::remove_cvref_t<Operands>...>.other> {
  using type = xt::extension::xtensor_empty_base;
};
/// @endcond
