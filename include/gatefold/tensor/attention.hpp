// Causal and window masks, and scaled dot-product attention on whole tensors.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <optional>

#include "../core/finite.hpp"
#include "loops/apply.hpp"
#include "loops/product.hpp"

namespace gatefold {

/// Which keys a query sees in `scaled_dot_product_attention`, and the factor of the scores.
struct AttentionOptions {
  bool causal = false;             ///< a query sees no key after its own position
  std::size_t window = 0;          ///< a query sees the keys less than this far from its position; 0 for all
  std::size_t first_position = 0;  ///< of the queries among the keys; with a KV cache, the number of earlier keys
  std::optional<double> scale{};   ///< 1 / sqrt(D) if it is empty
};

namespace detail::ops {

/// The keys from `first` up to `end`.
struct Seen {
  std::size_t first = 0;
  std::size_t end;

  Seen(const AttentionOptions& options, std::size_t query, std::size_t keys) : end(keys) {
    const std::size_t position = options.first_position + query;
    if (options.window != 0 && position >= options.window) first = smaller(position + 1 - options.window, keys);
    if (options.window != 0) end = smaller(position + options.window, end);
    if (options.causal) end = smaller(position + 1, end);
  }
};

inline void check_options(const char* name, const AttentionOptions& options) {
  given_size(name, options.window);
  given_size(name, options.first_position);
  if (options.scale && !is_finite(*options.scale)) fail<InputError>(name, ": the scale is ", *options.scale);
}

template <std::size_t Queries, std::size_t Keys, class P>
auto mask_of(const char* name, std::size_t queries, std::size_t keys, const AttentionOptions& options, P& place) {
  constexpr Shape known = Shape::from({Queries, Keys});
  const Shape shape = Shape::from({given_size(name, queries), given_size(name, keys)});
  check_options(name, options);
  Call call = call_at(name, place);
  return produce<bool, bool, known>(
      call, place, checked(name, same_shape(known, shape), {shape}), [&](Call&, const Values<bool>& out) {
        fill_runs(call, out, [&](std::size_t query, std::size_t first, std::size_t count, bool* to) {
          const Seen seen(options, query, keys);
          for (std::size_t at = 0; at < count; ++at) to[at] = first + at >= seen.first && first + at < seen.end;
        });
      });
}

struct AttentionRule {
  constexpr Fit operator()(const Shape& q, const Shape& k, const Shape& v, const Shape& mask) const {
    Fit fit;
    if (!fit.has_axes(q, 2)) return fit;
    fit.shape = q.with(q.rank - 1, v.back());
    fit.has_rank(k, q.rank);
    fit.has_rank(v, q.rank);
    fit.equal(q.back(), k.back());
    const std::size_t keys = fit.equal(k.back(1), v.back(1));
    fit.quotient(q.back(2), fit.equal(k.back(2), v.back(2)));
    for (std::size_t before = 3; before < q.rank; ++before) {
      fit.shape.of[q.rank - 1 - before] = fit.broadcast(fit.broadcast(q.back(before), k.back(before)), v.back(before));
    }
    return broadcasts_to(fit.shape.with(q.rank - 1, keys), mask, fit);
  }
};

/// It takes a block of queries through one block of keys after another, and keeps each query's softmax up to date, as
/// FlashAttention does. So all that it needs fits on the stack.
template <class T>
struct AttentionJob {
  static constexpr std::size_t block_queries = 192 / sizeof(T);  // then the scores take 24 KiB, and the sums as much
  static constexpr std::size_t block_keys = 128;
  static constexpr std::size_t block_channels = 128;

  Values<T> q;
  Values<T> k;
  Values<T> v;
  Values<T> mask;
  bool boolean_mask;
  AttentionOptions options;
  const Kernels* kernels = nullptr;
  T scale = 1;

  void run(const Call& call, Values<T> out) {
    check_options(call.name, options);
    if (out.shape.count() == 0) return;
    kernels = kernels_for<T>(call);
    if (q.shape.back() != 0)
      scale = static_cast<T>(options.scale.value_or(1 / std::sqrt(static_cast<double>(q.shape.back()))));
    if (out.shape.rank == 2) out.insert_axis(0);
    q.broadcast(out.shape, 2);
    k.broadcast(out.shape, 3);
    v.broadcast(out.shape, 3);
    mask.broadcast(out.shape.with(out.shape.rank - 1, k.shape.back(1)));
    const std::size_t blocks = divide_up(out.shape.back(1), block_queries);
    const std::size_t cost = smaller(out.shape.back(1) + 8, block_queries) * k.shape.back(1) * q.shape.back();
    call.for_each(out.shape.count(0, out.shape.rank - 2) * blocks, cost / products_per_value, [&](std::size_t task) {
      const std::size_t query = task % blocks * block_queries;
      for (std::size_t channel = 0; channel < out.shape.back(); channel += block_channels) {
        run_block(task / blocks, query, channel,
                  Plane<T>::of(out, task / blocks).part(query, block_queries, channel, block_channels));
      }
    });
  }

  void run_block(std::size_t head, std::size_t query, std::size_t channel, const Plane<T>& out) const {
    const std::size_t shared = head / (q.shape.back(2) / k.shape.back(2));
    const std::size_t keys = k.shape.back(1);
    const Codec<T> plain = CodecOf<T, T>::get();
    alignas(cache_line) T scores[block_queries * block_keys];
    alignas(cache_line) T sums[block_queries * block_channels];
    ExpSum<T> totals[block_queries];
    for (std::size_t at = 0; at < out.rows * block_channels; ++at) sums[at] = 0;
    const std::size_t end = Seen(options, query + out.rows - 1, keys).end;
    for (std::size_t key = Seen(options, query, keys).first / block_keys * block_keys; key < end; key += block_keys) {
      const std::size_t count = smaller(block_keys, end - key);
      multiply_planes<T>(kernels, Plane<T>::of(q, head).part(query, out.rows, 0, dynamic),
                         Plane<T>::of(k, shared).part(key, count, 0, dynamic).transposed(), {scores, block_keys},
                         false);
      for (std::size_t row = 0; row < out.rows; ++row) {
        const ExpSum<T> part = weigh(head, query + row, key, count, scores + row * block_keys);
        if (is_zero(part.total)) continue;
        const ExpSum<T> all = totals[row].plus(part);
        if (!is_zero(totals[row].total)) {
          scale_run(sums + row * block_channels, out.columns, totals[row].share_of(all));
          scale_run(scores + row * block_keys, count, part.share_of(all));
        }
        totals[row] = all;
      }
      const Plane<T> weights{
          reinterpret_cast<std::byte*>(scores), out.rows, count, block_keys * sizeof(T), sizeof(T), &plain};
      multiply_planes<T>(kernels, weights, Plane<T>::of(v, shared).part(key, count, channel, out.columns),
                         {sums, block_channels}, true);
    }
    for (std::size_t row = 0; row < out.rows; ++row) out.row(row).write(0, out.columns, sums + row * block_channels);
  }

  /// Turns one query's products with `count` keys into their softmax, and 0 for those that it does not see.
  ExpSum<T> weigh(std::size_t head, std::size_t query, std::size_t key, std::size_t count, T* row) const {
    const Seen seen(options, query, key + count);
    const std::size_t first = seen.first > key ? seen.first - key : 0;
    const std::size_t end = seen.end > key + first ? seen.end - key : first;
    for (std::size_t at = 0; at < first; ++at) row[at] = 0;
    for (std::size_t at = end; at < count; ++at) row[at] = 0;
    scale_run(row + first, end - first, scale);
    if (mask.present()) {
      T buffer[block_keys];
      const T* given = Plane<T>::of(mask, head).row(query).read(key, count, buffer);
      for (std::size_t at = first; !boolean_mask && at < end; ++at) row[at] += given[at];
      for (std::size_t at = first; boolean_mask && at < end; ++at) row[at] = given[at] != 0 ? row[at] : -infinity<T>;
    }
    return softmax_run(kernels, row + first, row + first, end - first);
  }
};

}  // namespace detail::ops

/// (queries, keys) truth values: whether the key stands at or before the query, which is at `first_position` plus its
/// row. Throws `MismatchError` if a size differs from a static one.
template <std::size_t Queries = dynamic, std::size_t Keys = dynamic, Place P = detail::ops::Heap>
auto causal_mask(std::size_t queries, std::size_t keys, std::size_t first_position = 0, P&& place = {}) {
  const AttentionOptions options{.causal = true, .first_position = first_position};
  return detail::ops::mask_of<Queries, Keys>("causal_mask", queries, keys, options, place);
}

/// The same for only the last `window` of those keys, the query's own included. A window of 0 holds all.
template <std::size_t Queries = dynamic, std::size_t Keys = dynamic, Place P = detail::ops::Heap>
auto window_mask(std::size_t queries, std::size_t keys, std::size_t window, std::size_t first_position = 0,
                 P&& place = {}) {
  const AttentionOptions options{.causal = true, .window = window, .first_position = first_position};
  return detail::ops::mask_of<Queries, Keys>("window_mask", queries, keys, options, place);
}

/// softmax(scale · q kᵀ + mask) v: (…, H, L, D), (…, G, S, D) and (…, G, S, E) give (…, H, L, E). G divides H, as in
/// grouped-query attention, and the axes in front broadcast. All three may lack the axis of the heads.
///
/// The mask broadcasts to (…, H, L, S). It holds floats to add, or `true` for the keys that a query sees, and applies
/// together with the options. A query that sees no key gives zeros.
template <detail::ops::Argument Q, detail::ops::Argument K, detail::ops::Argument V, detail::ops::OptionalArgument M,
          Place P = detail::ops::Heap>
auto scaled_dot_product_attention(const Q& q, const K& k, const V& v, const M& mask,
                                  const AttentionOptions& options = {}, P&& place = {}) {
  using namespace detail::ops;
  using T = ComputedReal<Promoted<Q, K, V>>;
  constexpr bool boolean = std::same_as<ValueOf<M>, bool>;
  static_assert(boolean || detail::Real<ValueOf<M>>, "gatefold: a mask holds truth values or floats");
  const auto fill = [&](Call& call, const Values<T>& out) {
    AttentionJob<T>{
        input<T, P>(call, q), input<T, P>(call, k), input<T, P>(call, v), input<T, P>(call, mask), boolean, options}
        .run(call, out);
  };
  return apply_rule<T, Promoted<Q, K, V>, AttentionRule{}>("scaled_dot_product_attention", place, fill, q, k, v, mask);
}

/// The same without a mask.
template <detail::ops::Argument Q, detail::ops::Argument K, detail::ops::Argument V, Place P = detail::ops::Heap>
auto scaled_dot_product_attention(const Q& q, const K& k, const V& v, const AttentionOptions& options = {},
                                  P&& place = {}) {
  return gatefold::scaled_dot_product_attention(q, k, v, std::nullopt, options, place);
}

}  // namespace gatefold
