// What the stability experiment takes, and what it finds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <vector>

#include "../runtime/session_options.hpp"
#include "jaccard.hpp"

namespace gatefold {

/// What σ is a multiple of. The two sizes are taken in each window.
enum class NoiseScale : std::uint8_t {
  absolute,        ///< 1
  embedding_norm,  ///< the mean L2 norm of the rows that enter the first layer
  layer_rms,       ///< the root mean square of the values that enter the layer
};

/// How a text is run, and how much of it the report keeps.
struct StabilityOptions {
  std::size_t kept_tokens = 128;  ///< the report has the grids and indices of the first so many
  SessionOptions session{};       ///< with no observer. The text is cut into windows of its `context`, by default 512.
  Progress progress{};            ///< counts the rows of each run through a layer or the model
  std::stop_token stop{};         ///< makes the call throw `Cancelled`
};

/// Which noise is added, and where.
struct NoiseOptions {
  std::vector<double> sigmas{0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1};  ///< each scales the same samples
  NoiseScale scale = NoiseScale::absolute;                            ///< of those
  std::size_t samples = 8;                                            ///< from 1 to 10,000
  std::uint64_t seed = 0;                                             ///< gives the same noise everywhere

  /// If set, noise enters this layer alone, and is followed through the rest. Otherwise each layer is perturbed alone.
  std::optional<std::size_t> from_layer{};

  /// If set, it fills the noise for σ = 1, in place of the seed. `first_row` counts from the text's start.
  std::function<void(std::size_t layer, std::size_t sample, std::size_t first_row, View<float, dynamic, dynamic> noise)>
      fill{};
};

/// A mean over the samples, and its 95% confidence interval.
struct Estimate {
  double mean = 0;  ///< over the samples
  double low = 0;   ///< with one sample, the least that is possible
  double high = 0;  ///< and the most
};

/// One layer's routing under one σ, against its clean routing.
struct StabilityResult {
  double sigma = 0;               ///< as given; 0 between two models
  Estimate jaccard;               ///< the mean over the tokens
  double pooled = 1;              ///< the index of the grids of all samples together
  double top1_flips = 0;          ///< the share of tokens whose first expert changes
  std::vector<double> per_token;  ///< for the kept tokens, the mean over the samples
  RoutingGrid grid;               ///< their routing in the first sample
};

/// A token, by its place in the text, and its mean index.
struct UnstableToken {
  std::size_t position;  ///< from 0
  double jaccard;        ///< over all σ and samples
};

/// One MoE layer.
struct LayerStability {
  std::size_t layer = 0;                 ///< its index in the model
  double chance = 0;                     ///< the mean index of two random choices
  std::optional<double> margin;          ///< the mean gap from the last chosen score to the next, if there is one
  std::optional<double> entropy;         ///< the mean over the tokens, in nats, if the router calls `choose`
  std::vector<double> load;              ///< for each expert, the share of tokens that go to it
  RoutingGrid grid;                      ///< the clean routing of the kept tokens
  std::vector<StabilityResult> results;  ///< one for each σ
};

/// What `measure_stability` and `compare_routing` find.
struct StabilityReport {
  std::size_t tokens = 0;                   ///< in the text
  std::optional<NoiseOptions> noise;        ///< as given; empty between two models
  std::vector<LayerStability> layers;       ///< those that were measured, rising
  std::vector<Estimate> divergence;         ///< of the logits, for each σ, if they were computed
  std::vector<UnstableToken> least_stable;  ///< up to ten over all layers, the worst first
};

}  // namespace gatefold
