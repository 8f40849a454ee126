// Attention over the KV cache, block by block with an online softmax.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <utility>

#include "../gemm/product.hpp"
#include "../rows.hpp"
#include "../table.hpp"
#include "append_kv.hpp"

namespace gatefold::detail::simd {

/// The state of one tile. A row is one head of one token, and meets only the keys that it may see, in rising order: so
/// its result is the same in any tile.
template <class A>
class OnlineAttention {
 public:
  explicit OnlineAttention(const AttentionTile& tile)
      : tile_(tile),
        multiply_(tile.cache.format == Format::f16 ? multiply<A, FloatTiles<A, F16>>
                                                   : multiply<A, FloatTiles<A, float>>),
        column_bytes_(panel_rows * (tile.cache.format == Format::f16 ? sizeof(F16) : sizeof(float))),
        rows_(tile.tokens * tile.heads),
        group_(tile.heads / tile.kv_heads),
        padded_((tile.cache.width + panel_rows - 1) / panel_rows * panel_rows),
        queries_(tile.scratch),
        scores_(queries_ + rows_ * padded_),
        widened_(scores_ + rows_ * cache_block),
        state_floats_(rows_ * (padded_ + 2 * AttentionTile::max_lanes)),
        end_(end_key(tile.tokens - 1)) {}

  void run() {
    using Work = AttentionTile::Work;
    constexpr std::size_t length = AttentionTile::segment_positions;
    for (std::size_t row = 0; tile_.work != Work::merge && row < rows_; ++row) {
      add_scaled<A>(nullptr, tile_.queries + offset(row), tile_.scale * std::numbers::log2e_v<float>,
                    queries_ + row * padded_, tile_.cache.width);
    }
    const std::uint64_t first = first_key(0) / length;
    if (tile_.work == Work::one_segment) {
      return sum_segment((first + tile_.segment) * length, tile_.states + tile_.segment * state_floats_);
    }
    float* whole = tile_.work == Work::merge ? tile_.states : widened_ + 2 * cache_block * padded_;
    for (std::size_t segment = 0; (first + segment) * length < end_; ++segment) {
      float* state = whole + (tile_.work == Work::merge || segment == 0 ? segment : 1) * state_floats_;
      if (tile_.work == Work::all) sum_segment((first + segment) * length, state);
      for (std::size_t row = 0; segment > 0 && row < rows_; ++row) merge(row_of(whole, row), row_of(state, row));
    }
    for (std::size_t row = 0; row < rows_; ++row) {
      const Row result = row_of(whole, row);
      add_scaled<A>(nullptr, result.sums, final_factor(result, row % tile_.heads), tile_.out + offset(row),
                    tile_.cache.width);
    }
  }

 private:
  /// How far the last block is read ahead. The others have the next one prefetched.
  static constexpr std::ptrdiff_t last_lead = 1024;

  /// A row's part of a state.
  struct Row {
    float* sums;
    float* totals;  // a vector, added up at the end
    float* largest;
  };

  [[nodiscard]] std::size_t row_floats() const { return padded_ + 2 * AttentionTile::max_lanes; }

  [[nodiscard]] Row row_of(float* state, std::size_t row) const {
    float* sums = state + row * row_floats();
    return {sums, sums + padded_, sums + padded_ + AttentionTile::max_lanes};
  }

  /// One over the softmax's denominator, or 0 for a row that saw no key.
  [[nodiscard]] float final_factor(Row result, std::size_t head) const {
    const float total = xsimd::reduce_add(Floats<A>::load_unaligned(result.totals));
    if (is_zero(total)) return 0;
    if (tile_.sinks == nullptr) return 1.0F / total;
    const float above = tile_.sinks[head] * std::numbers::log2e_v<float> - *result.largest;
    const float ratio = exp2_to_zero<A>(above > 0 ? -above : above).get(0);
    return above > 0 ? ratio / (ratio * total + 1) : 1 / (total + ratio);
  }

  [[gnu::noinline]] void sum_segment(std::uint64_t begin, float* state) {
    state_ = state;
    std::memset(state, 0, state_floats_ * sizeof(float));
    for (std::size_t row = 0; row < rows_; ++row) *row_of(state, row).largest = minus_infinity;
    const std::uint64_t first = first_key(0) / cache_block * cache_block;
    for (start_ = begin < first ? first : begin; start_ < begin + AttentionTile::segment_positions && start_ < end_;
         start_ += cache_block) {
      block_ = block_at<A>(tile_.cache, start_);
      for (first_head_ = 0; first_head_ < tile_.heads; first_head_ += group_, block_ += tile_.cache.head_bytes)
        sum_block();
    }
  }

  /// For one key head.
  void sum_block() {
    const auto address = [](const std::byte* block) { return reinterpret_cast<std::ptrdiff_t>(block); };
    if (first_head_ + group_ < tile_.heads)
      lead_ = static_cast<std::ptrdiff_t>(tile_.cache.head_bytes);
    else if (start_ + cache_block < end_)
      lead_ = address(block_at<A>(tile_.cache, start_ + cache_block)) - address(block_);
    else
      lead_ = last_lead;
    score();
    for (std::size_t token = 0; token < tile_.tokens; ++token) {
      const Slots slots = visible(token);
      for (std::size_t head = first_head_; slots.begin < slots.end && head < first_head_ + group_; ++head) {
        const std::size_t row = token * tile_.heads + head;
        if (tile_.edit != nullptr) {
          tile_.edit(tile_.editor, token, head, start_ + slots.begin, scores_ + row * cache_block + slots.begin,
                     slots.end - slots.begin);
        }
        weigh(row, slots);
      }
    }
    gather();
  }

  /// Scores that are all NaN leave no largest one either, but show in the totals.
  static bool is_empty(Row row) {
    return is_minus_infinity(*row.largest) && xsimd::all(Floats<A>::load_unaligned(row.totals) == 0.0F);
  }

  /// A segment of which a row sees nothing leaves no trace in it.
  void merge(Row whole, Row part) const {
    if (is_empty(part)) return;
    if (is_empty(whole)) {
      std::memcpy(whole.sums, part.sums, row_floats() * sizeof(float));
      return;
    }
    const float higher = *part.largest > *whole.largest ? *part.largest : *whole.largest;
    const Floats<A> kept = exp2_to_zero<A>(*whole.largest - higher);
    const Floats<A> added = exp2_to_zero<A>(*part.largest - higher);
    *whole.largest = higher;
    for (std::size_t at = 0; at < padded_ + lanes<A>; at += lanes<A>) {
      const Floats<A> before = Floats<A>::load_unaligned(whole.sums + at) * kept;
      multiply_add<A>(Floats<A>::load_unaligned(part.sums + at), added, before).store_unaligned(whole.sums + at);
    }
  }

  /// The block's keys or values, as panels of floats.
  template <bool Keys>
  const std::byte* panels() {
    const std::byte* part = block_ + (Keys ? 0 : tile_.cache.values_offset);
    if (tile_.cache.format != Format::q8) return part;
    widen_block<A, Keys>(part, Keys ? tile_.cache.width : padded_, lead_, widened_);
    return reinterpret_cast<const std::byte*>(widened_);
  }

  [[nodiscard]] std::ptrdiff_t product_lead() const { return tile_.cache.format == Format::q8 ? 1 : lead_; }

  struct Slots {
    std::size_t begin;
    std::size_t end;
  };

  [[nodiscard]] std::size_t offset(std::size_t row) const {
    return row / tile_.heads * tile_.token_stride + row % tile_.heads * tile_.cache.width;
  }

  [[nodiscard]] std::uint64_t first_key(std::size_t token) const {
    const std::uint64_t end = tile_.position + token + 1;
    return tile_.window != 0 && end > tile_.window ? end - tile_.window : 0;
  }

  [[nodiscard]] std::uint64_t end_key(std::size_t token) const {
    const std::uint64_t own = tile_.position + token;
    if (tile_.keys == 0) return own + 1;
    return tile_.window != 0 && tile_.window < tile_.keys - own ? own + tile_.window : tile_.keys;
  }

  [[nodiscard]] Slots visible(std::size_t token) const {
    const auto slot = [this](std::uint64_t position) -> std::size_t {
      if (position < start_) return 0;
      return position - start_ < cache_block ? position - start_ : cache_block;
    };
    return {slot(first_key(token)), slot(end_key(token))};
  }

  /// Queries times the block's keys.
  void score() {
    const std::size_t first = visible(0).begin / panel_rows;
    const std::size_t end = (visible(tile_.tokens - 1).end + panel_rows - 1) / panel_rows;
    const std::size_t stride = tile_.cache.width * column_bytes_;
    keys_ = panels<true>();
    multiply_({.panels = keys_ + first * stride,
               .panel_stride = stride,
               .coding = 0,
               .rows = (end - first) * panel_rows,
               .columns = tile_.cache.width,
               .inputs = reinterpret_cast<const std::byte*>(queries_ + first_head_ * padded_),
               .input_stride = padded_ * sizeof(float),
               .row_indices = nullptr,
               .tokens = tile_.tokens * group_,
               .out = scores_ + first_head_ * cache_block + first * panel_rows,
               .out_stride = cache_block,
               .next = nullptr,
               .lead = product_lead(),
               .accumulate = false});
  }

  /// Turns a row's scores into weights, and rescales what it has gathered if they hold a new maximum.
  void weigh(std::size_t row, Slots slots) {
    float* scores = scores_ + row * cache_block;
    // Whole vectors are written, or the loads below would wait for each lane's store.
    for (std::size_t at = 0; slots.end - slots.begin < cache_block && at < cache_block; at += lanes<A>) {
      const Floats<A> slot = lane_numbers<A>(std::make_index_sequence<lanes<A>>()) + static_cast<float>(at);
      const auto seen = (slot >= static_cast<float>(slots.begin)) & (slot < static_cast<float>(slots.end));
      xsimd::select(seen, Floats<A>::load_unaligned(scores + at), Floats<A>(minus_infinity))
          .store_unaligned(scores + at);
    }

    const Row own = row_of(state_, row);
    Floats<A> largest(*own.largest);
#pragma GCC unroll 4
    for (std::size_t at = 0; at < cache_block; at += lanes<A>) {
      largest = xsimd::max(largest, Floats<A>::load_unaligned(scores + at));
    }
    Floats<A> total = Floats<A>::load_unaligned(own.totals);
    if (xsimd::any(largest > *own.largest)) {
      const float higher = xsimd::reduce_max(largest);
      const Floats<A> factor = exp2_to_zero<A>(*own.largest - higher);
      *own.largest = higher;
      total *= factor;
      for (float* sum = own.sums; sum < own.totals; sum += lanes<A>) {
        (Floats<A>::load_unaligned(sum) * factor).store_unaligned(sum);
      }
    }
    largest = is_minus_infinity(*own.largest) ? 0.0F : *own.largest;  // every key so far may be hidden
#pragma GCC unroll 4
    for (std::size_t at = 0; at < cache_block; at += lanes<A>) {
      const Floats<A> weights = exp2_to_zero<A>(Floats<A>::load_unaligned(scores + at) - largest);
      weights.store_unaligned(scores + at);
      total += weights;
    }
    total.store_unaligned(own.totals);
  }

  /// Weights times the block's values. A weight of zero would not hide a NaN, so the tokens share one product only for
  /// the slots that all of them see.
  void gather() {
    if (tile_.cache.values_offset != 0) {
      values_ = panels<false>();
    } else {
      float* turned = widened_ + cache_block * padded_;
      (tile_.cache.format == Format::f16 ? keys_as_values<A, F16>
                                         : keys_as_values<A, float>)(keys_, tile_.cache.width, visible(0).begin,
                                                                     visible(tile_.tokens - 1).end, turned);
      values_ = reinterpret_cast<const std::byte*>(turned);
    }
    const Slots shared{visible(tile_.tokens - 1).begin, visible(0).end};
    if (shared.begin >= shared.end) {
      for (std::size_t token = 0; token < tile_.tokens; ++token) gather(token, 1, visible(token));
      return;
    }
    for (std::size_t token = 0; token < tile_.tokens; ++token) gather(token, 1, {visible(token).begin, shared.begin});
    gather(0, tile_.tokens, shared);
    for (std::size_t token = 0; token < tile_.tokens; ++token) gather(token, 1, {shared.end, visible(token).end});
  }

  void gather(std::size_t token, std::size_t tokens, Slots slots) {
    if (slots.begin >= slots.end) return;
    const std::size_t row = token * tile_.heads + first_head_;
    multiply_({.panels = values_ + slots.begin * column_bytes_,
               .panel_stride = cache_block * column_bytes_,
               .coding = 0,
               .rows = padded_,
               .columns = slots.end - slots.begin,
               .inputs = reinterpret_cast<const std::byte*>(scores_ + row * cache_block + slots.begin),
               .input_stride = cache_block * sizeof(float),
               .row_indices = nullptr,
               .tokens = tokens * group_,
               .out = row_of(state_, row).sums,
               .out_stride = row_floats(),
               .next = nullptr,
               .lead = product_lead(),
               .accumulate = true});
  }

  const AttentionTile& tile_;
  void (*multiply_)(const Product&);
  std::size_t column_bytes_;
  std::size_t rows_;
  std::size_t group_;  // the query heads of one key head
  std::size_t padded_;
  float* queries_;
  float* scores_;
  float* widened_;
  std::size_t state_floats_;
  std::uint64_t end_;       // of the keys that the last token sees
  float* state_ = nullptr;  // of the segment at hand
  std::uint64_t start_ = 0;
  std::size_t first_head_ = 0;  // of the group at hand
  const std::byte* block_ = nullptr;
  const std::byte* keys_ = nullptr;
  const std::byte* values_ = nullptr;
  std::ptrdiff_t lead_ = 0;  // to the next block
};

template <class A>
void attend(const AttentionTile& tile) {
  static_assert(lanes<A> <= AttentionTile::max_lanes);
  OnlineAttention<A>(tile).run();
}

}  // namespace gatefold::detail::simd
