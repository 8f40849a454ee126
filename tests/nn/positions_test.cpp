// What a pass tells a part that is given only some of its rows.
#include <doctest/doctest.h>

#include <gatefold/gatefold.hpp>
#include <vector>

#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// Writes a row's position and token. A layer before it has written the same into the row, and the two must agree.
struct Stamp {
  static constexpr std::size_t input_width = 4;
  static constexpr std::size_t output_width = 4;

  static void forward(Input<4> in, Output<4> out, Pass pass) {
    const std::size_t rows = in.shape()[0];
    REQUIRE(pass.tokens().size() == rows);
    CHECK_THROWS_AS(static_cast<void>(pass.position(rows)), InputError);
    for (std::size_t row = 0; row < rows; ++row) {
      out(row, 0) = static_cast<float>(pass.position(row));
      out(row, 1) = static_cast<float>(pass.tokens()[row]);
      out(row, 2) = out(row, 0) - in(row, 0);
      out(row, 3) = out(row, 1) - in(row, 1);
    }
  }
};

struct ByToken {
  static constexpr std::size_t input_width = 4, experts = 3, top_k = 1;

  static void route(Input<4> in, Routing& routing, Pass /*pass*/) {
    for (std::size_t row = 0; row < in.shape()[0]; ++row) {
      routing.experts(row, 0) = static_cast<std::uint32_t>(in(row, 1)) % 3;
      routing.weights(row, 0) = 1;
    }
  }
};

/// Feeds two sequences in one batch, in passes that cut them, and expects each last row's own position and token.
template <class Model>
void check_stamps(Model model) {
  seed(model, 1);
  Batch batch{model, {.session = {.chunk = 4, .threads = 1}}};
  Session first = batch.session();
  Session second = batch.session();
  const Tensor<float, 3, 4> all{{0, 2, 0, 0}, {1, 0, 0, 0}, {2, 2, 0, 0}};
  CHECK(same_bits(first.forward_all({2, 0, 2}), all));
  CHECK(same_bits(first.forward({1, 3}), Tensor<float, 1, 4>{{4, 3, 0, 0}}));
  const Tensor<float, 2, 4> last{{6, 1, 0, 0}, {4, 2, 0, 0}};
  CHECK(same_bits(batch.forward({{first, {3, 1}}, {second, {0, 1, 1, 3, 2}}}), last));
}

template <class Last, class Head>
using Stamped = Decoder<Embedding<4, 4>, Stack<Stamp, Last>, Identity<4>, Head>;

}  // namespace

TEST_CASE("an expert is told the position and the token of each of its rows") {
  check_stamps(Stamped<MoE<ByToken, Stamp>, Identity<4>>());
  check_stamps(Stamped<MoE<ByToken, MoE<ByToken, Stamp>>, Identity<4>>());
}

TEST_CASE("a head is told the position and the token of each row whose logits are wanted") {
  check_stamps(Stamped<Identity<4>, Stamp>());
}

TEST_CASE("a bank in the last layer is told the positions of the rows that it is asked for") {
  struct Recording : ExpertBank {
    mutable std::vector<std::uint64_t> positions;
    void run(View<const float, dynamic, dynamic> in, std::span<const ExpertGroup> /*groups*/,
             View<float, dynamic, dynamic> out, Pass pass) const override {
      for (std::size_t row = 0; row < in.shape()[0]; ++row) positions.push_back(pass.position(row));
      std::fill_n(out.data(), out.size(), 0.0F);
    }
  };
  using Block = PreNormBlock<RMSNorm<4>, Identity<4>, MoE<TopKRouter<4, 2, 1>, FFN<4, 4>>>;
  Decoder<Embedding<4, 4>, Repeat<1, Block>, Identity<4>> model;
  seed(model, 1);
  const auto bank = std::make_shared<Recording>();
  model.layers[0].ffn.bank = bank;
  Session(model, {.threads = 1}).forward({1, 2, 3});
  CHECK(bank->positions == std::vector<std::uint64_t>{2});
}

TEST_CASE("attention within an expert is refused, even if the expert gets every row") {
  MoE<TopKRouter<4, 1, 1>, Attention<4, Heads{1, 1, 4}>> layer;
  seed(layer, 1);
  CHECK_REFUSED(MismatchError, "cannot be part of an expert", run(layer, noise(4, 1)));
}
