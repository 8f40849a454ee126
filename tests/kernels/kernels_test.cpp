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

/// What a q8 product takes its inputs to be.
Doubles as_quantized(const Kernels& kernels, const std::vector<float>& rows, std::size_t columns) {
  Doubles result;
  std::vector<Q8Inputs> blocks(divide_up(columns, q8_block));
  for (std::size_t row = 0; row < rows.size(); row += columns) {
    kernels.quantize(&rows[row], columns, blocks.data());
    for (std::size_t c = 0; c < columns; ++c)
      result.push_back(double{blocks[c / 32].scale} * blocks[c / 32].values[c % 32]);
  }
  return result;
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
        const Doubles seen = format == Format::q8 ? as_quantized(kernels, inputs, columns) : doubles(inputs);
        CHECK(error_of(all, product(seen, doubles(packed.values()), columns)) < f32_error);
        for (std::size_t tokens = 1; tokens < 19; ++tokens) {
          CHECK(same_bits(packed.times(std::span(inputs).last(tokens * columns)), std::span(all).last(tokens * rows)));
        }
      }
    }
  });
}

TEST_CASE("each format keeps weights to half of its step") {
  const std::vector<float> weights = noise(std::size_t{47} * 75, 3);
  on_each_path([&](const Kernels& kernels) {
    CHECK(Packed(kernels, Format::f32, weights, 75).values() == weights);
    CHECK(error_of(Packed(kernels, Format::f16, weights, 75).values(), weights) <= 0x1p-11);
    CHECK(error_of(Packed(kernels, Format::bf16, weights, 75).values(), weights) <= 0x1p-8);
    // The coarsest scale that is tried has 121 steps. The finest may clip by one.
    CHECK(error_of(Packed(kernels, Format::q8, weights, 75).values(), weights) <= 1.0 / 120);
  });
}

TEST_CASE("q8 has less error than scaling each block by its largest weight") {
  const std::vector<float> weights = noise(std::size_t{64} * 256, 4, 0.02F);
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
  CHECK(our_error < 0.9 * plain_error);
}

TEST_CASE("q8 sums do not saturate, whatever the signs and sizes") {
  on_each_path([](const Kernels& kernels) {
    for (const float size : {1e-3F, 1.0F, 1e6F}) {
      std::vector<float> weights = noise(std::size_t{40} * 64, 5);
      std::vector<float> inputs = noise(std::size_t{40} * 64, 6);
      for (float& weight : weights) weight = std::copysign(size, weight);
      for (float& input : inputs) input = std::copysign(1e20F, input);
      // Every value is at the end of its range. An input's step is 1/63 of that.
      CHECK(error_of(Packed(kernels, Format::q8, weights, 64).times(inputs),
                     product(doubles(inputs), doubles(weights), 64)) < 0.02);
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
  std::vector<float> weights;
  for (std::uint16_t bits = 0; bits < 0x7c00; ++bits)
    weights.push_back(static_cast<float>(F16{bits}) * (bits % 2 == 0 ? 1.0F : -1.0F));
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
