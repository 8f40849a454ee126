// Random bits that are the same on every platform, and can be drawn in any order.
#pragma once

#include <cstdint>

namespace gatefold::detail {

/// Output number `index` of the SplitMix64 generator that starts from `seed`.
constexpr std::uint64_t random_bits(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27U) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31U;
}

}  // namespace gatefold::detail
