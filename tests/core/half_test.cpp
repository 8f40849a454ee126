// The 16-bit floats, against their definitions.
#include <doctest/doctest.h>

#include <cmath>
#include <gatefold/core/half.hpp>

using gatefold::detail::Bf16;
using gatefold::detail::F16;

TEST_CASE("each finite f16 has the value of its fields") {
  int wrong = 0;
  for (std::uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const double value = std::ldexp((bits & 1023) + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
    if (static_cast<float>(F16{bits}) != value) ++wrong;
    if (static_cast<float>(F16{static_cast<std::uint16_t>(bits | 0x8000)}) != -value) ++wrong;
  }
  CHECK(wrong == 0);
}

TEST_CASE_TEMPLATE("rounding goes to the nearest value, and ties to the even one", Half, F16, Bf16) {
  const std::uint16_t infinity = Half::from(INFINITY).bits;
  int wrong = 0;
  for (std::uint16_t low = 0, high = 1; high < infinity; ++low, ++high) {
    const auto below = static_cast<float>(Half{low});
    const float middle = below + (static_cast<float>(Half{high}) - below) / 2;
    if (Half::from(below).bits != low || Half::from(std::nextafter(middle, 0.0F)).bits != low) ++wrong;
    if (Half::from(std::nextafter(middle, INFINITY)).bits != high) ++wrong;
    if (Half::from(-middle).bits != ((low % 2 == 0 ? low : high) | 0x8000)) ++wrong;
  }
  CHECK(wrong == 0);
  CHECK(std::isinf(static_cast<float>(Half::from(3.4e38F))));
  CHECK(std::isnan(static_cast<float>(Half::from(std::bit_cast<float>(0x7f800001)))));
}
