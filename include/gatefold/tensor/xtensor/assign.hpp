// Writes an expression into a tensor or a view, and tells when that would overwrite values that it has yet to read.
// xtensor's own test for that misses flipped views, reshaped ones and `xt::concatenate`.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <limits>
#include <tuple>
#include <type_traits>

#include "expression.hpp"
#include "keep_dims.hpp"

namespace gatefold::detail {

/// Whether `values` may read any of the memory of `target`.
template <class E, class Target>
bool reads_from(const E& values, const Target& target) {
  const auto overlaps = [&](const void* first, const void* end) {
    const void* target_first = target.data();
    const void* target_end = target.data() + target.size();
    return std::less()(first, target_end) && std::less()(target_first, end);
  };
  if constexpr (IsElementwise<E>::value) {
    return std::apply([&](const auto&... operands) { return (reads_from(operands, target) || ...); },
                      values.arguments());
  } else if constexpr (HasOperand<E>) {
    return reads_from(values.expression(), target);
  } else if constexpr (xt::is_xscalar<E>::value) {
    return overlaps(&values.expression(), &values.expression() + 1);
  } else if constexpr (requires { overlaps(values.storage().data(), nullptr); }) {
    return overlaps(values.storage().data(), values.storage().data() + values.storage().size());
  } else {
    return true;  // such as `xt::concatenate`, which does not show its operands
  }
}

/// Whether a value of `values` may depend on a value of `target` in another place. With `noalias` the caller has said
/// that none does, which only a reduction plainly contradicts.
template <class E, class Target>
bool reads_elsewhere(const E& values, const Target& target, bool noalias) {
  if constexpr (IsElementwise<E>::value) {
    return std::apply([&](const auto&... operands) { return (reads_elsewhere(operands, target, noalias) || ...); },
                      values.arguments());
  } else {
    if constexpr (IsTensor<E>::value && std::same_as<typename E::value_type, typename Target::value_type>) {
      if (values.data() == target.data() && std::ranges::equal(values.shape(), target.shape())) return false;
    }
    return (!noalias || has_part<IsReduction, E>) && reads_from(values, target);
  }
}

/// `values` must broadcast to the shape of `target`.
template <class E, class Target>
void write_values(const E& values, Target& target) {
  const auto& source = with_our_steppers(values);
  typename Target::shape_type shape;
  shape.fill(std::numeric_limits<std::size_t>::max());  // xtensor's mark for "no extent yet"
  const bool nothing_broadcast = source.broadcast_shape(shape, true) && shape == target.shape();
  xt::assign_data(target, source, nothing_broadcast);
}

}  // namespace gatefold::detail
