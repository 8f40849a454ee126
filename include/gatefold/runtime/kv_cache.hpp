// A KV cache on its own, for callers who make their own queries, keys and values.
#pragma once

#include <cmath>
#include <cstddef>
#include <memory>

#include "../kernels/attention/attend.hpp"
#include "../kernels/paths.hpp"
#include "../nn/functional/attend.hpp"
#include "../nn/masks.hpp"
#include "../tensor/tensor.hpp"
#include "paged_cache.hpp"

namespace gatefold {

/// The keys and values of one sequence, and causal attention over them. A `Session` needs none: it has its own caches.
template <Heads H>
class KVCache {
  static_assert(std::min({H.query, H.kv, H.width}) > 0 && std::max({H.query, H.kv, H.width}) != dynamic,
                "gatefold: a KVCache needs static heads of at least 1");
  static_assert(size_divides<H.kv, H.query>, "gatefold: the key heads must divide the query heads");
  static constexpr detail::HeadShape shape{H.query, H.kv, H.width};
  static constexpr std::size_t query_width = H.query * H.width;
  static constexpr std::size_t kv_width = H.kv * H.width;

 public:
  Causal mask;                                                 ///< holds the window
  double scale = 1 / std::sqrt(static_cast<double>(H.width));  ///< multiplies the scores

  /// Room for `context` positions, stored as f32, f16 or q8.
  explicit KVCache(std::size_t context, Format format = Format::f32)
      : context_(context),
        cache_(std::make_unique<detail::PagedCache>(detail::CacheShape{H.kv, H.width, context, format}, 0, context)) {}

  /// Appends the keys and values, and returns softmax(scale · q kᵀ) v for each query, over the positions up to its own.
  /// A row holds its heads one after the other. Throws `ContextFullError`, and then changes nothing.
  Tensor<float, dynamic, query_width> attend(Input<query_width> queries, Input<kv_width> keys, Input<kv_width> values) {
    if (!cache_) fail<InputError>("the KV cache was moved from");
    const std::size_t rows = queries.shape()[0];
    detail::check_shape("keys", std::array{rows, kv_width}, keys.shape());
    detail::check_shape("values", std::array{rows, kv_width}, values.shape());
    detail::check_room(context_, size_, rows);
    Tensor<float, dynamic, query_width> result(rows);
    const detail::Buffer scratch(detail::attend_scratch(shape, rows, 1));
    cache_->prepare(size_, rows);
    const detail::CachedRows sequence{static_cast<const detail::Cache*>(cache_->object()), size_, rows};
    // Without a rotation and padding, nothing is written to the queries, keys or values.
    detail::run_attention({&detail::find_kernels(), nullptr, 1, detail::Arena(scratch)},
                          {.shape = shape,
                           .queries = const_cast<float*>(queries.data()),
                           .keys = const_cast<float*>(keys.data()),
                           .values = const_cast<float*>(values.data()),
                           .out = result.data(),
                           .sequences = {&sequence, 1},
                           .window = mask.window,
                           .scale = static_cast<float>(scale)});
    size_ += rows;
    return result;
  }

  /// The rows that it holds.
  [[nodiscard]] std::size_t position() const { return size_; }

  /// Forgets the last `count` positions. Throws `InputError` if it holds fewer.
  void rewind(std::size_t count) {
    if (count > size_) fail<InputError>("cannot rewind by ", count, ": the cache holds ", size_, " positions");
    size_ -= count;
  }

 private:
  std::size_t context_;
  std::unique_ptr<detail::PagedCache> cache_;
  std::size_t size_ = 0;
};

}  // namespace gatefold
