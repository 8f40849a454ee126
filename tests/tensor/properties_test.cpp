// The operations against plain f64 formulas and stated properties, for seeded shapes that cross their loops' blocks.
#include <doctest/doctest.h>

#include <gatefold/tensor.hpp>

#include "support/dice.hpp"
#include "support/tensors.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

using Strided3 = StridedView<float, dynamic, dynamic, dynamic>;

/// The same values in another layout, which the dice choose: row-major, column-major, or with gaps.
Strided3 laid_out(const Tensor3<>& x, Dice& dice) {
  const auto [a, b, c] = x.shape();
  const std::size_t way = dice.below(3);
  const std::size_t step = way == 0 ? 1 : 2;
  Strided3 view = way == 1 ? transpose<0, 2>(Tensor3<>(c, b, a)) : slice<-1>(Tensor3<>(a, b, step * c), 0, c, step);
  evaluate(x, into(view));
  return view;
}

}  // namespace

TEST_CASE("matmul follows its formula, and a row's bits depend on no layout, thread or other row") {
  Dice dice(1);
  ThreadPool pool(3);
  for (std::uint64_t round = 0; round < 12; ++round) {
    const std::size_t rows = dice.pick(std::array<std::size_t, 4>{1, 7, 13, 200});
    const std::size_t depth = dice.pick(std::array<std::size_t, 4>{1, 9, 256, 300});
    const std::size_t columns = dice.pick(std::array<std::size_t, 4>{1, 6, 32, 71});
    INFO(rows, " by ", depth, " by ", columns);
    const auto a = drawn<Tensor3<>>({2, rows, depth}, round);
    const auto b = drawn<Tensor3<>>({1, columns, depth}, round + 100);
    const Numbers expected({2, rows, columns}, product(values_of(a), values_of(b), depth));
    const Tensor3<> found = matmul(a, transposed(b));
    CHECK(Numbers(found).close_to(expected));
    const Strided3 left = laid_out(a, dice);
    const Strided3 right = laid_out(transposed(b), dice);
    Strided3 out = laid_out(Tensor3<>(found.shape()), dice);
    matmul(left, right, into(out, pool));
    CHECK(Numbers(out) == found);
    auto last = slice<1>(out, rows - 1, 1);
    last.fill(0);
    matmul(slice<1>(left, rows - 1, 1), right, into(last, pool));
    CHECK(Numbers(out) == found);
  }
  const auto a = drawn<Tensor3<double>>({1, 100, 130}, 1);
  const auto weight = drawn<Tensor2<>>({33, 130}, 2);
  CHECK(error_of(values_of(linear(a, weight, std::nullopt)), product(values_of(a), values_of(weight), 130)) < 1e-14);
}

TEST_CASE("attention follows its formula across blocks of queries, keys and channels, and in parts") {
  Dice dice(2);
  ThreadPool pool(2);
  for (const auto [rows, width, window] : {std::array<std::size_t, 3>{300, 5, 0}, {270, 4, 60}, {50, 140, 0}}) {
    const auto q = drawn<Tensor3<>>({rows, 4, width}, 1, 3);
    const auto k = drawn<Tensor3<>>({rows, 2, width}, 2, 3);
    const auto v = drawn<Tensor3<>>({rows, 2, width}, 3);
    const Numbers expected({rows, 4, width},
                           attention_of(values_of(q), values_of(k), values_of(v), {4, 2, width, window, 0.2}));
    const auto heads = [&](const Tensor3<>& x) { return transpose<0, 1>(laid_out(x, dice)); };
    Tensor3<> found(q.shape());
    Strided3 out = transpose<0, 1>(found);
    AttentionOptions options{.causal = true, .window = window, .scale = 0.2};
    scaled_dot_product_attention(heads(q), heads(k), heads(v), options, into(out, pool));
    CHECK(Numbers(found).close_to(expected));

    options.first_position = rows - 9;
    auto last = slice<1>(out, rows - 9, 9);
    const Numbers whole = found;
    last.fill(0);
    scaled_dot_product_attention(slice<1>(heads(q), rows - 9, 9), heads(k), heads(v), options, into(last, pool));
    CHECK(Numbers(found) == whole);
    scaled_dot_product_attention(heads(q), heads(k), heads(v), window_mask(rows, rows, window), {.scale = 0.2},
                                 into(out, pool));
    CHECK(Numbers(found).close_to(expected));
  }
}

TEST_CASE("conv1d follows its formula in any layout") {
  Dice dice(3);
  for (std::uint64_t round = 0; round < 8; ++round) {
    const std::size_t inputs = dice.pick(std::array<std::size_t, 3>{1, 3, 90});
    const std::size_t outputs = dice.pick(std::array<std::size_t, 3>{1, 2, 5});
    const std::size_t taps = 1 + dice.below(4);
    const std::size_t length = 4 + dice.below(90);
    const auto x = drawn<Tensor3<>>({1, 3 * inputs, length}, round);
    const auto weight = drawn<Tensor3<>>({3 * outputs, inputs, taps}, round + 100);
    Numbers expected({1, 3 * outputs, (length + 6 - 2 * (taps - 1) - 1) / 2 + 1}, {});
    for (std::size_t at = 0; at < 3 * outputs * expected.shape[2]; ++at) {
      const std::size_t output = at / expected.shape[2];
      double& total = expected.values.emplace_back();
      for (std::size_t term = 0; term < inputs * taps; ++term) {
        const std::size_t place = at % expected.shape[2] * 2 + term % taps * 2 - 3;  // wraps around before the start
        if (place < length)
          total += weight(output, term / taps, term % taps) * x(0, output / outputs * inputs + term / taps, place);
      }
    }
    constexpr ConvOptions options{.stride = 2, .padding = 3, .dilation = 2, .groups = 3};
    CHECK(Numbers(conv1d<options>(laid_out(x, dice), laid_out(weight, dice))).close_to(expected));
  }
}

TEST_CASE("an operation along a long axis gives the same in any layout, in place and on threads") {
  Dice dice(4);
  ThreadPool pool(2);
  for (const std::size_t size : {3U, 1024U, 2500U, 9000U}) {
    const auto x = drawn<Tensor3<>>({2, size, 2}, size, 8);
    const auto weight = drawn<Tensor1<>>({size}, 5);
    const auto wide = evaluate<double>(x);
    const auto check = [&](const Numbers& expected, FunctionRef<void(Strided3&)> in_place) {
      Strided3 view = laid_out(x, dice);
      in_place(view);
      CHECK(Numbers(view).close_to(expected));
    };
    check(softmax<1>(wide), [&](Strided3& v) { softmax<1>(v, into(v, pool)); });
    check(softmax<1>(wide), [&](Strided3& v) {
      log_softmax<1>(v, into(v, pool));
      v = xt::exp(v);
    });
    check(rms_norm<1>(wide, weight), [&](Strided3& v) { rms_norm<1>(v, weight, 1e-6, into(v, pool)); });
    check(silu(wide), [&](Strided3& v) { silu(v, into(v, pool)); });

    const Tensor3<> totals = cumsum<1>(x);
    CHECK(Numbers(select<1>(totals, size - 1)).close_to(sum<1>(x)));
    CHECK(Numbers(sum<1>(softmax<1>(x))).close_to({{2, 2}, Doubles(4, 1)}));
  }
}

TEST_CASE("sorting is stable, top_k and argmax agree with it, and scatter_add undoes gather") {
  Dice dice(5);
  for (const std::size_t size : {3U, 40U, 1500U}) {
    Tensor3<> x(1, size, 1);
    for (std::size_t at = 0; at < size; ++at) x.data()[at] = static_cast<float>(dice.below(size / 2 + 1));
    const auto order = argsort<1>(x, true);
    const Tensor3<> sorted = gather<1>(x, order);
    bool in_order = true;
    for (std::size_t at = 1; at < size; ++at) {
      const float step = sorted.data()[at] - sorted.data()[at - 1];
      in_order &= step < 0 || (step == 0 && order.data()[at] > order.data()[at - 1]);
    }
    CHECK(in_order);
    CHECK(Numbers(scatter_add<1>(Tensor3<>(x.shape()), order, sorted)) == x);
    CHECK(values_of(top_k<3, 1>(x).indices) == Doubles(order.data(), order.data() + 3));
    const auto wide = top_k<3, 1>(evaluate<double>(x));  // which takes the heap, where floats take insertion
    CHECK(values_of(wide.indices) == Doubles(order.data(), order.data() + 3));
    CHECK(argmax<1>(x)(0, 0) == order(0, 0, 0));
    for (const std::size_t missing : {size / 100, size / 10, size - 1}) {
      std::fill_n(x.data(), missing, NAN);
      const auto with_nan = argsort<1>(x, true);
      CHECK(values_of(top_k<3, 1>(x).indices) == Doubles(with_nan.data(), with_nan.data() + 3));
    }
  }
}

TEST_CASE("reshape keeps the order of the values, and copies only if no strides can describe them") {
  Dice dice(6);
  const auto x = drawn<Tensor3<>>({4, 6, 2}, 1);
  for (int round = 0; round < 60; ++round) {
    const Strided3 view = laid_out(x, dice);
    const std::size_t first = dice.pick(std::array<std::size_t, 6>{1, 2, 3, 4, 6, 12});
    const std::size_t last = dice.pick(std::array<std::size_t, 3>{1, 2, 4});
    const auto shaped = reshape<dynamic, dynamic, dynamic>(view, {first, 48 / first / last, last});
    CHECK(Numbers(shaped) == Numbers({first, 48 / first / last, last}, values_of(x)));
    const bool column_major = view.strides()[0] == 1;
    CHECK((shaped.data() == view.data()) == (!column_major || (first == 4 && last == 2)));
  }
}

TEST_CASE("NaN and infinity reach the results as in PyTorch, and empty axes give empty results") {
  const Tensor3<> x{{{1}, {NAN}, {3}}, {{-INFINITY}, {-INFINITY}, {-INFINITY}}};
  CHECK((std::isnan(max<1>(x)(0, 0)) && argmax<1>(x)(0, 0) == 1 && std::isnan(relu(x)(0, 1, 0))));
  CHECK((std::isnan(softmax<1>(x)(0, 0, 0)) && std::isnan(softmax<1>(x)(1, 0, 0))));
  CHECK(std::isnan(softmax<1>(evaluate<double>(x))(1, 0, 0)));
  CHECK(values_of(argsort<1>(x)) == Doubles{0, 2, 1, 0, 1, 2});
  CHECK(values_of(sigmoid(Tensor3<>{{{-200, 200}}})) == Doubles{0, 1});

  const Tensor3<> none(2, 0, 3);
  CHECK(Numbers(sum<1>(none)) == Numbers({2, 3}, Doubles(6)));
  CHECK(softmax<1>(none).size() + cumsum<1>(none).size() + argsort<1>(none).size() + silu(none).size() == 0);
  CHECK(Numbers(matmul(transposed(none), none)) == Numbers({2, 3, 3}, Doubles(18)));
  CHECK_REFUSED(MismatchError, "max of (2, 0, 3): 1 is more than 0", max<1>(none));
}
