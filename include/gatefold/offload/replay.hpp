// Replays a trace as decoding, and counts the misses of each policy.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "../core/error.hpp"
#include "../core/inline.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "eviction.hpp"
#include "trace_routes.hpp"
#endif

namespace gatefold {

/// The share of uses that find their expert absent, if none is read ahead. The cache starts empty.
struct MissRates {
  std::size_t experts = 0;  ///< that the cache holds
  double lru = 0;           ///< with `EvictionPolicy::lru`
  double forecast = 0;      ///< with `EvictionPolicy::forecast`, by recent use alone
  double belady = 0;        ///< the least possible: it knows the future
};

namespace detail {

std::vector<MissRates> replay_file(const std::filesystem::path& path, std::span<const double> shares);

#ifndef GATEFOLD_COMPILED_IO
class Replay {
 public:
  explicit Replay(TraceRoutes trace)
      : layers_(trace.layers, trace.experts), top_k_(trace.top_k), uses_(std::move(trace.uses)) {}

  [[nodiscard]] std::size_t experts() const { return layers_.size() * layers_[0]; }

  [[nodiscard]] double misses(std::size_t capacity, EvictionPolicy policy) const {
    Eviction eviction(layers_, policy);
    const auto visit = [&](std::size_t first) {
      eviction.visit(first / top_k_ % layers_.size(), 1);
      for (const std::size_t id : std::span(uses_).subspan(first, top_k_)) eviction.use(id, 1);
    };
    return misses(capacity, visit, [&](std::size_t id) { return eviction.idleness(id); });
  }

  [[nodiscard]] double fewest_misses(std::size_t capacity) const {
    std::vector<std::size_t> next(experts(), SIZE_MAX);  // by expert
    std::vector<std::size_t> after(uses_.size());        // by use
    for (std::size_t use = uses_.size(); use-- > 0;) after[use] = std::exchange(next[uses_[use]], use);
    const auto visit = [&](std::size_t first) {
      for (std::size_t use = first; use < first + top_k_; ++use) next[uses_[use]] = after[use];
    };
    return misses(capacity, visit, [&](std::size_t id) { return static_cast<double>(next[id]); });
  }

 private:
  /// As in the cache, the experts that are present run first. Then any may give way to the others, one by one.
  template <class Visit, class Idleness>
  [[nodiscard]] double misses(std::size_t capacity, const Visit& visit, const Idleness& idleness) const {
    std::vector<std::size_t> held;
    std::vector<bool> present(experts());
    std::vector<std::size_t> absent;
    std::size_t count = 0;
    for (std::size_t first = 0; first < uses_.size(); first += top_k_) {
      visit(first);
      absent.clear();
      for (const std::size_t id : std::span(uses_).subspan(first, top_k_)) {
        if (!present[id]) absent.push_back(id);
      }
      std::sort(absent.begin(), absent.end(), [&](std::size_t a, std::size_t b) { return idleness(a) > idleness(b); });
      for (const std::size_t id : absent) {
        ++count;
        present[id] = true;
        if (held.size() < capacity) {
          held.push_back(id);
          continue;
        }
        std::size_t* victim = nullptr;
        for (double longest = -1; std::size_t& other : held) {
          if (const double own = idleness(other); own > longest) std::tie(longest, victim) = std::pair(own, &other);
        }
        present[std::exchange(*victim, id)] = false;
      }
    }
    return static_cast<double>(count) / static_cast<double>(uses_.size());
  }

  std::vector<std::size_t> layers_;
  std::size_t top_k_;
  std::vector<std::size_t> uses_;
};

GATEFOLD_INLINE std::vector<MissRates> replay_file(const std::filesystem::path& path, std::span<const double> shares) {
  for (const double share : shares) {
    if (!(share > 0 && share <= 1)) fail<InputError>("a share of the experts is above 0 and at most 1, not ", share);
  }
  const Replay trace{TraceRoutes(path)};
  std::vector<MissRates> rates;
  for (const double share : shares) {
    const auto held = static_cast<std::size_t>(std::max(1.0, std::round(share * static_cast<double>(trace.experts()))));
    rates.push_back({held, trace.misses(held, EvictionPolicy::lru), trace.misses(held, EvictionPolicy::forecast),
                     trace.fewest_misses(held)});
  }
  return rates;
}
#endif

}  // namespace detail

/// For each share of all experts that memory may hold, the misses if the trace's tokens are decoded one by one. Throws
/// `FileError`, `UnsupportedError` for a later version, or `InputError` for a share that is not above 0 and at most 1.
inline std::vector<MissRates> replay_trace(const std::filesystem::path& path, std::span<const double> shares) {
  return detail::replay_file(path, shares);
}

}  // namespace gatefold
