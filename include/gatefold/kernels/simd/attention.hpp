// Writing to the KV cache, and attention over it block by block with an online softmax.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../table.hpp"
#include "product.hpp"
#include "rows.hpp"

namespace gatefold::detail::simd {

template <class A>
std::byte* block_at(const HeadCache& cache, std::uint64_t position) {
  return cache.first_block + static_cast<std::size_t>(position / cache_block % cache.blocks) * cache.block_stride;
}

template <class A, class Element>
void remember_as(const HeadCache& cache, std::uint64_t position, const float* key, const float* value) {
  const auto put = [](Floats<A> x, Element* at) {
    if constexpr (std::is_same_v<Element, F16>) {
      Isa<A>::store_f16(x, at);
    } else {
      x.store_unaligned(at);
    }
  };
  std::byte* block = block_at<A>(cache, position);
  const std::size_t slot = position % cache_block;
  Element* keys = reinterpret_cast<Element*>(block) + slot / panel_rows * panel_rows * cache.width + slot % panel_rows;
  Element* values = reinterpret_cast<Element*>(block + cache.values_offset) + slot * panel_rows;
  for (std::size_t at = 0; at < cache.width; at += lanes<A>) {
    const std::size_t left = cache.width - at;
    put(load<A>(value + at, left), values + at / panel_rows * panel_rows * cache_block + at % panel_rows);
    Element part[lanes<A>];
    put(load<A>(key + at, left), part);
    for (std::size_t lane = 0; lane < lanes<A> && lane < left; ++lane) keys[(at + lane) * panel_rows] = part[lane];
  }
}

template <class A>
void remember(const HeadCache& cache, std::uint64_t position, const float* key, const float* value) {
  (cache.format == Format::f16 ? remember_as<A, F16> : remember_as<A, float>)(cache, position, key, value);
}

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
        padded_((tile.cache.width + panel_rows - 1) / panel_rows * panel_rows),
        queries_(tile.scratch),
        scores_(queries_ + rows_ * padded_),
        sums_(scores_ + rows_ * cache_block),
        totals_(sums_ + rows_ * padded_),
        largest_(totals_ + rows_ * lanes<A>) {}

  void run() {
    std::memset(sums_, 0, rows_ * (padded_ + lanes<A>)*sizeof(float));
    for (std::size_t row = 0; row < rows_; ++row) {
      add_scaled<A>(nullptr, tile_.queries + offset(row), tile_.scale, queries_ + row * padded_, tile_.cache.width);
      largest_[row] = minus_infinity;
    }
    const std::uint64_t end = tile_.position + tile_.tokens;
    for (start_ = first_key(0) / cache_block * cache_block; start_ < end; start_ += cache_block) {
      block_ = block_at<A>(tile_.cache, start_);
      score();
      for (std::size_t token = 0; token < tile_.tokens; ++token) {
        const Slots slots = visible(token);
        for (std::size_t head = 0; slots.begin < slots.end && head < tile_.heads; ++head) {
          weigh(token * tile_.heads + head, slots);
        }
      }
      gather();
    }
    for (std::size_t row = 0; row < rows_; ++row) {
      const float total = xsimd::reduce_add(Floats<A>::load_unaligned(totals_ + row * lanes<A>));
      add_scaled<A>(nullptr, sums_ + row * padded_, 1.0F / total, tile_.out + offset(row), tile_.cache.width);
    }
  }

 private:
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

  [[nodiscard]] Slots visible(std::size_t token) const {
    const auto slot = [this](std::uint64_t position) -> std::size_t {
      if (position < start_) return 0;
      return position - start_ < cache_block ? position - start_ : cache_block;
    };
    return {slot(first_key(token)), slot(tile_.position + token + 1)};
  }

  /// Queries times the block's keys.
  void score() {
    const std::size_t first = visible(0).begin / panel_rows;
    const std::size_t end = (visible(tile_.tokens - 1).end + panel_rows - 1) / panel_rows;
    const std::size_t stride = tile_.cache.width * column_bytes_;
    multiply_({.panels = block_ + first * stride,
               .panel_stride = stride,
               .rows = (end - first) * panel_rows,
               .columns = tile_.cache.width,
               .inputs = reinterpret_cast<const std::byte*>(queries_),
               .input_stride = padded_ * sizeof(float),
               .picks = nullptr,
               .tokens = rows_,
               .out = scores_ + first * panel_rows,
               .out_stride = cache_block,
               .next = nullptr,
               .accumulate = false});
  }

  /// Turns a row's scores into weights, and rescales what it has gathered if they hold a new maximum.
  void weigh(std::size_t row, Slots slots) {
    float* scores = scores_ + row * cache_block;
    for (std::size_t slot = 0; slot < slots.begin; ++slot) scores[slot] = minus_infinity;
    for (std::size_t slot = slots.end; slot < cache_block; ++slot) scores[slot] = minus_infinity;

    Floats<A> largest(largest_[row]);
    for (std::size_t at = 0; at < cache_block; at += lanes<A>) {
      largest = xsimd::max(largest, Floats<A>::load_unaligned(scores + at));
    }
    Floats<A> total = Floats<A>::load_unaligned(totals_ + row * lanes<A>);
    if (xsimd::any(largest > largest_[row])) {
      const float higher = xsimd::reduce_max(largest);
      const Floats<A> factor = exp<A>(largest_[row] - higher);
      largest_[row] = higher;
      total *= factor;
      for (float* sum = sums_ + row * padded_; sum < sums_ + (row + 1) * padded_; sum += lanes<A>) {
        (Floats<A>::load_unaligned(sum) * factor).store_unaligned(sum);
      }
    }
    largest = largest_[row];
    for (std::size_t at = 0; at < cache_block; at += lanes<A>) {
      const Floats<A> weights = exp<A>(Floats<A>::load_unaligned(scores + at) - largest);
      weights.store_unaligned(scores + at);
      total += weights;
    }
    total.store_unaligned(totals_ + row * lanes<A>);
  }

  /// Weights times the block's values. A weight of zero would not hide a NaN, so the tokens share one product only for
  /// the slots that all of them see.
  void gather() {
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
    const std::size_t row = token * tile_.heads;
    multiply_({.panels = block_ + tile_.cache.values_offset + slots.begin * column_bytes_,
               .panel_stride = cache_block * column_bytes_,
               .rows = padded_,
               .columns = slots.end - slots.begin,
               .inputs = reinterpret_cast<const std::byte*>(scores_ + row * cache_block + slots.begin),
               .input_stride = cache_block * sizeof(float),
               .picks = nullptr,
               .tokens = tokens * tile_.heads,
               .out = sums_ + row * padded_,
               .out_stride = padded_,
               .next = block_at<A>(tile_.cache, start_ + cache_block),
               .accumulate = true});
  }

  const AttentionTile& tile_;
  void (*multiply_)(const Product&);
  std::size_t column_bytes_;
  std::size_t rows_;
  std::size_t padded_;
  float* queries_;
  float* scores_;
  float* sums_;
  float* totals_;  // a vector for each row, added up at the end
  float* largest_;
  std::uint64_t start_ = 0;
  const std::byte* block_ = nullptr;
};

template <class A>
void attend(const AttentionTile& tile) {
  static_assert(lanes<A> <= AttentionTile::max_lanes);
  OnlineAttention<A>(tile).run();
}

}  // namespace gatefold::detail::simd
