// Rotates weights, and rounds them to q8, q6, q4 or q3.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../table.hpp"
#include "quantize.hpp"
#include "span_coding.hpp"

namespace gatefold::detail::simd {

/// One span of as many rows as a vector has lanes.
template <class A>
class WeightRounding {
 public:
  /// False if a weight is too large, or not a number.
  static bool pack(const SpanCoding& coding, const WeightRows& rows, const ErrorFeedback* feedback, std::byte* panel) {
    for (std::size_t row = 0; row < rows.count; row += lanes<A>) {
      for (std::size_t span = (rows.columns + span_columns - 1) / span_columns; span-- > 0;) {
        WeightRounding part(coding, feedback, span * span_columns, rows.columns);
        part.read(rows.data + row * rows.stride + part.start_, rows.count - row, rows.stride);
        if (!part.write(panel + span * coding.span_bytes, row)) return false;
      }
    }
    return true;
  }

 private:
  static constexpr float largest_weight = 1e15F;  // the sum of a span's squares stays finite

  WeightRounding(const SpanCoding& coding, const ErrorFeedback* feedback, std::size_t start, std::size_t columns)
      : coding_(coding),
        feedback_(feedback),
        start_(start),
        width_(columns - start < span_columns ? columns - start : span_columns),
        blocks_((width_ + block_columns - 1) / block_columns),
        half_(1 << (coding.bits - 1)),
        highest_(coding.table != nullptr ? table_level(half_ - 1) : static_cast<float>(half_ - 1)) {
    for (int at = 0; coding.table != nullptr && at < 7; ++at)
      borders_[at] = at + 1 < half_ ? (table_level(at) + table_level(at + 1)) / 2 : 0x1p127F;
  }

  void read(const float* rows, std::size_t count, std::size_t stride) {
    for (std::size_t b = 0; b < blocks_; ++b) {
      const std::size_t start = b * block_columns;
      const std::size_t width = width_ - start < block_columns ? width_ - start : block_columns;
      float turned[block_columns][lanes<A>];
      if (count < lanes<A> || width < block_columns) std::memset(turned, 0, sizeof turned);
      for (std::size_t r = 0; r < count && r < lanes<A>; ++r) {
#pragma GCC unroll 8
        for (std::size_t c = 0; c < width; ++c) turned[c][r] = rows[r * stride + start + c];
      }
      const float gain = span_rotation.gains[blocks_][b];
      for (std::size_t c = 0; c < block_columns; ++c)
        x_[b][c] = Floats<A>::load_unaligned(turned[c]) * (gain * span_rotation.signs[start + c]);
      hadamard(x_[b]);
    }
    hadamard_of_blocks(x_, blocks_);
  }

  /// The level at that place among the positive ones of the table.
  [[nodiscard]] float table_level(int place) const { return static_cast<float>(coding_.table[half_ + place] - 128); }

  /// Gives the nearest level, and writes its code.
  [[gnu::always_inline]] Floats<A> nearest(Floats<A> x, Ints<A>& code) const {
    if (coding_.table == nullptr) {
      const Ints<A> level =
          xsimd::nearbyint_as_int(xsimd::min(xsimd::max(x, Floats<A>(-highest_ - 1)), Floats<A>(highest_)));
      code = level + half_;
      return xsimd::to_float(level);
    }
    Ints<A> place(half_);
#pragma GCC unroll 7
    for (const Floats<A>& border : borders_) place -= bits_of<A>(xsimd::bitwise_cast(xsimd::abs(x) > border));
    code = place ^ (bits_of<A>(x) >> 31 & (2 * half_ - 1));
    return xsimd::to_float((Isa<A>::look_up(coding_.table, code) & 0xff) - 128);
  }

  /// The next bf16 above.
  static Floats<A> storable(Floats<A> scales) { return from_bits<A>((bits_of<A>(scales) + 0xffff) & ~0xffff); }

  struct Scales {
    Floats<A> rounding;  ///< chooses the levels
    Floats<A> stored;
  };

  /// The best of some scales, from the one that suits normal values to the one that clips no weight.
  ///
  /// The nearest of few levels is on average smaller than its weight, by 1% in q4. That would add up over the layers,
  /// so the stored scale makes up for it.
  [[nodiscard]] Scales best_scales(Floats<A> squares, Floats<A> unclipped) const {
    constexpr int candidates = 4;
    const Floats<A> normal = xsimd::sqrt(squares / static_cast<float>(blocks_ * block_columns)) / coding_.deviation;
    Scales best{0.0F, 0.0F};
    Floats<A> best_fit(0.0F);
    for (int candidate = 0; candidate < candidates; ++candidate) {
      const Floats<A> scales = normal + (unclipped - normal) * (static_cast<float>(candidate) / (candidates - 1));
      Floats<A> product(0.0F);
      Floats<A> level_squares(1e-6F);
      const Floats<A> inverses = inverse_or_zero<A>(scales);
      for (std::size_t b = 0; b < blocks_; ++b) {
        for (const Floats<A>& weights : x_[b]) {
          Ints<A> code;
          const Floats<A> level = nearest(weights * inverses, code);
          product = multiply_add<A>(level, weights, product);
          level_squares = multiply_add<A>(level, level, level_squares);
        }
      }
      const Floats<A> fit = product / xsimd::sqrt(level_squares);
      best.rounding = xsimd::select(fit > best_fit, scales, best.rounding);
      best.stored = xsimd::select(fit > best_fit, squares * inverse_or_zero<A>(product), best.stored);
      best_fit = xsimd::max(fit, best_fit);
    }
    // The errors that are fed back make the values that are rounded larger than the weights.
    const float spread = feedback_ != nullptr ? feedback_->spread[start_ / span_columns] : 0;
    const Floats<A> growth = xsimd::sqrt(Floats<A>(1 + coding_.error * spread));
    return {best.rounding * growth, from_bits<A>((bits_of<A>(best.stored * growth) + 0x8000) & ~0xffff)};
  }

  bool write(std::byte* span, std::size_t row) const {
    Ints<A> largest(0);
    Floats<A> squares(0.0F);
    Floats<A> half_block(0.0F);  // the largest sum of squares in one
    for (std::size_t b = 0; b < blocks_; ++b) {
      Floats<A> halves[2] = {0.0F, 0.0F};
#pragma GCC unroll 4
      for (std::size_t c = 0; c < block_columns; ++c) {
        largest = xsimd::max(largest, size_bits<A>(x_[b][c]));
        halves[c / 2 % 2] = multiply_add<A>(x_[b][c], x_[b][c], halves[c / 2 % 2]);
      }
      squares += halves[0] + halves[1];
      half_block = xsimd::max(half_block, xsimd::max(halves[0], halves[1]));
    }
    if (xsimd::any(largest > bits_of<A>(largest_weight))) return false;

    const Floats<A> unclipped = from_bits<A>(largest) / highest_;
    constexpr float room = max_level_norm - 2;  // rounding 16 values adds at most 2
    const Floats<A> within_norm = storable(xsimd::max(unclipped, xsimd::sqrt(half_block) / room));
    const Scales scales = coding_.bits == 8 ? Scales{within_norm, within_norm} : best_scales(squares, unclipped);
    std::byte* place = span + 4 * (row % 16);
    store_bits<A>(row < 16 ? bits_of<A>(scales.stored) >> 16 : load_bits<A>(place) | bits_of<A>(scales.stored), place);
    for (std::size_t b = blocks_; b-- > 0;) {
      Ints<A> codes[block_columns];
      const Floats<A> inverses = inverse_or_zero<A>(scales.rounding);
      if (feedback_ != nullptr) round_with_feedback(b, inverses, scales.stored, codes);
      for (std::size_t c = 0; feedback_ == nullptr && c < block_columns; ++c) nearest(x_[b][c] * inverses, codes[c]);
      write_block(codes, span + SpanCoding::scales_bytes + b * coding_.block_bytes + 4 * row);
    }
    return true;
  }

  void round_with_feedback(std::size_t b, Floats<A> inverses, Floats<A> scales, Ints<A> (&codes)[block_columns]) const {
    constexpr std::size_t together = 8;  // columns that take in the errors behind them in one loop
    const std::size_t width = feedback_->width;
    auto* errors = reinterpret_cast<float*>(feedback_->errors);
    for (std::size_t end = block_columns; end > 0; end -= together) {
      const std::size_t first = start_ + b * block_columns + end - together;
      const float* factors = feedback_->factors + first * width;
      Floats<A> sums[together];
#pragma GCC unroll 8
      for (Floats<A>& sum : sums) sum = 0.0F;
      for (std::size_t j = first + together; j < width; ++j) {
        const auto error = Floats<A>::load_aligned(errors + j * lanes<A>);
#pragma GCC unroll 8
        for (std::size_t k = 0; k < together; ++k) sums[k] = multiply_add<A>(error, factors[k * width + j], sums[k]);
      }
      Floats<A> aims[together];
#pragma GCC unroll 8
      for (std::size_t k = 0; k < together; ++k) aims[k] = x_[b][end - together + k] - sums[k];
      for (std::size_t k = together; k-- > 0;) {
        const std::size_t c = end - together + k;
        const Floats<A> error = nearest(aims[k] * inverses, codes[c]) * scales - x_[b][c];
        error.store_aligned(errors + (first + k) * lanes<A>);
        for (std::size_t i = 0; i < k; ++i) aims[i] -= error * factors[i * width + first + k];
      }
    }
  }

  void write_block(const Ints<A> (&codes)[block_columns], std::byte* out) const {
    const auto slot = static_cast<int>(coding_.slot);
    const auto bits = static_cast<int>(coding_.bits);
    Ints<A> words[block_quads];
    for (Ints<A>& word : words) word = 0;
    for (int c = 0; c < int{block_columns}; ++c) words[c / 4 * slot / 8] |= codes[c] << (c / 4 * slot % 8 + c % 4 * 8);
    for (int word = 0; word < slot; ++word) {
      if (bits < slot && word % 4 == 3) continue;
      if (bits < slot)
        words[word] |= (words[word | 3] >> word % 4 * slot / 4 & static_cast<int>(coding_.quarter_mask)) << bits;
      store_bits<A>(words[word], out);
      out += 4 * panel_rows;
    }
  }

  Floats<A> x_[span_blocks][block_columns];
  Floats<A> borders_[7];  // between the positive levels of the table
  const SpanCoding& coding_;
  const ErrorFeedback* feedback_;
  std::size_t start_;
  std::size_t width_;
  std::size_t blocks_;
  int half_;       // of the number of codes
  float highest_;  // level
};

}  // namespace gatefold::detail::simd
