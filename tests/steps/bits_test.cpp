// Fixed-size code gives the bits of the table's kernels, whatever a session does between its rows.
#include <doctest/doctest.h>

#include <bit>
#include <cmath>
#include <gatefold/gatefold.hpp>

#include "networks.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

template <class Model>
void check_bits(const Model& model, const std::vector<float>& rows, bool steps = true) {
  Session session{model, real_time()};
  CHECK(session.uses_steps() == steps);
  CHECK(same_bits(in_steps(session, rows), through_table(model, rows)));
  CHECK(same_bits(run(model, rows, real_time()), through_table(model, rows)));
}

struct AddOne : Adapter {
  void add(Input<dynamic> /*x*/, Output<dynamic> y, Pass pass) const override {
    y(0, 0) += static_cast<float>(pass.position(0));
  }
};

/// Its `forward` differs from the step that it inherits.
struct Doubled : Linear<4, 4> {
  void forward(Input<4> x, Output<4> y, Pass pass) const;
};

/// y = x + the index of its layer.
struct Numbered {
  static constexpr std::size_t input_width = 5;
  static constexpr std::size_t output_width = 5;
  static constexpr Traits<Numbered> traits{.step = true};

  static void forward(Input<5> x, Output<5> y, Pass pass) {
    for (std::size_t at = 0; at < x.size(); ++at) y.data()[at] = x.data()[at] + static_cast<float>(pass.layer());
  }

  FixedRow<5> step(const FixedRow<5>& x, Step& step) const { return step.forward(*this, x); }
};

/// Runs a layer through its step, whatever the session.
template <class L>
struct Stepped : L {
  void forward(Input<5> x, Output<5> y, Pass pass) const { forward_by_steps<L>(*this, x, y, pass); }
};

// Values with gaps make no row.
static_assert(std::constructible_from<FixedRow<2>, View<float, 2>> &&
              !std::constructible_from<FixedRow<2>, xt::xtensor<float, 2>>);

static_assert(detail::is_fixed_size<Remembering> && detail::is_fixed_size<Mixing> && !has_step<Doubled> &&
              !has_step<Stack<Linear<4, 4>, Doubled>> && !has_step<Linear<dynamic, 4>> &&
              has_step<Linear<1024, 1024>> && !detail::is_fixed_size<Linear<1024, 1024>>);

}  // namespace

TEST_CASE("layers with state give the same bits in steps, in any format") {
  auto model = seeded<Remembering>();
  const std::vector<float> rows = noise(300UL * 5, 1, 3);
  check_bits(model, rows);

  Session begun{model, real_time()};
  convert(model, Format::q8);
  check_bits(model, rows, false);
  CHECK(same_bits(in_steps(begun, rows), through_table(model, rows)));
}

TEST_CASE("a MoE block gives the same bits in steps, with tied, infinite and missing scores too") {
  auto model = seeded<Mixing>();
  std::vector<float> rows = noise(100UL * 12, 2, 3);
  check_bits(model, rows);
  model.ffn.router.renormalize = false;
  model.ffn.experts[3].activation = Activation::gelu;
  model.residual_scale = 0.3;
  check_bits(model, rows);

  set_parameter(model, "ffn.router.weight", Tensor<float, 9, 12>());
  for (const float second : {1.0F, minus_infinity, -200.0F}) {
    Tensor<float, 9> bias;
    bias.fill(second);
    bias(7) = 2;
    set_parameter(model, "ffn.router.bias", bias);
    check_bits(model, rows);
  }
  rows[5] = NAN;
  Session session{model, real_time()};
  const std::vector<float> out = in_steps(session, rows);
  CHECK(std::ranges::count_if(out, [](float value) { return std::isnan(value); }) == 12);
}

TEST_CASE("a sigmoid router and large clamped experts give the same bits in steps") {
  auto model = seeded<Paired>();
  const std::vector<float> rows = noise(8UL * 33, 7, 3);
  model.experts[1].limit = 0.5;
  for (const std::size_t groups : {1U, 3U, 6U}) {  // with which 3, 2 and 1 experts are left to run
    model.router.groups = groups;
    check_bits(model, rows);
  }

  model.router.groups = 1;
  Session begun{model, real_time()};
  model.experts[0].up.adapter = std::make_shared<AddOne>();
  convert(model.experts[2], Format::f16);
  CHECK(same_bits(in_steps(begun, rows), run(model, rows, real_time())));
  model.router.groups = 4;
  CHECK_REFUSED(InputError, "cannot keep 1 of 4 groups", in_steps(begun, rows));
}

TEST_CASE("a session leaves fixed-size code where that would miss an option or an adapter") {
  const auto mixing = seeded<Mixing>();
  const std::vector<float> rows = noise(12, 3);
  for (SessionOptions options : {SessionOptions{.top_k = 3}, SessionOptions{.masked_experts = {{0, 1}}}}) {
    options.simd = real_time().simd;
    Session session{mixing, options};
    CHECK(!session.uses_steps());
    CHECK(same_bits(in_steps(session, rows), run(mixing, rows, options)));
  }

  auto model = seeded<Remembering>();
  const std::vector<float> more = noise(9UL * 5, 4);
  const auto plain = through_table(model, more);
  model.get<0>().mix.adapter = std::make_shared<AddOne>();
  check_bits(model, more, false);
  CHECK(!same_bits(through_table(model, more), plain));
}

TEST_CASE("a step knows its layer, and of a MoE layer's parts only the shared expert may have state") {
  const std::vector<float> rows = noise(15, 6);
  using Shared = MoE<TopKRouter<5, 2, 1>, Numbered, Leaky>;
  check_bits(seeded<Stack<Numbered, Repeat<2, Numbered>, Shared>>(), rows);

  const auto stepped = seeded<Stepped<Shared>>();
  CHECK(same_bits(through_table(stepped, rows), run(stepped, rows, real_time())));

  const auto stateful = seeded<MoE<TopKRouter<5, 2, 1>, Leaky>>();
  Session session{stateful, real_time()};
  CHECK_REFUSED(MismatchError, "cannot be part of an expert", in_steps(session, rows));
}

TEST_CASE("steps mix with calls of many rows, rewinds, forks, moves, batches and errors") {
  const auto model = seeded<Remembering>();
  Batch batch{model, {.session = real_time()}};
  for (std::uint64_t seed = 1; seed <= 3; ++seed) {
    Session session = batch.session();
    std::vector<float> fed;
    std::size_t furthest = 0;
    for (std::uint64_t turn = 0; turn < 40; ++turn) {
      const auto roll = [&](std::uint64_t draw, std::size_t end) {
        return detail::random_bits(100 * seed + turn, draw) % end;
      };
      const std::vector<float> rows = noise((1 + roll(0, roll(1, 2) == 0 ? 3 : 300)) * 5, seed + turn);
      std::vector<float> last(5);
      const std::size_t action = roll(2, 8);
      if (action == 0) session = session.fork();
      if (action == 1) session = Session(std::move(session));
      if (action == 2) CHECK_THROWS_WITH(in_steps(session, std::vector<float>(5, 1000)), "the layer fails");
      if (action == 3) {
        constexpr std::size_t margin = 256;  // by which it can go back from the furthest position
        session.rewind(roll(3, std::min(margin - (furthest - fed.size() / 5), fed.size() / 5) + 1));
        fed.resize(session.position() * 5);
      }
      if (action == 4) {
        std::ranges::copy(batch.forward({{session, rows}}), last.begin());
      } else {
        std::vector<float> out(rows.size());
        action == 5 ? session.forward_into(rows, out) : static_cast<void>(out = in_steps(session, rows));
        last.assign(out.end() - 5, out.end());
      }
      fed.insert(fed.end(), rows.begin(), rows.end());
      furthest = std::max(furthest, fed.size() / 5);
      CAPTURE(turn);
      REQUIRE(session.position() == fed.size() / 5);
      if (turn % 4 == 3) REQUIRE(same_bits(last, through_table(model, fed).slice(fed.size() / 5 - 1, 1)));
    }
  }
}

TEST_CASE("steps refuse what any call refuses, and the session goes on") {
  auto model = seeded<Remembering>();
  SessionOptions options = real_time();
  options.context = 3;
  Session session{model, options};
  std::vector<float> rows = noise(4UL * 5, 5);
  std::vector<float> out(rows.size());
  CHECK_THROWS_AS(session.forward_into(rows, out), ContextFullError);
  CHECK_THROWS_AS(session.forward_into(std::span(rows).first(7), std::span(out).first(5)), MismatchError);
  CHECK_REFUSED(InputError, "overlap", session.forward_into(std::span(rows).first(5), std::span(rows).subspan(4, 5)));
  CHECK_REFUSED(InputError, "overlap", session.forward_into(std::span(rows).subspan(4, 5), std::span(rows).first(5)));
  CHECK_THROWS_AS(in_steps(session, rows), ContextFullError);
  CHECK(session.position() == 3);

  session.reset();
  in_steps(session, std::span(rows).first(5));
  Session moved = std::move(session);
  CHECK_REFUSED(InputError, "moved from", in_steps(session, rows));  // NOLINT(bugprone-use-after-move)
  model.get<3>() = {};
  CHECK_REFUSED(InputError, "assigned to", in_steps(moved, rows));
}

TEST_CASE("gather_taps refuses rows that do not give its columns") {
  const std::array<float, 4> past{1, 2, 3, 4};
  const std::array<float, 2> x{5, 6};
  std::array<float, 4> columns{};
  gather_taps({past.data(), 2, 2}, x, 2, columns);
  CHECK(columns == std::array<float, 4>{1, 5, 2, 6});
  for (const std::size_t dilation : {0U, 1U, 3U})
    CHECK_REFUSED(MismatchError, "do not give 4 columns", gather_taps({past.data(), 2, 2}, x, dilation, columns));
}

TEST_CASE("tanh is within 4e-7, odd, and never beyond 1") {
  double worst = 0;
  bool holds = true;
  // Near the top, where rounding could pass 1, this takes every float.
  for (auto bits = std::bit_cast<std::uint32_t>(1e-30F); bits < std::bit_cast<std::uint32_t>(INFINITY);) {
    const auto x = std::bit_cast<float>(bits);
    const FixedRow<2> y = gatefold::tanh(FixedRow<2>(std::array{x, -x}));
    worst = std::max(worst, std::abs(y[0] / std::tanh(double{x}) - 1));
    holds &= y[0] <= 1 && y[1] == -y[0];
    bits += x > 7 && x < 8 ? 1 : 997;
  }
  CHECK(worst < 4e-7);
  CHECK(holds);
  CHECK(gatefold::tanh(FixedRow<1>(INFINITY))[0] == 1);
  CHECK(std::isnan(gatefold::tanh(FixedRow<1>(NAN))[0]));
}
