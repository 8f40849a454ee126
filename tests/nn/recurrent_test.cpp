// GRU, LSTM, the causal convolution and the activation layers, against PyTorch. tests/steps/ runs them as fixed-size
// code.
#include <doctest/doctest.h>

#include <gatefold/io.hpp>

#include "support/numbers.hpp"
#include "support/scratch.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

const std::string folder = GATEFOLD_FIXTURES "/recurrent/";

using Network = Stack<Linear<3, 8>, Tanh<8>, CausalConv1d<8, 5, 3, 2>, ReLU<5>, GRU<5, 20, 2>, LSTM<20, dynamic, 2>,
                      LSTM<dynamic, 7>, Linear<7, 2>, Sigmoid<2>>;

}  // namespace

TEST_CASE("PyTorch's small layers load from their state_dict as it is, and give its results in any chunks") {
  Network network;
  load_weights(network, folder + "weights.safetensors");
  const auto in = load_tensor<dynamic, 3>(folder + "example.safetensors", "in");
  const auto out = run(network, in);
  CHECK(error_of(out, load_tensor<dynamic, 2>(folder + "example.safetensors", "out")) < f32_error);
  CHECK(same_bits(run(network, in, {.chunk = 3, .threads = 2}), out));
  CHECK(get_parameter(network, "2.weight").shape() == xt::svector<std::size_t>{5, 8, 3});

  const ScratchFolder scratch;
  save_packed(network, scratch.path() / "packed");
  CHECK(same_bits(run(load<Network>(scratch.path() / "packed"), in), out));
  save_weights(network, scratch.path() / "saved");
  Network again;
  load_weights(again, scratch.path() / "saved");
  CHECK(same_bits(run(again, in), out));

  convert(network, Format::f16);
  CHECK(error_of(run(network, in), out) < 5e-3);  // f16 keeps 11 bits, and the errors of nine layers add up
}

TEST_CASE("a recurrent layer or a convolution refuses weights of another kind") {
  const LoadOptions only_gru{.names = {{"", "4"}}, .ignore = {"0", "2", "4", "5", "6", "7"}};
  LSTM<5, dynamic> lstm;
  load_weights(lstm, folder + "weights.safetensors", only_gru);
  CHECK_REFUSED(MismatchError, "LSTM of the width 20 needs matrices of 80 rows", Session(lstm));

  CausalConv1d<4, 5, 6> other_taps;  // which has as many columns
  CHECK_REFUSED(MismatchError, "(5, 4, 6)",
                load_weights(other_taps, folder + "weights.safetensors",
                             {.names = {{"", "2"}}, .ignore = {"0", "4", "5", "6", "7"}}));
}
