// A norm, a router and an expert of the user's own, written in xtensor, in the places of gatefold's.
#include <cstdio>
#include <gatefold/io.hpp>

namespace gf = gatefold;

namespace {

template <std::size_t Width>
struct CentredNorm {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;

  gf::Tensor<float, Width> weight;
  float epsilon = 1e-5F;

  static constexpr void visit(auto& visitor) {
    visitor("weight", &CentredNorm::weight);
    visitor("epsilon", &CentredNorm::epsilon);
  }

  void forward(gf::Input<Width> in, gf::Output<Width> out, gf::Pass /*pass*/) const {
    const auto centred = in - xt::mean<float>(in, {1}, xt::keep_dims);
    out = weight * centred / xt::sqrt(xt::mean<float>(centred * centred, {1}, xt::keep_dims) + epsilon);
  }
};

/// Gives each expert a score of its own between 0 and 1, where `gf::TopKRouter` lets them compete in a softmax.
template <std::size_t Width, std::size_t Experts, std::size_t K>
struct PlainSigmoidRouter {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t experts = Experts;
  static constexpr std::size_t top_k = K;

  gf::Tensor<float, Experts, Width> weight;  // named as in gf::TopKRouter, so that checkpoints load into it

  static constexpr void visit(auto& visitor) { visitor("weight", &PlainSigmoidRouter::weight); }

  void route(gf::Input<Width> in, gf::Routing& routing, gf::Pass /*pass*/) const {
    auto scores = gf::matmul(in, gf::transposed(weight));
    scores = 1.0F / (1.0F + xt::exp(-scores));
    routing.choose(scores, gf::ScoreKind::shares);
  }
};

/// Built from two of gatefold's layers, so it is as fast as they are and can be quantised.
template <std::size_t Width, std::size_t Hidden>
struct SquaredRelu {
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;

  gf::Linear<Width, Hidden> up;
  gf::Linear<Hidden, Width> down;

  static constexpr void visit(auto& visitor) {
    visitor("up", &SquaredRelu::up);
    visitor("down", &SquaredRelu::down);
  }

  void plan(gf::Plan& plan) const { plan.take_rows<Hidden>(); }

  void forward(gf::Input<Width> in, gf::Output<Width> out, gf::Pass pass) const {
    auto hidden = pass.take_rows<Hidden>(in.shape(0));
    up.forward(in, hidden, pass);
    hidden = xt::square(xt::maximum(hidden, 0.0F));
    down.forward(hidden, out, pass);
  }
};

using Attn = gf::Attention<72, gf::Heads{.query = 4, .kv = 2, .width = 18}>;
using Block = gf::PreNormBlock<CentredNorm<72>, Attn, gf::MoE<gf::TopKRouter<72, 6, 2>, SquaredRelu<72, 104>>>;
using Model = gf::Decoder<gf::Embedding<331, 72>, gf::Repeat<2, Block>, CentredNorm<72>, gf::TiedHead>;

// One alias swaps the router in every layer. It does the same for a published model.
using SigmoidModel = gf::WithRouter<Model, PlainSigmoidRouter<72, 6, 2>>;
using SigmoidGranite = gf::WithRouter<gf::Granite1B_A400M, PlainSigmoidRouter<1024, 32, 8>>;
static_assert(SigmoidGranite::parameters == gf::Granite1B_A400M::parameters);

template <class M>
void show(const char* name) {
  M model;
  gf::seed(model, 3);
  gf::RoutingTrace trace;
  gf::run(model, {5, 17, 330}, {.observer = &trace});
  const auto experts = trace.experts(0);
  const auto weights = trace.weights(0);
  std::printf("%s router, %zu of %zu parameters active\n", name, M::active_parameters, M::parameters);
  for (std::size_t row = 0; row < experts.shape(0); ++row) {
    std::printf("  token %zu: expert %u with %.3f, expert %u with %.3f\n", row, experts(row, 0), weights(row, 0),
                experts(row, 1), weights(row, 1));
  }
}

}  // namespace

int main() {
  show<Model>("softmax");
  show<SigmoidModel>("sigmoid");
  return 0;
}
