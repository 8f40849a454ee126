// The names with which a user writes a layer or a family.
#include <gatefold/family.hpp>

#include "common.hpp"

using namespace released;

namespace {

static_assert(gf::sizes_agree<3, dynamic> && !gf::sizes_agree<3, 4> && gf::size_divides<2, 6> &&
              !gf::size_divides<4, 6>);
static_assert(gf::size_product(2, 3) == 6 && gf::size_sum(2, dynamic) == dynamic);
static_assert(gf::declared_sizes<gf::Linear<2, 3>>.output_width == 3 &&
              gf::depth_of<gf::Repeat<4, gf::Identity<2>>>() == 4);
static_assert(gf::traits_of<gf::RMSNorm<8>>.row_wise && gf::TiedLayer<gf::MaskedLMHead<9, 8>>);
static_assert(gf::ActivationFunction<gf::Activation> && std::is_abstract_v<gf::Adapter>);
static_assert(gf::Experts<gf::Identity<8>, 4, 2>::size() == 4);

/// A stack of two layers of any types.
struct Written {
  static constexpr std::size_t input_width = dynamic;
  static constexpr std::size_t output_width = dynamic;
  static constexpr gf::Traits<Written> traits{.wanted_rows = true, .stack = true};
  static constexpr std::size_t depth = 2;

  gf::LayerList<gf::AnyLayer, 2> layers;

  static constexpr void visit(auto& visitor) { visitor.layers(&Written::layers); }

  [[nodiscard]] gf::Sizes sizes() const { return gf::sizes_of(layers[0]); }

  void plan(gf::Plan& plan) const {
    plan.take_output(layers[0]);
    plan.take_wanted(layers[0]);
  }

  void forward(gf::Input<dynamic> x, gf::Output<dynamic> y, gf::Pass pass) const {
    auto between = pass.take_rows<dynamic>(x.shape(0), x.shape(1));
    gf::forward_in_stack(layers[0], 0, x, between, pass);
    gf::forward_in_stack(layers[1], 1, between, y, pass);
  }
};

/// Runs a function as a layer, with ample scratch, a matrix and a KV cache.
struct Bench {
  static constexpr std::size_t input_width = 4;
  static constexpr std::size_t output_width = 4;

  gf::Linear<4, 4> map;
  gf::Matrix<4, 4> table;
  gf::Size<4> width;
  gf::Causal mask;
  std::function<void(const Bench&, gf::RowSpan<const float>, gf::RowSpan<float>, gf::Pass)> body;

  struct State {
    int calls = 0;
  };

  static constexpr void visit(auto& visitor) {
    visitor("map", &Bench::map);
    visitor("table", &Bench::table);
    visitor("width", &Bench::width);
  }

  [[nodiscard]] gf::AttentionSpec spec() const {
    return {.layer = this, .heads = {1, 1, 4}, .mask = gf::MaskRef(mask), .positions = gf::PositionsRef(), .scale = 0};
  }

  [[nodiscard]] gf::FeedForward network() const {
    return {.up = map.ref(), .down = map.ref(), .activation = gf::ActivationRef(gf::Activation::relu)};
  }

  void plan(gf::Plan& plan) const {
    plan.take<float>(1024);
    gf::plan_attention(plan, spec());
    gf::plan_feed_forward(plan, network());
    gf::plan_linear_per_head(plan, 4);
    gf::plan_mix_experts(plan, {.experts = 2, .top_k = 1}, 4);
  }

  void forward(gf::Input<4> x, gf::Output<4> y, gf::Pass pass) const {
    std::copy_n(x.data(), gf::checked_rows(x, y) * 4, y.data());
    body(*this, x, y, pass);
  }
};

using In = gf::RowSpan<const float>;
using Out = gf::RowSpan<float>;
using Values = std::vector<float>;

/// The rows are (1, -2, 3, 4) and (3, 2, 1, 0), and both matrices double them.
double error_in(const Values& expected, decltype(Bench::body) body) {
  Bench bench;
  bench.body = std::move(body);
  const gf::Tensor<float, 4, 4> twice{{2, 0, 0, 0}, {0, 2, 0, 0}, {0, 0, 2, 0}, {0, 0, 0, 2}};
  for (const char* name : {"map.weight", "table"}) gf::set_parameter(bench, name, twice);
  return apart(gf::run(bench, Values{1, -2, 3, 4, 3, 2, 1, 0}), expected);
}

}  // namespace

TEST_CASE("the operations of a pass") {
  const Values doubled{2, -4, 6, 8, 6, 4, 2, 0};
  CHECK(error_in(doubled, [](auto&, In x, Out y, gf::Pass pass) { gf::add_scaled(x, x, 1, y, pass); }) == 0);
  CHECK(error_in(doubled, [](auto&, In, Out y, gf::Pass pass) { gf::scale_rows(y, 2, pass); }) == 0);
  CHECK(error_in(doubled, [](auto& self, In x, Out y, gf::Pass pass) {
          gf::linear(x, {gf::LinearOutput{gf::LinearRef(self.table.ref()), y}}, pass);
        }) == 0);
  CHECK(error_in(doubled, [](auto& self, In x, Out y, gf::Pass pass) {
          gf::linear_per_head(x, 1, [&](std::size_t) { return self.map.ref(); }, y, pass);
        }) == 0);
  CHECK(error_in(doubled, [](auto& self, In x, Out y, gf::Pass pass) {
          std::copy_n(std::get<0>(gf::apply_together(pass, x, self.map)).data(), 8, y.data);
        }) == 0);
  CHECK(error_in({6, 4, 2, 0, 3, 2, 1, 0}, [](auto& self, In x, Out y, gf::Pass pass) {
          gf::Output<4> last(y.data, 1);
          gf::forward_wanted(self.map, gf::Input<4>(x.data, 2), last, pass);
        }) == 0);
  CHECK(error_in({4, 0, 12, 16, 12, 8, 4, 0},
                 [](auto& self, In x, Out y, gf::Pass pass) { gf::feed_forward(x, self.network(), y, pass); }) == 0);
  CHECK(error_in({1, 0, 3, 4, 3, 2, 1, 0},
                 [](auto&, In, Out y, gf::Pass pass) { gf::activate(gf::Activation::relu, y, pass); }) == 0);
  CHECK(error_in({1, -1, 1, 1, 1, 1, 1, 0}, [](auto&, In, Out y, gf::Pass) { gf::clip_rows(y, 1); }) == 0);
  CHECK(error_in({0, 2, 0, 0, 0, 0, 0, 2}, [](auto& self, In, Out y, gf::Pass pass) {
          gf::look_up_rows(Tokens{1, 3}, self.table.ref(), y, pass);
        }) == 0);
  CHECK(error_in({1, -2, 3, 4, 2, 0, 2, 2}, [](auto& self, In x, Out y, gf::Pass pass) {  // a scale of 0 takes the mean
          Values v(x.values().begin(), x.values().end());
          gf::attend(self.spec(), y, {v.data(), 2, 4}, {v.data(), 2, 4}, pass);
          CHECK_THROWS_AS(gf::append_kv(self.spec(), y, y, pass), gf::InputError);
        }) < 1e-6);
  CHECK(error_in({1, -2, 3, 4, 4, 0, 4, 4}, [](auto& self, In, Out y, gf::Pass pass) {
          for (const gf::SequenceRows<Bench::State> sequence : pass.sequences(self)) {
            const gf::RowRange rows = sequence.rows;
            Values taps(8, 1);
            Values past(4, 0);
            gf::causal_conv({y.data, rows.count, 4}, {taps.data(), 4, 2}, {past.data(), 1, 4});
          }
        }) == 0);
  CHECK(error_in({3, -6, 9, 12, 9, 6, 3, 0}, [](auto&, In x, Out y, gf::Pass pass) {
          gf::Routing routing(pass, 2, {.experts = 2, .top_k = 1});
          routing.choose(gf::Tensor<float, 2, 2>{{3, 0}, {3, 0}});
          const auto copy = [&](std::span<const gf::ExpertGroup>, Out results, gf::Pass) {
            std::copy_n(x.data, 8, results.data);
          };
          gf::mix_experts(routing, gf::RunExperts(copy), y, pass);
        }) == 0);
}

TEST_CASE("norms, softmax and angles along rows") {
  const Values ones(4, 1);
  const In weight(ones.data(), 1, 4);
  const auto flat = [](Out y) { std::ranges::fill(y.values(), 3.0F); };
  CHECK(error_in(Values(8, 0.25), [&](auto&, In, Out y, gf::Pass pass) { flat(y), gf::softmax_rows(y, pass); }) < 1e-6);
  CHECK(error_in(Values(8, 1),
                 [&](auto&, In, Out y, gf::Pass pass) { flat(y), gf::rms_norm_rows(y, weight, 0, y, pass); }) < 1e-6);
  CHECK(error_in(Values(8, 1), [&](auto&, In, Out y, gf::Pass pass) {
          flat(y), gf::layer_norm_rows(y, weight, weight, 1, y, pass);
        }) < 1e-6);
  CHECK(error_in({1, 0, 0, 1, 3, 2, 1, 0},
                 [](auto&, In, Out y, gf::Pass pass) { gf::cos_sin_at(1, std::array{0.0, 0.25}, y[0], pass); }) < 1e-6);
  CHECK((gf::is_minus_infinity(gf::minus_infinity) && !gf::is_finite(gf::minus_infinity) && !gf::is_nan(1.0)));
  CHECK_THROWS_WITH_AS(gf::fail<gf::InputError>("row ", 3), "row 3", gf::InputError);
}

TEST_CASE("a stack of the user's own numbers its layers as ours does") {
  Written written;
  written.layers[0] = written.layers[1] = gf::Linear<4, 4>();
  gf::Repeat<2, gf::Linear<4, 4>> ours;
  gf::seed(written, 1);
  gf::seed(ours, 1);
  const gf::Tensor<float, 1, 4> row{{1, 2, 3, 4}};
  CHECK(apart(gf::run(written, row), gf::run(ours, row)) == 0);
}

TEST_CASE_FIXTURE(Workplace, "a family of the user's own, from a folder and from GGUF") {
  gf::Family own = gf::families::granitemoe();
  own.settings.push_back(gf::SettingKey{"rms_norm_eps", "norm.epsilon"});
  own.biases.push_back(gf::BiasKey{"attention_bias", {"layers.*.attention.query"}});
  own.describe = [](const gf::FamilyConfig& keys) -> gf::ModelDescription {
    const gf::Config& whole = keys.whole;
    const gf::ModelHints hints = keys.hints;
    CHECK((hints.has_weights && whole.size("num_local_experts") == 5));
    return gf::families::granitemoe().describe(keys);
  };
  own.write_config = [](gf::ConfigWriter& out) {
    gf::families::granitemoe().write_config(out);
    out.config["note"] = gf::Json("mine");
  };
  own.gguf = gf::GgufFamily{"granitemoe", true, "{}",
                            [](gf::GgufConfig& file) { gf::families::granitemoe().gguf.read(file); }};
  for (const char* path : {"saved/granitemoe-1", "gguf/granitemoe-00001-of-00003.gguf"}) {
    const gf::AnyModel model = gf::open(fixture(path), {.families = {own}});
    CHECK(apart(gf::run(model, {1, 2, 3}), gf::run(gf::load<Granite>(fixture(path)), {1, 2, 3})) == 0);
    gf::save(model, folder, {.families = {own}});
    CHECK(gf::load_text(folder / "config.json").find("mine") != std::string::npos);
  }
}

TEST_CASE("version 1 of a saved session that has outgrown its window, and version 2") {
  const gf::AnyModel model = gf::open(fixture("families/mistral"), {.weights = gf::Format::f32});
  Tokens tokens;
  while (tokens.size() < 297) tokens.push_back(static_cast<gf::Token>(tokens.size() * 7 % 50));
  for (const char* file : {"sessions/mistral-1.safetensors", "sessions/mistral-2.safetensors"}) {
    gf::Session session{model};
    gf::load_session(session, fixture(file));  // of 300 such tokens in chunks of 8, less the last 3
    CHECK(std::ranges::equal(session.tokens(), tokens));
    for (const std::size_t back : {0U, 11U, 200U}) {
      session.rewind(back);
      const auto logits = session.forward({4});
      CHECK(apart(logits, gf::Session(model).forward(session.tokens())) < 1e-4);
    }
  }
}
