// The widest tiles and the AMX path on any CPU: 16 emulated lanes, and the matrix unit in plain C++.
#include <doctest/doctest.h>

#include <gatefold/kernels/fixed_size.hpp>
#include <gatefold/kernels/gemm/amx_spans.hpp>
#include <gatefold/kernels/gemm/product.hpp>
#include <gatefold/kernels/quant/span_inputs.hpp>

#include "support/kernels.hpp"

using namespace gatefold;
using namespace gatefold::detail;
using namespace gatefold::test;

namespace {

using Wide = xsimd::emulated<512>;

/// The instructions as Intel's manual describes them. It throws where the CPU would fault.
struct PlainUnit {
  static inline simd::TileShapes shapes{};
  static inline std::uint8_t tiles[8][16][64];
  static inline std::size_t dots = 0;

  static void require(bool valid) {
    if (!valid) throw std::logic_error("invalid opcode");
  }

  static void configure(const simd::TileShapes& given) {
    shapes = given;
    for (std::size_t tile = 0; tile < 16; ++tile) {
      require(given.rows[tile] <= (tile < 8 ? 16 : 0) && given.row_bytes[tile] <= 64);
      require((given.rows[tile] == 0) == (given.row_bytes[tile] == 0));
    }
    require(given.palette == 1 && std::ranges::count(given.reserved, 0) == 15);
  }

  static void release() { shapes = {}; }

  template <int To>
  static void zero() {
    require(shapes.rows[To] != 0);
    std::memset(tiles[To], 0, sizeof tiles[To]);
  }

  template <int To>
  static void load(const void* at, std::size_t stride) {
    zero<To>();
    for (std::size_t row = 0; row < shapes.rows[To]; ++row) {
      std::memcpy(tiles[To][row], static_cast<const std::byte*>(at) + row * stride, shapes.row_bytes[To]);
    }
  }

  template <int From>
  static void store(void* at, std::size_t stride) {
    require(shapes.rows[From] != 0);
    for (std::size_t row = 0; row < shapes.rows[From]; ++row) {
      std::memcpy(static_cast<std::byte*>(at) + row * stride, tiles[From][row], shapes.row_bytes[From]);
    }
  }

  /// Calls `add(sum, row of inputs, n)` for each sum, where `n` is the sum's first byte in its row.
  template <class Sum, int Sums, int Inputs, int Weights, class Add>
  static void for_sums(const Add& add) {
    require(shapes.rows[Sums] != 0 && shapes.rows[Sums] == shapes.rows[Inputs]);
    require(shapes.row_bytes[Sums] == shapes.row_bytes[Weights] &&
            shapes.row_bytes[Inputs] == 4 * shapes.rows[Weights]);
    for (std::size_t m = 0; m < shapes.rows[Sums]; ++m) {
      for (std::size_t n = 0; n < shapes.row_bytes[Sums]; n += 4) {
        Sum sum = 0;
        std::memcpy(&sum, &tiles[Sums][m][n], sizeof sum);
        add(sum, tiles[Inputs][m], n);
        std::memcpy(&tiles[Sums][m][n], &sum, sizeof sum);
      }
    }
    ++dots;
  }

  template <int Sums, int Signed, int Unsigned>
  static void dot_bytes() {
    for_sums<std::int32_t, Sums, Signed, Unsigned>([](std::int32_t& sum, const std::uint8_t* inputs, std::size_t n) {
      for (std::size_t k = 0; k < shapes.row_bytes[Signed]; ++k) {
        sum += static_cast<std::int8_t>(inputs[k]) * tiles[Unsigned][k / 4][n + k % 4];
      }
    });
  }

  static float widened(const std::uint8_t* bf16) { return std::bit_cast<float>((bf16[0] + bf16[1] * 256U) << 16U); }

  template <int Sums, int Inputs, int Weights>
  static void dot_bf16() {
    for_sums<float, Sums, Inputs, Weights>([](float& sum, const std::uint8_t* inputs, std::size_t n) {
      float halves[2] = {};
      for (std::size_t k = 0; k < shapes.row_bytes[Inputs]; k += 2) {
        halves[k / 2 % 2] += widened(inputs + k) * widened(&tiles[Weights][k / 4][n + k % 4]);
      }
      sum += halves[0] + halves[1];
    });
  }
};

Kernels with_product(void (*product)(const Product&)) {
  Kernels kernels = find_kernels();
  kernels.block_product = product;
  return kernels;
}

}  // namespace

TEST_CASE("the AMX tiles follow the formula, and give the bits of the 16-lane tiles") {
  const Kernels amx = with_product(simd::multiply_bytes_on_amx<Wide, PlainUnit>);
  const Kernels plain = with_product(simd::multiply_quantized<Wide>);
  for (const Format format : {Format::q8_32, Format::q4_32, Format::q8_0, Format::q4_k, Format::q6_k, Format::iq4_nl}) {
    const std::size_t columns = coding_of(format).scales == Scales::stepped ? 512 : 288;
    const Packed packed = Packed::of_random_bits(format, 33, columns);
    const std::vector<float> inputs = noise(31 * columns, 4);  // two full tiles, and one of 7
    PlainUnit::dots = 0;
    const std::vector<float> all = packed.times(amx, inputs);
    INFO(name_of(format));
    CHECK((PlainUnit::dots > 0) == (coding_of(format).group == block_columns));
    CHECK(PlainUnit::shapes.palette == 0);
    CHECK(error_of(all, product(packed.as_seen(amx, inputs), doubles(packed.values()), columns)) < f32_error);
    CHECK(same_bits(packed.times(plain, inputs), all));
    const std::size_t fewer = 28;  // leaves 4 to the vectors
    CHECK(same_bits(packed.times(amx, std::span(inputs).first(fewer * columns)), std::span(all).first(fewer * 33)));
  }
}

TEST_CASE("the AMX tiles for spans follow the formula, and give the bits of the 16-lane tiles") {
  Kernels amx = find_kernels();
  amx.span_product = simd::multiply_spans_on_amx<Wide, PlainUnit>;
  amx.quantize_spans = simd::InputRounding<Wide>::run;
  Kernels plain = amx;
  plain.span_product = simd::multiply_spans<Wide>;
  for (const auto& [format, columns] : {std::pair{Format::q8, 288U}, {Format::q4, 320U}}) {  // odd and even last spans
    const Packed packed(amx, format, noise(std::size_t{33} * columns, 3), columns);
    const std::vector<float> inputs = noise(std::size_t{39} * columns, 4);  // two full tiles, and one of 7
    PlainUnit::dots = 0;
    const std::vector<float> all = packed.times(amx, inputs);
    INFO(name_of(format));
    CHECK((PlainUnit::dots > 0 && PlainUnit::shapes.palette == 0));
    CHECK(error_of(all, product(packed.as_seen(amx, inputs), doubles(packed.values()), columns)) < f32_error);
    CHECK(same_bits(packed.times(plain, inputs), all));
    const std::size_t fewer = 20;  // leaves 4 to the vectors
    CHECK(same_bits(packed.times(amx, std::span(inputs).first(fewer * columns)), std::span(all).first(fewer * 33)));
  }
}

TEST_CASE("the AMX tiles for bf16 follow the formula, in any batch") {
  Kernels amx = find_kernels();
  amx.bf16_product = simd::multiply_bf16_on_amx<Wide, PlainUnit>;
  amx.round_to_bf16 = [](const float* row, std::size_t size, Bf16* out) {
    for (std::size_t at = 0; at < round_up(size, block_columns); ++at) out[at] = Bf16::from(at < size ? row[at] : 0);
  };
  for (const std::size_t columns : {7U, 64U, 98U}) {
    PlainUnit::dots = 0;
    Packed(amx, Format::bf16, noise(33 * columns, 3), columns).check_product(amx, noise(19 * columns, 4));
    CHECK((PlainUnit::dots > 0 && PlainUnit::shapes.palette == 0));
  }
}

TEST_CASE("a fixed-size product of 16 lanes gives the bits of the tiles") {
  Kernels wide = find_kernels();
  wide.product[static_cast<std::size_t>(Format::f32)] = simd::multiply_f32<Wide>;
  const auto check = [&]<std::size_t Rows, std::size_t Columns> {
    const Packed packed(wide, Format::f32, noise(Rows * Columns, 5), Columns);
    const std::vector<float> input = noise(Columns, 6);
    simd::Floats<Wide> found[divide_up(Rows, 16)];
    simd::Floats<Wide> x[divide_up(Columns, 16)];
    for (std::size_t at = 0; at < Columns; at += 16) x[at / 16] = simd::load<Wide>(&input[at], Columns - at);
    simd::multiply_fixed<Wide, divide_up(Rows, 16), simd::FixedInput{Columns}>(
        reinterpret_cast<const float*>(packed.matrix.data), nullptr, x, found);
    CHECK(same_bits(std::span(reinterpret_cast<const float*>(found), Rows), packed.times(wide, input)));
  };
  check.operator()<37, 9>();
  check.operator()<200, 259>();
}
