// The public tensor operations: their result types and their values.
#include <doctest/doctest.h>

#include <gatefold/gatefold.hpp>

#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

TEST_CASE("matmul works out its shape and multiplies, batches too") {
  const Tensor<float, 2, 3> a{{1, 2, 3}, {4, 5, 6}};
  const xt::xtensor<float, 2> b{{1, 0}, {0, 1}, {2, -1}};
  static_assert(std::same_as<decltype(matmul(a, b)), Tensor<float, 2, dynamic>>);
  CHECK(doubles(matmul(a, b)) == Doubles{7, -1, 16, -1});
  CHECK_REFUSED(MismatchError, "(3, 2) and (3, 2)", matmul(b, b));

  const std::vector<float> left = noise(std::size_t{2} * 7 * 72, 1);
  const std::vector<float> right = noise(std::size_t{2} * 41 * 72, 2);
  const auto result = matmul(View<const float, dynamic, 7, 72>(left), transposed(View<const float, 2, 41, 72>(right)));
  static_assert(std::same_as<decltype(result), const Tensor<float, 2, 7, 41>>);
  const auto second = [](const std::vector<float>& both) { return doubles(std::span(both).last(both.size() / 2)); };
  CHECK(error_of(result.slice(1, 1), product(second(left), second(right), 72)) < f32_error);
  CHECK(matmul(Tensor<float, dynamic, 3>(), b).size() == 0);
  CHECK(doubles(matmul(Tensor<float, 1, dynamic>(), Tensor<float, dynamic, 2>())) == Doubles{0, 0});
}

TEST_CASE("softmax and rms_norm work along the last axis") {
  const Tensor<float, 2, 3> x{{1000, 1000, -INFINITY}, {0, std::log(3.0F), std::log(4.0F)}};
  CHECK(error_of(softmax(x), Doubles{0.5, 0.5, 0, 0.125, 0.375, 0.5}) < f32_error);
  const Tensor<float, dynamic, 2> y{{1, 7}, {0, 0}};
  CHECK(error_of(rms_norm(y, Tensor<float, 2>{10, -5}), Doubles{2, -7, 0, 0}) < f32_error);
  CHECK_REFUSED(MismatchError, "the extent 2 differs from 3", rms_norm(y, xt::xtensor<float, 1>{1, 2, 3}));
}

TEST_CASE("top_k gives the largest first, the lower index of equals, and a NaN last") {
  const auto best = top_k<3>(Tensor<float, 2, 4>{{1, 5, 9, 5}, {NAN, -INFINITY, NAN, 2}});
  static_assert(std::same_as<decltype(best.indices), Tensor<std::uint32_t, 2, 3>>);
  CHECK(doubles(best.indices) == Doubles{2, 1, 3, 3, 1, 0});
  CHECK(doubles(best.values.slice(0, 1)) == Doubles{9, 5, 5});
  const Tensor<float, 2, 2> square{{1, 4}, {3, 2}};
  CHECK(top_k<1>(xt::flatten(square)).indices(0) == 1);
  CHECK(top_k<1>(xt::reshape_view(square, {1, 4})).values(0, 0) == 4);
  CHECK_REFUSED(MismatchError, "3 is more than 2", top_k<3>(xt::xtensor<float, 1>{1, 2}));
}

TEST_CASE("heads split and merge") {
  const Tensor<float, dynamic, 4> rows{{1, 2, 3, 4}, {5, 6, 7, 8}, {9, 10, 11, 12}};
  const auto heads = split_heads<2>(rows);
  static_assert(std::same_as<decltype(heads), const Tensor<float, 2, dynamic, 2>>);
  static_assert(std::same_as<decltype(merge_heads(heads)), Tensor<float, dynamic, 4>>);
  CHECK(doubles(heads) == Doubles{1, 2, 5, 6, 9, 10, 3, 4, 7, 8, 11, 12});
  CHECK(same_bits(merge_heads(heads), rows));
  CHECK_REFUSED(MismatchError, "2 does not divide 3", split_heads<2>(xt::xtensor<float, 2>{{1, 2, 3}}));
}

TEST_CASE("RoPE turns either pairing by its formula, at late positions too") {
  const std::vector<float> x = noise(std::size_t{5} * 38, 3);
  for (const bool adjacent : {false, true}) {
    for (const std::uint64_t first : {0U, 1'000'000'000U}) {
      CHECK(error_of(rotate(Input<38>(x), Rope{.base = 500, .adjacent_pairs = adjacent}, first),
                     rotated(doubles(x), 1, 38, first, 500, adjacent)) < f32_error);
    }
  }
  const std::vector<float> wide = noise(std::size_t{2} * 1100, 4);  // more pairs than the loop takes at a time
  for (const bool adjacent : {false, true}) {
    const Rope rope{.base = 500, .adjacent_pairs = adjacent};
    const Doubles expected = rotated(doubles(wide), 1, 1100, 7, 500, adjacent);
    Tensor<double, dynamic, dynamic> precise(2, 1100);
    std::copy_n(wide.data(), wide.size(), precise.data());
    CHECK(error_of(rotate(Input<dynamic>(wide.data(), 2, 1100), rope, 7), expected) < f32_error);
    CHECK(error_of(std::span(rotate(precise, rope, 7).data(), wide.size()), expected) < 1e-12);
  }
  CHECK_REFUSED(InputError, "positive base", rotate(Input<38>(x), Rope{.base = 0}));
}

TEST_CASE("RoPE refuses angles that are not finite, and takes those too large for a fraction as whole turns") {
  const std::vector<float> x = noise(4, 3);
  CHECK_REFUSED(InputError, "no finite angles", rotate(Input<2>(x), Rope{.factor = 1e-320}));
  CHECK_REFUSED(InputError, "no finite angles",
                rotate(Input<2>(x), Rope{.original_context = 8, .low_turns = HUGE_VAL, .high_turns = HUGE_VAL}));
  CHECK(error_of(rotate(Input<2>(x), Rope{.factor = 1e-300}, 1), doubles(x)) < f32_error);
}
