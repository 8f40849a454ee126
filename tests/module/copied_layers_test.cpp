// Our attention and MoE layers, copied out of the library as text, are the same layers. layering_test.cmake checks that
// they use public names alone.
#include <doctest/doctest.h>

#include "copied_layers.hpp"
#include "support/families.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

constexpr Heads any_heads{dynamic, dynamic, dynamic};
using Norm = RMSNorm<dynamic>;
using Table = Embedding<dynamic, dynamic>;
using Experts = copied::MyMoE<TopKRouter<dynamic, dynamic, dynamic>, SwiGLU<dynamic, dynamic>>;
using Attend = copied::MyAttention<dynamic, any_heads, Causal, Rope, copied::MyQueryKeyNorm::whole>;
using Copy = Decoder<Table, Repeat<dynamic, PreNormBlock<Norm, Attend, Experts>>, Norm, Linear<dynamic, dynamic>>;

}  // namespace

TEST_CASE("copies of Attention and MoE load a checkpoint, and give the bits of ours in a batch with a fork") {
  const std::vector<Token> ids = Reference{"olmoe"}.list("ids");
  const auto logits = [&](const auto& model) {
    Batch batch{model, {.session = {.threads = 2}}};
    Session first = batch.session();
    first.forward(ids);
    Session second = first.fork();
    second.rewind(3);
    return batch.forward({{first, {1, 2}}, {second, {3}}});
  };
  for (const Format format : {Format::f32, Format::q8}) {
    const LoadOptions options{.weights = format};
    CHECK(same_bits(logits(load<Copy>(family("olmoe"), options)), logits(load_family(family("olmoe"), options))));
  }
}

TEST_CASE("a copy of Attention reads a source as ours does") {
  copied::MyCrossAttention<dynamic, any_heads, dynamic> copy(16, {2, 1, 8}, 24);
  CrossAttention<dynamic, any_heads, dynamic> ours(16, {2, 1, 8}, 24);
  const std::vector<float> source = noise(std::size_t{70} * 24, 1);
  const std::vector<float> rows = noise(std::size_t{5} * 16, 2);
  const auto heard = [&](auto& layer) {
    seed(layer, 1);
    Session session{layer, {.chunk = 32}};
    session.set_source(Input<24>(source));
    return session.forward(Input<16>(rows));
  };
  CHECK(same_bits(heard(copy), heard(ours)));
}
