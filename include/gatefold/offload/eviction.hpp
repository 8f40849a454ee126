// What each expert is worth keeping. The cache and the replay of a trace share it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "options.hpp"

namespace gatefold::detail {

/// Experts are numbered through all layers, which run in a cycle.
class Eviction {
 public:
  Eviction(std::span<const std::size_t> experts_of_layers, EvictionPolicy policy) : policy_(policy) {
    for (std::uint32_t layer = 0; const std::size_t count : experts_of_layers) {
      firsts_.push_back(experts_.size());
      experts_.insert(experts_.end(), count, {.layer = layer++});
    }
    firsts_.push_back(experts_.size());
  }

  [[nodiscard]] std::size_t layers() const { return firsts_.size() - 1; }
  [[nodiscard]] std::size_t first_of(std::size_t layer) const { return firsts_[layer]; }
  [[nodiscard]] std::size_t experts_of(std::size_t layer) const { return firsts_[layer + 1] - firsts_[layer]; }
  [[nodiscard]] std::size_t layer_of(std::size_t id) const { return experts_[id].layer; }

  void check_forecast(std::size_t layer, std::size_t experts) const {
    if (layer < layers() && experts == experts_of(layer)) return;
    fail<MismatchError>("a forecast for ", experts, " experts of MoE layer ", layer, " does not fit the model");
  }

  /// A layer has routed so many rows. Its forecast ends, and `use` follows for each expert that they go to.
  void visit(std::size_t layer, std::size_t rows) {
    current_ = layer;
    rows_ = static_cast<float>(rows);
    for (Expert& expert : std::span(experts_).subspan(first_of(layer), experts_of(layer))) {
      expert.chance = unknown;
      expert.lately *= 1 - step(lately_step);
      expert.usually *= 1 - step(usually_step);
    }
  }

  void use(std::size_t id, std::size_t rows) {
    Expert& expert = experts_[id];
    const float share = static_cast<float>(rows) / rows_;
    expert.lately += share * step(lately_step);
    expert.usually += share * step(usually_step);
    touch(id);
  }

  void touch(std::size_t id) { experts_[id].touched = ++clock_; }

  void set_prediction(std::size_t id, float chance) { experts_[id].chance = chance > 0 ? std::min(chance, 1.0F) : 0; }

  /// Below 0 if there is no forecast.
  [[nodiscard]] float chance(std::size_t id) const { return experts_[id].chance; }

  /// Until its layer runs next: from 1 to all.
  [[nodiscard]] std::size_t layers_ahead(std::size_t id) const {
    const std::size_t layer = experts_[id].layer;
    return layer > current_ ? layer - current_ : layer + layers() - current_;
  }

  /// The higher, the sooner it should go.
  [[nodiscard]] double idleness(std::size_t id) const {
    const Expert& expert = experts_[id];
    if (policy_ == EvictionPolicy::lru) return static_cast<double>(clock_ - expert.touched);
    // The expected number of layers until its next use, if each later pass needs it with the chance `rate`.
    const float rate = std::min(1.0F, rows_ * (0.3F * expert.lately + 0.7F * expert.usually) + least_rate);
    const float passes = expert.chance < 0 ? (1 - rate) / rate : (1 - expert.chance) / rate;
    return static_cast<float>(layers_ahead(id)) + passes * static_cast<float>(layers());
  }

  /// Whether a guess is worth the eviction of that expert.
  [[nodiscard]] bool displaces(std::size_t guess, std::size_t victim) const {
    return policy_ == EvictionPolicy::lru ? chance(victim) < 0.5F : idleness(guess) < idleness(victim);
  }

 private:
  static constexpr float unknown = -1;

  // For the fewest misses in replays of Granite.
  static constexpr float lately_step = 0.15F;
  static constexpr float usually_step = 0.02F;
  static constexpr float least_rate = 0.01F;

  struct Expert {
    std::uint32_t layer;
    float chance = unknown;
    float lately = 0;  // the share of rows that went to it
    float usually = 0;
    std::uint64_t touched = 0;
  };

  [[nodiscard]] float step(float for_one_row) const { return for_one_row * rows_ / (1 + for_one_row * (rows_ - 1)); }

  EvictionPolicy policy_;
  std::vector<Expert> experts_;
  std::vector<std::size_t> firsts_;
  std::size_t current_ = 0;
  float rows_ = 1;
  std::uint64_t clock_ = 0;
};

}  // namespace gatefold::detail
