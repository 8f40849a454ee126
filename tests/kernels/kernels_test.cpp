// Each kernel against a plain f64 formula, on every path that this CPU has, at odd sizes.
#include <doctest/doctest.h>

#include <gatefold/kernels/attend.hpp>
#include <gatefold/kernels/multiply.hpp>
#include <gatefold/kernels/paths.hpp>
#include <numbers>

#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::detail;
using namespace gatefold::test;

namespace {

template <class Body>
void on_each_path(const Body& body) {
  for (const Kernels* kernels : usable_kernels()) {
    INFO("path: ", std::string(kernels->name));
    body(*kernels);
  }
}

struct Packed {
  const Kernels* kernels;
  Buffer memory;
  PackedMatrix matrix;

  Packed(const Kernels& path, Format format, const std::vector<float>& weights, std::size_t columns)
      : kernels(&path),
        memory(matrix_bytes(format, weights.size() / columns, columns)),
        matrix{memory.data(), format, weights.size() / columns, columns} {
    for (std::size_t row = 0; row < matrix.rows; row += panel_rows) {
      REQUIRE(pack_panel(path, format, &weights[row * columns], std::min(panel_rows, matrix.rows - row), columns,
                         memory.data() + matrix_bytes(format, row, columns)));
    }
  }

  [[nodiscard]] std::vector<float> values() const {
    std::vector<float> result(matrix.rows * matrix.columns);
    for (std::size_t row = 0; row < matrix.rows; ++row) unpack_row(matrix, row, &result[row * matrix.columns]);
    return result;
  }

  [[nodiscard]] std::vector<float> times(std::span<const float> rows) const {
    const std::size_t tokens = rows.size() / matrix.columns;
    std::vector<float> result(tokens * matrix.rows);
    const Buffer scratch(multiply_scratch(tokens, matrix.columns));
    multiply({kernels, nullptr, 1, Arena(scratch)}, rows.data(), tokens, {matrix, result.data()});
    return result;
  }
};

/// What a q8 product takes its inputs to be: S H of the rounded blocks, with H from its definition.
Doubles as_quantized(const Kernels& kernels, const std::vector<float>& rows, std::size_t columns) {
  Doubles result;
  std::vector<InputBlock> blocks(divide_up(columns, block_columns));
  for (std::size_t row = 0; row < rows.size(); row += columns) {
    kernels.quantize(&rows[row], columns, blocks.data());
    for (std::size_t c = 0; c < columns; ++c) {
      const InputBlock& block = blocks[c / 32];
      double sum = 0;
      for (std::size_t i = 0; i < 32; ++i) sum += block.values[i] * (std::popcount(i & c) % 2 == 0 ? 1.0 : -1.0);
      result.push_back(sum * block.scale * rotation_signs[c % 32]);
    }
  }
  return result;
}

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

constexpr Format formats[] = {Format::f32, Format::f16, Format::bf16, Format::q8};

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
    for (const Format format : formats) {
      for (const auto [rows, columns] : {std::array<std::size_t, 2>{1, 1}, {5, 3}, {32, 64}, {47, 33}, {104, 331}}) {
        INFO(name_of(format), " ", rows, " x ", columns);
        const Packed packed(kernels, format, noise(rows * columns, 1), columns);
        const std::vector<float> inputs = noise(19 * columns, 2);
        const std::vector<float> all = packed.times(inputs);
        const bool rounds = format == Format::q8;
        const Doubles seen = rounds ? as_quantized(kernels, inputs, columns) : doubles(inputs);
        // In a block that is not full, q8's rounding errors reach the padding, where two of them multiply.
        const double allowed = rounds && columns % block_columns != 0 ? 1.0 / 127 / 127 : f32_error;
        CHECK(error_of(all, product(seen, doubles(packed.values()), columns)) < allowed);
        for (std::size_t tokens = 1; tokens < 19; ++tokens) {
          CHECK(same_bits(packed.times(std::span(inputs).last(tokens * columns)), std::span(all).last(tokens * rows)));
        }
      }
    }
  });
}

TEST_CASE("each format keeps weights to its precision") {
  const std::vector<float> weights = noise(std::size_t{47} * 75, 3);
  on_each_path([&](const Kernels& kernels) {
    CHECK(Packed(kernels, Format::f32, weights, 75).values() == weights);
    CHECK(error_of(Packed(kernels, Format::f16, weights, 75).values(), weights) <= 0x1p-11);
    CHECK(error_of(Packed(kernels, Format::bf16, weights, 75).values(), weights) <= 0x1p-8);
    // The rotation makes q8's errors normal, with a deviation of about 1/350 here.
    CHECK(error_of(Packed(kernels, Format::q8, weights, 75).values(), weights) <= 5.0 / 350);
  });
}

TEST_CASE("q8 has less error than scaling each block by its largest weight, and much less with outliers") {
  for (const auto& [outlier, share] : {std::pair{1.0F, 0.9}, {30.0F, 0.3}}) {
    std::vector<float> weights = noise(std::size_t{64} * 256, 4, 0.02F);
    for (std::uint64_t term = 5; term < 16; ++term) {  // twelve terms are as good as normal
      std::ranges::transform(weights, noise(weights.size(), term, 0.02F), weights.begin(), std::plus());
    }
    for (std::size_t at = 7; at < weights.size(); at += 32) weights[at] *= outlier;
    const std::vector<float> ours = Packed(find_kernels(), Format::q8, weights, 256).values();
    double our_error = 0;
    double plain_error = 0;
    for (std::size_t at = 0; at < weights.size(); ++at) {
      double scale = 0;
      for (const float weight : std::span(weights).subspan(at / 32 * 32, 32))
        scale = std::max(scale, std::abs(weight) / 127.0);
      plain_error += std::pow(std::round(weights[at] / scale) * scale - weights[at], 2);
      our_error += std::pow(ours[at] - weights[at], 2);
    }
    CHECK(our_error < share * plain_error);
  }
}

TEST_CASE("q8 sums do not saturate, whatever the signs and sizes") {
  on_each_path([](const Kernels& kernels) {
    for (const float size : {1e-2F, 1.0F, 1e6F}) {
      const std::vector<float> weights = extreme_blocks(80, 100, size);
      const std::vector<float> inputs = extreme_blocks(80, 200, 1e20F);
      const Doubles expected = product(doubles(inputs), doubles(weights), 64);
      CHECK(error_of(Packed(kernels, Format::q8, weights, 64).times(inputs), expected) < 1.0 / 63);  // an input's step
    }
  });
}

TEST_CASE("q8 passes on zeros and what is not a number, and refuses weights beyond its scales") {
  on_each_path([](const Kernels& kernels) {
    CHECK(Packed(kernels, Format::q8, std::vector<float>(40), 40).times(noise(40, 1)) == std::vector{0.0F});
    const Packed packed(kernels, Format::q8, noise(40, 7), 40);
    std::vector<float> inputs(40);
    CHECK(packed.times(inputs) == std::vector{0.0F});
    for (std::size_t at = 0; at < inputs.size(); ++at) {
      inputs[at] = at % 3 == 0 ? INFINITY : NAN;
      CHECK_FALSE(std::isfinite(packed.times(inputs)[0]));
      Q8Weights blocks[2];
      CHECK_FALSE(kernels.pack_q8(inputs.data(), 1, 40, blocks));
      inputs[at] = 1e7F;
      CHECK_FALSE(kernels.pack_q8(inputs.data(), 1, 40, blocks));
      inputs[at] = 0;
    }
  });
}

TEST_CASE("f16 weights of every size are read exactly") {
  std::vector<float> weights(0x7c00);
  for (std::uint16_t bits = 0; bits < 0x7c00; ++bits) {
    weights[bits] = static_cast<float>(F16{bits}) * (bits % 2 == 0 ? 1.0F : -1.0F);
  }
  on_each_path([&](const Kernels& kernels) {
    CHECK(Packed(kernels, Format::f16, weights, 1).times(std::vector{1.0F}) == weights);
  });
}

TEST_CASE("activations follow their formulas, far out too") {
  std::vector<float> x = noise(256, 8, 8);
  std::ranges::copy(std::array{-1e30F, -200.0F, -88.5F, -30.0F, 0.0F, 30.0F, 200.0F, 1e18F}, x.begin());
  const std::vector<float> up = noise(256, 9);
  const auto relu = [](double value) { return std::max(value, 0.0); };
  on_each_path([&](const Kernels& kernels) {
    for (const auto& [f, formula] :
         {std::pair{Activation::relu, +relu}, {Activation::silu, silu}, {Activation::gelu, gelu}}) {
      std::vector<float> plain = x;
      std::vector<float> gated = up;
      kernels.activate(f, nullptr, plain.data(), x.size());
      kernels.activate(f, x.data(), gated.data(), x.size());
      double worst = 0;
      for (std::size_t at = 0; at < x.size(); ++at) {
        const double exact = formula(x[at]);
        worst += std::max(0.0, std::abs(plain[at] - exact) / (1 + std::abs(exact)) - 1e-6) +
                 std::abs(gated[at] - plain[at] * up[at]);
      }
      CHECK(worst == 0);
    }
  });
}

TEST_CASE("row kernels follow their formulas at every length, and write nothing beyond it") {
  on_each_path([](const Kernels& kernels) {
    for (std::size_t size = 1; size < 70; ++size) {
      const std::vector<float> a = noise(size, size, 200);
      const std::vector<float> b = noise(size, size + 100);
      std::vector<float> room(size + 1, 7);
      const std::span out(room.data(), size);
      kernels.softmax(a.data(), out.data(), size);
      CHECK(error_of(out, softmax_of(doubles(a))) < f32_error);
      kernels.rms_norm(a.data(), b.data(), 100, out.data(), size);
      CHECK(error_of(out, rms_norm_of(doubles(a), doubles(b), 100)) < f32_error);
      kernels.add_scaled(b.data(), a.data(), 0.25F, out.data(), size);
      Doubles sum = doubles(b);
      for (std::size_t at = 0; at < size; ++at) sum[at] += a[at] / 4;
      CHECK(error_of(out, sum) < f32_error);
      CHECK(room.back() == 7);
    }
  });
}

TEST_CASE("cosines and sines are right to 5e-7 over the whole turn") {
  on_each_path([](const Kernels& kernels) {
    std::vector<float> cosines;
    Doubles expected[2];
    for (int step = -512; step <= 512; ++step) {
      cosines.push_back(static_cast<float>(step) / 1024);
      expected[0].push_back(std::cos(step * std::numbers::pi / 512));
      expected[1].push_back(std::sin(step * std::numbers::pi / 512));
    }
    std::vector<float> sines(cosines.size());
    kernels.cos_sin(cosines.data(), sines.data(), sines.size());
    CHECK(error_of(cosines, expected[0]) < 5e-7);
    CHECK(error_of(sines, expected[1]) < 5e-7);
  });
}

TEST_CASE("tiled attention follows its formula, and is the same in any chunks") {
  constexpr std::size_t rows = 150;
  on_each_path([](const Kernels& kernels) {
    for (const AttentionSizes sizes :
         {AttentionSizes{1, 1, 3, 0, 9}, {6, 2, 40, 0, 1}, {2, 1, 64, 70, 0.5}, {2, 2, 8, 1, 1}, {36, 1, 4, 5, 2}}) {
      const HeadShape shape{sizes.query_heads, sizes.kv_heads, sizes.width};
      const std::size_t wide = shape.query_heads * shape.width;
      const std::size_t narrow = shape.kv_heads * shape.width;
      std::vector<float> q = noise(rows * wide, 1);
      std::vector<float> k = noise(rows * narrow, 2);
      const std::vector<float> v = noise(rows * narrow, 3);
      const auto in_chunks = [&](std::size_t chunk, Format format) {
        const Cache cache(
            {shape.kv_heads, shape.width, sizes.window == 0 ? rows : sizes.window + chunk + cache_block, format});
        const Buffer scratch(attend_scratch(shape, chunk, 1));
        std::vector<float> out(q.size());
        for (std::size_t at = 0; at < rows; at += chunk) {
          const CachedRows part{&cache, at, std::min(chunk, rows - at)};
          attend({&kernels, nullptr, 1, Arena(scratch)}, {shape,
                                                          &q[at * wide],
                                                          &k[at * narrow],
                                                          &v[at * narrow],
                                                          &out[at * wide],
                                                          {&part, 1},
                                                          {},
                                                          sizes.window,
                                                          static_cast<float>(sizes.scale)});
        }
        return out;
      };
      const Doubles expected = attention_of(doubles(q), doubles(k), doubles(v), sizes);
      for (const Format format : {Format::f32, Format::f16}) {
        INFO(name_of(format), " ", shape.query_heads, " heads of ", shape.width);
        const std::vector<float> whole = in_chunks(rows, format);
        CHECK(error_of(whole, expected) < (format == Format::f32 ? f32_error : 3e-3));  // f16 has 11 bits
        for (const std::size_t chunk : {1U, 7U, 37U}) CHECK(same_bits(in_chunks(chunk, format), whole));
      }
    }
  });
}
