// Each layer alone against its formula, and parameters by name.
#include <doctest/doctest.h>

#include <gatefold/gatefold.hpp>

#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

template <std::size_t In, std::size_t Out>
Doubles through(const Linear<In, Out>& layer, const Doubles& rows) {
  return product(rows, doubles(get_parameter(layer, "weight")), In);
}

template <Heads H>
void check_attention(std::size_t window) {
  Attention<72, H> layer;
  seed(layer, 1);
  layer.mask.window = window;
  layer.positions.base = 300;
  const std::vector<float> x = noise(std::size_t{70} * 72, 2, 3);
  const Doubles mixed =
      attention_of(rotated(through(layer.query, doubles(x)), H.query, H.width, 0, 300),
                   rotated(through(layer.key, doubles(x)), H.kv, H.width, 0, 300), through(layer.value, doubles(x)),
                   {H.query, H.kv, H.width, window, 1 / std::sqrt(H.width)});
  CHECK(error_of(run(layer, x), through(layer.output, mixed)) < f32_error);
}

}  // namespace

TEST_CASE("Linear takes weights and a bias by name from xtensor arrays") {
  Linear<3, 2> layer;
  set_parameter(layer, "weight", xt::xarray<double>{{1, 2, 3}, {0, -1, 0}});
  const xt::xtensor<float, 2> x{{1, 1, 1}, {0, 2, 0}};
  CHECK(doubles(run(layer, x)) == Doubles{6, -1, 4, -2});
  set_parameter(layer, "bias", xt::xtensor<float, 1>{10, 20});
  CHECK(doubles(run(layer, x)) == Doubles{16, 19, 14, 18});

  CHECK_REFUSED(MismatchError, "nearest name is \"weight\"", set_parameter(layer, "weights", x));
  CHECK_REFUSED(MismatchError, "weight: expected the shape (2, 3), found (3, 2)",
                set_parameter(layer, "weight", xt::transpose(x)));
  CHECK_REFUSED(InputError, "that f16 cannot hold", set_parameter(layer, "weight", x * 1e6F, Format::f16));
  CHECK(doubles(run(layer, x)) == Doubles{16, 19, 14, 18});
}

TEST_CASE("Embedding gives scaled rows in every format, and refuses other ids") {
  Embedding<331, 72> layer;
  layer.scale = 12;
  for (const Format format : {Format::f32, Format::f16, Format::bf16, Format::q8}) {
    seed(layer, 1, format);
    const Doubles table = doubles(get_parameter(layer, "weight") * 12.0F);
    CHECK(error_of(run(layer, {329, 330}), std::span(table).last(144)) == 0);
  }
  CHECK_REFUSED(InputError, "token id 331 at index 1", run(layer, {0, 331}));
  CHECK_REFUSED(InputError, "token id -1", run(layer, {-1}));
}

TEST_CASE("RMSNorm follows its formula") {
  RMSNorm<331> layer;
  seed(layer, 1);
  layer.epsilon = 0.1;
  const std::vector<float> x = noise(std::size_t{3} * 331, 2);
  CHECK(error_of(run(layer, x), rms_norm_of(doubles(x), doubles(get_parameter(layer, "weight")), 0.1)) < f32_error);
}

TEST_CASE("the feed-forward networks follow their formulas, in mixed formats too") {
  const std::vector<float> x = noise(std::size_t{200} * 72, 2, 2);
  SwiGLU<72, 331> gated;
  seed(gated, 1);
  Doubles hidden = through(gated.up, doubles(x));
  std::ranges::transform(through(gated.gate, doubles(x)), hidden, hidden.begin(),
                         [](double g, double u) { return silu(g) * u; });
  const Doubles expected = through(gated.down, hidden);
  CHECK(error_of(run(gated, x), expected) < f32_error);
  constexpr double q8_error = 0.02;  // steps of 1/127, in up to three products
  convert(gated.gate, Format::q8);
  CHECK(error_of(run(gated, x), expected) < q8_error);
  convert(gated, Format::q8);
  CHECK(error_of(run(gated, x), expected) < q8_error);

  FFN<72, 104, Activation::gelu> plain;
  seed(plain, 1);
  hidden = through(plain.up, doubles(x));
  std::ranges::transform(hidden, hidden.begin(), test::gelu);
  CHECK(error_of(run(plain, x), through(plain.down, hidden)) < f32_error);
}

TEST_CASE("multi-head, grouped and multi-query attention follow the formula") {
  check_attention<Heads{.query = 3, .kv = 3, .width = 24}>(0);
  check_attention<Heads{.query = 6, .kv = 2, .width = 10}>(9);
  check_attention<Heads{.query = 3, .kv = 1, .width = 64}>(0);
}

TEST_CASE("a KV cache on its own attends over all that it was given") {
  KVCache<Heads{.query = 4, .kv = 2, .width = 5}> cache(9);
  const std::vector<float> q = noise(180, 1);
  const std::vector<float> k = noise(90, 2);
  const std::vector<float> v = noise(90, 3);
  const auto feed = [&](std::size_t first, std::size_t count) {
    return cache.attend(Input<20>(q).slice(first, count), Input<10>(k).slice(first, count),
                        Input<10>(v).slice(first, count));
  };
  const Doubles expected = attention_of(doubles(q), doubles(k), doubles(v), {4, 2, 5, 0, cache.scale});
  CHECK(error_of(feed(0, 6), std::span(expected).first(120)) < f32_error);
  CHECK_REFUSED(ContextFullError, "6 of its 9", feed(0, 4));
  cache.rewind(2);
  CHECK(error_of(feed(4, 5), std::span(expected).last(100)) < f32_error);
  CHECK(cache.position() == 9);
}

TEST_CASE("a block adds its two scaled branches") {
  PreNormBlock<RMSNorm<8>, Attention<8, Heads{2, 1, 4}>, FFN<8, 5>> block;
  seed(block, 1);
  block.residual_scale = 0.25;
  const std::vector<float> x = noise(40, 2);
  const Tensor<float, 5, 8> h = Input<8>(x) + 0.25F * run(block.attention, run(block.attention_norm, x));
  CHECK(error_of(run(block, x), h + 0.25F * run(block.ffn, run(block.ffn_norm, h))) < f32_error);
}

TEST_CASE("nested stacks run in order, and number their layers as one list") {
  using Net = Stack<Linear<3, 2>, Repeat<3, Linear<2, 2>>, Linear<2, 4>>;
  static_assert(Net::depth == 5 && Net::parameters == 6 + 12 + 8);
  Net net;
  seed(net, 1);
  const std::vector<float> x = noise(6, 2);
  Doubles expected = through(net.get<0>(), doubles(x));
  for (const auto& layer : net.get<1>()) expected = through(layer, expected);
  CHECK(error_of(run(net, x), through(net.get<2>(), expected)) < f32_error);
  CHECK(get_parameter(net, "3.weight") == get_parameter(net.get<1>()[2], "weight"));
  CHECK(list_parameters(net).back().name == "4.bias");
  CHECK_REFUSED(InputError, "index 3 is out of range", net.get<1>()[3]);

  struct Editor : Observer {
    std::vector<std::size_t> seen;
    void on_input(std::size_t layer, View<float, dynamic, dynamic> rows) override {
      seen.push_back(layer * 10 + rows.shape()[1]);
      if (layer == 4) rows.fill(1.0F);
    }
  } editor;
  CHECK(error_of(run(net, x, {.observer = &editor}), through(net.get<2>(), Doubles(4, 1))) < f32_error);
  CHECK(editor.seen == std::vector<std::size_t>{3, 12, 22, 32, 42});
}

TEST_CASE("a seed gives each parameter its own values, of the stated spread") {
  SwiGLU<72, 331> a;
  SwiGLU<72, 331> b;
  CHECK_REFUSED(InputError, "gate.weight is not set", run(a, noise(72, 1)));
  CHECK_FALSE(list_parameters(a).front().format);
  seed(a, 5);
  seed(b, 5);
  const auto gate = get_parameter(a, "gate.weight");
  CHECK(gate == get_parameter(b, "gate.weight"));
  CHECK(gate != get_parameter(a, "up.weight"));
  CHECK(xt::mean(gate * gate)() * 72 == doctest::Approx(1).epsilon(0.02));  // three standard errors
  b = a;
  seed(b, 6, Format::bf16);
  CHECK(gate == get_parameter(a, "gate.weight"));
  CHECK(gate != get_parameter(b, "gate.weight"));
  CHECK(list_parameters(b).front().format == Format::bf16);
}
