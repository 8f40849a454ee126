// The table of function pointers through which layers reach the SIMD kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "../core/format.hpp"
#include "layout.hpp"

namespace gatefold {

/// The function between the two products of a feed-forward network.
enum class Activation : std::uint8_t {  // packed files hold these numbers
  relu,                                 ///< max(x, 0)
  silu,                                 ///< x / (1 + exp(-x))
  gelu,                                 ///< x (1 + erf(x / √2)) / 2
  gelu_tanh,                            ///< x (1 + tanh(√(2 / π) (x + 0.044715 x³))) / 2
  tanh,                                 ///< tanh(x)
  sigmoid,                              ///< 1 / (1 + exp(-x))
  squared_relu,                         ///< max(x, 0)²
};

namespace detail {

/// out[t][r] = Σ_c matrix[r][c] · input[t][c], over some panels of a matrix.
struct Product {
  /// For q8, q6, q4 and q3. It is a multiple of every tile's height.
  static constexpr std::size_t max_tokens = 192;

  const std::byte* panels;
  std::size_t panel_stride;
  std::size_t coding;  ///< an index of `codings` or `span_codings`. An address would differ among shared libraries.
  std::size_t rows;
  std::size_t columns;
  const std::byte* inputs;  ///< in the `InputForm` of the matrix
  std::size_t input_stride;
  const std::uint32_t* row_indices;  ///< which input each token is; null for one after the other
  std::size_t tokens;
  float* out;
  std::size_t out_stride;
  const std::byte* next;   ///< what the caller reads afterwards, to be prefetched; null for the bytes that follow
  std::ptrdiff_t lead;     ///< unless 0, each byte that is read has the one so far on prefetched instead
  bool accumulate;         ///< continue the sums that `out` holds; only for f32 inputs
  bool read_once = false;  ///< see `Workspace::read_once`
};

/// Up to 32 rows of weights that are to be rounded.
struct WeightRows {
  const float* data;
  std::size_t count;
  std::size_t columns;
  std::size_t stride;
};

/// Rounds the rotated weights of a row from the last to the first, and aims weight k at w_k - Σ_{j>k} factors[k][j]
/// e_j, where e_j is the error of weight j.
struct ErrorFeedback {
  static constexpr std::size_t max_columns = 4096;

  const float* factors;
  std::size_t width;                              ///< of `factors`, in whole blocks
  float spread[max_columns / span_columns] = {};  ///< for each span, the mean of Σ_j factors[k][j]²
  std::byte* errors;                              ///< room for 32 floats a column, aligned to 64 bytes
};

/// Attention of the query heads that share one key head, for consecutive tokens.
struct AttentionTile {
  /// Rows in a tile, as tokens times heads. Enough to reuse each block, few enough for L1 at a head width of 64.
  static constexpr std::size_t target_rows = 32;

  /// Positions are summed in segments of this many, which begin at its multiples, and the segments' states are then
  /// merged in order. So threads can share a head without changing its result.
  static constexpr std::size_t segment_positions = 8 * cache_block;

  enum class Work : std::uint8_t {
    all,
    one_segment,  ///< only write the state of segment `segment`, counted from the first that the tile sees
    merge,        ///< only merge `states`
  };

  HeadCache cache;
  const float* queries;  ///< [token][head][width]
  float* out;            ///< likewise; it may be `queries`
  std::size_t token_stride;
  std::size_t tokens;
  std::size_t heads;  ///< of queries

  /// A lone token can take several neighbouring key heads, which then share the `heads`. They lie side by side in a
  /// page, and such long runs come from memory a quarter faster.
  std::size_t kv_heads = 1;

  std::uint64_t position;  ///< of the first token
  std::size_t window;      ///< a token sees the positions less than this far from its own; 0 for all
  std::size_t keys;        ///< if tokens see ahead, how many positions there are; otherwise 0
  float scale;
  const float* sinks;  ///< null, or for each head a score that takes a share of the softmax and has no value
  float* scratch;

  /// Unless null, it may change the scores that a row has for `count` keys. They are logarithms to the base 2, and
  /// minus infinity hides a key.
  void (*edit)(const void* editor, std::size_t token, std::size_t head, std::uint64_t first_key, float* scores,
               std::size_t count) = nullptr;
  const void* editor = nullptr;

  Work work = Work::all;
  float* states = nullptr;  ///< of each segment, unless the work is `all`
  std::size_t segment = 0;

  static constexpr std::size_t max_lanes = 16;

  static constexpr std::size_t state_floats(std::size_t rows, std::size_t width) {
    return rows * (round_up(width, panel_rows) + 2 * max_lanes);
  }

  static constexpr std::size_t scratch_floats(std::size_t rows, std::size_t width) {
    return (rows + 2 * cache_block) * round_up(width, panel_rows) + rows * cache_block + 2 * state_floats(rows, width);
  }
};

/// Consecutive tokens of one head of linear attention, for up to 32 of its value channels.
struct ScanTile {
  float* state;  ///< [key channel][32], aligned to 64 bytes
  std::size_t key_width;
  std::size_t columns;
  std::size_t tokens;
  const float* queries;
  const float* keys;
  std::size_t key_stride;  ///< from one token to the next, as are the others
  const float* values;
  float* out;  ///< it may be `values`
  std::size_t value_stride;
  const float* decays;
  const float* strengths;
  std::size_t gate_stride;
  bool delta;
};

/// out = bias + Σ weight[tap] · input[tap], where the first `past_rows` inputs come from `past`.
struct DepthwiseRow {
  const float* past;
  std::size_t past_rows;
  const float* inputs;
  const float* weight;
  const float* bias;  ///< or null
  std::size_t taps;
  std::size_t width;
  float* out;
};

struct Kernels {
  /// The name of the SIMD path.
  const char* name;

  /// Paths with the same number give the same bits in f32. It is never 0.
  std::uint8_t arithmetic;

  /// The same path with AVX512-BF16, with AMX for bf16, with AMX for int8 too, and with Arm's i8mm, or null. Not every
  /// CPU that runs this path has them.
  const Kernels* with_bf16 = nullptr;
  const Kernels* with_amx = nullptr;
  const Kernels* with_amx_int8 = nullptr;
  const Kernels* with_i8mm = nullptr;

  /// For f32, f16 and bf16.
  void (*product[3])(const Product&);

  /// For the formats of `codings`, and for those of `span_codings`.
  void (*block_product)(const Product&) = nullptr;
  void (*span_product)(const Product&) = nullptr;

  /// For bf16 weights and inputs, and what rounds a row to whole blocks of those. Null where that is no faster.
  void (*bf16_product)(const Product&) = nullptr;
  void (*round_to_bf16)(const float* row, std::size_t size, Bf16* out) = nullptr;

  /// Rounds up to 32 rows to a panel in a format of ours. False if a weight is too large for its scale, or not a
  /// number.
  bool (*pack)(const Coding& coding, const float* rows, std::size_t count, std::size_t columns,
               std::byte* panel) = nullptr;

  /// The same for spans. `feedback` is null for plain rounding, as it must be for q8.
  bool (*pack_spans)(const SpanCoding& coding, const WeightRows& rows, const ErrorFeedback* feedback,
                     std::byte* panel) = nullptr;

  void (*quantize)(const float* row, std::size_t size, bool rotated, InputBlock* out) = nullptr;
  void (*quantize_spans)(const float* row, std::size_t size, InputSpan* out) = nullptr;

  /// values = f(values), or f(gate) · values if there is a gate.
  void (*activate)(Activation f, const float* gate, float* values, std::size_t size);

  /// values = (u + 1) · g · sigmoid(alpha · g), with g = min(gate, limit) and u = clamp(values, ±limit).
  void (*clamped_swiglu)(float alpha, float limit, const float* gate, float* values, std::size_t size);

  /// out = a + scale · b. A null `a` stands for zeros.
  void (*add_scaled)(const float* a, const float* b, float scale, float* out, std::size_t size);

  void (*multiply)(float* values, const float* factors, std::size_t size);
  void (*rms_norm)(const float* row, const float* weight, float epsilon, float* out, std::size_t size);

  /// A null `bias` stands for zeros.
  void (*layer_norm)(const float* row, const float* weight, const float* bias, float epsilon, float* out,
                     std::size_t size);

  /// row = factor · row / sqrt(Σ row² + epsilon).
  void (*l2_norm)(float* row, float epsilon, float factor, std::size_t size);
  void (*softmax)(const float* row, float* out, std::size_t size);

  /// Replaces angles, given in turns between -0.5 and 0.5, by their cosines, and writes their sines.
  void (*cos_sin)(float* turns, float* sines, std::size_t size);

  /// Turns each of `pairs` pairs of channels by its angle. A pair is (2i, 2i + 1) if adjacent, else (i, i + pairs).
  void (*rotate)(float* head, const float* cosines, const float* sines, std::size_t pairs, bool adjacent);

  void (*append_kv)(const HeadCache& cache, std::uint64_t position, const float* key, const float* value) = nullptr;
  void (*attend)(const AttentionTile& tile) = nullptr;
  void (*scan)(const ScanTile& tile) = nullptr;
  void (*convolve_depthwise)(const DepthwiseRow& row) = nullptr;
};

/// Gives the table of that name, or the fastest for an empty one.
using KernelFinder = const Kernels& (*)(std::string_view name);

}  // namespace detail
}  // namespace gatefold
