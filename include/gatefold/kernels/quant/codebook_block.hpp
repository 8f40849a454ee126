// One row's share of a block whose weights are entries of a table: its way into a panel and out again.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "coding.hpp"

namespace gatefold::detail {

/// What `Codebook` describes, with each field on its own.
struct CodebookFields {
  std::uint16_t indices[block_quads];
  std::uint32_t signs;  ///< a bit for each weight
  std::uint8_t scales[2];
};

/// Stands for the extra bits, after the words of a block.
inline constexpr std::size_t extra_word = 3;

/// Moves bit 4 q + i to bit 8 i + q.
constexpr std::uint32_t signs_by_byte(std::uint32_t signs) {
  std::uint32_t word = 0;
  for (unsigned byte = 0; byte < 4; ++byte) {
    std::uint32_t bits = signs >> byte & 0x11111111U;
    bits = (bits | bits >> 3U) & 0x03030303U;
    bits = (bits | bits >> 6U) & 0x000f000fU;
    word |= ((bits | bits >> 12U) & 0xffU) << 8 * byte;
  }
  return word;
}

/// Calls `move(word, first_bit, bits, field, first_bit_of_field)` for each piece of the indices and scales. Returns the
/// first of the extra bits that those leave.
template <class Fields, class Move>
int move_fields(const Coding& coding, Fields& fields, Move move) {
  const Codebook& book = coding.codebook;
  for (int index = 0; index < book.indices; ++index) {
    const int pair = index / 2;
    move(static_cast<std::size_t>(pair / 2), pair % 2 * 8 + index % 2 * 16, 8, fields.indices[index], 0);
    move(extra_word, (index % 2 * book.indices / 2 + pair) * book.high_bits, book.high_bits, fields.indices[index], 8);
  }
  int next = book.indices * book.high_bits;
  const std::size_t groups = coding.group < block_columns ? 2 : 1;
  for (std::size_t group = 0; group < groups; ++group, next += book.scale_bits)
    move(extra_word, next, book.scale_bits, fields.scales[group], 0);
  return next;
}

inline void put_fields(const Coding& coding, std::byte* block, std::size_t row, const CodebookFields& fields) {
  const Codebook& book = coding.codebook;
  std::uint32_t words[extra_word + 1] = {};
  const int shared =
      move_fields(coding, fields, [&](std::size_t word, int first, int bits, std::uint32_t field, int from) {
        words[word] |= (field >> from & ((1U << bits) - 1)) << first;
      });
  if (book.words > book.index_words) words[book.index_words] = signs_by_byte(fields.signs);
  for (int entry = 0; entry < book.shared_signs; ++entry)
    words[extra_word] |= (fields.signs >> 8 * entry & 1U) << (shared + entry);
  for (int bit = 0; bit < book.spare_bits; ++bit) {
    std::uint32_t& signs = words[book.index_words];
    signs = (signs & ~(1U << (25 + 2 * bit))) | (words[extra_word] >> bit & 1U) << (25 + 2 * bit);
  }
  for (std::size_t word = 0; word < book.words; ++word)
    std::memcpy(block + 4 * (word * panel_rows + row), &words[word], 4);
  std::byte* plane = block + 4 * book.words * panel_rows;
  for (int byte = 0; byte < book.extra_bytes; ++byte, plane += panel_rows)
    plane[row] = static_cast<std::byte>(words[extra_word] >> (book.spare_bits + 8 * byte));
}

inline CodebookFields get_fields(const Coding& coding, const std::byte* block, std::size_t row) {
  const Codebook& book = coding.codebook;
  std::uint32_t words[extra_word + 1] = {};
  for (std::size_t word = 0; word < book.words; ++word)
    std::memcpy(&words[word], block + 4 * (word * panel_rows + row), 4);
  const std::byte* plane = block + 4 * book.words * panel_rows;
  for (int byte = 0; byte < book.extra_bytes; ++byte, plane += panel_rows)
    words[extra_word] |= std::to_integer<std::uint32_t>(plane[row]) << (book.spare_bits + 8 * byte);
  for (int bit = 0; bit < book.spare_bits; ++bit) {
    std::uint32_t& signs = words[book.index_words];
    words[extra_word] |= (signs >> (25 + 2 * bit) & 1U) << bit;
    signs ^= static_cast<std::uint32_t>(std::popcount(signs & 0x03030303U << 2 * bit) % 2) << (25 + 2 * bit);
  }
  CodebookFields fields{};
  const int shared =
      move_fields(coding, fields, [&]<class Field>(std::size_t word, int first, int bits, Field& field, int to) {
        field |= static_cast<Field>((words[word] >> first & ((1U << bits) - 1)) << to);
      });
  for (int weight = 0; weight < int{block_columns}; ++weight) {
    const std::uint32_t sign = book.shared_signs != 0 ? words[extra_word] >> (shared + weight / 8 % book.shared_signs)
                                                      : words[book.index_words] >> (weight % 4 * 8 + weight / 4);
    fields.signs |= (sign & 1U) << weight;
  }
  return fields;
}

/// A weight's digit, and its sign as bit 3. That is its place in `Coding::table`.
inline std::size_t code_of(const Codebook& book, const CodebookFields& fields, std::size_t weight) {
  constexpr unsigned nibbles[] = {0, 8, 4, 12};
  const unsigned entry = book.entries[fields.indices[weight / (book.indices == 4 ? 8 : 4)]] >> nibbles[weight % 4];
  return (book.indices == 4 ? entry >> weight / 4 % 2 * 2 & 3U : entry & 7U) | (fields.signs >> weight & 1U) << 3U;
}

}  // namespace gatefold::detail
