// Two layers that remember: a gated short convolution and a GRU. Each declares a `State`, and the session does the
// rest.
#pragma once

#include <cmath>
#include <cstddef>

#include <gatefold/gatefold.hpp>

namespace own {

namespace gf = gatefold;

/// y = out(c · conv(b · h)), where (b, c, h) = in(x).
template <std::size_t Width, std::size_t Taps>
struct ShortConv {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;

  gf::Linear<Width, 3 * Width> in;
  gf::Tensor<float, Width, Taps> taps;
  gf::Linear<Width, Width> out;

  struct State {
    gf::Tensor<float, Taps - 1, Width> past;
  };

  static constexpr void visit(auto& visitor) {
    visitor("in_proj", &ShortConv::in);
    visitor("conv.weight", &ShortConv::taps);
    visitor("out_proj", &ShortConv::out);
  }

  void forward(gf::Input<Width> x, gf::Output<Width> y, gf::Pass pass) const {
    auto [b, c, h] = pass.split<3>(pass.apply(in, x));
    h *= b;
    for (auto [rows, state] : pass.sequences(*this)) gf::causal_conv(h.slice(rows), taps, state.past);
    h *= c;
    out.forward(h, y, pass);
  }
};

/// PyTorch's `nn.GRU` of one layer, with its names.
template <std::size_t In, std::size_t Width>
struct GRU {
  static constexpr std::size_t input_width = In;
  static constexpr std::size_t output_width = Width;

  gf::Matrix<3 * Width, In> weight_ih;
  gf::Matrix<3 * Width, Width> weight_hh;
  gf::Tensor<float, 3 * Width> bias_ih;
  gf::Tensor<float, 3 * Width> bias_hh;

  struct State {
    gf::Tensor<float, Width> h;
  };

  static constexpr void visit(auto& visitor) {
    visitor("weight_ih_l0", &GRU::weight_ih);
    visitor("weight_hh_l0", &GRU::weight_hh);
    visitor("bias_ih_l0", &GRU::bias_ih);
    visitor("bias_hh_l0", &GRU::bias_hh);
  }

  void plan(gf::Plan& plan) const {
    plan.take_rows<3 * Width>();
    plan.take<float>(3 * Width);
  }

  void forward(gf::Input<In> x, gf::Output<Width> y, gf::Pass pass) const {
    const auto sigmoid = [](float value) { return 1 / (1 + std::exp(-value)); };
    auto from_x = pass.take_rows<3 * Width>(x.shape(0));
    auto from_h = pass.take_rows<3 * Width>(1);
    gf::linear(x, weight_ih.ref(bias_ih), from_x, pass);
    for (auto [rows, state] : pass.sequences(*this)) {
      for (std::size_t t = rows.first; t < rows.first + rows.count; ++t) {
        gf::linear(state.h, weight_hh.ref(bias_hh), from_h, pass);
        for (std::size_t i = 0; i < Width; ++i) {
          const float reset = sigmoid(from_x(t, i) + from_h(0, i));
          const float keep = sigmoid(from_x(t, Width + i) + from_h(0, Width + i));
          const float fresh = std::tanh(from_x(t, 2 * Width + i) + reset * from_h(0, 2 * Width + i));
          y(t, i) = state.h(i) = (1 - keep) * fresh + keep * state.h(i);
        }
      }
    }
  }
};

using Attention = gf::Attention<16, gf::Heads{.query = 2, .kv = 2, .width = 8}, gf::Causal, gf::NoPositions>;
using Block = gf::PreNormBlock<gf::RMSNorm<16>, Attention, gf::MoE<gf::TopKRouter<16, 4, 2>, gf::SwiGLU<16, 24>>>;

/// tests/fixtures/make_stateful.py has the same network in PyTorch.
using Network = gf::Stack<GRU<6, 16>, ShortConv<16, 3>, Block>;

}  // namespace own
