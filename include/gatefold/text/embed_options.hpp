// The options of `embed`, and the settings that result from merging them with a checkpoint's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "../core/progress.hpp"
#include "pooling.hpp"

namespace gatefold {

/// Options of `embed`. Unset ones come from the checkpoint's sentence-transformers files.
struct EmbedOptions {
  std::optional<std::size_t> max_tokens{};  ///< truncates longer texts; capped at the session's context
  std::optional<Pooling> pooling{};         ///< the mean if the checkpoint does not say
  std::optional<std::string> prefix{};      ///< goes before each text, such as "query: "
  Progress progress{};                      ///< reports how many texts are done
  std::stop_token stop{};                   ///< makes the call throw `Cancelled`
  std::optional<bool> normalize{};          ///< scales each embedding to length 1; on if there is no modules.json
};

namespace detail {

/// The steps from a text to its embedding, in their order.
struct EmbedSettings {
  std::string prefix;
  bool lower_case = false;
  bool add_special_tokens = true;
  std::size_t max_tokens = SIZE_MAX;

  bool pool_prefix = true;                       ///< whether the prefix's rows are pooled too
  std::vector<Pooling> poolings{Pooling::mean};  ///< their results follow one another in the embedding
  bool normalize_pooled = false;
  std::size_t max_width = SIZE_MAX;  ///< the values after these are dropped
  bool normalize_result = true;
};

}  // namespace detail
}  // namespace gatefold
