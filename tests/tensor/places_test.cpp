// Where an operation's result goes: scratch, the caller's memory, threads and passes. What overlaps, and what is
// refused.
#include <doctest/doctest.h>

#include <gatefold/gatefold.hpp>
#include <gatefold/tensor.hpp>

#include "support/allocations.hpp"
#include "support/tensors.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// Says that it has two workers, and counts the steps that it is given.
struct CountingExecutor final : Executor {
  std::size_t steps = 0;

  [[nodiscard]] std::size_t workers() const override { return 2; }

  void run(std::size_t tasks, Body body) override {
    ++steps;
    while (tasks-- > 0) body(tasks, tasks % 2);
  }
};

/// y = softmax(2 · (W x + b)), from operations that take their results from the pass.
struct Scores {
  static constexpr std::size_t input_width = dynamic;
  static constexpr std::size_t output_width = dynamic;

  Matrix<dynamic, dynamic> weight{9, 40};
  Tensor1<> bias = drawn<Tensor1<>>({9}, 1);

  static constexpr void visit(auto& visitor) { visitor("weight", &Scores::weight); }
  [[nodiscard]] Sizes sizes() const { return {weight.columns(), weight.rows()}; }
  void plan(Plan& plan) const { plan.take_rows(2 * weight.rows() + 16); }  // two results, each rounded up

  void forward(Input<dynamic> x, Output<dynamic> y, Pass pass) const {
    softmax(linear(x, weight, bias, pass) * 2.0F, into(y, pass));
  }
};

}  // namespace

TEST_CASE("with scratch, no operation allocates, a large one uses the executor, and a small one does not") {
  for (const std::size_t size : {4U, 192U}) {
    CountingExecutor executor;
    Scratch scratch(std::size_t{1} << 20U, executor);
    const auto x = drawn<Tensor2<>>({size, size}, 1);
    const auto gain = drawn<Tensor1<>>({size}, 2);
    const auto taps = drawn<Tensor3<>>({8, size, 2}, 3);
    const std::vector<int> rows(size, 3);
    const auto index = argsort<0>(x);
    static_cast<void>(simd_paths());  // the first call in a program lists them
    const auto check = [&](std::string_view name, FunctionRef<void()> operation) {
      scratch.reset();
      executor.steps = 0;
      const std::size_t before = allocations();
      operation();
      const std::size_t made = allocations() - before;
      CHECK_MESSAGE((made == 0 && (executor.steps != 0) == (size > 4)), name);
    };
    check("matmul", [&] { matmul(x, transpose<0, 1>(x), scratch); });
    check("softmax", [&] { softmax(x + gain, scratch); });
    check("layer_norm", [&] { layer_norm(x, gain, gain, 1e-5, scratch); });
    check("gelu", [&] { gelu(x, scratch); });
    check("variance", [&] { variance<0>(x, 1, scratch); });
    check("cumsum", [&] { cumsum<0>(x, scratch); });
    check("top_k", [&] { top_k<2>(x, scratch); });
    check("gather", [&] { gather<0>(x, index, scratch); });
    check("scatter_add", [&] { scatter_add<0>(x, index, x, scratch); });
    check("index_add", [&] { index_add<0>(x, rows, index_select<0>(x, rows, scratch), scratch); });
    check("one_hot", [&] { one_hot(rows, size, scratch); });
    check("causal_mask", [&] { causal_mask(size, size, 0, scratch); });
    check("attention", [&] { scaled_dot_product_attention(x, x, x, {}, scratch); });
    check("conv1d", [&] { conv1d(x, taps, scratch); });
    check("concatenate", [&] { concatenate<1>(x, x, scratch); });
    check("reshape", [&] { flatten<0>(transpose<0, 1>(x), scratch); });
    check("rotate", [&] { rotate(x, Rope{}, 0, scratch); });
  }
}

TEST_CASE("a result in scratch outlives it, a copy of scratch frees what it took, and too little is refused") {
  const Tensor2<> x{{1, 2}, {3, 4}};
  std::optional<Scratch> scratch(std::in_place, 128);
  const auto first = transposed(x, *scratch);
  for (int round = 0; round < 3; ++round) {
    Scratch copy = *scratch;
    transposed(x, copy);
    CHECK_REFUSED(InputError, "transposed needs 16 bytes of scratch", transposed(x, copy));
  }
  scratch.reset();
  CHECK(values_of(first) == Doubles{1, 3, 2, 4});
}

TEST_CASE("a destination may be the argument or lie between its values, and any other overlap is refused") {
  Tensor2<> x{{1, -2, 3, 4}, {-5, 6, 7, 8}};
  auto [left, right] = split<2>(x);
  relu(left, into(right));
  CHECK(values_of(x) == Doubles{1, -2, 1, 0, -5, 6, 0, 6});
  CHECK_REFUSED(InputError, "relu: the destination overlaps", relu(left, into(slice<1>(x, 1, 2))));
  CHECK_REFUSED(InputError, "relu: the destination overlaps", relu(left, into(transpose<0, 1>(left))));
  CHECK_REFUSED(InputError, "matmul: the destination overlaps", matmul(left, right, into(right)));
  CHECK_REFUSED(MismatchError, "destination of relu: expected the shape (2, 2), found (2, 1)",
                relu(left, into(slice<1>(x, 3, 1))));
  CHECK_REFUSED(InputError, "may overlap a part", concatenate<1>(right, left, into(x)));
  concatenate<1>(left, Tensor2<>{{9, 8}, {7, 6}}, into(x));
  CHECK(values_of(x) == Doubles{1, -2, 9, 8, -5, 6, 7, 6});

  const std::size_t before = allocations();
  evaluate(left + right, into(left));
  const std::size_t after = allocations();
  CHECK((after == before && values_of(left) == Doubles{10, 6, 2, 12}));
  const auto turned = transpose<0, 1>(left);
  CHECK_REFUSED(InputError, "needs scratch", evaluate(turned + right, into(left)));
  Scratch scratch(64);
  evaluate(turned + right, into(left, scratch));
  CHECK(values_of(left) == Doubles{19, 10, 13, 18});
  left = turned;
  left += right;
  left *= 2.0F;
  CHECK(values_of(x) == Doubles{56, 42, 9, 8, 34, 48, 7, 6});
}

TEST_CASE("a bad index is refused before anything is written") {
  Tensor2<> x{{1, 2}, {3, 4}};
  const Tensor2<> ones{{1, 1}, {1, 1}};
  CHECK_REFUSED(InputError, "index 2 is out of range for an extent of 2",
                index_add<0>(x, std::vector{0, 2}, ones, into(x)));
  CHECK_REFUSED(InputError, "index -1 is out of range", index_add<0>(x, std::vector{0, -1}, ones, into(x)));
  CHECK_REFUSED(InputError, "one_hot: the index 5", one_hot(std::vector{5}, 5));
  index_add<0>(x, std::vector{1, 1}, ones, into(x));
  CHECK(values_of(x) == Doubles{1, 2, 5, 6});
}

TEST_CASE("linear takes a Matrix in every format, with scratch from a pass, a Scratch or the heap") {
  const auto x = drawn<Tensor2<>>({5, 40}, 1);
  for (const Format format : {Format::f32, Format::f16, Format::bf16, Format::q8, Format::q4}) {
    Scores layer;
    seed(layer, 1, format);
    const auto weight = get_parameter(layer, "weight");
    const Tensor2<> found = linear(x, layer.weight, layer.bias);
    Doubles expected = product(values_of(x), values_of(weight), 40);
    for (std::size_t at = 0; at < expected.size(); ++at) expected[at] += layer.bias(at % 9);
    // Some formats round the inputs to 8 bits.
    CHECK(error_of(values_of(found), expected) < (format == Format::f32 ? f32_error : 0.02));

    Scratch scratch(4096);
    Tensor2<> turned(9, 5);
    Tensor2<> scores(5, 9);
    const Tensor2<> columns = transposed(x);
    Session session{layer, {.threads = 1}};
    const std::size_t before = allocations();
    linear(transpose<0, 1>(columns), layer.weight.ref(layer.bias), into(transpose<0, 1>(turned), scratch));
    session.forward_into(x, scores);
    const std::size_t after = allocations();
    CHECK(after == before);
    CHECK(Numbers(transposed(turned)) == found);
    CHECK(error_of(values_of(scores.slice(0, 1)), softmax_of(values_of(evaluate(found.slice(0, 1) * 2.0F)))) <
          f32_error);
    CHECK_REFUSED(MismatchError, "linear of (5, 9) and (9, 40)", linear(found, layer.weight));
  }
}
