// xtensor's expressions of our tensors and views against plain loops, for seeded shapes and each way to assign.
#include <doctest/doctest.h>

#include <functional>
#include <gatefold/tensor/tensor.hpp>
#include <xtensor/generators/xbuilder.hpp>
#include <xtensor/views/xview.hpp>

#include "support/allocations.hpp"
#include "support/dice.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using test::doubles;
using test::Doubles;

namespace {

using Matrix = Tensor<float, dynamic, dynamic>;
using Rows = View<float, dynamic, dynamic>;

/// The input as plain numbers.
struct Plain {
  std::size_t rows;
  std::size_t width;
  std::vector<float> values;

  double operator()(std::size_t i, std::size_t j) const { return values[i * width + j]; }

  double row_sum(std::size_t i, double minus = 0, double power = 1) const {
    double sum = 0;
    for (std::size_t j = 0; j < width; ++j) sum += std::pow((*this)(i, j) - minus, power);
    return sum;
  }

  double column_sum(std::size_t j) const {
    double sum = 0;
    for (std::size_t i = 0; i < rows; ++i) sum += (*this)(i, j);
    return sum;
  }

  Matrix tensor() const { return View<const float, dynamic, dynamic>(values.data(), rows, width); }
};

using Formula = std::function<double(const Plain&, std::size_t, std::size_t)>;

/// One row or column and many, with widths below and above that of a SIMD register. The values are from 1 to 3.
std::vector<Plain> inputs() {
  test::Dice dice(7);
  std::vector<Plain> all{{1, 1, {}}, {1, 19, {}}, {5, 1, {}}, {4, 4, {}}};
  while (all.size() < 12) all.push_back({1 + dice.below(6), 1 + dice.below(40), {}});
  for (Plain& x : all) {
    x.values = test::noise(x.rows * x.width, dice.below(1000));
    for (float& value : x.values) value += 2;
  }
  return all;
}

Doubles by_loops(const Plain& x, const Formula& formula) {
  Doubles result;
  for (std::size_t at = 0; at < x.values.size(); ++at) result.push_back(formula(x, at / x.width, at % x.width));
  return result;
}

bool agree(const Doubles& found, const Doubles& expected) { return test::error_of(found, expected) < test::f32_error; }

/// `expression` takes a view, and gives a lazy expression of the same shape.
void check_assignments(const auto& expression, const Formula& formula) {
  for (const Plain& x : inputs()) {
    INFO(x.rows, " rows of ", x.width);
    const Doubles expected = by_loops(x, formula);
    Matrix input = x.tensor();
    Rows in = input;
    CHECK(agree(doubles(Matrix(expression(in))), expected));
    Matrix output(x.rows, x.width);
    Rows out = output;
    xt::noalias(out) = expression(in);
    CHECK(agree(doubles(output), expected));
    output.fill(0);
    out = expression(in);
    CHECK(agree(doubles(output), expected));
    in = expression(in);
    CHECK(agree(doubles(input), expected));
    in = x.tensor();
    input = expression(in);
    CHECK(agree(doubles(in), expected));
  }
}

double share_of_row(const Plain& x, std::size_t i, std::size_t j) { return x(i, j) / x.row_sum(i); }

double layer_norm(const Plain& x, std::size_t i, std::size_t j) {
  const auto width = static_cast<double>(x.width);
  const double mean = x.row_sum(i) / width;
  return 1 + (x(i, j) - mean) / std::sqrt(x.row_sum(i, mean, 2) / width + 1);
}

auto lazy_layer_norm(auto& x) {
  const auto centred = [&] { return x - xt::mean<float>(x, {1}, xt::keep_dims); };
  return 1.0F + centred() / xt::sqrt(xt::mean<float>(xt::square(centred()), {1}, xt::keep_dims) + 1.0F);
}

}  // namespace

TEST_CASE("a lazy keep_dims reduction broadcasts along either axis, along both, and within another") {
  check_assignments([](Rows& x) { return x / xt::sum(x, {1}, xt::keep_dims); }, share_of_row);
  check_assignments([](Rows& x) { return x / xt::sum(x, {0}, xt::keep_dims); },
                    [](const Plain& x, std::size_t i, std::size_t j) { return x(i, j) / x.column_sum(j); });
  check_assignments([](Rows& x) { return x / xt::amax(x, {0, 1}, xt::keep_dims); },
                    [](const Plain& x, std::size_t i, std::size_t j) { return x(i, j) / std::ranges::max(x.values); });
  check_assignments([](Rows& x) { return lazy_layer_norm(x); }, layer_norm);
}

TEST_CASE("such a reduction is right in compound assignments, in xtensor's containers, and read backwards") {
  for (const Plain& x : inputs()) {
    INFO(x.rows, " rows of ", x.width);
    const Doubles expected = by_loops(x, share_of_row);
    Matrix input = x.tensor();
    Rows in = input;
    const auto shares = in / xt::sum(in, {1}, xt::keep_dims);
    CHECK(agree(doubles(xt::eval(shares)), expected));
    CHECK(agree(Doubles(shares.rbegin(), shares.rend()), Doubles(expected.rbegin(), expected.rend())));
    CHECK(agree({shares(x.rows - 1, x.width - 1)}, {expected.back()}));
    in /= xt::sum(in, {1}, xt::keep_dims);
    CHECK(agree(doubles(input), expected));
    in = x.tensor();
    xt::noalias(in) /= xt::sum(in, {0}, xt::keep_dims | xt::initial(2.0F));
    CHECK(agree({input(x.rows - 1, 0)}, {x(x.rows - 1, 0) / (2 + x.column_sum(0))}));
  }
}

TEST_CASE("such a reduction of xtensor's own container is right when it is assigned to ours") {
  for (const Plain& x : inputs()) {
    INFO(x.rows, " rows of ", x.width);
    const xt::xtensor<float, 2> theirs = x.tensor();
    CHECK(agree(doubles(Matrix(lazy_layer_norm(theirs))), by_loops(x, layer_norm)));
    const Matrix viewed = xt::view(theirs / xt::sum(theirs, {1}, xt::keep_dims), xt::all(), xt::all());
    CHECK(agree(doubles(viewed), by_loops(x, share_of_row)));
  }
}

TEST_CASE("what xt::eval or xt::ones_like makes of ours broadcasts rightly too") {
  const Matrix in{{1, 1, 2}, {2, 2, 4}};
  const Doubles shares{0.25, 0.25, 0.5, 0.25, 0.25, 0.5};
  Matrix result(2, 3);
  Rows out = result;
  auto evaluated = xt::eval(in * 2.0F);
  xt::reshape_view(out, xt::xshape<2, 3>()) = evaluated / xt::sum(evaluated, {1}, xt::keep_dims);
  CHECK(doubles(out) == shares);
  out = evaluated / xt::view(evaluated * 4.0F, xt::all(), xt::range(0, 1));
  CHECK(doubles(out) == shares);
  evaluated /= xt::sum(evaluated, {1}, xt::keep_dims);
  CHECK(doubles(evaluated) == shares);

  auto made = xt::ones_like(in);
  made *= in;
  made /= xt::sum(made, {1}, xt::keep_dims);
  CHECK(doubles(made) == shares);
  auto part = xt::eval(xt::view(in, xt::all(), xt::range(0, 3)));
  part /= xt::sum(part, {1}, xt::keep_dims);
  CHECK(doubles(part) == shares);
  auto of_any_rank = xt::eval(in * xt::xarray<float>{3});
  of_any_rank /= xt::sum(of_any_rank, {1}, xt::keep_dims);
  const xt::xtensor<float, 2> plain = of_any_rank;
  CHECK(doubles(plain) == shares);
}

TEST_CASE("a view of a lazy expression, or of chosen columns, broadcasts and can be written") {
  check_assignments([](Rows& x) { return xt::view(x * 2.0F, xt::all(), xt::range(0, 1)) * x + xt::view(x * 3.0F, 0); },
                    [](const Plain& x, std::size_t i, std::size_t j) { return 2 * x(i, 0) * x(i, j) + 3 * x(0, j); });
  Matrix values{{1, 2, 3}, {4, 6, 8}};
  values = values / xt::view(values, xt::all(), xt::keep(0));
  CHECK(doubles(values) == Doubles{1, 2, 3, 1, 1.5, 2});
  auto outer = xt::view(values, xt::all(), xt::drop(1));
  outer = Matrix{{5, 6}, {7, 8}};
  CHECK(doubles(values) == Doubles{5, 2, 6, 7, 1.5, 8});
  CHECK(Doubles(outer.rbegin(), outer.rend()) == Doubles{8, 7, 6, 5});
}

TEST_CASE("an expression may read its target in other places") {
  check_assignments([](Rows& x) { return x / x(0, 0); },
                    [](const Plain& x, std::size_t i, std::size_t j) { return x(i, j) / x(0, 0); });
  check_assignments([](Rows& x) { return x * xt::view(x, xt::all(), xt::range(0, 1)) + x.slice(0, 1); },
                    [](const Plain& x, std::size_t i, std::size_t j) { return x(i, j) * x(i, 0) + x(0, j); });
  check_assignments([](Rows& x) { return xt::flip(xt::reshape_view(x, x.shape()), 0); },
                    [](const Plain& x, std::size_t i, std::size_t j) { return x(x.rows - 1 - i, j); });
  check_assignments([](Rows& x) { return xt::concatenate(xt::xtuple(x.slice(1, x.shape(0) - 1), x.slice(0, 1))); },
                    [](const Plain& x, std::size_t i, std::size_t j) { return x((i + 1) % x.rows, j); });

  Tensor<float, 3> values{2, 4, 6};
  values /= values(0);
  CHECK(doubles(values) == Doubles{1, 2, 3});
}

TEST_CASE("noalias broadcasts a smaller tensor, and refuses one that does not fit") {
  Tensor<float, dynamic, 2> rows(2);
  xt::noalias(rows) = Tensor<float, 2>{1, 2};
  CHECK(doubles(rows) == Doubles{1, 2, 1, 2});
  xt::noalias(rows) = Tensor<float, 2, 1>{{3}, {4}} * 2.0F;
  CHECK(doubles(rows) == Doubles{6, 6, 8, 8});
  CHECK_REFUSED(MismatchError, "(2, 2), found (3)", xt::noalias(rows) = Tensor<float, dynamic>(3));
}

TEST_CASE("values that are assigned through reshape_view or flatten arrive") {
  for (const Plain& x : inputs()) {
    INFO(x.rows, " rows of ", x.width);
    Matrix input = x.tensor();
    Matrix output(x.rows, x.width);
    Rows out = output;
    xt::flatten(out) = xt::flatten(input);
    CHECK(doubles(output) == doubles(x.values));
    const std::array shape{x.rows, std::size_t{1}, x.width};
    xt::reshape_view(out, shape) = xt::flip(xt::reshape_view(out, shape), 0);
    CHECK(doubles(output) == by_loops(x, [](const Plain& p, auto i, auto j) { return p(p.rows - 1 - i, j); }));
    xt::reshape_view(out.slice(0, x.rows), {-1}) = xt::flatten(input) * 2.0F;
    CHECK(doubles(output) == by_loops(x, [](const Plain& p, auto i, auto j) { return 2 * p(i, j); }));
  }
  Matrix six(2, 3);
  CHECK(Input<2>(xt::reshape_view(six, {3, 2})).data() == six.data());
  CHECK_REFUSED(MismatchError, "6 values do not fill the shape (4, 2)", xt::reshape_view(six, {4, 2}));
  CHECK_REFUSED(MismatchError, "6 values do not fill the shape (4, ?)", xt::reshape_view(six, {4, -1}));
}

TEST_CASE("work value by value, reductions of other memory, and views of views allocate nothing") {
  Matrix input = inputs().back().tensor();
  Matrix output = input;
  Rows in = input;
  Rows out = output;
  const std::size_t before = test::allocations();
  out = in / xt::sum(in, {1}, xt::keep_dims);
  out = out * in;
  out += in;
  const View<const float, dynamic> row = xt::view(out, 0);
  const View<const float, dynamic> all = xt::flatten(out.slice(0, 1));
  CHECK(test::allocations() == before);
  CHECK(row.data() == all.data());
}
