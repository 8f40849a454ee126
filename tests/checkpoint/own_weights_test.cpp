// Mistakes that come with weights of one's own.
#include <doctest/doctest.h>

#include <gatefold/io.hpp>

#include "support/numbers.hpp"
#include "support/scratch.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

template <std::size_t K>
struct Direct {
  static constexpr std::size_t input_width = 4;
  static constexpr std::size_t experts = 4;
  static constexpr std::size_t top_k = K;

  static void route(Input<4> in, Routing& routing, Pass /*pass*/) { routing.choose(in); }
};

template <std::size_t K, Activation F = Activation::relu>
using Layers = Stack<RMSNorm<4>, MoE<Direct<K>, FFN<4, 8, F>>>;

struct WithLikeNames {
  static constexpr std::size_t input_width = 4;
  static constexpr std::size_t output_width = 4;
  std::size_t experts = 4;
  std::size_t top_k = 2;

  static constexpr void visit(auto& visitor) { visitor("top_k", &WithLikeNames::top_k); }
  void forward(Input<4> /*in*/, Output<4> out, Pass /*pass*/) const { out(0, 0) = static_cast<float>(experts + top_k); }
};

}  // namespace

TEST_CASE("a layer's own members may be named like a router's constants") {
  CHECK(run(WithLikeNames(), std::vector<float>(4))(0, 0) == 6);
}

TEST_CASE("a packed file is refused by a router of the user's with another k") {
  const ScratchFolder folder;
  Layers<2> layers;
  seed(layers, 1);
  save_packed(layers, folder.path() / "packed");
  const std::vector<float> row{1, 2, 3, 4};
  CHECK(same_bits(run(load<Layers<2>>(folder.path() / "packed"), row), run(layers, row)));
  CHECK_REFUSED(MismatchError, "own_top_k is 3 in the type, but 2", load<Layers<3>>(folder.path() / "packed"));
  CHECK_REFUSED(MismatchError, "2 gelu", load<Layers<2, Activation::gelu>>(folder.path() / "packed"));
}

TEST_CASE("a bias that only some experts have is missing from the others") {
  const ScratchFolder folder;
  Layers<2> layers;
  seed(layers, 1);
  set_parameter(layers, "1.experts.1.up.bias", Tensor<float, 8>());
  save_weights(layers, folder.path() / "weights");
  CHECK_REFUSED(MismatchError, "1.experts.0.up.bias is missing", load_weights(layers, folder.path() / "weights"));
}

TEST_CASE("a wrong name comes with a hint") {
  const ScratchFolder folder;
  Layers<2> layers;
  seed(layers, 1);
  save_weights(layers, folder.path() / "weights", {.names = {{"0", "_orig_mod.0"}}});
  CHECK_REFUSED(MismatchError, "the file has _orig_mod.0.weight", load_weights(layers, folder.path() / "weights"));
  CHECK_REFUSED(MismatchError, "nearest name is \"1.experts.0.up.weight\"",
                load_weights(layers, folder.path() / "weights", {.names = {{"1.experts.*.upp", "up.*"}}}));
  CHECK_REFUSED(MismatchError, "that is a setting", set_parameter(layers, "0.epsilon", Tensor<float, 1>()));
}
