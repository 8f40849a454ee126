// Tests for NaN and infinity that also hold under -ffast-math, where the compiler folds `std::isnan` to false.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace gatefold::detail {

template <std::floating_point T>
using BitsOf = std::conditional_t<sizeof(T) == sizeof(std::uint32_t), std::uint32_t, std::uint64_t>;

// Constants, since under -ffast-math clang takes a function that returns infinity for unreachable.
template <std::floating_point T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

template <std::floating_point T>
inline constexpr BitsOf<T> infinity_bits = std::bit_cast<BitsOf<T>>(infinity<T>);

/// It takes a reference, since clang would assume that a value is finite.
template <std::floating_point T>
[[gnu::always_inline]] inline BitsOf<T> bits_of(const T& value) {
#if defined(__clang__) && __FINITE_MATH_ONLY__
  const volatile auto bits = std::bit_cast<BitsOf<T>>(value);  // or clang turns the tests below back into `isnan`
  return bits;
#else
  return std::bit_cast<BitsOf<T>>(value);
#endif
}

/// Under -ffast-math, `== 0` can hold for a NaN.
template <std::floating_point T>
[[gnu::always_inline]] inline bool is_zero(const T& value) {
  return bits_of(value) << 1U == 0;
}

}  // namespace gatefold::detail

namespace gatefold {

/// The score of a key or an expert that is ruled out.
inline constexpr float minus_infinity = -detail::infinity<float>;

/// Like `std::isfinite`, and right under -ffast-math too.
template <std::floating_point T>
[[gnu::always_inline]] inline bool is_finite(const T& value) {
  return (detail::bits_of(value) & detail::infinity_bits<T>) != detail::infinity_bits<T>;
}

/// Like `std::isnan`, and right under -ffast-math too.
template <std::floating_point T>
[[gnu::always_inline]] inline bool is_nan(const T& value) {
  return (detail::bits_of(value) << 1U) > (detail::infinity_bits<T> << 1U);
}

/// Whether it is `minus_infinity`, under -ffast-math too.
[[gnu::always_inline]] inline bool is_minus_infinity(const float& value) {
  return detail::bits_of(value) == (detail::infinity_bits<float> | 1U << 31U);
}

}  // namespace gatefold
