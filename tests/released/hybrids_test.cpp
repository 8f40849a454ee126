// The names of the recurrent mixers, and of the families that are built on them or beside them.
#include <doctest/doctest.h>

#include <gatefold/family.hpp>

#include "common.hpp"

namespace gf = gatefold;

namespace {

constexpr gf::MixerHeads mixer_heads{.key = 1, .value = 2, .key_width = 4, .value_width = 4};
constexpr gf::MixerShape mixer{.attention_layers = {1}, .heads = mixer_heads};
constexpr gf::DecoderShape dense{
    .vocabulary = 10, .width = 8, .layers = 2, .heads = {2, 1, 4}, .hidden = 8, .tied = true};
constexpr gf::DecoderShape sparse{
    .vocabulary = 10, .width = 8, .layers = 2, .heads = {2, 1, 4}, .hidden = 8, .experts = 4, .top_k = 2};
constexpr gf::EncoderShape encoder{.vocabulary = 10, .width = 8, .layers = 2, .heads = {2, 2, 4}, .hidden = 8};

// Naming a type compiles little of it. The tests of the families run each.
using Aliases =
    std::tuple<gf::Granite<dense>, gf::SmolLM3<dense, gf::LayerSet{1}>, gf::Gemma3<dense>, gf::Gpt2<encoder>,
               gf::Gemma4<dense, gf::Gemma4Shape{.global_layers = {1}, .global_heads = {2, 1, 8}}>,
               gf::Qwen3_5<dense, mixer>, gf::Qwen3Next<sparse, mixer>, gf::Lfm2<dense, mixer>,
               gf::Lfm2Moe<sparse, mixer>, gf::GraniteMoeHybrid<dense, mixer>,
               gf::NemotronH<dense, mixer, gf::NemotronShape{}>, gf::Roberta<encoder>, gf::ModernBert<encoder>,
               gf::RobertaPositions<8, 8>, gf::GatedDeltaNet<8, mixer_heads>, gf::Mamba2<8, mixer_heads>,
               gf::GatedShortConv<8>, gf::DepthwiseConv1d<8, 2>, gf::MixerParts<8, mixer_heads, 4>,
               gf::Attention<8, dense.heads, gf::Causal, gf::Rope, gf::QueryKeyNorm::none, gf::OutputGate::sigmoid>>;
static_assert(std::tuple_size_v<Aliases> == 20);
static_assert(gf::Qwen3_5_35B_A3B::parameters == 34'660'610'688);
static_assert(gf::OptionalLayer<gf::NoLayer> && gf::TextModel{}.type.empty() && gf::Conversion{}.load == nullptr);
static_assert(std::same_as<gf::SandwichNormBlock<gf::RMSNorm<8>, gf::Identity<8>, gf::Identity<8>>,
                           gf::ResidualBlock<gf::SandwichNorm, gf::RMSNorm<8>, gf::Identity<8>, gf::Identity<8>>>);

/// y[t] = y[t - 1] / 2 + x[t] x[t - 1] / |x[t]|, from the operations of the mixers.
struct OwnMixer {
  static constexpr std::size_t input_width = 1;
  static constexpr std::size_t output_width = 1;

  struct State {
    gf::MixerMemory memory;
    gf::Tensor<float, 1, 1> past;
  };

  static State initial_state() { return {gf::MixerMemory::zeros({1, 1, 1, 1}), {}}; }

  static void plan(gf::Plan& plan) {
    for (int rows = 0; rows < 3; ++rows) plan.take_rows(1);
  }

  void forward(gf::Input<1> x, gf::Output<1> y, gf::Pass pass) const {
    const gf::RowSpan<float> ones = pass.take_rows<1>(x.shape()[0]);
    const gf::RowSpan<float> decays = pass.take_rows<1>(ones.rows);
    const gf::RowSpan<float> signs = pass.take_rows<1>(ones.rows);
    const float zero = 0;
    const float taps[] = {1, 0};
    std::ranges::fill(signs.values(), 0.0F);
    gf::decays_of_steps(signs, {&zero, 1, 1}, {&zero, 1, 1}, decays, pass);
    std::ranges::fill(ones.values(), 1.0F);
    std::ranges::copy(x, signs.data);
    gf::l2_normalize_rows(signs, 0, 1, pass);
    for (auto [rows, state] : pass.sequences(*this)) {
      gf::depthwise_conv(x, {taps, 2, 1}, {}, state.past, y, pass);
      gf::multiply_rows(y, signs, pass);
      const gf::LinearAttentionSpec spec{
          .heads = {1, 1, 1, 1}, .queries = ones, .keys = ones, .values = y, .decays = decays, .strengths = ones};
      gf::linear_attention(spec, state.memory, y, pass);
    }
  }
};

}  // namespace

TEST_CASE("a mixer of the user's own, from the public operations") {
  const OwnMixer layer;
  const auto y = gf::run(layer, gf::Tensor<float, 3, 1>{{4}, {-2}, {6}});
  CHECK(released::apart(y, std::array{0, -4, -4}) < 1e-6);
}
