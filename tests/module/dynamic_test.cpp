// Sizes that are given at run time, in the same layers.
#include <doctest/doctest.h>

#include <gatefold/io.hpp>

#include "../../examples/own_state.hpp"
#include "support/numbers.hpp"
#include "support/scratch.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

using Experts = MoE<TopKRouter<dynamic, dynamic, dynamic>, SwiGLU<dynamic, dynamic>>;
using Attend = Attention<dynamic, Heads{dynamic, dynamic, dynamic}, Causal, NoPositions>;
using Block = PreNormBlock<RMSNorm<dynamic>, Attend, Experts>;
static_assert(Block::parameters == dynamic && Linear<3, dynamic>::active_parameters == dynamic);

Block block_of(std::size_t ffn_width) {
  Block block;
  block.attention_norm = block.ffn_norm = RMSNorm<dynamic>(16);
  block.attention = {16, {.query = 2, .kv = 2, .width = 8}};
  block.ffn = {{ffn_width, 4, 2}, {ffn_width, 24}};
  seed(block, 1);
  return block;
}

}  // namespace

TEST_CASE("a layer gives the same bits with its sizes from a constructor, from a packed file or from its type") {
  own::Block fixed;
  seed(fixed, 1);
  const std::vector<float> values = noise(std::size_t{9} * 16, 1);
  const Input<16> rows = values;
  CHECK(same_bits(run(block_of(16), rows), run(fixed, rows)));

  const ScratchFolder folder;
  save_packed(fixed, folder.path() / "packed");
  CHECK(same_bits(run(load<Block>(folder.path() / "packed"), rows), run(fixed, rows)));
  save_packed(block_of(16), folder.path() / "packed");
  CHECK(same_bits(run(load<own::Block>(folder.path() / "packed"), rows), run(fixed, rows)));
}

TEST_CASE("load_weights takes dynamic sizes from the tensors, and sets none if it fails") {
  const ScratchFolder folder;
  SwiGLU<16, 24> fixed;
  seed(fixed, 1);
  save_weights(fixed, folder.path() / "weights");
  SwiGLU<dynamic, dynamic> open_sizes;
  CHECK_REFUSED(MismatchError, "no such parameter",
                load_weights(open_sizes, folder.path() / "weights", {.names = {{"x", "y"}}}));
  CHECK(sizes_of(open_sizes).input_width == 0);
  load_weights(open_sizes, folder.path() / "weights");
  const std::vector<float> values = noise(32, 1);
  CHECK(same_bits(run(open_sizes, Input<16>(values)), run(fixed, values)));
}

TEST_CASE("dynamic sizes that are unset or disagree are refused by name") {
  Block unset;
  CHECK_REFUSED(InputError, "attention_norm.weight has a dynamic size that is not set", seed(unset, 1));
  CHECK_REFUSED(MismatchError, "a size of 5 is given where the type has 4", Linear<4, dynamic>(5, 3));
  CHECK_REFUSED(MismatchError, "expected the shape (2, 20), found (2, 16)", run(block_of(20), Tensor<float, 2, 16>()));
  CHECK_REFUSED(MismatchError, "input: expected the shape (?, 16), found (2, 24)",
                run(block_of(16), Tensor<float, 2, 24>()));
  CHECK_REFUSED(InputError, "holds no layer", run(AnyLayer(), Tensor<float, 2, 16>()));
}
