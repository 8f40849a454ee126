// How attention learns where a token stands.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>

#include "../kernels/attention/job.hpp"
#include "../module/traits.hpp"
#include "../tensor/tensor.hpp"

namespace gatefold {

/// Attention that knows of order through its mask alone.
struct NoPositions {
  static constexpr Traits<NoPositions> traits{.kind = "NoPositions"};
};

/// Rotates pairs of channels of the queries and keys. `frequencies` writes each pair's angle for one position, in
/// turns. It may have a `magnitude` and a `fraction`, as `Rope` has.
template <class P>
concept RotaryPositions = requires(const P& positions, std::span<double> turns) {
  positions.frequencies(turns);
  { positions.adjacent_pairs } -> std::convertible_to<bool>;
};

/// Adds to each score a number for its head and its distance. `biases` fills a row for each head, whose middle column
/// is for the query's own key, and whose first is for the earliest. Keys further than `reach()` take the row's ends.
template <class P>
concept RelativePositions = requires(const P& positions, View<float, dynamic, dynamic> table, AttentionRole role) {
  { positions.reach() } -> std::convertible_to<std::size_t>;
  positions.biases(table, role);
};

/// What `Attention` takes as its positions.
template <class P>
concept Positions = std::same_as<P, NoPositions> || RotaryPositions<P> || RelativePositions<P>;

}  // namespace gatefold
