// Each tensor operation against PyTorch's values, which fixtures/make_operations.py wrote.
#include <gatefold/tensor.hpp>

#include "common.hpp"
#include "tensors.hpp"

using namespace released;

namespace {

const char* const file = GATEFOLD_FIXTURES "/operations.safetensors";

// A few roundings, relative to the largest result.
constexpr double f32_error = 1e-6;
constexpr double f64_error = 1e-14;

bool matches(const std::string& name, const Numbers& found, double tolerance = f32_error) {
  const std::vector<double> shape = values_of(gf::load_tensor<double, dynamic>(file, name + ".shape"));
  Numbers expected({}, values_of(gf::load_tensor<double, dynamic>(file, name)));
  for (const double extent : shape) expected.shape.push_back(static_cast<std::size_t>(extent));
  return found.close_to(expected, tolerance);
}

struct Inputs {
  Tensor3<> x = gf::load_tensor<dynamic, dynamic, dynamic>(file, "x");
  Tensor3<double> wide = gf::load_tensor<double, dynamic, dynamic, dynamic>(file, "x");
  Tensor3<> signal = cube("signal");
  Tensor2<> weight = gf::load_tensor<dynamic, dynamic>(file, "weight");
  Tensor1<> vector = gf::load_tensor<dynamic>(file, "vector");
  Tensor1<> five = gf::load_tensor<dynamic>(file, "five");

  static Tensor3<> cube(const char* name) { return gf::load_tensor<dynamic, dynamic, dynamic>(file, name); }
  static auto heads(const char* name) { return gf::load_tensor<dynamic, dynamic, dynamic, dynamic>(file, name); }
};

}  // namespace

TEST_CASE_FIXTURE(Inputs, "0.1: matmul, linear and conv1d give PyTorch's values") {
  CHECK(matches("matmul.batches", gf::matmul(x, heads("batches"))));
  CHECK(matches("matmul.vector_right", gf::matmul(x, vector)));
  CHECK(matches("matmul.vector_left", gf::matmul(five, x)));
  CHECK(matches("matmul.dot", gf::matmul(vector, vector)));
  CHECK(matches("linear", gf::linear(x, weight, five)));
  CHECK(matches("linear", gf::linear(wide, weight, five), f64_error));
  CHECK(matches("conv1d", gf::conv1d(signal, cube("taps"), vector)));
  constexpr gf::ConvOptions options{.stride = 2, .padding = 3, .dilation = 2, .groups = 3};
  CHECK(matches("conv1d.options", gf::conv1d<options>(signal, cube("grouped_taps"))));
  constexpr gf::ConvOptions depthwise{.groups = dynamic, .causal = true};
  CHECK(
      matches("conv1d.causal", gf::conv1d<depthwise>(gf::evaluate<double>(signal), cube("depthwise_taps")), f64_error));
}

TEST_CASE_FIXTURE(Inputs, "0.1: the activations give PyTorch's values") {
  for (std::size_t at = 0; at < x.size(); ++at) wide.data()[at] = x.data()[at] *= 4;
  CHECK(matches("relu", gf::relu(x), 0));
  CHECK(matches("sigmoid", gf::sigmoid(x)));
  CHECK(matches("softplus", gf::softplus(x)));
  CHECK(matches("silu", gf::silu(x)));
  CHECK(matches("gelu", gf::gelu(x)));
  CHECK(matches("gelu_tanh", gf::gelu_tanh(x)));
  CHECK(matches("silu", gf::silu(wide), f64_error));
  CHECK(matches("gelu", gf::gelu(wide), f64_error));
  CHECK(matches("gelu_tanh", gf::gelu_tanh(wide), f64_error));
}

TEST_CASE_FIXTURE(Inputs, "0.1: softmax and the norms give PyTorch's values") {
  CHECK(matches("softmax", gf::softmax<1>(x)));
  CHECK(matches("softmax", gf::softmax<1>(wide), f64_error));
  CHECK(matches("log_softmax", gf::log_softmax(x)));
  CHECK(matches("rms_norm", gf::rms_norm<1>(x, five, 0.01)));
  CHECK(matches("layer_norm", gf::layer_norm(x, vector, gf::select<0>(weight, 0))));
  CHECK(matches("layer_norm", gf::layer_norm(wide, vector, gf::select<0>(weight, 0)), f64_error));
  CHECK(matches("layer_norm.plain", gf::layer_norm(x, std::nullopt, std::nullopt)));
  CHECK(matches("normalize", gf::normalize<0>(x)));
}

TEST_CASE_FIXTURE(Inputs, "0.1: reductions and sorting give PyTorch's values") {
  CHECK(matches("sum", gf::sum<1>(x)));
  CHECK(matches("mean", gf::mean<-1, gf::keep_dims>(x)));
  CHECK(matches("variance", gf::variance<1>(x)));
  CHECK(matches("variance.biased", gf::variance<0>(wide, 0), f64_error));
  CHECK(matches("max", gf::max<1>(x), 0));
  CHECK(matches("min", gf::min<-1>(x), 0));
  CHECK(matches("argmax", gf::argmax<1>(x), 0));
  CHECK(matches("argmin", gf::argmin<-1>(x), 0));
  CHECK(matches("cumsum", gf::cumsum<1>(x)));
  const auto best = gf::top_k<3, 1>(x);
  CHECK(matches("top_k.values", best.values, 0));
  CHECK(matches("top_k.indices", best.indices, 0));
  CHECK(matches("argsort", gf::argsort<1>(x), 0));
}

TEST_CASE_FIXTURE(Inputs, "0.1: views, concatenate and where give PyTorch's values") {
  CHECK(matches("permute", gf::permute<2, 0, 1>(x), 0));
  CHECK(matches("reshape", gf::reshape<dynamic, dynamic>(gf::permute<2, 0, 1>(x), {4, 15}), 0));
  CHECK(matches("slice", gf::slice<-1>(gf::slice<1>(x, 1, 3), 1, 3, 2), 0));
  CHECK(matches("split", gf::split<3>(x)[1], 0));
  CHECK(matches("split_sizes", std::get<1>(gf::split_sizes<1, 1, 4>(x)), 0));
  CHECK(matches("concatenate", gf::concatenate<1>(x, gf::slice<1>(x, 1, 2), x), 0));
  const gf::StridedView<float, dynamic, dynamic, dynamic> turned = gf::transpose<0, 1>(gf::transpose<1, 2>(x));
  CHECK(matches("permute", turned, 0));
  const auto same = gf::squeeze<0>(gf::unflatten<0, 1, dynamic>(gf::as_view(five)));
  CHECK((Numbers(same) == five && gf::flatten<0>(same).data() == five.data()));
  CHECK(matches("where", gf::evaluate(xt::where(x > vector, x * weight, gf::unsqueeze<1>(five)))));
}

TEST_CASE_FIXTURE(Inputs, "0.1: the operations with indices give PyTorch's values") {
  const auto index = gf::load_tensor<std::uint32_t, dynamic, dynamic, dynamic>(file, "index");
  const std::vector rows{3, 0, 3, 4};
  CHECK(matches("gather", gf::gather<1>(x, index), 0));
  CHECK(matches("scatter_add", gf::scatter_add<1>(x, index, signal)));
  CHECK(matches("index_select", gf::index_select<1>(x, rows), 0));
  CHECK(matches("index_select.last", gf::index_select<2>(x, rows), 0));
  CHECK(matches("index_add", gf::index_add<1>(x, rows, gf::slice<1>(x, 0, 4))));
  CHECK(matches("index_add.last", gf::index_add<2>(x, rows, gf::slice<-1>(x, 0, 4, 1))));
  CHECK(matches("one_hot", gf::one_hot(rows, 5), 0));
}

TEST_CASE_FIXTURE(Inputs, "0.1: masks and attention give PyTorch's values, and zeros for a query that sees no key") {
  const auto q = heads("q");
  const auto k = heads("k");
  const auto v = heads("v");
  const auto scores = gf::load_tensor<dynamic, dynamic>(file, "scores");
  CHECK(matches("causal_mask", gf::causal_mask(5, 7, 2), 0));
  CHECK(matches("window_mask", gf::window_mask(5, 7, 3, 2), 0));
  CHECK(matches("attention", gf::scaled_dot_product_attention(q, k, v)));
  CHECK(matches("attention.causal", gf::scaled_dot_product_attention(q, k, v, {.causal = true})));
  const gf::AttentionOptions window{.causal = true, .window = 3, .first_position = 2};
  CHECK(matches("attention.window", gf::scaled_dot_product_attention(q, k, v, window)));
  CHECK(matches("attention.hidden", gf::scaled_dot_product_attention(q, k, v, scores > 0.9F)));
  CHECK(matches("attention.added",
                gf::scaled_dot_product_attention(gf::evaluate<double>(q), k, v, scores, {.scale = 0.7}), f64_error));
}

TEST_CASE_FIXTURE(Inputs,
                  "the 16-bit floats round as PyTorch's do, load from its files, and are computed with in f32") {
  const auto half = gf::load_tensor<gf::Float16, dynamic, dynamic, dynamic>(file, "x.f16");
  const auto brain = gf::load_tensor<gf::BFloat16, dynamic, dynamic, dynamic>(file, "x");
  CHECK(matches("float16", half, 0));
  CHECK(matches("bfloat16", brain, 0));
  CHECK(matches("float16", gf::evaluate<gf::Float16>(x), 0));
  CHECK(matches("bfloat16", cube("x.bf16"), 0));
  static_assert(std::same_as<decltype(gf::softmax<1>(half)), Tensor3<gf::Float16>>);
  CHECK(Numbers(gf::softmax<1>(half)) == gf::evaluate<gf::Float16>(gf::softmax<1>(cube("x.f16"))));
  CHECK(Numbers(gf::matmul(brain, vector)) == gf::matmul(cube("x.bf16"), vector));
  CHECK(Numbers(gf::evaluate(half * brain)) == gf::evaluate(cube("x.f16") * cube("x.bf16")));
  CHECK(values_of(Tensor1<gf::BFloat16>{1, 257, 259}) == std::vector<double>{1, 256, 260});
}

TEST_CASE_FIXTURE(Inputs,
                  "0.1: tensors of any type and layout are saved together, and what a type cannot hold is refused") {
  const Workplace place;
  const std::filesystem::path path = place.folder / "tensors.safetensors";
  const auto positive = gf::load_tensor<bool, dynamic, dynamic, dynamic>(file, "x.positive");
  CHECK(positive(1, 2, 3) == (x(1, 2, 3) > 0));
  gf::save_tensors(path, {gf::NamedTensor("positive", positive),
                          {"turned", gf::permute<2, 0, 1>(x)},
                          {"half", gf::evaluate<gf::Float16>(x)},
                          {"thirds", Tensor1<double>{1.0 / 3, 2.0 / 3}},
                          {"ids", std::vector{-129, 300}}});
  CHECK(values_of(gf::load_tensor<dynamic, dynamic, dynamic>(path, "positive")) == values_of(positive));
  CHECK(matches("permute", gf::load_tensor<dynamic, dynamic, dynamic>(path, "turned"), 0));
  CHECK(matches("float16", gf::load_tensor<dynamic, dynamic, dynamic>(path, "half"), 0));
  CHECK(values_of(gf::load_tensor<double, dynamic>(path, "thirds")) == std::vector<double>{1.0 / 3, 2.0 / 3});
  CHECK(values_of(gf::load_tensor<dynamic>(path, "ids")) == std::vector<double>{-129, 300});
  CHECK_THROWS_AS((gf::load_tensor<std::uint32_t, dynamic>(path, "ids")), gf::FileError);
  CHECK_THROWS_AS((gf::load_tensor<gf::BFloat16, dynamic>(path, "ids")), gf::FileError);
  CHECK_THROWS_AS((gf::load_tensor<std::uint32_t, dynamic>(path, "thirds")), gf::MismatchError);
  CHECK_THROWS_AS((gf::save_tensors(path, {{"x", x}, {"x", x}})), gf::InputError);
}

TEST_CASE("0.1: a result goes to scratch or to an mdspan, and is printed") {
  Tensor2<> x{{3, -4}, {0, 1}};
  gf::Scratch scratch(64);
  static_assert(gf::Place<gf::Scratch&>);
  gf::relu(gf::transposed(x, scratch), gf::into(gf::view_as<Mdspan<false>>(x)));
  CHECK(gf::to_string(x) == "f32 (2, 2)\n[[3, 0],\n [0, 1]]");
}
