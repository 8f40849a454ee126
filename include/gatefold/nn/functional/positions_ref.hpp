// Positions without their type, as `attend` takes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "../../kernels/attention/rotation.hpp"
#include "../../module/pass.hpp"
#include "../positions.hpp"

namespace gatefold {
namespace detail {

/// `frequencies` has room for all pairs of a head.
template <RotaryPositions P>
Rotation rotation_of(const P& positions, std::span<double> frequencies) {
  Rotation rotation;
  if constexpr (requires { positions.fraction; }) {
    const double channels = static_cast<double>(2 * frequencies.size()) * positions.fraction;
    if (!(channels >= 2 && positions.fraction <= 1) || static_cast<std::size_t>(channels) % 2 != 0) {
      fail<InputError>("RoPE's fraction of ", positions.fraction, " does not give whole pairs of a head's ",
                       2 * frequencies.size(), " channels");
    }
    frequencies = frequencies.first(static_cast<std::size_t>(channels) / 2);
  }
  if constexpr (requires { positions.magnitude; }) rotation.magnitude = static_cast<float>(positions.magnitude);
  positions.frequencies(frequencies);
  rotation.frequencies = frequencies;
  rotation.adjacent = positions.adjacent_pairs;
  return rotation;
}

inline constexpr std::size_t max_reach = std::size_t{1} << 20U;

}  // namespace detail

/// Refers to any `Positions`, which must outlive it.
struct PositionsRef {
  /// @cond
  const void* self = nullptr;
  detail::Rotation (*rotation)(const void* self, std::span<double> frequencies) = nullptr;
  void (*biases)(const void* self, RowSpan<float> table, AttentionRole role) = nullptr;
  std::size_t reach = 0;
  /// @endcond

  /// No positions.
  PositionsRef() = default;

  /// Refers to those positions.
  template <Positions P>
  PositionsRef(const P& positions) : self(&positions) {
    if constexpr (RotaryPositions<P>) {
      rotation = [](const void* erased, std::span<double> frequencies) {
        return detail::rotation_of(*static_cast<const P*>(erased), frequencies);
      };
    }
    if constexpr (RelativePositions<P>) {
      reach = positions.reach();
      biases = [](const void* erased, RowSpan<float> table, AttentionRole role) {
        View<float, dynamic, dynamic> view(table.data, table.rows, table.width);
        static_cast<const P*>(erased)->biases(view, role);
      };
    }
  }
};

/// Writes the cosines, and after them the sines, of each pair's angle at a position. `turns` are the pairs' angles for
/// one position, as `Rope::frequencies` gives them.
inline void cos_sin_at(std::uint64_t position, std::span<const double> turns, std::span<float> out, const Pass& pass) {
  if (out.size() != 2 * turns.size()) fail<MismatchError>("cos_sin_at writes two values for each frequency");
  detail::Rotation{turns}.table_at(*detail::state_of(pass).work.kernels, position, out.data());
}

}  // namespace gatefold
