// Works out, and checks, all that a session will need.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "../kernels/attention/cache.hpp"
#include "../module/model_ref.hpp"
#include "session_options.hpp"

namespace gatefold::detail {

struct SessionPlan {
  static constexpr std::size_t default_context = 4096;
  static constexpr std::size_t max_chunk = std::size_t{1} << 16U;
  static constexpr std::size_t max_context = std::size_t{1} << 30U;
  static constexpr std::size_t max_whole_context = std::size_t{1} << 20U;  ///< scratch is set aside for all of it

  PlanState needs;
  std::size_t context = 0;
  std::size_t reserved = 0;  ///< the positions that a new sequence has room for; it grows beyond them
  std::size_t chunk = 0;
  std::size_t margin = 0;          ///< a rewind by so many positions needs no replay from the start
  bool has_own_state = false;      ///< a layer has a `State`, so that any rewind replays
  bool plain = false;              ///< as in `PassState`
  std::size_t kept_input = 0;      ///< how many of the latest tokens or rows a sequence keeps at least, or `endless`
  std::size_t source_width = 0;    ///< of the rows that cross-attention reads; 0 if there is none
  std::vector<CacheShape> caches;  ///< in the order of `needs.states`; it says nothing of a layer's own `State`
  std::vector<ExpertId> masked;    ///< rising
  std::string head_kind;           ///< of the part "head", such as "Classifier"
  std::size_t scratch = 0;
  std::size_t weight_bytes = 0;
  bool read_once = false;  ///< as in `Workspace`
};

/// Throws if the options do not fit the model or, with `ready`, if a parameter is not set.
SessionPlan plan_session(const ModelRef& model, const SessionOptions& options, std::size_t workers, bool ready);

/// The memory of the model's present weights, and of a session that does not exist yet.
Memory session_memory(const ModelRef& model, const SessionOptions& options);

/// For a model with no position table: its trained length, if that is known.
inline std::size_t default_context_of(const ModelRef& model) {
  if (model.trained_length == 0) return SessionPlan::default_context;
  return std::min(model.trained_length, SessionPlan::max_context);
}

}  // namespace gatefold::detail

#ifndef GATEFOLD_COMPILED_CORE
#include "session_plan-inl.hpp"
#endif
