// Works out, and checks, all that a session will need.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "../core/error.hpp"
#include "../core/system.hpp"
#include "../kernels/cache.hpp"
#include "program.hpp"
#include "session_options.hpp"

namespace gatefold::detail {

struct SessionPlan {
  static constexpr std::size_t default_context = 4096;
  static constexpr std::size_t max_chunk = std::size_t{1} << 16U;
  static constexpr std::size_t max_context = std::size_t{1} << 30U;

  PlanState needs;
  Inventory inventory;
  std::size_t context;
  std::vector<CacheShape> caches;  ///< in the order of `needs.caches`
  std::vector<ExpertId> masked;
  std::size_t scratch;

  SessionPlan(const Program& program, const SessionOptions& options, std::size_t workers) {
    if (options.chunk == 0 || options.chunk > max_chunk) {
      fail<InputError>("a session's chunk must be from 1 to ", max_chunk, " rows, not ", options.chunk);
    }
    context = options.context.value_or(endless);
    if (context == 0 || (context > max_context && context != endless)) {
      fail<InputError>("a session's context must be endless or from 1 to ", max_context, " positions, not ", context);
    }
    needs.rows = std::min(options.chunk, context);
    needs.workers = workers;
    needs.top_k = options.top_k;
    inventory = program.inventory(program.model, &needs);
    scratch =
        needs.peak_scratch + (program.gives_last_rows ? 0 : arena_bytes<float>(needs.rows * program.output_width));
    scratch += arena_bytes<bool>(needs.caches.size());
    plan_caches(options);
    plan_routers(options);
  }

  /// Of the session alone.
  [[nodiscard]] Memory memory() const {
    Memory memory{.scratch = scratch};
    for (const CacheShape& cache : caches) memory.cache += cache.bytes();
    return memory;
  }

 private:
  void plan_caches(const SessionOptions& options) {
    std::ranges::sort(needs.caches, std::less<>(), &CacheNeed::layer);
    const auto unlimited = [](const CacheNeed& need) { return need.window == 0 || need.window > max_context; };
    if (context == endless && std::ranges::any_of(needs.caches, unlimited)) {
      if (options.context) fail<InputError>("an endless session needs a window in every attention layer");
      context = default_context;
    }
    for (const CacheNeed& need : needs.caches) {
      // A ring holds the window of a chunk's first row and all the chunk, wherever in a block the two begin.
      const std::size_t positions = context == endless ? need.window + needs.rows + cache_block : context;
      caches.push_back({.heads = need.heads, .width = need.width, .positions = positions, .format = options.cache});
    }
  }

  void plan_routers(const SessionOptions& options) {
    masked = options.masked_experts;
    std::ranges::sort(masked);
    masked.erase(std::unique(masked.begin(), masked.end()), masked.end());
    if (options.top_k && needs.routers.empty()) fail<InputError>("top_k is set, but the model has no MoE layer");
    for (const ExpertId& id : masked) {
      if (std::ranges::count(needs.routers, id.layer, &RouterNeed::layer) == 0) {
        fail<InputError>("expert ", id.expert, " of layer ", id.layer, " is masked, but that layer has no experts");
      }
    }
    for (const auto& [layer, experts, top_k] : needs.routers) {
      const auto own = std::ranges::equal_range(masked, layer, {}, &ExpertId::layer);
      if (!own.empty() && own.back().expert >= experts) {
        fail<InputError>("expert ", own.back().expert, " of layer ", layer, " is masked, but it has only ", experts);
      }
      if (top_k == 0 || top_k > experts - own.size()) {
        fail<InputError>("top_k is ", top_k, ", but must be from 1 to the ", experts - own.size(),
                         " experts that layer ", layer, " can choose from");
      }
    }
  }
};

/// The plan of a session that does not exist yet.
inline SessionPlan plan_session(const Program& program, const SessionOptions& options) {
  if (options.executor != nullptr) return {program, options, options.executor->workers()};
  return {program, options, options.threads != 0 ? options.threads : usable_cpus()};
}

}  // namespace gatefold::detail
