// GGUF's tensor types, and how to read the quantised values and scales of a block of 32 weights from each.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#include "../core/format.hpp"
#include "../kernels/quant/row_block.hpp"

namespace gatefold::detail {

struct GgufType {
  std::uint32_t id;
  Format format;
  std::size_t weights;  ///< in a block of the file
  std::size_t bytes;
};

inline constexpr GgufType gguf_types[] = {
    {0, Format::f32, 1, 4},         {1, Format::f16, 1, 2},       {30, Format::bf16, 1, 2},
    {8, Format::q8_0, 32, 34},      {2, Format::q4_0, 32, 18},    {3, Format::q4_1, 32, 20},
    {6, Format::q5_0, 32, 22},      {7, Format::q5_1, 32, 24},    {10, Format::q2_k, 256, 84},
    {11, Format::q3_k, 256, 110},   {12, Format::q4_k, 256, 144}, {13, Format::q5_k, 256, 176},
    {14, Format::q6_k, 256, 210},   {20, Format::iq4_nl, 32, 18}, {23, Format::iq4_xs, 256, 136},
    {39, Format::mxfp4, 32, 17},    {40, Format::nvfp4, 64, 36},  {21, Format::iq3_s, 256, 110},
    {18, Format::iq3_xxs, 256, 98}, {22, Format::iq2_s, 256, 82}, {17, Format::iq2_xs, 256, 74},
    {16, Format::iq2_xxs, 256, 66}, {29, Format::iq1_m, 256, 56}, {19, Format::iq1_s, 256, 50},
    {35, Format::tq2_0, 256, 66},   {34, Format::tq1_0, 256, 54},
};

/// By id, also those that we cannot read.
inline constexpr std::string_view gguf_type_names[] = {
    "F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
    "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
    "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
    "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0",  "Q2_0",   "F8_E4M3"};

/// Reads block `index`, of 32 weights, of a quantised row.
class GgufBlockReader {
 public:
  GgufBlockReader(const GgufType& type, const std::byte* row, std::size_t index)
      : part_(index % (type.weights / block_columns)),
        bytes_(row + index / (type.weights / block_columns) * type.bytes) {
    coding_of(type.format).codebook.size != 0 ? read_codebook(type.format) : read(type.format);
  }

  RowBlock block{};

 private:
  template <class T>
  [[nodiscard]] T at(std::size_t offset) const {
    T value;
    std::memcpy(&value, bytes_ + offset, sizeof value);
    return value;
  }

  [[nodiscard]] unsigned field(std::size_t offset, std::size_t shift, std::size_t bits) const {
    return static_cast<unsigned>(at<std::uint8_t>(offset) >> shift) & ((1U << bits) - 1);
  }

  /// Takes bits from each of 32 bytes in a row, as bits `to` and up of the levels.
  void plane(std::size_t offset, std::size_t shift, std::size_t bits, std::size_t to = 0) {
    for (std::size_t quad = 0; quad < block_quads; ++quad) {
      block.quads[quad] |= (at<std::uint32_t>(offset + 4 * quad) >> shift & byte_mask(bits)) << to;
    }
  }

  /// Byte j holds the weights j and j + 16.
  void nibbles(std::size_t offset) {
    for (std::size_t quad = 0; quad < block_quads; ++quad) {
      block.quads[quad] |= at<std::uint32_t>(offset + quad % 4 * 4) >> quad / 4 * 4 & byte_mask(4);
    }
  }

  /// Bit j of a word is the fifth of weight j.
  void fifth_bits(std::size_t offset) {
    for (std::size_t quad = 0; quad < block_quads; ++quad) {
      block.quads[quad] |= ((at<std::uint32_t>(offset) >> 4 * quad & 15U) * 0x204081U & byte_mask(1)) << 4U;
    }
  }

  void factor(std::size_t group, std::size_t kind, unsigned bits) {
    block.factors[group][kind] = static_cast<std::uint16_t>(bits & 0xffU);
  }

  /// GGUF subtracts the minimums of its K types.
  void steps(std::size_t offset) {
    block.steps[0] = at<F16>(offset);
    block.steps[1] = {static_cast<std::uint16_t>(at<std::uint16_t>(offset + 2) ^ 0x8000U)};
  }

  /// Eight scales and eight minimums of 6 bits, in 12 bytes.
  void six_bit_factors() {
    steps(0);
    for (std::size_t kind = 0; kind < 2; ++kind) {
      const std::size_t first = 4 + 4 * kind + part_ % 4;
      factor(0, kind, part_ < 4 ? field(first, 0, 6) : field(8 + part_, 4 * kind, 4) | field(first, 6, 2) << 4U);
    }
  }

  /// The indices of a block: a byte each from `low` on, and so many further bits each from the word `high`.
  void indices(std::size_t count, std::size_t low, std::uint32_t high = 0, std::size_t bits = 0,
               std::size_t apart = 0) {
    for (std::size_t index = 0; index < count; ++index) {
      block.fields.indices[index] =
          static_cast<std::uint16_t>(field(low + index, 0, 8) | (high >> index * apart & ((1U << bits) - 1)) << 8U);
    }
  }

  /// The signs of eight weights from those of seven.
  void even_signs(std::size_t eighth, std::uint32_t seven) {
    block.fields.signs |= (seven | static_cast<std::uint32_t>(std::popcount(seven) % 2) << 7U) << 8 * eighth;
  }

  /// A word of four times seven signs, and a scale.
  void signs_and_scale(std::size_t offset) {
    for (std::size_t eighth = 0; eighth < 4; ++eighth)
      even_signs(eighth, at<std::uint32_t>(offset) >> 7 * eighth & 127U);
    scales(at<std::uint32_t>(offset) >> 28U);
  }

  void scales(std::uint32_t both, unsigned bits = 4) {
    for (std::uint8_t& scale : block.fields.scales) {
      scale = static_cast<std::uint8_t>(both & ((1U << bits) - 1));
      both >>= bits;
    }
  }

  void read_iq1_m() {
    unsigned step = 0;
    for (std::size_t word = 0; word < 4; ++word) step |= field(49 + 2 * word, 4, 4) << 4 * word;
    block.steps[0] = {static_cast<std::uint16_t>(step)};
    const std::uint32_t high = at<std::uint16_t>(32 + 2 * part_);
    indices(4, 4 * part_, high, 3, 4);
    for (std::size_t entry = 0; entry < 4; ++entry)
      block.fields.signs |= (high >> (4 * entry + 3) & 1U) * 0xffU << 8 * entry;
    scales(std::uint32_t{at<std::uint16_t>(48 + part_ / 2 * 2)} >> part_ % 2 * 6, 3);
  }

  void read_codebook(Format format) {
    block.steps[0] = at<F16>(0);
    switch (format) {
      case Format::iq3_s:
        indices(8, 2 + 8 * part_, field(66 + part_, 0, 8), 1, 1);
        block.fields.signs = at<std::uint32_t>(74 + 4 * part_);
        return scales(field(106 + part_ / 2, part_ % 2 * 4, 4));
      case Format::iq3_xxs:
        indices(8, 2 + 8 * part_);
        return signs_and_scale(66 + 4 * part_);
      case Format::iq2_s:
        indices(4, 2 + 4 * part_, field(66 + part_, 0, 8), 2, 2);
        block.fields.signs = at<std::uint32_t>(34 + 4 * part_);
        return scales(field(74 + part_, 0, 8));
      case Format::iq2_xs:
        for (std::size_t entry = 0; entry < 4; ++entry) {
          const std::uint32_t word = at<std::uint16_t>(2 + 8 * part_ + 2 * entry);
          block.fields.indices[entry] = static_cast<std::uint16_t>(word & 511U);
          even_signs(entry, word >> 9U);
        }
        return scales(field(66 + part_, 0, 8));
      case Format::iq2_xxs:
        indices(4, 2 + 8 * part_);
        return signs_and_scale(6 + 8 * part_);
      case Format::iq1_s:
        indices(4, 2 + 4 * part_, at<std::uint16_t>(34 + 2 * part_), 3, 3);
        block.fields.signs = field(35 + 2 * part_, 7, 1) * ~0U;
        return scales(field(35 + 2 * part_, 4, 3));
      default:
        return read_iq1_m();
    }
  }

  /// The bytes come in runs of 32, 16 and 4. Each run gives its first digits, then its second ones, and so on.
  void read_tq1_0() {
    block.steps[0] = at<F16>(52);
    for (std::size_t column = 0; column < block_columns; ++column) {
      std::size_t weight = part_ * block_columns + column;
      std::size_t first = 0;
      std::size_t run = 32;
      while (weight >= 5 * run) {
        weight -= 5 * run;
        first += std::exchange(run, run == 32 ? 16 : 4);
      }
      block.quads[column / 4] |= trit_of(field(first + weight % run, 0, 8), weight / run) << column % 4 * 8;
    }
  }

  /// Byte j of a group holds its weights j and j + 8. The one scale that is no number counts as 0.
  void read_nvfp4() {
    for (std::size_t group = 0; group < 2; ++group) factor(group, 0, field(2 * part_ + group, 0, 7) % 0x7f);
    for (std::size_t quad = 0; quad < block_quads; ++quad)
      block.quads[quad] =
          at<std::uint32_t>(4 + 16 * part_ + quad / 4 * 8 + quad % 2 * 4) >> quad / 2 % 2 * 4 & byte_mask(4);
  }

  void read(Format format) {
    const bool minimum = format == Format::q4_1 || format == Format::q5_1;
    const std::size_t after = minimum ? 4 : 2;
    if (coding_of(format).scales == Scales::f16) block.factors[0][0] = at<std::uint16_t>(0);
    if (minimum) block.factors[0][1] = at<std::uint16_t>(2);
    switch (format) {
      case Format::q8_0:
        plane(2, 0, 8);
        for (std::uint32_t& quad : block.quads) quad ^= 0x80808080U;
        return;
      case Format::q5_0:
      case Format::q5_1:
        fifth_bits(after);
        return nibbles(after + 4);
      case Format::mxfp4:
        factor(0, 0, field(0, 0, 8));
        return nibbles(1);
      case Format::nvfp4:
        return read_nvfp4();
      case Format::tq1_0:
        return read_tq1_0();
      case Format::tq2_0:
        block.steps[0] = at<F16>(64);
        return plane(part_ / 4 * 32, part_ % 4 * 2, 2);
      case Format::iq4_xs:
        block.steps[0] = at<F16>(0);
        factor(0, 0, (field(4 + part_ / 2, part_ % 2 * 4, 4) | field(2 + part_ / 4, part_ % 4 * 2, 2) << 4U) - 32);
        return nibbles(8 + 16 * part_);
      case Format::q2_k:
        steps(80);
        for (std::size_t i = 0; i < 4; ++i) factor(i / 2, i % 2, field(2 * part_ + i / 2, i % 2 * 4, 4));
        return plane(16 + part_ / 4 * 32, part_ % 4 * 2, 2);
      case Format::q3_k:
        block.steps[0] = at<F16>(108);
        for (const std::size_t i : {2 * part_, 2 * part_ + 1}) {
          factor(i % 2, 0, (field(96 + i % 8, i / 8 * 4, 4) | field(104 + i % 4, i / 4 * 2, 2) << 4U) - 32);
        }
        plane(0, part_, 1, 2);
        return plane(32 + part_ / 4 * 32, part_ % 4 * 2, 2);
      case Format::q4_k:
        six_bit_factors();
        return plane(16 + part_ / 2 * 32, part_ % 2 * 4, 4);
      case Format::q5_k:
        six_bit_factors();
        plane(16, part_, 1, 4);
        return plane(48 + part_ / 2 * 32, part_ % 2 * 4, 4);
      case Format::q6_k:
        block.steps[0] = at<F16>(208);
        for (std::size_t group = 0; group < 2; ++group) factor(group, 0, field(192 + 2 * part_ + group, 0, 8));
        plane(128 + part_ / 4 * 32, part_ % 4 * 2, 2, 4);
        return plane(part_ / 4 * 64 + part_ % 2 * 32, part_ % 4 / 2 * 4, 4);
      default:  // q4_0, q4_1 and iq4_nl
        return nibbles(after);
    }
  }

  std::size_t part_;  // of the file's block
  const std::byte* bytes_;
};

}  // namespace gatefold::detail
