// Works out, and checks, all that a session will need.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>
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
  static constexpr std::size_t max_whole_context = std::size_t{1} << 20U;  ///< scratch is set aside for all of it

  PlanState needs;
  std::size_t context = 0;
  std::size_t reserved = 0;  ///< the positions that a new sequence has room for; its caches grow beyond them
  std::size_t chunk = 0;
  std::size_t source_width = 0;    ///< of the rows that cross-attention reads; 0 if there is none
  std::vector<CacheShape> caches;  ///< in the order of `needs.caches`
  std::vector<ExpertId> masked;    ///< rising
  std::size_t scratch = 0;
  std::size_t weight_bytes = 0;
};

/// Throws if the options do not fit the model or, with `ready`, if a parameter is not set.
template <class = void>
SessionPlan plan_session(const Program& program, const SessionOptions& options, std::size_t workers, bool ready);

/// The memory of the model's present weights, and of a session that does not exist yet.
template <class = void>
Memory session_memory(const Program& program, const SessionOptions& options);

/// For a model with no position table: its trained length, if that is known.
inline std::size_t default_context_of(const Program& program) {
  if (program.trained_length == 0) return SessionPlan::default_context;
  return std::min(program.trained_length, SessionPlan::max_context);
}

#ifndef GATEFOLD_COMPILED_CORE
[[gnu::cold]] inline void plan_caches(SessionPlan& plan, const Program& program, const SessionOptions& options) {
  plan.reserved = plan.context;
  for (const CacheNeed& need : plan.needs.caches) {
    if (plan.source_width == 0) plan.source_width = need.source_width;
    if (need.source_width != 0 && need.source_width != plan.source_width) {
      fail<MismatchError>("a cross-attention takes a source of the width ", need.source_width, ", where it has ",
                          plan.source_width);
    }
    if (plan.context != endless || (need.window != 0 && need.window <= SessionPlan::max_context)) continue;
    if (options.context) fail<InputError>("an endless session needs a window in every attention layer");
    plan.context = default_context_of(program);
    plan.reserved = std::min(plan.context, SessionPlan::default_context);
  }
  for (const CacheNeed& need : plan.needs.caches) {
    // A ring holds the window of a chunk's first row and all the chunk, wherever in a block the two begin.
    const std::size_t positions = plan.context == endless ? need.window + plan.needs.rows + cache_block : plan.context;
    plan.caches.push_back({.heads = need.heads,
                           .width = need.width,
                           .positions = positions,
                           .format = options.cache,
                           .keys_only = need.keys_only});
  }
}

[[gnu::cold]] inline void plan_routers(SessionPlan& plan, const SessionOptions& options) {
  if (options.top_k && plan.needs.routers.empty()) fail<InputError>("top_k is set, but the model has no MoE layer");
  for (const ExpertId& id : options.masked_experts) {
    const auto place = std::lower_bound(plan.masked.begin(), plan.masked.end(), id);
    if (place != plan.masked.end() && *place == id) continue;
    plan.masked.insert(place, id);
    bool found = false;
    for (const RouterNeed& router : plan.needs.routers) found |= router.layer == id.layer;
    if (!found) {
      fail<InputError>("expert ", id.expert, " of layer ", id.layer, " is masked, but that layer has no experts");
    }
  }
  for (const auto& [layer, experts, top_k] : plan.needs.routers) {
    const std::span<const ExpertId> own = experts_of_layer(plan.masked, layer);
    if (!own.empty() && own.back().expert >= experts) {
      fail<InputError>("expert ", own.back().expert, " of layer ", layer, " is masked, but it has only ", experts);
    }
    if (top_k == 0 || top_k > experts - own.size()) {
      fail<InputError>("top_k is ", top_k, ", but must be from 1 to the ", experts - own.size(), " experts that layer ",
                       layer, " can choose from");
    }
  }
}

/// Position tables, and calls or sources that take one pass, rule an endless context out. The last two also need
/// scratch for all of it, so such a model is planned once more.
[[gnu::cold]] inline void plan_length(SessionPlan& plan, const Program& program, const SessionOptions& options) {
  const bool whole = plan.needs.whole_calls || plan.needs.whole_sequences || program.encode != nullptr;
  if (!whole && plan.needs.limits.positions == endless) return;
  const std::size_t table =
      std::max(plan.needs.limits.positions, program.encode != nullptr ? plan.needs.source_limits().positions : 0);
  plan.context = options.context.value_or(table == endless ? SessionPlan::default_context : table);
  if (plan.context == endless) fail<InputError>("a session of this model cannot be endless");
  if (!whole) return;
  if (plan.context > SessionPlan::max_whole_context) {
    fail<InputError>("this model takes a sequence in one pass, so its context is at most ",
                     SessionPlan::max_whole_context, " positions, not ", plan.context);
  }
  PlanState again;
  again.rows = plan.needs.whole_sequences ? std::max(plan.context, options.chunk) : plan.context;
  again.workers = plan.needs.workers;
  again.top_k = plan.needs.top_k;
  program.inventory(program.model, &again);
  plan.needs = std::move(again);
}

template <class>
[[gnu::cold]] SessionPlan plan_session(const Program& program, const SessionOptions& options, std::size_t workers,
                                       bool ready) {
  if (options.chunk == 0 || options.chunk > SessionPlan::max_chunk) {
    fail<InputError>("a session's chunk must be from 1 to ", SessionPlan::max_chunk, " rows, not ", options.chunk);
  }
  SessionPlan plan;
  plan.context = options.context.value_or(endless);
  if (plan.context == 0 || (plan.context > SessionPlan::max_context && plan.context != endless)) {
    fail<InputError>("a session's context must be endless or from 1 to ", SessionPlan::max_context, " positions, not ",
                     plan.context);
  }
  PlanState& needs = plan.needs;
  needs.rows = std::min(options.chunk, plan.context);
  needs.workers = workers;
  needs.top_k = options.top_k;
  const Inventory inventory = program.inventory(program.model, &needs);
  plan_length(plan, program, options);
  plan.chunk = options.chunk;
  plan.source_width = program.encoded_width;
  plan.weight_bytes = needs.bank_bytes;
  plan.scratch = needs.peak_scratch + needs.spare_scratch + arena_bytes<bool>(needs.caches.size());
  // A shared embedding was planned within the decoder, and runs within the encoder.
  if (needs.shares_embedding) plan.scratch += needs.peak_scratch;
  plan.scratch += arena_bytes<float>(needs.rows * program.encoded_width);
  if (!program.gives_last_rows) plan.scratch += arena_bytes<float>(needs.rows * program.output_width);
  plan_caches(plan, program, options);
  plan_routers(plan, options);
  const auto reads_source = [](const CacheNeed& need) { return need.source_width != 0; };
  if (program.encode != nullptr && std::none_of(needs.caches.begin(), needs.caches.end(), reads_source)) {
    fail<MismatchError>("the decoder has no cross-attention, so nothing would read what the encoder gives");
  }
  if (program.handle != nullptr) needs.model.watch(*program.handle);
  for (const Parameter& parameter : inventory.parameters) {
    if (parameter.matrix != nullptr && !parameter.of_expert) needs.model.watch(parameter.matrix->moves);
    if (parameter.placed()) continue;
    if (parameter.present()) {
      plan.weight_bytes += parameter.bytes(parameter.format());
    } else if (ready && parameter.optional == nullptr && !parameter.banked) {
      fail<InputError>("the parameter ", parameter.name, " is not set: load, seed or set it before running the model");
    }
  }
  needs.model.check();
  return plan;
}

template <class>
Memory session_memory(const Program& program, const SessionOptions& options) {
  const std::size_t threads = options.threads != 0 ? options.threads : usable_cpus();
  const SessionPlan plan =
      plan_session(program, options, options.executor != nullptr ? options.executor->workers() : threads, false);
  Memory memory{.weights = plan.weight_bytes, .scratch = plan.scratch};
  for (const CacheShape& cache : plan.caches) memory.cache += cache.bytes();
  return memory;
}
#endif

}  // namespace gatefold::detail
