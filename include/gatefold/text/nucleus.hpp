// Top-p sampling from a large vocabulary, with no sorting and no exponential for each token.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "../core/inline.hpp"

namespace gatefold::detail {

/// A token's depth is how far its logit lies below the largest, over the temperature, as a fixed-point number. A radix
/// selection on the depths finds where the running sum of the weights, likeliest first, reaches a given mass.
///
/// A bucket of the histogram is at most 1/256 wide, so the weight at its mean depth gives its mass within 2e-6. That is
/// the rounding of an f32 logit near 20. Tokens more than e^31 times rarer than the likeliest count as forbidden,
/// and tokens whose probabilities differ by less than about 1e-6 may count as tied.
///
/// The loops over all tokens take blocks of a fixed size, which compilers vectorise.
class Nucleus {
 public:
  /// With fewer tokens, sorting them is faster, and the buckets would be too wide.
  static constexpr std::size_t fewest_tokens = 4096;
  static constexpr std::size_t most_tokens = std::size_t{1} << 23U;

  struct Rules {
    double temperature;
    double top_p;
    double min_p;
  };

  /// The index of the token at the fraction `uniform` of the kept mass. Each logit is finite or minus infinity.
  std::size_t draw(std::span<const float> logits, float largest, const Rules& rules, double uniform);

 private:
  using Depth = std::int32_t;
  using Depths = std::span<const Depth>;

  static constexpr std::size_t block = 16;
  static constexpr int depth_bits = 30;
  static constexpr int bucket_bits = 13;
  static constexpr double unit = 0x1p25;  // the depth of a factor of e
  static constexpr Depth widest_bucket = 1 << (depth_bits - bucket_bits);

  /// From here on the weight is 0. Each place in a block has a bucket of its own there, so that counting forbidden
  /// tokens does not wait for one counter.
  static constexpr Depth forbidden = (1 << depth_bits) - static_cast<Depth>(block) * widest_bucket;

  /// The histogram of some depths. It has no buckets if they are all equal.
  struct Level {
    static constexpr unsigned count_shift = 40;  // an offset has 17 bits, and a count 23

    Depths depths;
    Depth base = 0;
    int shift = 0;
    std::vector<std::uint64_t> tallies;  // for each bucket, the count and below it the sum of the offsets
    std::vector<double> sums;            // the mass up to each bucket's end
    std::vector<Depth> selected;         // the depths of one bucket
  };

  /// A token, by its depth and its rank among those of that depth.
  struct Place {
    Depth depth;
    std::size_t rank;
    double mass;  // up to and with it
  };

  static double weight_at(double depth) { return depth < forbidden ? std::exp(-depth / unit) : 0; }

  /// Returns the bits in which the depths differ, the largest logit's being 0.
  Depth measure(std::span<const float> logits, float largest, double temperature);

  static void tally(Level& level, Depths depths, Depth differing);
  static Depths select(Level& level, std::size_t bucket);

  /// Makes the histogram of one bucket of a level.
  void descend(std::size_t level, std::size_t bucket);

  /// The first token after which the running sum exceeds `mass` or, with `reaching`, equals it.
  Place find(double mass, bool reaching);

  /// The mass of the tokens no deeper than this.
  double mass_within(Depth depth);

  [[nodiscard]] std::size_t index_of(const Place& place) const;

  std::vector<Depth> depths_;
  std::vector<Level> levels_;  // each splits one bucket of the one before
};

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE std::size_t Nucleus::draw(std::span<const float> logits, float largest, const Rules& rules,
                                          double uniform) {
  levels_.resize(depth_bits);  // a level tells at least one more bit apart, and the first one 13
  const Depth differing = measure(logits, largest, rules.temperature);
  tally(levels_[0], std::span(depths_).first(logits.size()), differing);
  const double all = mass_within(forbidden);
  double kept = find(rules.top_p * all, true).mass;
  if (rules.min_p > 0)
    kept = std::min(kept, mass_within(static_cast<Depth>(std::min<double>(-std::log(rules.min_p) * unit, forbidden))));
  return index_of(find(uniform * kept, false));
}

GATEFOLD_INLINE Nucleus::Depth Nucleus::measure(std::span<const float> logits, float largest, double temperature) {
  const auto scale = static_cast<float>(
      std::clamp<double>(unit / temperature, std::numeric_limits<float>::min(), std::numeric_limits<float>::max()));
  std::array<float, 4 * block> limits{};
  for (std::size_t at = 0; at < limits.size(); ++at)
    limits[at] = static_cast<float>(forbidden + static_cast<Depth>(at % block) * widest_bucket);
  depths_.resize(logits.size());
  Depth differing = 0;
  for (std::size_t first = 0; first < logits.size(); first += limits.size()) {
    const float* in = &logits[first];
    Depth* out = &depths_[first];
    const std::size_t count = std::min(limits.size(), logits.size() - first);
    for (std::size_t at = 0; at < count; ++at) {
      const float depth = (largest - in[at]) * scale;
      const float limit = limits[at];
      out[at] = static_cast<Depth>(depth < limit ? depth : limit);
      differing |= out[at];
    }
  }
  return differing;
}

GATEFOLD_INLINE void Nucleus::tally(Level& level, Depths depths, Depth differing) {
  level.depths = depths;
  level.sums.clear();
  if (differing == 0) return;
  const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint32_t>(differing)));
  const int shift = std::max(0, bits - std::min(bucket_bits, static_cast<int>(std::bit_width(depths.size()))));
  const Depth base = depths[0] >> bits << bits;
  level.shift = shift;
  level.base = base;
  level.tallies.assign(std::size_t{1} << (bits - shift), 0);
  std::uint64_t* const tallies = level.tallies.data();
  const Depth offset_mask = (1 << shift) - 1;
  for (const Depth depth : depths)
    tallies[(depth - base) >> shift] +=
        (std::uint64_t{1} << Level::count_shift) + static_cast<std::uint32_t>(depth & offset_mask);

  level.sums.resize(level.tallies.size());
  double sum = 0;
  for (std::size_t bucket = 0; bucket < level.sums.size(); ++bucket) {
    if (const std::uint64_t tally = tallies[bucket]; tally != 0) {
      const auto count = static_cast<double>(tally >> Level::count_shift);
      const auto offsets = static_cast<double>(tally % (std::uint64_t{1} << Level::count_shift));
      sum += count * weight_at(base + (static_cast<Depth>(bucket) << shift) + offsets / count);
    }
    level.sums[bucket] = sum;
  }
}

GATEFOLD_INLINE Nucleus::Depths Nucleus::select(Level& level, std::size_t bucket) {
  const auto count = static_cast<std::size_t>(level.tallies[bucket] >> Level::count_shift);
  level.selected.resize(count + block);
  const Depth mask = -(1 << level.shift);
  const Depth wanted = level.base + (static_cast<Depth>(bucket) << level.shift);
  Depth* out = level.selected.data();
  const Depth* in = level.depths.data();
  const Depth* const end = in + level.depths.size();
  const auto copy = [&](std::size_t size) {
    for (std::size_t at = 0; at < size; ++at) {
      *out = in[at];
      out += (in[at] & mask) == wanted ? 1 : 0;
    }
  };
  for (; out < &level.selected[count] && end - in >= std::ptrdiff_t{block}; in += block) {
    Depth any = 0;
#pragma GCC unroll 4  // g++ would unroll all 16 before it tries to vectorise
    for (std::size_t at = 0; at < block; ++at) any |= (in[at] & mask) == wanted ? -1 : 0;
    if (any != 0) copy(block);
  }
  if (out < &level.selected[count]) copy(static_cast<std::size_t>(end - in));
  return std::span(level.selected).first(count);
}

GATEFOLD_INLINE void Nucleus::descend(std::size_t level, std::size_t bucket) {
  const Depths depths = select(levels_[level], bucket);
  Depth differing = 0;
  for (const Depth first = depths[0]; const Depth depth : depths) differing |= depth ^ first;
  tally(levels_[level + 1], depths, differing);
}

GATEFOLD_INLINE Nucleus::Place Nucleus::find(double mass, bool reaching) {
  double before = 0;
  std::size_t level = 0;
  for (; !levels_[level].sums.empty(); ++level) {
    // Rounding may put the mass outside this level's. Either way the bucket must be one that has weight.
    const std::vector<double>& sums = levels_[level].sums;
    const double left = std::max(mass - before, 0.0);
    const auto found =
        reaching && left > 0 ? std::ranges::lower_bound(sums, left) : std::ranges::upper_bound(sums, left);
    const auto bucket =
        static_cast<std::size_t>(std::min(found, std::ranges::lower_bound(sums, sums.back())) - sums.begin());
    if (bucket != 0) before += sums[bucket - 1];
    descend(level, bucket);
  }
  const Depths equal = levels_[level].depths;
  const double weight = weight_at(equal[0]);
  const double tokens = (mass - before) / weight;
  const double rank =
      std::clamp(reaching ? std::ceil(tokens) - 1 : std::floor(tokens), 0.0, static_cast<double>(equal.size() - 1));
  return {equal[0], static_cast<std::size_t>(rank), before + (rank + 1) * weight};
}

GATEFOLD_INLINE double Nucleus::mass_within(Depth depth) {
  double mass = 0;
  std::size_t level = 0;
  for (; !levels_[level].sums.empty(); ++level) {
    const Level& own = levels_[level];
    if (depth < own.base) return mass;
    const auto bucket = static_cast<std::size_t>((depth - own.base) >> own.shift);
    if (bucket >= own.sums.size() || depth >= forbidden) return mass + own.sums.back();
    if (bucket != 0) mass += own.sums[bucket - 1];
    if (own.tallies[bucket] == 0) return mass;
    descend(level, bucket);
  }
  const Depths equal = levels_[level].depths;
  return mass + (equal[0] <= depth ? static_cast<double>(equal.size()) * weight_at(equal[0]) : 0);
}

GATEFOLD_INLINE std::size_t Nucleus::index_of(const Place& place) const {
  constexpr std::size_t stride = 256;
  std::size_t left = place.rank;
  std::size_t index = 0;
  for (; index + stride <= depths_.size(); index += stride) {
    const Depth* in = &depths_[index];
    std::uint32_t count = 0;
    for (std::size_t at = 0; at < stride; ++at) count += in[at] == place.depth ? 1U : 0U;
    if (count > left) break;
    left -= count;
  }
  while (depths_[index] != place.depth || left-- != 0) ++index;
  return index;
}
#endif

}  // namespace gatefold::detail
