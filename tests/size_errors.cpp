// Sizes that must agree, and here do. size_errors_test.cmake compiles each case with 104 in the place of `second`.
#include <gatefold/io.hpp>
#include <gatefold/tensor.hpp>

using namespace gatefold;

constexpr std::size_t second = 72;

using Norm = RMSNorm<72>;
using Table = Embedding<72, 72>;
constexpr Heads heads{.query = 2, .kv = 1, .width = 4};

static_assert(std::destructible<MoE<TopKRouter<second, 4, 2>, SwiGLU<72, 8>>>);                    // case
static_assert(std::destructible<TopKRouter<8, 72, second>>);                                       // case
static_assert(std::destructible<PreNormBlock<Norm, Attention<second, heads>, Norm>>);              // case
static_assert(std::destructible<PreNormBlock<Norm, Norm, FFN<second, 8>>>);                        // case
static_assert(std::destructible<Attention<8, Heads{second, 72, 4}>>);                              // case
static_assert(std::destructible<Repeat<2, Linear<72, second>>>);                                   // case
static_assert(std::destructible<Stack<Norm, Linear<second, 8>>>);                                  // case
static_assert(std::destructible<Decoder<Embedding<9, second>, Norm, Norm, Linear<72, 9>>>);        // case
static_assert(std::destructible<Decoder<Table, Norm, Linear<second, 72>>>);                        // case
static_assert(std::destructible<Decoder<Table, Norm, Norm, Linear<72, second>>>);                  // case
static_assert(std::destructible<MoE<TopKRouter<72, 4, 2>, Norm, FFN<second, 8>>>);                 // case
static_assert(std::destructible<PostNormBlock<Norm, Norm, Norm, CrossAttention<second, heads>>>);  // case
static_assert(std::destructible<EmbeddingWith<Table, LearnedPositions<8, second>>>);               // case
static_assert(std::destructible<Encoder<Table, RMSNorm<second>>>);                                 // case
static_assert(std::destructible<Attention<8, Heads{72, 1, 4}, Causal, RelativeBias<second>>>);     // case

// A family refuses the fields of a shape that it would ignore.
constexpr DecoderShape with(std::size_t DecoderShape::* field, std::size_t value) {
  DecoderShape shape{.vocabulary = 9, .width = 8, .layers = 1, .heads = heads, .hidden = 8};
  shape.*field = value;
  return shape;
}
static_assert(std::destructible<Llama<with(&DecoderShape::experts, second - 72)>>);        // case
static_assert(std::destructible<Qwen3<with(&DecoderShape::shared_hidden, second - 72)>>);  // case
static_assert(std::destructible<Qwen2<with(&DecoderShape::kv_rank, second - 72)>>);        // case

void operations(const Tensor<float, 2, 72>& rows) {
  matmul(rows, Tensor<float, second, 2>());  // case
  top_k<second>(rows);                       // case
  split_heads<second>(rows);                 // case
  static_cast<void>(Input<second>(rows));    // case
}

void more_operations(Tensor<float, 2, 72>& rows, const Tensor<float, 72>& row, Tensor<float, 2, 104>& wide) {
  static_cast<void>(rows * 2.0F + Tensor<float, second>());  // case
  xt::noalias(rows) = Tensor<float, second>();               // case
  reshape<second>(row);                                      // case
  evaluate(rows, into(slice<1, 0, second>(wide)));           // case
}

void only_an_output_is_written(Tensor<float, 2, 72>& rows) {
  std::conditional_t<second == 72, Output<72>, Input<72>>{rows} = rows;  // case
}
