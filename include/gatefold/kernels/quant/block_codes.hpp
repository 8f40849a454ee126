// Turns the stored bits of a block into levels and scales, for a vector of rows. There is a class for each layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../isa/vector.hpp"
#include "coding.hpp"

namespace gatefold::detail::simd {

/// Where some rows of a block are stored.
struct BlockPlace {
  const std::byte* span;
  const std::byte* block;
  std::size_t index;  ///< of the block in its span
  std::size_t row;    ///< the first
};

template <class A>
[[gnu::always_inline]] inline Ints<A> load_unsigned_bytes(const std::byte* at) {
  return Isa<A>::load_bytes(reinterpret_cast<const std::int8_t*>(at)) & 0xff;
}

template <class A>
[[gnu::always_inline]] inline Floats<A> load_steps(const BlockPlace& place, std::size_t kind = 0) {
  return Isa<A>::load_f16(reinterpret_cast<const F16*>(place.span) + kind * panel_rows + place.row);
}

/// Each weight has bits of its own.
template <class A, std::size_t Index>
class PlaneCodes {
  static constexpr Coding coding = codings[Index];

 public:
  [[gnu::always_inline]] explicit PlaneCodes(const BlockPlace& place) : place_(place) {}

  /// A byte for each weight of a quad, before any table of levels.
  [[gnu::always_inline]] [[nodiscard]] Ints<A> codes(std::size_t quad) const {
    constexpr std::size_t low = coding.low_bits;
    const std::byte* planes = place_.block + coding.planes_offset + 4 * place_.row;
    Ints<A> result = part<low, 0>(planes, quad);
    if constexpr (coding.bits > low) result |= part<coding.bits - low, int{low}>(planes + 4 * low * panel_rows, quad);
    return result;
  }

  /// `kind` is 0 for the scales and 1 for the minimums.
  [[gnu::always_inline]] [[nodiscard]] Floats<A> factors(std::size_t group, std::size_t kind) const {
    const std::byte* stored = place_.block + (coding.minimums ? 2 * group + kind : group) * coding.scale_bytes;
    const std::size_t row = place_.row;
    if constexpr (coding.scales == Scales::f16) {
      return Isa<A>::load_f16(reinterpret_cast<const F16*>(stored) + row);
    } else if constexpr (coding.scales == Scales::step) {
      return load_steps<A>(place_);
    } else if constexpr (coding.scales == Scales::stepped) {
      return xsimd::to_float(Isa<A>::load_bytes(reinterpret_cast<const std::int8_t*>(stored) + row)) *
             load_steps<A>(place_, kind);
    } else if constexpr (coding.scales == Scales::e4m3) {
      const Ints<A> bits = load_unsigned_bytes<A>(stored + row);
      const Ints<A> subnormal = bits_of<A>(xsimd::to_float(bits) * 0x1p-9F);
      return from_bits<A>(xsimd::select(bits < 8, subnormal, (bits << 20) + (120 << 23))) *
             from_bits<A>(load_bits<A>(place_.span + 4 * row));
    } else {
      const Ints<A> exponents = load_unsigned_bytes<A>(stored + row);
      return from_bits<A>(xsimd::select(exponents < 2, (exponents + 1) << 21, (exponents - 1) << 23));
    }
  }

 private:
  /// The bits of a quad in one plane, from bit `To` on.
  template <std::size_t Bits, int To>
  [[gnu::always_inline]] static Ints<A> part(const std::byte* plane, std::size_t quad) {
    const Ints<A> entry = load_bits<A>(plane + quad * Bits / 8 * 4 * panel_rows);
    if constexpr (Bits == 8) {
      return entry;
    } else {
      const auto from = static_cast<int>(quad * Bits % 8);
      return (from >= To ? entry >> (from - To) : entry << (To - from)) & (((1 << Bits) - 1) << To) * 0x01010101;
    }
  }

  BlockPlace place_;
};

/// A byte holds five weights; see `Coding::trits`.
template <class A>
class TritCodes {
 public:
  [[gnu::always_inline]] explicit TritCodes(const BlockPlace& place) : place_(place) {}

  [[gnu::always_inline]] [[nodiscard]] Ints<A> codes(std::size_t quad) const {
    using Shorts = Batch<std::uint16_t, A>;
    quad += place_.index * block_quads;
    const auto bytes = xsimd::bitwise_cast<std::uint16_t>(
        load_bits<A>(place_.span + trits_offset + 4 * (quad / 5 * panel_rows + place_.row)));
    // Multiplying by 3 drops a fraction's first digit. These keep what is left in the high byte of each half.
    const Shorts power(powers_of_three[quad % 5]);
    const Shorts high_byte(0xff00);
    const Shorts even = (bytes << 8) * power >> 8;
    const Shorts odd = (bytes & high_byte) * power >> 8;
    return xsimd::bitwise_cast<std::int32_t>((even + even + even) >> 8 | ((odd + odd + odd) & high_byte));
  }

  [[gnu::always_inline]] [[nodiscard]] Floats<A> factors(std::size_t /*group*/, std::size_t /*kind*/) const {
    return load_steps<A>(place_);
  }

 private:
  BlockPlace place_;
};

/// Runs of weights are entries of a table; see `Codebook`.
template <class A, std::size_t Index>
class CodebookCodes {
  static constexpr Coding coding = codings[Index];
  static constexpr Codebook book = coding.codebook;
  static constexpr int pairs = book.indices / 2;

 public:
  [[gnu::always_inline]] explicit CodebookCodes(const BlockPlace& place) : steps_(load_steps<A>(place)) {
    const auto word = [&](std::size_t index) {
      return load_bits<A>(place.block + 4 * (index * panel_rows + place.row));
    };
    if constexpr (book.shared_signs == 0) signs_ = word(book.index_words);
    if constexpr (book.signs == Signs::even) take_spare_bits();
#pragma GCC unroll 4
    for (int byte = 0; byte < book.extra_bytes; ++byte) {
      const std::byte* plane = place.block + (4 * book.words + static_cast<std::size_t>(byte)) * panel_rows;
      extra_ |= load_unsigned_bytes<A>(plane + place.row) << (book.spare_bits + 8 * byte);
    }
    constexpr int half = pairs * book.high_bits;
    const Ints<A> high = (extra_ & ((1 << half) - 1)) | (extra_ >> half & ((1 << half) - 1)) << 16;
#pragma GCC unroll 4
    for (int pair = 0; pair < pairs; ++pair) {
      Ints<A> indices = word(static_cast<std::size_t>(pair / 2)) >> pair % 2 * 8 & 0x00ff00ff;
      if constexpr (half != 0)
        indices |= high << (8 - pair * book.high_bits) & ((1 << book.high_bits) - 1) * 0x01000100;
      entries_[pair] = Isa<A>::template look_up_pairs<book.size>(book.entries, indices);
    }
  }

  /// A byte for each weight of a quad: its digit, and its sign as bit 3.
  [[gnu::always_inline]] [[nodiscard]] Ints<A> codes(std::size_t quad) const {
    const auto place = static_cast<int>(quad);
    const int index = book.indices == 4 ? place / 2 : place;
    const Ints<A> entry = (index % 2 == 0 ? entries_[index / 2] : entries_[index / 2] >> 16) & 0xffff;
    const Ints<A> nibbles = entry | entry << 12;
    const Ints<A> digits = book.indices == 4 ? nibbles >> place % 2 * 2 & 0x03030303 : nibbles & 0x07070707;
    if constexpr (book.shared_signs != 0) {
      const int bit = scale_place(block_columns / coding.group) + index % book.shared_signs;
      return digits | (extra_ << (31 - bit) >> 31 & 0x08080808);
    } else {
      return digits | ((place <= 3 ? signs_ << (3 - place) : signs_ >> (place - 3)) & 0x08080808);
    }
  }

  [[gnu::always_inline]] [[nodiscard]] Floats<A> factors(std::size_t group, std::size_t /*kind*/) const {
    const Ints<A> scale = extra_ >> scale_place(group) & ((1 << book.scale_bits) - 1);
    return xsimd::to_float(scale + scale + 1) * (steps_ * book.unit);
  }

 private:
  [[gnu::always_inline]] static int scale_place(std::size_t group) {
    return book.indices * book.high_bits + static_cast<int>(group) * book.scale_bits;
  }

  /// Moves the four bits that are no signs to `extra_`, and works out the signs whose place they took.
  [[gnu::always_inline]] void take_spare_bits() {
    const Ints<A> spare = signs_ >> 25 & 0x55;
    const Ints<A> twos = (spare | spare >> 1) & 0x33;
    extra_ = (twos | twos >> 2) & 15;
    Ints<A> parity = signs_ ^ signs_ << 16;
    parity ^= parity << 8;
    signs_ ^= (parity ^ parity << 1) & ~0x55ffffff;
  }

  Floats<A> steps_;
  Ints<A> signs_{0};
  Ints<A> extra_{0};
  Ints<A> entries_[pairs];
};

template <class A, std::size_t Index>
using BlockCodes = std::conditional_t<codings[Index].codebook.size != 0, CodebookCodes<A, Index>,
                                      std::conditional_t<codings[Index].trits, TritCodes<A>, PlaneCodes<A, Index>>>;

}  // namespace gatefold::detail::simd
