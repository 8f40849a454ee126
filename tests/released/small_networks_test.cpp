// The layers of small networks, and the names with which a user writes a step.
#include "common.hpp"

using namespace released;

namespace {

static_assert(std::same_as<gf::GRU<2, 3>, gf::Recurrent<gf::GRUCell, 2, 3>> &&
              std::same_as<gf::LSTM<2, 3, 2>, gf::Recurrent<gf::LSTMCell, 2, 3, 2>>);
static_assert(std::same_as<gf::ReLU<2>, gf::Activate<2, gf::Activation::relu>> && gf::Layer<gf::Tanh<2>> &&
              gf::Layer<gf::Sigmoid<2>> && gf::has_step<gf::CausalConv1d<1, 2, 3>>);
static_assert(!gf::runs_in_steps<gf::Identity<gf::max_fixed_width + 1>>);

/// The sum of the latest two rows' first values, and then the largest value of the row.
struct Stepped {
  static constexpr std::size_t input_width = 2;
  static constexpr std::size_t output_width = 2;
  static constexpr gf::Traits<Stepped> traits{.step = true};

  gf::Matrix<1, 2> taps;

  struct State {
    std::array<float, 2> latest{};
  };

  static constexpr void visit(auto& visitor) { visitor("taps", &Stepped::taps); }

  gf::FixedRow<2> step(const gf::FixedRow<2>& x, gf::Step& step) const {
    auto& latest = step.state(*this).latest;
    latest = {latest[1], gf::split<2>(x)[0][0]};
    const gf::BasicFixedRow sum = gf::convolve<2, 1>({latest.data(), 2, 1}, taps, gf::FixedValues<1>(), step);
    const gf::Choice<1> best = gf::choose<1>(x);
    return gf::FixedRow<2>(std::array{sum[0], best.weights[0]});
  }

  void forward(gf::Input<2> x, gf::Output<2> y, gf::Pass pass) const {
    if (gf::steps_pay<Stepped>(x.shape(0), pass)) return gf::forward_by_steps(*this, x, y, pass);
    gf::for_each_step<2>(x, y, pass, [this](const gf::FixedRow<2>& row, gf::Step& own) { return step(row, own); });
  }
};

}  // namespace

TEST_CASE("a layer with a step") {
  Stepped layer;
  gf::set_parameter(layer, "taps", xt::xtensor<float, 2>{{1, 1}});
  CHECK(apart(gf::run(layer, std::vector<float>{1, 5, 3, 2}), std::vector{1, 5, 4, 3}) == 0);

  CHECK(gf::softmax<0>(gf::Tensor<float, 2, 1>())(0, 0) == 0.5F);  // an axis is not taken for a row's width

  std::array<float, 1> column{};
  gf::gather_taps({column.data(), 0, 1}, std::array{3.0F}, 1, column);
  CHECK(column[0] == 3);

  const gf::FixedRow<2> row(std::array{1e-30F, 1.0F});
  CHECK(gf::flush_tiny(row)[0] == 0);
  CHECK(gf::tanh(gf::slice<1, 1>(row))[0] == doctest::Approx(0.761594));
  CHECK(gf::gate_sigmoid(row)[1] == doctest::Approx(0.731059));
  CHECK(gf::layer_norm(row, gf::Tensor<float, 2>{3, 3}, {}, 0)[0] == doctest::Approx(-3));
}
