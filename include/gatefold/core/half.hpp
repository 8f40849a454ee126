// The two 16-bit floating-point types, and their conversions one value at a time.
#pragma once

#include <bit>
#include <cstdint>

namespace gatefold::detail {

/// The upper half of an f32.
struct Bf16 {
  std::uint16_t bits;

  /// Rounds to nearest, ties to even.
  static constexpr Bf16 from(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    if ((wide & 0x7fffffffU) > 0x7f800000U) return {static_cast<std::uint16_t>(wide >> 16U | 0x40U)};
    return {static_cast<std::uint16_t>((wide + 0x7fffU + (wide >> 16U & 1U)) >> 16U)};
  }

  constexpr explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }
};

/// IEEE 754 binary16.
struct F16 {
  std::uint16_t bits;

  static constexpr float largest = 65504.0F;

  /// Rounds to nearest, ties to even. What is too large becomes infinite.
  static constexpr F16 from(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = wide & 0x7fffffffU;
    std::uint32_t narrow = 0;
    if (size >= 0x47800000U) {
      narrow = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (size < 0x38800000U) {
      // Beside 0.5 an f32 has the spacing of a subnormal f16, so the addition does the rounding.
      narrow = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3f000000U;
    } else {
      narrow = (size - (112U << 23U) + 0xfffU + (size >> 13U & 1U)) >> 13U;
    }
    return {static_cast<std::uint16_t>((wide >> 16U & 0x8000U) | narrow)};
  }

  constexpr explicit operator float() const {
    const std::uint32_t size = bits & 0x7fffU;
    std::uint32_t wide = (size << 13U) + (112U << 23U);
    if (size >= 0x7c00U) wide |= 0x7f800000U;
    if (size < 0x400U) wide = std::bit_cast<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
    return std::bit_cast<float>((bits & 0x8000U) << 16U | wide);
  }
};

}  // namespace gatefold::detail
