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
inline constexpr float minus_infinity = -infinity<float>;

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

template <std::floating_point T>
[[gnu::always_inline]] inline bool is_finite(const T& value) {
  return (bits_of(value) & infinity_bits<T>) != infinity_bits<T>;
}

template <std::floating_point T>
[[gnu::always_inline]] inline bool is_nan(const T& value) {
  return (bits_of(value) << 1U) > (infinity_bits<T> << 1U);
}

[[gnu::always_inline]] inline bool is_minus_infinity(const float& value) {
  return bits_of(value) == (infinity_bits<float> | 1U << 31U);
}

/// Under -ffast-math, `== 0` can hold for a NaN.
template <std::floating_point T>
[[gnu::always_inline]] inline bool is_zero(const T& value) {
  return bits_of(value) << 1U == 0;
}

}  // namespace gatefold::detail
