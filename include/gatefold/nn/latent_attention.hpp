// Multi-head latent attention, whose cache holds one short row for all heads.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <type_traits>

#include "../module/layer.hpp"
#include "functional/attend.hpp"
#include "linear.hpp"
#include "masks.hpp"
#include "positions.hpp"
#include "rms_norm.hpp"
#include "rope.hpp"

namespace gatefold {

/// The sizes of latent attention.
struct LatentHeads {
  std::size_t query;           ///< heads
  std::size_t width;           ///< channels of a query or key that are not rotated
  std::size_t rotary_width;    ///< channels that are; all heads share those of the key
  std::size_t value_width;     ///< channels of a value
  std::size_t kv_rank;         ///< the width of the latent row that keys and values are made from
  std::size_t query_rank = 0;  ///< of the one that queries are made from; 0 makes them from the input
};

/// Causal attention in which (c, r) = latent(x), and head h has the key (key_up[h]ᵀ n, rope(r)) and the value
/// value_up[h] n, with n = latent_norm(c).
///
/// The cache holds n and rope(r) alone. No key or value is ever formed: `key_up` is applied to the queries, and
/// `value_up` to the result.
template <std::size_t Width, LatentHeads H, RotaryPositions P = Rope>
class LatentAttention : public Counted<LatentAttention<Width, H, P>> {
  static constexpr bool low_rank = H.query_rank != 0;
  static constexpr std::size_t query_head = size_sum(H.width, H.rotary_width);
  static constexpr std::size_t query_input = low_rank ? H.query_rank : Width;
  static constexpr std::size_t mixed_width = size_product(H.query, H.value_width);
  static_assert(size_divides<2, H.rotary_width>, "gatefold: rotary positions need an even head width");

  template <class Part>
  using IfLowRank = std::conditional_t<low_rank, Part, NoLayer>;

 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<LatentAttention> traits{.kind = "LatentAttention"};

  IfLowRank<Linear<Width, query_input>> query_down;               ///< with a `query_rank`, it comes before `query`
  IfLowRank<RMSNorm<query_input>> query_norm;                     ///< between the two
  Linear<query_input, size_product(H.query, query_head)> query;   ///< each head ends in its rotary channels
  Linear<Width, size_sum(H.kv_rank, H.rotary_width)> latent;      ///< gives c, and after it r
  RMSNorm<H.kv_rank> latent_norm;                                 ///< of c
  LayerList<Linear<H.width, H.kv_rank>, H.query> key_up;          ///< one for each head
  LayerList<Linear<H.kv_rank, H.value_width>, H.query> value_up;  ///< likewise
  Linear<mixed_width, Width> output;                              ///< mixes the heads' results
  Causal mask;                                                    ///< holds the window
  P positions;                                                    ///< holds the settings of RoPE
  double scale = 1 / std::sqrt(static_cast<double>(query_head));  ///< multiplies the scores

  LatentAttention() = default;

  /// With the sizes that are dynamic.
  LatentAttention(std::size_t width, LatentHeads sizes)
      : query(low_rank ? sizes.query_rank : width, sizes.query * (sizes.width + sizes.rotary_width)),
        latent(width, sizes.kv_rank + sizes.rotary_width),
        latent_norm(sizes.kv_rank),
        key_up(sizes.query, {sizes.width, sizes.kv_rank}),
        value_up(sizes.query, {sizes.kv_rank, sizes.value_width}),
        output(sizes.query * sizes.value_width, width),
        scale(1 / std::sqrt(static_cast<double>(sizes.width + sizes.rotary_width))) {
    if constexpr (low_rank) {
      query_down = {width, sizes.query_rank};
      query_norm = RMSNorm<query_input>(sizes.query_rank);
    }
  }

  static constexpr void visit(auto& visitor) {
    visitor("query_down", &LatentAttention::query_down);
    visitor("query_norm", &LatentAttention::query_norm);
    visitor("query", &LatentAttention::query);
    visitor("latent", &LatentAttention::latent);
    visitor("latent_norm", &LatentAttention::latent_norm);
    visitor("key_up", &LatentAttention::key_up);
    visitor("value_up", &LatentAttention::value_up);
    visitor("output", &LatentAttention::output);
    visitor("mask", &LatentAttention::mask);
    visitor("positions", &LatentAttention::positions);
    visitor("scale", &LatentAttention::scale);
    visitor.size("query_heads", [](const LatentAttention& self) { return self.heads().query; });
    visitor.size("head_width", [](const LatentAttention& self) { return self.heads().width; });
    visitor.size("rotary_width", [](const LatentAttention& self) { return self.heads().rotary_width; });
    visitor.size("value_width", [](const LatentAttention& self) { return self.heads().value_width; });
    visitor.size("kv_rank", [](const LatentAttention& self) { return self.heads().kv_rank; });
    visitor.size("query_rank", [](const LatentAttention& self) { return self.heads().query_rank; });
  }

  [[nodiscard]] Sizes sizes() const { return {latent.sizes().input_width, output.sizes().output_width}; }

  void plan(Plan& plan) const {
    const LatentHeads h = heads();
    plan.take_rows(h.query_rank);
    plan.take_output(query);
    plan.take_output(latent);
    plan.take_rows(h.query * (h.kv_rank + h.rotary_width));
    plan.take_rows(h.query * h.value_width);
    plan_linear_per_head(plan, std::max(h.width, h.kv_rank));
    plan_attention(plan, spec(h));
  }

  /// Adds the rows to the cache, and attends over it.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    const LatentHeads h = heads();
    pass.begin_work("query, key, value");
    const RowSpan<float> q = queries(x, pass);
    const RowSpan<float> k = pass.apply(latent, x);
    for (std::size_t row = 0; row < k.rows; ++row) latent_norm.normalize_runs(k[row].first(h.kv_rank), pass);

    const RowSpan<float> absorbed = pass.take_rows<dynamic>(k.rows, h.query * k.width);
    linear_per_head(q, h.query, [this](std::size_t head) { return key_up[head].ref(); }, absorbed, pass);
    for (std::size_t head = 0; head < k.rows * h.query; ++head) {
      std::copy_n(q.data + head * (h.width + h.rotary_width) + h.width, h.rotary_width,
                  absorbed.data + head * k.width + h.kv_rank);
    }
    attend(spec(h), absorbed, k, k, pass);

    pass.begin_work("attention output");
    auto mixed = pass.take_rows<mixed_width>(k.rows, h.query * h.value_width);
    linear_per_head(absorbed, h.query, [this](std::size_t head) { return value_up[head].ref(); }, mixed, pass);
    output.forward(mixed, y, pass);
  }

 private:
  /// As the matrices have them.
  [[nodiscard]] LatentHeads heads() const {
    if constexpr (std::max({H.query, H.width, H.rotary_width, H.value_width, H.kv_rank, H.query_rank}) != dynamic)
      return H;
    const Sizes up = key_up[0].sizes();
    const LatentHeads h{.query = key_up.size(),
                        .width = up.input_width,
                        .rotary_width = latent.sizes().output_width - up.output_width,
                        .value_width = value_up[0].sizes().output_width,
                        .kv_rank = up.output_width,
                        .query_rank = low_rank ? query.sizes().input_width : 0};
    if (h.kv_rank > latent.sizes().output_width || query.sizes().output_width != h.query * (h.width + h.rotary_width))
      fail<MismatchError>("the matrices of a latent attention do not fit each other");
    return h;
  }

  RowSpan<float> queries(const Input<Width>& x, Pass& pass) const {
    if constexpr (low_rank) {
      auto low = pass.apply(query_down, x);
      query_norm.forward(low, low, pass);
      return pass.apply(query, low);
    } else {
      return pass.apply(query, x);
    }
  }

  [[nodiscard]] AttentionSpec spec(const LatentHeads& h) const {
    return {.layer = this,
            .heads = {h.query, 1, h.kv_rank + h.rotary_width},
            .mask = mask,
            .positions = positions,
            .scale = scale,
            .first_rotated = h.kv_rank,
            .keys_are_values = true};
  }
};

}  // namespace gatefold
