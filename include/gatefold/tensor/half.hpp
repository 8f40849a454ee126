// The 16-bit floats that a tensor may store. Arithmetic on them is done in `float`.
#pragma once

#include <concepts>
#include <type_traits>

#include "../core/half.hpp"

namespace gatefold {
namespace detail {

template <class Bits>
class Half {
 public:
  Half() = default;

  /// Rounds to nearest, ties to even.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr Half(Number value) : bits_(Bits::from(static_cast<float>(value))) {}

  template <class Other>
  constexpr explicit Half(Half<Other> value) : bits_(Bits::from(value)) {}

  constexpr operator float() const { return static_cast<float>(bits_); }

 private:
  Bits bits_;
};

}  // namespace detail

/// IEEE 754 binary16, which is PyTorch's `float16`. It converts to `float`, and rounds any number to nearest.
using Float16 = detail::Half<detail::F16>;

/// The same for the upper half of a `float`, which is PyTorch's `bfloat16`.
using BFloat16 = detail::Half<detail::Bf16>;

namespace detail {

template <class T>
concept HalfFloat = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

template <class T>
concept Real = std::floating_point<T> || HalfFloat<T>;

template <class T>
concept Numeric = std::is_arithmetic_v<T> || HalfFloat<T>;

}  // namespace detail
}  // namespace gatefold
