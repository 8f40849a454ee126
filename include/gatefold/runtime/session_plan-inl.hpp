// The definitions of session_plan.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>

#include "../core/error.hpp"
#include "../core/inline.hpp"
#include "../core/system.hpp"
#include "../core/system_cpus.hpp"
#include "session_plan.hpp"  // NOLINT(misc-header-include-cycle): so that this file compiles alone
#include "snapshot_state.hpp"

namespace gatefold::detail {

/// Position tables, and calls or sources that take one pass, rule an endless context out. The last two also need
/// scratch for all of it, so such a model is planned once more.
[[gnu::cold]] inline void plan_length(SessionPlan& plan, const ModelRef& model, const SessionOptions& options) {
  const bool whole = plan.needs.whole_calls || plan.needs.whole_sequences || model.encode != nullptr;
  if (!whole && plan.needs.limits.positions == endless) return;
  const std::size_t table =
      std::max(plan.needs.limits.positions, model.encode != nullptr ? plan.needs.source_limits.positions : 0);
  const std::size_t trained =
      std::clamp(model.trained_length, SessionPlan::default_context, SessionPlan::max_whole_context);
  plan.context = options.context.value_or(table == endless ? trained : table);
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
  again.has_loras = plan.needs.has_loras;
  static_cast<void>(model.inventory(&again));
  plan.needs = std::move(again);
}

/// So does attention without a window.
[[gnu::cold]] inline void plan_context(SessionPlan& plan, const ModelRef& model, const SessionOptions& options) {
  plan.reserved = plan.context;
  for (const StateSpec& state : plan.needs.states) {
    plan.has_own_state |= state.type != nullptr && !state.of_predictor && !state.of_source;
    const bool bounded = state.type != nullptr || (state.window != 0 && state.window <= SessionPlan::max_context);
    if (plan.context != endless || bounded) continue;
    if (options.context) fail<InputError>("an endless session needs a window in every attention layer");
    plan.context = default_context_of(model);
    plan.reserved = std::min(plan.context, SessionPlan::default_context);
  }
}

[[gnu::cold]] inline void plan_states(SessionPlan& plan, const ModelRef& model, const SessionOptions& options) {
  const bool tokens = model.input.vocabulary != 0;
  constexpr std::size_t step_margin = 256;  // a snapshot then costs a small network about 1 ns a row
  plan.margin = std::max(plan.needs.rows, model.fixed_size ? step_margin : cache_block);
  const std::size_t replayed = plan.has_own_state ? 3 * plan.margin : plan.margin;  // see `SnapshotState`
  // A replay would show an observer its rows twice, and would need the calls' borders if results depend on those.
  const bool drops = plan.context == endless ||
                     (tokens && options.observer == nullptr && !plan.needs.whole_calls && !plan.needs.whole_sequences);
  for (const StateSpec& state : plan.needs.states) {
    // A ring holds the window of the earliest row that may run again, wherever in a page that begins.
    const bool ring = drops && !state.of_source && state.window != 0 && state.window < plan.context;
    plan.caches.push_back(
        {.heads = state.heads,
         .width = state.width,
         .positions = ring ? std::min(state.window + replayed + cache_block, plan.context) : plan.context,
         .format = options.cache,
         .keys_only = state.keys_only});
  }

  if (!tokens && !plan.has_own_state) return;
  const bool fixed_memory = plan.context == endless && (options.context || !tokens);
  plan.kept_input = fixed_memory ? std::max(replayed, tokens ? SessionPlan::default_context : 0) : endless;
}

[[gnu::cold]] inline void plan_source(SessionPlan& plan, const ModelRef& model) {
  plan.source_width = model.encoded_width;
  for (const SourceReader& reader : plan.needs.source_readers) {
    if (plan.source_width == 0) plan.source_width = reader.width;
    if (reader.width == plan.source_width) continue;
    fail<MismatchError>("a cross-attention takes a source of the width ", reader.width, ", where it has ",
                        plan.source_width);
  }
  if (model.encode != nullptr && plan.needs.source_readers.empty())
    fail<MismatchError>("the decoder has no cross-attention, so nothing would read what the encoder gives");
}

[[gnu::cold]] inline void plan_routers(SessionPlan& plan, const SessionOptions& options) {
  if (options.top_k && plan.needs.routers.empty()) fail<InputError>("top_k is set, but the model has no MoE layer");
  for (const ExpertId& id : options.masked_experts) {
    const auto place = std::lower_bound(plan.masked.begin(), plan.masked.end(), id);
    if (place != plan.masked.end() && *place == id) continue;
    plan.masked.insert(place, id);
    bool found = false;
    for (const RouterSpec& router : plan.needs.routers) found |= router.layer == id.layer;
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

[[gnu::cold]] inline void plan_weights(SessionPlan& plan, const Inventory& inventory, bool ready) {
  plan.weight_bytes = plan.needs.bank_bytes;
  for (const Parameter& parameter : inventory.parameters) {
    if (parameter.matrix != nullptr && !parameter.of_expert) plan.needs.model.watch(parameter.matrix->moves);
    if (parameter.offloaded()) continue;
    if (parameter.present()) {
      plan.weight_bytes += parameter.bytes(parameter.format());
    } else if (ready && parameter.optional == nullptr && !parameter.banked) {
      fail<InputError>("the parameter ", parameter.name, " is not set: load, seed or set it before running the model");
    }
  }
  for (const std::string& adapter : inventory.adapters) {
    const Parameter* weight = inventory.find(joined(adapter.substr(0, adapter.rfind('.')), "weight"));
    if (weight != nullptr && weight->offloaded())
      fail<UnsupportedError>(adapter, " is set, but streamed or spread experts cannot have adapters");
  }
}

[[gnu::cold]] inline bool is_plain(const Inventory& inventory, const SessionOptions& options) {
  for (const Parameter& parameter : inventory.parameters) {
    if (parameter.format() != Format::f32 || parameter.banked) return false;
  }
  return inventory.adapters.empty() && options.observer == nullptr && !options.top_k && options.masked_experts.empty();
}

[[gnu::cold]] GATEFOLD_INLINE SessionPlan plan_session(const ModelRef& model, const SessionOptions& options,
                                                       std::size_t workers, bool ready) {
  if (options.chunk == 0 || options.chunk > SessionPlan::max_chunk) {
    fail<InputError>("a session's chunk must be from 1 to ", SessionPlan::max_chunk, " rows, not ", options.chunk);
  }
  SessionPlan plan;
  plan.chunk = options.chunk;
  plan.context = options.context.value_or(endless);
  if (plan.context == 0 || (plan.context > SessionPlan::max_context && plan.context != endless)) {
    fail<InputError>("a session's context must be endless or from 1 to ", SessionPlan::max_context, " positions, not ",
                     plan.context);
  }
  PlanState& needs = plan.needs;
  needs.rows = std::min(options.chunk, plan.context);
  needs.workers = workers;
  needs.top_k = options.top_k;
  needs.has_loras = options.lora.weights != nullptr;
  const Inventory inventory = model.inventory(&needs);
  if (needs.has_loras && ready) options.lora.weights->check_fits(inventory);
  plan_length(plan, model, options);
  plan_context(plan, model, options);
  plan_states(plan, model, options);
  plan_source(plan, model);
  plan_routers(plan, options);
  plan_weights(plan, inventory, ready);
  // That decodes 8% faster on Zen 5. On Intel's servers such prefetches bypass the L2 cache, and must be far shorter.
  constexpr std::size_t largest_cache = std::size_t{128} << 20U;
  plan.read_once = plan.weight_bytes > largest_cache && !is_intel();
  plan.plain = is_plain(inventory, options);
  plan.head_kind = inventory.structure.kind_of("head");

  plan.scratch = needs.scratch.total() + needs.spare_scratch + arena_bytes<bool>(needs.states.size()) +
                 arena_bytes<const void*>(needs.has_loras ? needs.rows : 0) +
                 arena_bytes<float>(needs.rows * model.encoded_width) +
                 arena_bytes<float>(model.fixed_size ? needs.rows * model.input.width : 0) +
                 (model.gives_logits ? 0 : arena_bytes<float>(needs.rows * model.output_width));
  if (model.handle != nullptr) needs.model.watch(*model.handle);
  needs.model.check();
  return plan;
}

GATEFOLD_INLINE Memory session_memory(const ModelRef& model, const SessionOptions& options) {
  const std::size_t threads = options.threads != 0 ? options.threads : default_threads();
  const SessionPlan plan =
      plan_session(model, options, options.executor != nullptr ? options.executor->workers() : threads, false);
  Memory memory{.weights = plan.weight_bytes, .scratch = plan.scratch};
  for (std::size_t index = 0; const StateSpec& state : plan.needs.states) {
    const CacheShape& cache = plan.caches[index++];
    memory.cache += state.type == nullptr
                        ? cache.bytes()
                        : SnapshotState::copies * SnapshotState::bytes_of(state, state.make(state.layer).get());
  }
  if (plan.kept_input != 0 && model.input.vocabulary == 0)
    memory.cache += (plan.context == endless ? 2 * plan.kept_input : plan.context) * model.input.bytes();
  return memory;
}

}  // namespace gatefold::detail
