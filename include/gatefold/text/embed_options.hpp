// The options of `embed`, and the settings that result from merging them with a checkpoint's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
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

  /// One of the checkpoint's prompts, which then is the `prefix`. Every model has "query" and "document", which may be
  /// empty, for the two sides of a search.
  std::string prompt_name{};
};

namespace detail {

/// A module after the pooling: y = tanh(weight x + bias) + residual x, or without a weight, x scaled to length 1.
struct EmbedModule {
  std::span<const float> weight{};
  std::size_t outputs = 0;
  std::span<const float> bias{};  ///< may be empty
  bool tanh = false;              ///< otherwise it has no activation
  bool has_residual = false;
  std::span<const float> residual{};  ///< empty for x itself
};

/// The steps from a text to its embedding, in their order.
struct EmbedSettings {
  std::string prefix;
  bool lower_case = false;
  bool add_special_tokens = true;
  std::size_t max_tokens = SIZE_MAX;

  bool pool_prefix = true;                       ///< whether the prefix's rows are pooled too
  std::vector<Pooling> poolings{Pooling::mean};  ///< their results follow one another in the embedding
  std::vector<EmbedModule> modules{};
  std::size_t max_width = SIZE_MAX;  ///< the values after these are dropped
  bool normalize_result = true;
};

}  // namespace detail
}  // namespace gatefold
