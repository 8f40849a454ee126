// Cuts several matrix products into tasks of like cost, and runs them as one step.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../layout.hpp"
#include "../workspace.hpp"

namespace gatefold::detail {

/// The size of one product.
struct ProductSize {
  std::size_t rows;
  std::size_t columns;
  std::size_t tokens;
  InputForm form;
  std::size_t row_unit = panel_rows;  ///< strips begin at its multiples
  std::size_t node = all_nodes;       ///< the NUMA node that holds the matrix

  [[nodiscard]] ProductSize on_node(std::size_t holder) const {
    ProductSize placed = *this;
    placed.node = holder;
    return placed;
  }
};

/// One task: whole panels of one product, for some of its tokens.
struct Strip {
  static constexpr std::size_t max_tokens = Product::max_tokens;

  std::size_t product;
  std::size_t first_row;
  std::size_t rows;
  std::size_t first_token;
  std::size_t tokens;
  bool read_once = false;  ///< see `Workspace::read_once`
};

struct Partition {
  std::size_t end_task;
  std::size_t token_step;
  std::size_t row_parts;
};

/// Multiply-adds. Below four tokens, reading the weights is the cost.
inline std::size_t cost_of(const ProductSize& size) {
  return round_up(size.rows, panel_rows) * size.columns * std::max<std::size_t>(size.tokens, 4);
}

inline std::size_t tasks_for(std::size_t cost, std::size_t workers) {
  constexpr std::size_t least = std::size_t{1} << 16U;    // a task below this costs less than handing it over
  constexpr std::size_t usual = std::size_t{1} << 20U;    // long enough for the prefetchers to reach full speed
  constexpr std::size_t most_per_worker = 32;             // then the last task idles the others for 2% of a step
  constexpr std::size_t longest = std::size_t{1} << 27U;  // some milliseconds, so that a cancellation is seen soon
  const std::size_t rounds = std::clamp<std::size_t>(cost / (usual * workers), 1, most_per_worker);
  return std::max(std::clamp<std::size_t>(cost / least, 1, rounds * workers), cost / longest);
}

/// As many tokens as keep their inputs in the L2 cache, in parts of like size that the tiles divide.
inline std::size_t token_step_for(const ProductSize& size) {
  constexpr std::size_t cached_bytes = std::size_t{256} << 10U;
  constexpr std::size_t unit = 24;
  if (size.tokens <= unit) return unit;
  const std::size_t most =
      std::clamp(cached_bytes / input_bytes(size.form, size.columns) / unit * unit, unit, Strip::max_tokens);
  return size.tokens <= most ? most : round_up(divide_up(size.tokens, divide_up(size.tokens, most)), unit);
}

inline void share_strips(Workspace work, std::size_t products, FunctionRef<ProductSize(std::size_t)> size_of,
                         FunctionRef<void(const Strip&, std::size_t)> body) {
  std::size_t cost = 0;
  for (std::size_t product = 0; product < products; ++product) cost += cost_of(size_of(product));
  if (cost == 0) return;
  const std::size_t wanted = tasks_for(cost, work.workers);
  const std::size_t task_cost = divide_up(cost, wanted);

  auto* partitions = work.arena.take<Partition>(products);
  std::size_t tasks = 0;
  for (std::size_t product = 0; product < products; ++product) {
    const ProductSize size = size_of(product);
    const std::size_t step = token_step_for(size);
    const std::size_t token_parts = divide_up(size.tokens, step);
    const std::size_t parts = divide_up(cost_of(size), task_cost * std::max<std::size_t>(token_parts, 1));
    const std::size_t row_parts = std::min(parts, divide_up(size.rows, size.row_unit));
    tasks += token_parts * row_parts;
    partitions[product] = {.end_task = tasks, .token_step = step, .row_parts = row_parts};
  }

  const auto strip_of = [&](std::size_t task) {
    const Partition* partition =
        std::partition_point(partitions, partitions + products, [&](const Partition& c) { return c.end_task <= task; });
    const auto product = static_cast<std::size_t>(partition - partitions);
    const std::size_t index = task - (product == 0 ? 0 : partition[-1].end_task);
    const ProductSize size = size_of(product);
    const auto border = [&](std::size_t part) {
      return std::min(size.rows, part * divide_up(size.rows, size.row_unit) / partition->row_parts * size.row_unit);
    };
    const std::size_t part = index % partition->row_parts;
    const std::size_t first_token = index / partition->row_parts * partition->token_step;
    return Strip{.product = product,
                 .first_row = border(part),
                 .rows = border(part + 1) - border(part),
                 .first_token = first_token,
                 .tokens = std::min(partition->token_step, size.tokens - first_token),
                 .read_once = work.read_once};
  };
  const auto node_of = [&](std::size_t task) {
    if (work.node != all_nodes) return work.node;
    const Strip strip = strip_of(task);
    const ProductSize size = size_of(strip.product);
    const std::size_t middle = (strip.first_row + strip.rows / 2) / panel_rows;
    return size.node != all_nodes ? size.node : node_of_part(middle, divide_up(size.rows, panel_rows), work.nodes());
  };
  if (wanted == 1) work.workers = 1;
  work.run(tasks, node_of, [&](std::size_t task, std::size_t worker) { body(strip_of(task), worker); });
}

/// Calls `body(strip, worker)` for strips that cover `size_of(0)` to `size_of(products - 1)`. Takes a `Partition` of
/// scratch for each product.
template <class SizeOf, class Body>
void for_strips(const Workspace& work, std::size_t products, const SizeOf& size_of, const Body& body) {
  if (work.workers > 1 || work.heartbeat != nullptr) return share_strips(work, products, size_of, body);
  for (std::size_t product = 0; product < products; ++product) {
    const ProductSize size = size_of(product);
    const std::size_t step = token_step_for(size);
    for (std::size_t first = 0; first < size.tokens; first += step) {
      body(Strip{product, 0, size.rows, first, std::min(step, size.tokens - first), work.read_once}, std::size_t{0});
    }
  }
}

}  // namespace gatefold::detail
