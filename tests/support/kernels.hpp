// Matrices of every format for the kernels' tests, and what a product with them must give.
#pragma once

#include <doctest/doctest.h>

#include <gatefold/kernels/gemm/gemm.hpp>
#include <gatefold/kernels/paths.hpp>

#include "numbers.hpp"

namespace gatefold::test {

template <class Body>
void on_each_path(const Body& body) {
  for (const detail::Kernels* kernels : detail::usable_kernels()) {
    INFO("path: ", std::string(kernels->name));
    body(*kernels);
  }
}

inline std::vector<Format> formats_from(Format first) {
  std::vector<Format> formats;
  for (auto at = static_cast<std::size_t>(first); at < detail::format_names.size(); ++at) {
    formats.push_back(static_cast<Format>(at));
  }
  return formats;
}

/// Between two levels of a format of ours, as a share of its largest level.
inline double step_of(Format format) {
  return std::ldexp(2.0, -static_cast<int>(detail::has_spans(format) ? detail::span_coding_of(format).bits
                                                                     : detail::coding_of(format).bits));
}

struct Packed {
  detail::Buffer memory;
  detail::PackedMatrix matrix;

  Packed(Format format, std::size_t rows, std::size_t columns)
      : memory(detail::matrix_bytes(format, rows, columns)), matrix{memory.data(), format, rows, columns} {}

  Packed(const detail::Kernels& kernels, Format format, const std::vector<float>& weights, std::size_t columns)
      : Packed(format, weights.size() / columns, columns) {
    for (std::size_t row = 0; row < matrix.rows; row += detail::panel_rows) {
      REQUIRE(pack_panel(kernels, format, &weights[row * columns], std::min(detail::panel_rows, matrix.rows - row),
                         columns, panel_of(row)));
    }
  }

  /// With a `level`, it takes an entry whose digits are as large as can be.
  static detail::CodebookFields random_fields(const detail::Codebook& book, const auto& draw, int level) {
    detail::CodebookFields fields{};
    for (std::uint16_t& index : fields.indices)
      index = static_cast<std::uint16_t>((level < 0 ? draw() : book.size - 1) % book.size);
    for (std::uint8_t& scale : fields.scales) scale = static_cast<std::uint8_t>(draw() % (1U << book.scale_bits));
    fields.signs = level < 0 ? draw() : static_cast<std::uint32_t>(level) * 0x01010101U;
    return fields;
  }

  /// Every stored bit is random, within the ranges of GGUF. With `level`, all levels are that, as far as it fits.
  static Packed of_random_bits(Format format, std::size_t rows, std::size_t columns, int level = -1) {
    using namespace detail;
    Packed packed(format, rows, columns);
    const Coding& coding = coding_of(format);
    std::uint64_t drawn = 0;
    const auto draw = [&] { return static_cast<std::uint32_t>(random_bits(5, drawn++)); };
    const auto half = [&] { return F16::from(noise(1, draw())[0]); };
    for (std::size_t row = 0; row < rows; ++row) {
      RowBlock block{};
      for (std::size_t index = 0; index * block_columns < columns; ++index) {
        for (F16& step : block.steps) step = index % span_blocks == 0 ? half() : step;
        for (std::uint32_t& quad : block.quads) {
          quad = (level < 0 ? draw() : static_cast<std::uint32_t>(level) * 0x01010101U) & byte_mask(coding.bits);
          if (coding.trits) quad &= ~(quad >> 1U & byte_mask(1));  // 3 becomes 2
        }
        block.wide_step = 0.37F;
        if (coding.codebook.size != 0) block.fields = random_fields(coding.codebook, draw, level);
        for (std::size_t at = 0; at < 4; ++at) {
          const std::uint32_t byte = coding.scales == Scales::exponent
                                         ? 124 + draw() % 8
                                         : draw() % (coding.scales == Scales::e4m3 ? 127 : 256);
          block.factors[at / 2][at % 2] = coding.scales == Scales::f16 ? half().bits : static_cast<std::uint16_t>(byte);
        }
        put_block(coding, packed.panel_of(row), row % panel_rows, index, block);
      }
    }
    return packed;
  }

  [[nodiscard]] std::byte* panel_of(std::size_t row) const {
    return memory.data() + (matrix.panel_of(row) - matrix.data);
  }

  [[nodiscard]] std::vector<float> values() const {
    std::vector<float> result(matrix.rows * matrix.columns);
    for (std::size_t row = 0; row < matrix.rows; ++row) unpack_row(matrix, row, &result[row * matrix.columns]);
    return result;
  }

  [[nodiscard]] std::vector<float> times(const detail::Kernels& kernels, std::span<const float> rows) const {
    const std::size_t tokens = rows.size() / matrix.columns;
    std::vector<float> result(tokens * matrix.rows);
    const detail::Buffer scratch(detail::multiply_scratch(tokens, matrix.columns));
    detail::multiply({&kernels, nullptr, 1, detail::Arena(scratch)}, rows.data(), tokens, {matrix, result.data()});
    return result;
  }

  /// The rounded spans, turned back by the rotation as its definition has it.
  static Doubles spans_as_seen(const detail::Kernels& kernels, std::span<const float> row) {
    using namespace detail;
    std::vector<InputSpan> spans(divide_up(row.size(), 256));
    kernels.quantize_spans(row.data(), row.size(), spans.data());
    Doubles result;
    for (std::size_t start = 0, piece = 0; start < row.size(); start += piece) {
      piece = std::min<std::size_t>(256, std::bit_floor(round_up(row.size(), 32) - start));
      const InputSpan& span = spans[start / 256];
      Doubles values;
      for (std::size_t c = start % 256; values.size() < piece; ++c) {
        const InputSpan::Block& block = span.blocks[c / 32];
        values.push_back(block.values[c % 32] * std::max<int>(block.multipliers[c / 2 % 2], 1));  // 0 if unused
      }
      const double* piece_values = values.data();
      for (std::size_t c = start; c < std::min(start + piece, row.size()); ++c) {
        double sum = 0;
        for (std::size_t i = 0; i < piece; ++i)
          sum += __builtin_parityll(i & c) == 0 ? piece_values[i] : -piece_values[i];
        const double sign = std::popcount(c % 256 & c % 256 / 2) % 2 == 0 ? 1 : -1;
        result.push_back(span.scale * sum * sign / std::sqrt(static_cast<double>(piece)));
      }
    }
    return result;
  }

  /// What the product takes its inputs to be. For a rotated format that is S H of the rounded blocks, with H from its
  /// definition.
  [[nodiscard]] Doubles as_seen(const detail::Kernels& kernels, const std::vector<float>& rows) const {
    using namespace detail;
    Doubles result;
    if (!is_quantized(matrix.format)) {
      const bool rounded = input_form(kernels, matrix) == InputForm::bf16;
      for (const float value : rows) result.push_back(rounded ? static_cast<float>(Bf16::from(value)) : value);
      return result;
    }
    for (std::size_t row = 0; has_spans(matrix.format) && row < rows.size(); row += matrix.columns) {
      const Doubles seen = spans_as_seen(kernels, std::span(rows).subspan(row, matrix.columns));
      result.insert(result.end(), seen.begin(), seen.end());
    }
    if (has_spans(matrix.format)) return result;
    const bool rotated = coding_of(matrix.format).rotated;
    std::vector<InputBlock> blocks(divide_up(matrix.columns, block_columns));
    for (std::size_t row = 0; row < rows.size(); row += matrix.columns) {
      kernels.quantize(&rows[row], matrix.columns, rotated, blocks.data());
      for (std::size_t c = 0; c < matrix.columns; ++c) {
        const InputBlock& block = blocks[c / 32];
        double sum = 0;
        for (std::size_t i = 0; rotated && i < 32; ++i)
          sum += block.values[i] * (std::popcount(i & c) % 2 == 0 ? 1.0 : -1.0);
        result.push_back(double{block.scale} * (rotated ? sum * rotation_signs[c % 32] : block.values[c % 32]));
      }
    }
    return result;
  }

  /// Against f64, and against the same tokens in smaller batches.
  void check_product(const detail::Kernels& kernels, const std::vector<float>& inputs) const {
    const auto [data, format, rows, columns, bias, precise, finder] = matrix;
    INFO(name_of(format), " ", matrix.rows, " x ", matrix.columns);
    const std::vector<float> all = times(kernels, inputs);
    double allowed = f32_error;
    if (detail::is_quantized(format) && columns % detail::block_columns != 0) {
      allowed = step_of(format) / 127;  // rounding errors reach the padding, where two multiply
    }
    const Doubles seen = as_seen(kernels, inputs);
    CHECK(error_of(seen, inputs) < 0.04);  // some steps of 1/127 of two neighbours
    CHECK(error_of(all, product(seen, doubles(values()), columns)) < allowed);
    for (const std::size_t tokens : {1U, 2U, 3U, 4U, 5U, 7U, 9U, 13U, 17U}) {
      if (tokens * columns >= inputs.size()) break;
      CHECK(same_bits(times(kernels, std::span(inputs).last(tokens * columns)), std::span(all).last(tokens * rows)));
    }
  }
};

}  // namespace gatefold::test
