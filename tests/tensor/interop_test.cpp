// Other libraries' views as arguments and destinations, static result types, and printing.
#include <doctest/doctest.h>

#include <gatefold/tensor.hpp>
#include <xtensor/misc/xmanipulation.hpp>

#include "support/eigen.hpp"
#include "support/tensors.hpp"

using namespace gatefold;
using namespace gatefold::test;

TEST_CASE("an mdspan goes in and out without a copy") {
  Tensor2<> x{{1, -2, 3}, {-4, 5, 6}};
  const auto columns = view_as<Mdspan<true>>(transpose<0, 1>(x));
  CHECK((columns.values == x.data() && columns.mapping.strides == std::array{1, 3}));
  static_assert(std::same_as<decltype(as_view(columns)), StridedView<float, dynamic, 2>>);
  CHECK(Numbers(as_view(columns)) == transposed(x));
  relu(columns, into(columns));
  CHECK(values_of(x) == Doubles{1, 0, 3, 0, 5, 6});

  CHECK_REFUSED(MismatchError, "does not describe these values", view_as<Mdspan<false>>(transpose<0, 1>(x)));
  CHECK_REFUSED(MismatchError, "extent 2 differs from 3", view_as<Mdspan<true>>(x));
  CHECK_REFUSED(InputError, "last view of a temporary", view_as<Mdspan<true>>(transpose<0, 1>(Tensor2<>(2, 2))));
  const Mdspan<true> repeating(x.data() + 3, {{3, 2}, {0, 1}});
  CHECK_REFUSED(InputError, "several values in one place", relu(columns, into(repeating)));
}

TEST_CASE("Eigen's matrices, blocks and maps go in and out without a copy") {
#ifdef WITH_EIGEN
  Eigen::Matrix<float, 2, 3> matrix{{1, -2, 3}, {-4, 5, -6}};
  static_assert(std::same_as<decltype(as_view(matrix)), StridedView<float, 2, 3>>);
  static_assert(!detail::RangeOf<decltype(matrix.row(0)), float> && !detail::RangeOf<decltype(matrix), float>);
  auto block = matrix.rightCols<2>();
  relu(block, into(block));
  CHECK(values_of(as_view(matrix)) == Doubles{1, 0, 3, -4, 5, 0});

  Tensor2<> x{{1, 2, 3}, {4, 5, 6}};
  const auto map = view_as<Eigen::Map<Eigen::Matrix<float, 2, 3, Eigen::RowMajor>>>(x);
  CHECK((map.data() == x.data() && map(1, 0) == 4));
  CHECK_THROWS_AS((view_as<Eigen::Map<Eigen::Matrix<float, 2, 3>>>(x)), MismatchError);
#else
  std::puts("SKIPPED: the test with Eigen, which is not installed");
#endif
}

TEST_CASE("xtensor's containers and views are arguments, with any rank and strides") {
  const Tensor2<> x{{1, 2, 3}, {4, 5, 6}};
  const xt::xarray<float> any_rank = x;
  CHECK(Numbers(sum<0>(any_rank)) == Numbers({3}, {5, 7, 9}));
  CHECK_REFUSED(MismatchError, "needs a rank of at least 3, found 2", sum<2>(any_rank));
  CHECK(values_of(cumsum<1>(xt::flip(x, 1))) == Doubles{3, 5, 6, 6, 11, 15});
  CHECK_REFUSED(MismatchError, "negative stride", as_view(xt::flip(x, 1)));

  const auto columns = slice<1>(x, 1, 2);
  CHECK(values_of(Tensor2<>(columns * slice<1>(x, 0, 1))) == Doubles{2, 3, 20, 24});
  CHECK_REFUSED(MismatchError, "cannot be broadcast", evaluate(x * columns));
  CHECK_REFUSED(MismatchError, "row-major", Input<dynamic>(columns));
  CHECK_REFUSED(InputError, "2 from 2 leaves the axis 1 of the shape (2, 3)", slice<1>(x, 2, 2));
  CHECK_REFUSED(MismatchError, "2 does not divide 3", split<2>(x));
  CHECK_REFUSED(MismatchError, "extent 2 differs from 1", squeeze<0>(x));
}

TEST_CASE("the rules work out static extents") {
  using namespace detail::ops;
  constexpr auto gives = [](const Fit& fit, std::initializer_list<std::size_t> extents) {
    return fit.clash == Clash::none && std::ranges::equal(fit.shape.span(), extents);
  };
  constexpr Shape x = Shape::from({dynamic, 1, 6, 8});
  static_assert(gives(MatmulRule{}(x, Shape::from({5, 3, dynamic, 2})), {5, 3, 6, 2}));
  static_assert(gives(MatmulRule{}(x, Shape::from({1, dynamic, 8, 2})), {dynamic, dynamic, 6, 2}));
  static_assert(gives(ConcatenateRule{-1}(x, Shape::from({4, 1, dynamic, 3})), {4, 1, 6, 11}));
  static_assert(gives(ConvRule{{.stride = 2, .padding = 1}}(x, Shape::from({4, 6, 3}), {0}), {dynamic, 1, 4, 4}));
  static_assert(gives(FlattenRule{1, -1}(x), {dynamic, 48}));
  static_assert(gives(UnflattenRule{-1, Shape::from({dynamic, 2})}(x), {dynamic, 1, 6, 4, 2}));
  static_assert(gives(filled(Shape::from({dynamic, 4}), 12), {3, 4}));

  Tensor<float, 2, 3> fixed{{1, 2, 3}, {4, 5, 6}};
  const auto shares = evaluate(fixed / sum<1, keep_dims>(fixed));
  static_assert(std::same_as<decltype(shares), const Tensor<float, 2, 3>>);
  CHECK(shares(1, 0) == doctest::Approx(4.0 / 15));
}

TEST_CASE("to_string shows the type and the shape, aligns the values, and shortens a large tensor") {
  CHECK(to_string(Tensor3<>{{{1, -2.5}, {NAN, 1.0F / 3}}, {{1e-9F, 0}, {INFINITY, 100}}}, 3) ==
        "f32 (2, 2, 2)\n[[[    1,  -2.5],\n  [  nan, 0.333]],\n\n [[1e-09,     0],\n  [  inf,   100]]]");
  CHECK(to_string(causal_mask(1, 2)) == "bool (1, 2)\n[[ true, false]]");
  CHECK(to_string(std::vector<int>(2000, 7)) == "i32 (2000)\n[7, 7, 7, ..., 7, 7, 7]");
}
