// Small networks, and sessions that run them as fixed-size code or through the table of kernels.
#pragma once

#include <doctest/doctest.h>

#include <gatefold/gatefold.hpp>
#include <span>
#include <stdexcept>
#include <vector>

#include "support/numbers.hpp"

namespace gatefold::test {

struct Cube {
  float operator()(float x) const { return x * x * x + x; }
};

/// A user's layer that has only a step: a leaky sum of its input's product. It throws at the input 1000.
struct Leaky {
  static constexpr std::size_t input_width = 5;
  static constexpr std::size_t output_width = 5;
  static constexpr Traits<Leaky> traits{.step = true};

  Linear<5, 5> mix;

  struct State {
    std::array<float, 5> sum{};
  };

  static constexpr void visit(auto& visitor) { visitor("mix", &Leaky::mix); }

  FixedRow<5> step(const FixedRow<5>& x, Step& step) const {
    State& state = step.state(*this);
    const FixedRow<5> sum = flush_tiny(0.5F * FixedRow<5>(state.sum) + mix.step(x, step) / 3.0F);
    sum.copy_to(state.sum);
    if (x[0] == 1000) throw std::runtime_error("the layer fails");
    return sum;
  }

  void forward(Input<5> x, Output<5> y, Pass pass) const { forward_by_steps(*this, x, y, pass); }
};

// Their widths fill no whole vector, or cross a panel, or are beyond `short_columns`.
using Remembering = Stack<Leaky, CausalConv1d<5, 4, 3, 2>, Tanh<4>, GRU<4, 12>, LSTM<12, 20>, Linear<20, 5>>;
using Mixture = MoE<TopKRouter<12, 9, 2>, SwiGLU<12, 20>, FFN<12, 270, Cube{}>>;
using Mixing = PreNormBlock<RMSNorm<12>, LayerNorm<12>, Mixture>;
// Its experts are large enough to run in pairs, and the third runs alone.
using Paired = MoE<SigmoidRouter<33, 6, 3>, ClampedSwiGLU<33, 257>>;

/// With every optional parameter.
template <class Model>
Model seeded() {
  Model model;
  for (const ParameterInfo& parameter : list_parameters(model))
    set_parameter(model, parameter.name, xt::xarray<float>(parameter.shape, 0.0F));
  seed(model, 1);
  return model;
}

/// Those of a real-time thread, on the path that this file is compiled for.
inline SessionOptions real_time() { return {.chunk = 1, .threads = 1, .simd = detail::simd::native_name}; }

/// An observer keeps the library from fixed-size code.
template <class Model>
auto through_table(const Model& model, const std::vector<float>& rows) {
  Observer idle;
  return run(model, rows, {.observer = &idle, .simd = detail::simd::native_name});
}

/// With a call for each row.
template <class Model>
std::vector<float> in_steps(Session<Model>& session, std::span<const float> rows) {
  const std::size_t count = rows.size() / Model::input_width;
  std::vector<float> out(count * Model::output_width);
  for (std::size_t row = 0; row < count; ++row) {
    session.forward_into(rows.subspan(row * Model::input_width, Model::input_width),
                         std::span(out).subspan(row * Model::output_width, Model::output_width));
  }
  return out;
}

}  // namespace gatefold::test
