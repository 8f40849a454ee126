// Each operation against PyTorch's values, which fixtures/make_operations.py wrote.
#include <doctest/doctest.h>

#include <gatefold/io/tensors.hpp>
#include <gatefold/tensor.hpp>

#include "support/scratch.hpp"
#include "support/tensors.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

const char* const file = GATEFOLD_FIXTURES "/operations.safetensors";

/// A few f64 roundings.
constexpr double f64_error = 1e-14;

bool matches(const std::string& name, const Numbers& found, double tolerance = f32_error) {
  const Doubles shape = values_of(load_tensor<double, dynamic>(file, name + ".shape"));
  Numbers expected({}, values_of(load_tensor<double, dynamic>(file, name)));
  for (const double extent : shape) expected.shape.push_back(static_cast<std::size_t>(extent));
  return found.close_to(expected, tolerance);
}

struct Inputs {
  Tensor3<> x = load_tensor<dynamic, dynamic, dynamic>(file, "x");
  Tensor3<double> wide = load_tensor<double, dynamic, dynamic, dynamic>(file, "x");
  Tensor3<> signal = cube("signal");
  Tensor2<> weight = load_tensor<dynamic, dynamic>(file, "weight");
  Tensor1<> vector = load_tensor<dynamic>(file, "vector");
  Tensor1<> five = load_tensor<dynamic>(file, "five");

  static Tensor3<> cube(const char* name) { return load_tensor<dynamic, dynamic, dynamic>(file, name); }
  static auto heads(const char* name) { return load_tensor<dynamic, dynamic, dynamic, dynamic>(file, name); }
};

}  // namespace

TEST_CASE_FIXTURE(Inputs, "matmul, linear and conv1d give PyTorch's values") {
  CHECK(matches("matmul.batches", matmul(x, heads("batches"))));
  CHECK(matches("matmul.vector_right", matmul(x, vector)));
  CHECK(matches("matmul.vector_left", matmul(five, x)));
  CHECK(matches("matmul.dot", matmul(vector, vector)));
  CHECK(matches("linear", linear(x, weight, five)));
  CHECK(matches("linear", linear(wide, weight, five), f64_error));
  CHECK(matches("conv1d", conv1d(signal, cube("taps"), vector)));
  constexpr ConvOptions options{.stride = 2, .padding = 3, .dilation = 2, .groups = 3};
  CHECK(matches("conv1d.options", conv1d<options>(signal, cube("grouped_taps"))));
  constexpr ConvOptions depthwise{.groups = dynamic, .causal = true};
  CHECK(matches("conv1d.causal", conv1d<depthwise>(evaluate<double>(signal), cube("depthwise_taps")), f64_error));
}

TEST_CASE_FIXTURE(Inputs, "the activations give PyTorch's values") {
  for (std::size_t at = 0; at < x.size(); ++at) wide.data()[at] = x.data()[at] *= 4;
  CHECK(matches("relu", relu(x), 0));
  CHECK(matches("sigmoid", sigmoid(x)));
  CHECK(matches("softplus", softplus(x)));
  CHECK(matches("silu", silu(x)));
  CHECK(matches("gelu", gelu(x)));
  CHECK(matches("gelu_tanh", gelu_tanh(x)));
  CHECK(matches("silu", silu(wide), f64_error));
  CHECK(matches("gelu", gelu(wide), f64_error));
  CHECK(matches("gelu_tanh", gelu_tanh(wide), f64_error));
}

TEST_CASE_FIXTURE(Inputs, "softmax and the norms give PyTorch's values") {
  CHECK(matches("softmax", softmax<1>(x)));
  CHECK(matches("softmax", softmax<1>(wide), f64_error));
  CHECK(matches("log_softmax", log_softmax(x)));
  CHECK(matches("rms_norm", rms_norm<1>(x, five, 0.01)));
  CHECK(matches("layer_norm", layer_norm(x, vector, select<0>(weight, 0))));
  CHECK(matches("layer_norm", layer_norm(wide, vector, select<0>(weight, 0)), f64_error));
  CHECK(matches("layer_norm.plain", layer_norm(x, std::nullopt, std::nullopt)));
  CHECK(matches("normalize", normalize<0>(x)));
}

TEST_CASE_FIXTURE(Inputs, "reductions and sorting give PyTorch's values") {
  CHECK(matches("sum", sum<1>(x)));
  CHECK(matches("mean", mean<-1, keep_dims>(x)));
  CHECK(matches("variance", variance<1>(x)));
  CHECK(matches("variance.biased", variance<0>(wide, 0), f64_error));
  CHECK(matches("max", max<1>(x), 0));
  CHECK(matches("min", min<-1>(x), 0));
  CHECK(matches("argmax", argmax<1>(x), 0));
  CHECK(matches("argmin", argmin<-1>(x), 0));
  CHECK(matches("cumsum", cumsum<1>(x)));
  const auto best = top_k<3, 1>(x);
  CHECK(matches("top_k.values", best.values, 0));
  CHECK(matches("top_k.indices", best.indices, 0));
  CHECK(matches("argsort", argsort<1>(x), 0));
}

TEST_CASE_FIXTURE(Inputs, "views, concatenate and where give PyTorch's values") {
  CHECK(matches("permute", permute<2, 0, 1>(x), 0));
  CHECK(matches("reshape", reshape<dynamic, dynamic>(permute<2, 0, 1>(x), {4, 15}), 0));
  CHECK(matches("slice", slice<-1>(slice<1>(x, 1, 3), 1, 3, 2), 0));
  CHECK(matches("split", split<3>(x)[1], 0));
  CHECK(matches("split_sizes", std::get<1>(split_sizes<1, 1, 4>(x)), 0));
  CHECK(matches("concatenate", concatenate<1>(x, slice<1>(x, 1, 2), x), 0));
  CHECK(matches("where", evaluate(xt::where(x > vector, x * weight, unsqueeze<1>(five)))));
}

TEST_CASE_FIXTURE(Inputs, "the operations with indices give PyTorch's values") {
  const auto index = load_tensor<std::uint32_t, dynamic, dynamic, dynamic>(file, "index");
  const std::vector rows{3, 0, 3, 4};
  CHECK(matches("gather", gather<1>(x, index), 0));
  CHECK(matches("scatter_add", scatter_add<1>(x, index, signal)));
  CHECK(matches("index_select", index_select<1>(x, rows), 0));
  CHECK(matches("index_select.last", index_select<2>(x, rows), 0));
  CHECK(matches("index_add", index_add<1>(x, rows, slice<1>(x, 0, 4))));
  CHECK(matches("index_add.last", index_add<2>(x, rows, slice<-1>(x, 0, 4, 1))));
  CHECK(matches("one_hot", one_hot(rows, 5), 0));
}

TEST_CASE_FIXTURE(Inputs, "masks and attention give PyTorch's values, and zeros for a query that sees no key") {
  const auto q = heads("q");
  const auto k = heads("k");
  const auto v = heads("v");
  const auto scores = load_tensor<dynamic, dynamic>(file, "scores");
  CHECK(matches("causal_mask", causal_mask(5, 7, 2), 0));
  CHECK(matches("window_mask", window_mask(5, 7, 3, 2), 0));
  CHECK(matches("attention", scaled_dot_product_attention(q, k, v)));
  CHECK(matches("attention.causal", scaled_dot_product_attention(q, k, v, {.causal = true})));
  const AttentionOptions window{.causal = true, .window = 3, .first_position = 2};
  CHECK(matches("attention.window", scaled_dot_product_attention(q, k, v, window)));
  CHECK(matches("attention.hidden", scaled_dot_product_attention(q, k, v, scores > 0.9F)));
  CHECK(matches("attention.added", scaled_dot_product_attention(evaluate<double>(q), k, v, scores, {.scale = 0.7}),
                f64_error));
}

TEST_CASE_FIXTURE(Inputs,
                  "the 16-bit floats round as PyTorch's do, load from its files, and are computed with in f32") {
  const auto half = load_tensor<Float16, dynamic, dynamic, dynamic>(file, "x.f16");
  const auto brain = load_tensor<BFloat16, dynamic, dynamic, dynamic>(file, "x");
  CHECK(matches("float16", half, 0));
  CHECK(matches("bfloat16", brain, 0));
  CHECK(matches("float16", evaluate<Float16>(x), 0));
  CHECK(matches("bfloat16", cube("x.bf16"), 0));
  static_assert(std::same_as<decltype(softmax<1>(half)), Tensor3<Float16>>);
  CHECK(Numbers(softmax<1>(half)) == evaluate<Float16>(softmax<1>(cube("x.f16"))));
  CHECK(Numbers(matmul(brain, vector)) == matmul(cube("x.bf16"), vector));
  CHECK(Numbers(evaluate(half * brain)) == evaluate(cube("x.f16") * cube("x.bf16")));
  CHECK(values_of(Tensor1<BFloat16>{1, 257, 259}) == Doubles{1, 256, 260});
}

TEST_CASE_FIXTURE(Inputs, "tensors of any type and layout are saved together, and what a type cannot hold is refused") {
  const ScratchFolder folder;
  const std::filesystem::path path = folder.path() / "tensors.safetensors";
  const auto positive = load_tensor<bool, dynamic, dynamic, dynamic>(file, "x.positive");
  CHECK(positive(1, 2, 3) == (x(1, 2, 3) > 0));
  save_tensors(path, {{"positive", positive},
                      {"turned", permute<2, 0, 1>(x)},
                      {"half", evaluate<Float16>(x)},
                      {"thirds", Tensor1<double>{1.0 / 3, 2.0 / 3}},
                      {"ids", std::vector{-129, 300}}});
  CHECK(values_of(load_tensor<dynamic, dynamic, dynamic>(path, "positive")) == values_of(positive));
  CHECK(matches("permute", load_tensor<dynamic, dynamic, dynamic>(path, "turned"), 0));
  CHECK(matches("float16", load_tensor<dynamic, dynamic, dynamic>(path, "half"), 0));
  CHECK(values_of(load_tensor<double, dynamic>(path, "thirds")) == Doubles{1.0 / 3, 2.0 / 3});
  CHECK(values_of(load_tensor<dynamic>(path, "ids")) == Doubles{-129, 300});
  CHECK_REFUSED(FileError, "-129, which is outside the range of U32", load_tensor<std::uint32_t, dynamic>(path, "ids"));
  CHECK_REFUSED(FileError, "300, which is too large", load_tensor<BFloat16, dynamic>(path, "ids"));
  CHECK_REFUSED(MismatchError, "holds floats", load_tensor<std::uint32_t, dynamic>(path, "thirds"));
  CHECK_REFUSED(InputError, "already taken", save_tensors(path, {{"x", x}, {"x", x}}));
}
