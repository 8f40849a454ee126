// Learned biases for the distance between two tokens, as in T5.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>

#include "../module/layer.hpp"

namespace gatefold {

/// Adds weight[bucket(key - query), head] to each score. Parameter: `weight` (Buckets, QueryHeads). In bidirectional
/// attention the later half of the buckets is for keys that lie ahead.
template <std::size_t QueryHeads, std::size_t Buckets = 32>
class RelativeBias : public Counted<RelativeBias<QueryHeads, Buckets>> {
  static_assert(Buckets >= 4, "gatefold: RelativeBias needs at least four buckets");

 public:
  static constexpr std::size_t heads = QueryHeads;  ///< as given
  static constexpr Traits<RelativeBias> traits{.kind = "RelativeBias"};

  std::size_t max_distance = 128;  ///< all distances from here on share the last bucket

  RelativeBias() = default;

  /// With the sizes that are dynamic.
  RelativeBias(std::size_t query_heads, std::size_t buckets) : weight_(std::array{buckets, query_heads}) {}

  static constexpr void visit(auto& visitor) {
    visitor("weight", &RelativeBias::weight_);
    visitor("max_distance", &RelativeBias::max_distance);
    visitor.size("buckets", [](const RelativeBias& self) { return self.weight_.shape()[0]; });
  }

  /// See `RelativePositions`.
  [[nodiscard]] std::size_t reach() const { return max_distance; }

  /// See `RelativePositions`. Throws `InputError` if `max_distance` leaves the wider buckets no room.
  void biases(View<float, QueryHeads, dynamic> table, AttentionRole role) const {
    const RowSpan<const float> weight = weight_;
    const RowSpan<float> out = table;
    const bool bidirectional = role == AttentionRole::bidirectional;
    const std::size_t side = bidirectional ? weight.rows / 2 : weight.rows;
    if (out.rows != weight.width) fail<MismatchError>("biases for ", weight.width, " heads are asked for ", out.rows);
    if (weight.rows < 4 || max_distance <= side / 2)
      fail<InputError>("a max_distance of ", max_distance, " is too short for ", weight.rows, " buckets");
    for (std::size_t distance = 0, middle = out.width / 2; distance <= middle; ++distance) {
      const std::size_t behind = bucket_of(distance, side);
      const std::size_t ahead = bidirectional ? side + behind : 0;
      for (std::size_t head = 0; head < out.rows; ++head) {
        out[head][middle + distance] = weight[ahead][head];
        out[head][middle - distance] = weight[behind][head];
      }
    }
  }

 private:
  /// Half of the buckets hold one distance each, and the others grow logarithmically. It is in f32, as in transformers,
  /// since some distances lie exactly on a border.
  [[nodiscard]] std::size_t bucket_of(std::size_t distance, std::size_t buckets) const {
    const std::size_t exact = buckets / 2;
    if (distance < exact) return distance;
    const auto range = static_cast<float>(std::log(static_cast<double>(max_distance) / static_cast<double>(exact)));
    const float share = std::log(static_cast<float>(distance) / static_cast<float>(exact)) / range;
    return std::min(exact + static_cast<std::size_t>(share * static_cast<float>(buckets - exact)), buckets - 1);
  }

  Tensor<float, Buckets, QueryHeads> weight_;
};

}  // namespace gatefold
