// One row at a time through dense, convolutional and recurrent networks, at the sizes of RTNeural's benchmarks. If
// RTNeural is on the include path, the same networks run in it too, in f32. It prints Markdown.
#include <cstddef>
#include <gatefold/gatefold.hpp>
#include <string>

#include "row_timing.hpp"

#if __has_include(<RTNeural/RTNeural.h>)
#include "rtneural_peer.hpp"
#endif

namespace gf = gatefold;

namespace {

template <class... Layers>
void compare(const std::string& name) {
  gf::Stack<Layers...> network;
  for (const gf::ParameterInfo& parameter : gf::list_parameters(network))  // so that the biases are there
    gf::set_parameter(network, parameter.name, xt::xarray<float>(parameter.shape, 0.0F));
  gf::seed(network, 1);
  gf::Session session{network, {.chunk = 1, .threads = 1}};
  const auto ours = row_timing::through(session);
#if __has_include(<RTNeural/RTNeural.h>)
  row_timing::compare(name, row_timing::contender(ours), {rtneural_peer::of(network)}, ours);
#else
  row_timing::compare(name, row_timing::contender(ours), {}, ours);
#endif
}

template <std::size_t N>
void compare_width() {
  using Dense = gf::Linear<N, N>;
  const std::string width = " " + std::to_string(N);
  compare<Dense>("One dense layer" + width);
  compare<Dense, gf::Tanh<N>, Dense, gf::Tanh<N>, Dense>("Three dense layers with tanh" + width);
  compare<gf::CausalConv1d<N, N, N - 1, N / 4>>("Convolution" + width);
  compare<gf::GRU<N, N>>("GRU" + width);
  compare<gf::LSTM<N, N>>("LSTM" + width);
}

}  // namespace

int main() {
  row_timing::print_heading("RTNeural");
  compare_width<4>();
  compare_width<8>();
  compare_width<16>();
  compare<gf::GRU<1, 24>, gf::Linear<24, 1>>("GRU 24 and dense");
  compare<gf::LSTM<1, 24>, gf::Linear<24, 1>>("LSTM 24 and dense");
  compare<gf::Linear<1, 8>, gf::Tanh<8>, gf::CausalConv1d<8, 4, 3, 2>, gf::Tanh<4>, gf::GRU<4, 8>, gf::Linear<8, 1>>(
      "RTNeural's whole model");
  return 0;
}
