// Matrix products in every format against a plain f64 formula, on every path that this CPU has.
#include <doctest/doctest.h>

#include "support/kernels.hpp"

using namespace gatefold;
using namespace gatefold::detail;
using namespace gatefold::test;

namespace {

/// Blocks of which every rounded value is at an end of its range.
std::vector<float> extreme_blocks(std::size_t count, std::uint64_t seed, float size) {
  std::vector<float> values;
  while (count-- > 0) {
    float block[block_columns];
    std::ranges::transform(noise(block_columns, seed + count), block,
                           [&](float x) { return std::copysign(size / 32, x); });
    hadamard(block);
    std::ranges::transform(block, rotation_signs, std::back_inserter(values), std::multiplies());
  }
  return values;
}

constexpr Format span_formats[] = {Format::q8, Format::q6, Format::q4, Format::q3};
constexpr Format rounded_formats[] = {Format::q8_32, Format::q6_32, Format::q4_32};

/// Twelve even terms are as good as normal.
std::vector<float> normal_noise(std::size_t count) {
  std::vector<float> values = noise(count, 4, 0.02F);
  for (std::uint64_t term = 5; term < 16; ++term)
    std::ranges::transform(values, noise(count, term, 0.02F), values.begin(), std::plus());
  return values;
}

double relative_squared_error(const std::vector<float>& rounded, const std::vector<float>& exact) {
  double errors = 0;
  double squares = 0;
  for (std::size_t at = 0; at < exact.size(); ++at) {
    errors += std::pow(rounded[at] - exact[at], 2);
    squares += std::pow(exact[at], 2);
  }
  return errors / squares;
}

}  // namespace

TEST_CASE("the paths of this run") {
  std::string names;
  for (const std::string_view name : simd_paths()) names += concat(" ", name);
  MESSAGE("tested:", names);
  CHECK(find_kernels().name == simd_paths().front());
  CHECK_REFUSED(InputError, "no SIMD path \"mmx\"", find_kernels("mmx"));
}

TEST_CASE("a product is the sum of its stored values, and the same for a token in any batch") {
  on_each_path([](const Kernels& kernels) {
    for (const Format format : formats_from(Format::f32)) {
      if (!is_ours(format)) break;
      for (const auto [rows, columns] : {std::array<std::size_t, 2>{1, 1}, {5, 3}, {32, 64}, {47, 33}, {72, 331}}) {
        Packed(kernels, format, noise(rows * columns, 1), columns).check_product(kernels, noise(19 * columns, 2));
      }
    }
  });
}

TEST_CASE("so is one with any bits of any format with a scale for each block") {
  for (const Format format : formats_from(Format::q8_32)) {
    const std::size_t columns = coding_of(format).scales == Scales::stepped ? 512 : 288;
    const Packed packed = Packed::of_random_bits(format, 37, columns);
    on_each_path([&](const Kernels& kernels) { packed.check_product(kernels, noise(19 * columns, 3)); });
  }
}

TEST_CASE("the highest and lowest levels do not saturate with the largest inputs") {
  std::vector<float> inputs;
  for (const auto& [even, odd] : {std::pair{1.0F, 1.0F}, {-1.0F, -1.0F}, {1.0F, 0.0F}, {0.0F, -1.0F}, {1.0F, -1.0F}}) {
    for (std::size_t column = 0; column < 256; ++column) inputs.push_back(1e20F * (column % 2 == 0 ? even : odd));
  }
  for (const Format format : formats_from(Format::q8_0)) {
    for (const int level :
         {format == Format::mxfp4 || format == Format::nvfp4 ? 7 : 0, 255}) {  // FP4's 0 is zero, and its 7 the largest
      const Packed packed = Packed::of_random_bits(format, 9, 256, level);
      on_each_path([&](const Kernels& kernels) { packed.check_product(kernels, inputs); });
    }
  }
}

TEST_CASE("each format keeps weights to its precision") {
  const std::vector<float> weights = noise(std::size_t{47} * 75, 3);
  on_each_path([&](const Kernels& kernels) {
    CHECK(Packed(kernels, Format::f32, weights, 75).values() == weights);
    CHECK(error_of(Packed(kernels, Format::f16, weights, 75).values(), weights) <= 0x1p-11);
    CHECK(error_of(Packed(kernels, Format::bf16, weights, 75).values(), weights) <= 0x1p-8);
    for (const Format format : rounded_formats) {
      // A rotated block's largest value is about 2.3 deviations, and rounding errs by a step over the root of 12.
      const double error = relative_squared_error(Packed(kernels, format, weights, 75).values(), weights);
      CHECK(std::sqrt(error) <= 1.1 * 2.3 / std::sqrt(12) * step_of(format));
    }
  });
}

TEST_CASE(
    "formats of blocks have less error than scaling each block by its largest weight, and much less with outliers") {
  for (const auto& [outlier, share] : {std::pair{1.0F, 0.9}, {30.0F, 0.5}}) {
    std::vector<float> weights = normal_noise(std::size_t{64} * 256);
    for (std::size_t at = 7; at < weights.size(); at += 32) weights[at] *= outlier;
    for (const Format format : rounded_formats) {
      const std::vector<float> ours = Packed(find_kernels(), format, weights, 256).values();
      double our_error = 0;
      double plain_error = 0;
      for (std::size_t at = 0; at < weights.size(); ++at) {
        double scale = 0;
        for (const float weight : std::span(weights).subspan(at / 32 * 32, 32)) {
          scale = std::max(scale, std::abs(weight) / (coding_of(format).zero - 1.0));
        }
        plain_error += std::pow(std::round(weights[at] / scale) * scale - weights[at], 2);
        our_error += std::pow(ours[at] - weights[at], 2);
      }
      INFO(name_of(format), " with an outlier of ", outlier);
      CHECK(our_error < share * plain_error);
    }
  }
}

TEST_CASE("rotated sums do not saturate, whatever the signs and sizes") {
  on_each_path([](const Kernels& kernels) {
    for (const Format format : rounded_formats) {
      for (const float size : {1e-2F, 1.0F, 1e5F}) {
        const std::vector<float> inputs = extreme_blocks(80, 200, 1e20F);
        const std::vector<float> weights = extreme_blocks(80, 100, size);
        const Packed packed(kernels, format, weights, 64);
        CHECK(error_of(packed.values(), weights) < 1.0 / coding_of(format).zero);
        packed.check_product(kernels, inputs);
      }
    }
  });
}

TEST_CASE("spans of every length round normal weights about as well as their levels can, with outliers too") {
  // For q4 and q3 these are Lloyd and Max's least errors, and otherwise a twelfth of the squared step.
  const double least[] = {1 / (12 * 37.0 * 37), 1 / (12 * 10.5 * 10.5), 0.0095, 0.0345};
  for (const std::size_t columns : {32U, 96U, 160U, 224U, 448U}) {
    std::vector<float> weights = normal_noise(32 * columns);
    for (std::size_t at = 7; at < weights.size() / 2; at += columns) weights[at] *= 100;
    for (const Format format : span_formats) {
      INFO(name_of(format), " with ", columns, " columns");
      const std::vector<float> rounded = Packed(find_kernels(), format, weights, columns).values();
      CHECK(relative_squared_error(rounded, weights) < 1.1 * least[span_coding_index(format)]);
      // Rounding must not shrink them: the nearest levels of q3 would, by 3.5%.
      const double kept = product(doubles(rounded), doubles(weights), weights.size())[0] /
                          product(doubles(weights), doubles(weights), weights.size())[0];
      CHECK(std::abs(kept - 1) < 0.003);
    }
  }
}

TEST_CASE("a span's sums do not overflow where weights and inputs are parallel, and at the ends of their ranges") {
  std::vector<float> rows = extreme_blocks(6, 100, 1);
  const auto add_rotated = [&](auto value_of) {
    float block[block_columns];
    for (std::size_t c = 0; c < block_columns; ++c) block[c] = value_of(c);
    hadamard(block);
    std::ranges::transform(block, rotation_signs, std::back_inserter(rows), std::multiplies());
  };
  for (const float sign : {1.0F, -1.0F}) {
    for (const std::size_t count : {1U, 2U, 3U, 6U, 32U})
      add_rotated([&](std::size_t c) { return c < count ? sign : 0; });
  }
  std::vector<float> large = rows;
  for (float& value : large) value *= 1e20F;
  on_each_path([&](const Kernels& kernels) {
    for (const Format format : span_formats) Packed(kernels, format, rows, block_columns).check_product(kernels, large);
  });
}

TEST_CASE("our formats pass on zeros and what is not a number, and refuse weights beyond their scales") {
  on_each_path([](const Kernels& kernels) {
    for (const Format format : formats_from(Format::q8)) {
      if (!is_ours(format)) break;
      CHECK(Packed(kernels, format, std::vector<float>(40), 40).times(kernels, noise(40, 1)) == std::vector{0.0F});
      const Packed packed(kernels, format, noise(40, 7), 40);
      const Packed spare(format, 1, 40);
      std::vector<float> inputs(40);
      CHECK(packed.times(kernels, inputs) == std::vector{0.0F});
      for (std::size_t at = 0; at < inputs.size(); ++at) {
        inputs[at] = at % 3 == 0 ? INFINITY : NAN;
        CHECK_FALSE(std::isfinite(packed.times(kernels, inputs)[0]));
        CHECK_FALSE(pack_panel(kernels, format, inputs.data(), 1, 40, spare.memory.data()));
        inputs[at] = has_spans(format) ? 1e17F : 1e7F;
        CHECK_FALSE(pack_panel(kernels, format, inputs.data(), 1, 40, spare.memory.data()));
        inputs[at] = 0;
      }
    }
  });
}

TEST_CASE("f16 weights of every size are read exactly") {
  std::vector<float> weights(0x7c00);
  for (std::uint16_t bits = 0; bits < 0x7c00; ++bits) {
    weights[bits] = static_cast<float>(F16{bits}) * (bits % 2 == 0 ? 1.0F : -1.0F);
  }
  on_each_path([&](const Kernels& kernels) {
    CHECK(Packed(kernels, Format::f16, weights, 1).times(kernels, std::vector{1.0F}) == weights);
  });
}
