// Shaped tensors and views as xtensor expressions.
#include <doctest/doctest.h>

#include <gatefold/tensor/tensor.hpp>
#include <xtensor/containers/xarray.hpp>
#include <xtensor/containers/xfixed.hpp>
#include <xtensor/views/xview.hpp>

#include "support/numbers.hpp"

using namespace gatefold;
using test::doubles;
using test::Doubles;

TEST_CASE("a tensor starts as zeros and mixes static with dynamic extents") {
  const Tensor<float, dynamic, 3, dynamic> tensor(2, 4);
  CHECK(tensor.shape() == std::array<std::size_t, 3>{2, 3, 4});
  CHECK(doubles(tensor) == Doubles(24));
  CHECK(Tensor<float, dynamic, 3>().size() == 0);
  CHECK_REFUSED(InputError, "too large", Tensor<float, dynamic, 3>(-1));
}

TEST_CASE("braces hold values, and a single whole number, which could be the size, is refused") {
  CHECK(doubles(Tensor<float, dynamic>(3)) == Doubles{0, 0, 0});
  CHECK(doubles(Tensor<float, dynamic>{3.0F}) == Doubles{3});
  CHECK(doubles(Tensor<float, dynamic>{3, 4}) == Doubles{3, 4});
  CHECK(doubles(Tensor<float, dynamic>{3, 4.5}) == Doubles{3, 4.5});
  CHECK(doubles(Tensor<float, 1>{3}) == Doubles{3});
  CHECK(doubles(Tensor<int, dynamic>{3}) == Doubles{3});
  CHECK_REFUSED(InputError, "write (3) for that many zeros", Tensor<float, dynamic>{3});
  CHECK_REFUSED(InputError, "{3} is ambiguous", Tensor<float, dynamic>{Doubles(3).size()});
}

TEST_CASE("tensors take part in xtensor expressions, and may stand on both sides") {
  Tensor<float, 2, 2> a{{1, 2}, {3, 4}};
  const xt::xarray<float> sum = a + xt::xarray<float>{10, 20};
  CHECK(doubles(sum) == Doubles{11, 22, 13, 24});
  a = xt::transpose(a) * 2.0F;
  CHECK(doubles(a) == Doubles{2, 6, 4, 8});
  View<float, 2, 2> view = a;
  view = xt::transpose(view);
  view += 1.0F;
  xt::row(a, 0) = xt::row(a, 1);
  CHECK(doubles(a) == Doubles{7, 9, 7, 9});
}

TEST_CASE("a view refers to containers and ranges without a copy") {
  xt::xtensor<float, 2> tensor{{1, 2, 3}, {4, 5, 6}};
  xt::xarray<float> array = tensor;
  xt::xtensor_fixed<float, xt::xshape<2, 3>> fixed = tensor;
  std::vector<float> plain(6);
  CHECK(Input<3>(tensor).data() == tensor.data());
  CHECK(Input<3>(array).data() == array.data());
  CHECK(View<const float, 2, 3>(fixed).data() == fixed.data());
  CHECK(View<const float, 3>(xt::view(tensor, 1)).data() == &tensor(1, 0));

  Output<3> out = plain;
  out = Output<3>(tensor);
  CHECK(plain == std::vector<float>{1, 2, 3, 4, 5, 6});
  CHECK(doubles(out.slice(1, 1)) == Doubles{4, 5, 6});
}

TEST_CASE("assignment resizes only the dynamic extents of a tensor") {
  Tensor<float, dynamic, 2> tensor(1);
  tensor = xt::xarray<float>{{1, 2}, {3, 4}, {5, 6}};
  CHECK(tensor.shape()[0] == 3);
  CHECK_REFUSED(MismatchError, "expected the shape (?, 2), found (1, 3)", tensor = xt::xarray<float>{{1, 2, 3}});
  CHECK(doubles(tensor) == Doubles{1, 2, 3, 4, 5, 6});
  CHECK_REFUSED(MismatchError, "expected the shape (1, 2), found (3, 2)", tensor.slice(0, 1) = tensor);
}

TEST_CASE("a slice of a temporary tensor is a copy") {
  const auto row = Tensor<float, 2, 2>{{1, 2}, {3, 4}}.slice(1, 1);
  static_assert(std::same_as<decltype(row), const Tensor<float, dynamic, 2>>);
  CHECK(doubles(row) == Doubles{3, 4});
  static_assert(std::same_as<decltype(std::declval<decltype(row)>().slice(0, 1)), Tensor<float, dynamic, 2>>);
}

TEST_CASE("what does not fit a view is refused") {
  xt::xtensor<float, 2> tensor{{1, 2, 3}, {4, 5, 6}};
  const xt::xtensor<float, 2, xt::layout_type::column_major> columns = tensor;
  CHECK_REFUSED(MismatchError, "(?, 4), found (2, 3)", Input<4>(tensor));
  CHECK_REFUSED(MismatchError, "(?, 3), found (3)", Input<3>(xt::xarray<float>{1, 2, 3}));
  CHECK_REFUSED(MismatchError, "row-major", Input<3>(columns));
  CHECK_REFUSED(MismatchError, "row-major", Input<2>(xt::view(tensor, xt::all(), xt::range(0, 2))));
  CHECK_REFUSED(MismatchError, "7 values", Input<3>(std::vector<float>(7)));
  CHECK_REFUSED(MismatchError, "rows of 2 and of 1", Tensor<float, 2, 2>{{1, 2}, {3}});
  CHECK_REFUSED(InputError, "leaves the shape (2, 3)", Input<3>(tensor).slice(1, 2));
}
