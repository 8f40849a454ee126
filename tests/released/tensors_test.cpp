// The tensor operations, as the manual shows them.
#include <gatefold/tensor.hpp>

#include "common.hpp"
#include "mdspan.hpp"

using namespace released;

TEST_CASE_FIXTURE(Workplace, "0.1: tensor operations") {
  using Rows = gf::Tensor<float, dynamic, dynamic>;
  const auto is = [](const auto& x, std::initializer_list<double> values) {
    const auto* found = x.data();
    return x.size() == values.size() &&
           std::all_of(values.begin(), values.end(), [&](double value) { return std::abs(*found++ - value) < 1e-4; });
  };
  Rows x{{3, 4}, {0, -1}};
  const std::vector<int> order{1, 0};

  CHECK(is(gf::relu(x), {3, 4, 0, 0}));
  CHECK(is(gf::evaluate(gf::sigmoid(x) * x - gf::silu(x)), {0, 0, 0, 0}));
  CHECK(gf::gelu(x)(1, 1) == doctest::Approx(gf::gelu_tanh(x)(1, 1)).epsilon(1e-3));
  CHECK(gf::softplus(x)(1, 1) == doctest::Approx(-gf::log_softmax(x)(1, 0)));
  CHECK(is(gf::normalize(x), {0.6, 0.8, 0, -1}));
  CHECK(is(gf::layer_norm(x, std::nullopt, std::nullopt), {-1, 1, 1, -1}));
  CHECK(is(gf::concatenate<0>(gf::sum<0>(x), gf::mean<0>(x), gf::variance<0>(x)), {3, 3, 1.5, 1.5, 4.5, 12.5}));
  CHECK((is(gf::max<0, gf::keep_dims>(x), {3, 4}) && is(gf::min<0>(x), {0, -1}) && is(gf::cumsum<0>(x), {3, 4, 3, 3})));
  CHECK((is(gf::argmax<1>(x), {1, 0}) && is(gf::argmin<1>(x), {0, 1})));
  CHECK(is(gf::gather<0>(x, gf::argsort<0>(x)), {0, -1, 3, 4}));
  CHECK(is(gf::scatter_add<0>(x, gf::argsort<0>(x), x), {3, 3, 3, 3}));
  CHECK(is(gf::index_add<0>(gf::index_select<0>(x, order), order, gf::one_hot(order, 2)), {1, -1, 3, 5}));

  const gf::StridedView<float, dynamic, dynamic> turned = gf::permute<1, 0>(x);
  CHECK(gf::transpose<0, 1>(x)(0, 1) + turned(1, 0) + gf::split<2>(x)[1](0, 0) + gf::slice<1>(x, 1, 1)(0, 0) == 12);
  CHECK(is(std::get<1>(gf::split_sizes<0, 1, 1>(x)), {0, -1}));
  CHECK(is(gf::squeeze<0>(gf::unsqueeze<0>(gf::select<0>(x, 1))), {0, -1}));
  CHECK(gf::unflatten<0, 1, dynamic>(gf::flatten<0>(x)).data() == gf::reshape<1, dynamic>(gf::as_view(x)).data());

  gf::Scratch scratch(1024);
  static_assert(gf::Place<gf::Scratch&>);
  CHECK(is(gf::scaled_dot_product_attention(x, x, x, gf::AttentionOptions{.window = 1}, scratch), {3, 4, 0, -1}));
  CHECK((is(gf::causal_mask(1, 2), {1, 0}) && is(gf::window_mask(1, 2, 1, 1), {0, 1})));
  CHECK(
      is(gf::conv1d<gf::ConvOptions{.causal = true}>(x, gf::Tensor<float, dynamic, dynamic, dynamic>{{{1, 1}, {0, 0}}}),
         {3, 7}));

  gf::save_tensors(folder / "tensors", {gf::NamedTensor("x", std::vector<gf::BFloat16>{1, 2}), {"y", x}});
  CHECK(gf::to_string(gf::load_tensor<gf::Float16, dynamic>(folder / "tensors", "x")) == "f16 (2)\n[1, 2]");
  gf::relu(x, gf::into(gf::view_as<Mdspan<false>>(x)));
  CHECK(is(x, {3, 4, 0, 0}));
}
