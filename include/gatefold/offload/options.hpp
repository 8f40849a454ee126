// The options of streaming experts, and what it counts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <variant>

#include "predictor.hpp"

namespace gatefold {

/// Which expert gives way to a new one.
enum class EvictionPolicy : std::uint8_t {
  forecast,  ///< the one whose next use is expected last, by the predictor's word and by recent use
  lru,       ///< the one that was used longest ago
};

/// The predictor that needs no training: the gates of later layers, applied to the rows of an earlier one.
struct OwnGates {};

/// How experts are streamed.
struct StreamOptions {
  std::size_t memory = 0;  ///< bytes for experts; at least those of one

  /// `OwnGates`, the file of a trained predictor, or your own. With `nullptr` experts are read when they are needed.
  std::variant<OwnGates, std::filesystem::path, std::shared_ptr<const Predictor>> predictor{};

  EvictionPolicy policy = EvictionPolicy::forecast;  ///< what is evicted

  /// Where a folder or GGUF file is packed to. By default that is `packed` within `GATEFOLD_CACHE`, or else within
  /// `gatefold` in the platform's folder for caches.
  std::filesystem::path cache_folder{};

  std::size_t readers = 3;   ///< reads in flight, each with a thread that sleeps through it: from 1 to 64
  bool direct = true;        ///< reads past the system's cache, where the file system can
  std::size_t timeline = 0;  ///< keeps so many of the latest events for `ExpertStream::save_timeline`

  /// The bytes that `cache_folder` may hold. A new pack displaces those that were used longest ago. It is written even
  /// if it alone is larger, and packs that are being streamed stay.
  std::uint64_t cache_limit = std::uint64_t{64} << 30U;
};

/// What a stream has done since its model was loaded. A use is one pass's need for one expert.
struct StreamCounters {
  std::uint64_t uses = 0;          ///< all of them
  std::uint64_t hits = 0;          ///< that found the expert in memory
  std::uint64_t foreseen = 0;      ///< to which the predictor had given an even chance or more
  std::uint64_t read_bytes = 0;    ///< all that came from the file
  std::uint64_t wasted_bytes = 0;  ///< of those, what has not been used
  double stalled_seconds = 0;      ///< spent waiting for reads, summed over sessions
};

namespace detail {

/// Fills `out` from that offset of the file, or throws. Several threads call it at once.
using ExpertReader = std::function<void(std::uint64_t offset, std::span<std::byte> out)>;

/// Stands between the cache and the file, so that tests can make that slow or broken.
using ReaderWrapper = std::function<ExpertReader(ExpertReader)>;

}  // namespace detail
}  // namespace gatefold
