// How a predictor's scores become chances.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "../kernels/top_k.hpp"
#include "../module/pass.hpp"
#include "gates.hpp"

namespace gatefold::detail {

/// From chances that are summed over `taken` rows, those that any of `rows` such rows has.
inline void for_any_row(std::span<float> chances, std::size_t taken, std::size_t rows) {
  if (rows == 1) return;
  for (float& chance : chances) chance = 1 - std::pow(1 - chance / static_cast<float>(taken), static_cast<float>(rows));
}

/// Turns the scores of some of a pass's rows into the chance that any of its rows goes to each expert.
class ExpertProbabilities {
 public:
  /// More rows than these tell little more, since they need nearly every expert.
  static constexpr std::size_t most_rows = 32;

  static std::size_t scratch_bytes(std::size_t experts) {
    return arena_bytes<float>(experts) + arena_bytes<std::uint32_t>(experts);
  }

  ExpertProbabilities(const Gate& gate, Pass& pass)
      : chances_(pass.take<float>(gate.experts)),
        best_(pass.take<std::uint32_t>(std::min(state_of(pass).top_k.value_or(gate.top_k) + 1, gate.experts))),
        masked_(experts_of_layer(state_of(pass).masked, gate.layer)),
        top_k_(state_of(pass).top_k.value_or(gate.top_k)) {
    std::fill(chances_.begin(), chances_.end(), 0.0F);
  }

  /// `blur` is the scale of the scores' error, as a share of their spread. The `top_k` highest get an even chance or
  /// more.
  void add(std::span<float> scores, float blur) {
    ++rows_;
    float sum = 0;
    float squares = 0;
    for (const float score : scores) {
      sum += score;
      squares += score * score;
    }
    const auto count = static_cast<float>(scores.size());
    const float scale = blur * std::sqrt(std::max(squares / count - sum * sum / (count * count), 1e-12F));
    constexpr float none = std::numeric_limits<float>::lowest();
    for (const ExpertId& id : masked_) scores[id.expert] = none;
    select_top(scores, best_, [](std::size_t) { return true; });
    const float next = top_k_ < best_.size() ? scores[best_[top_k_]] : none;
    const float border = scores[best_[std::min(top_k_, best_.size()) - 1]] / 2 + next / 2;
    for (std::size_t expert = 0; expert < scores.size(); ++expert) {
      chances_[expert] += 1 / (1 + std::exp((border - scores[expert]) / scale));
    }
  }

  /// For a pass of so many rows.
  std::span<const float> result(std::size_t rows) {
    for_any_row(chances_, rows_, rows);
    return chances_;
  }

 private:
  std::span<float> chances_;
  std::span<std::uint32_t> best_;
  std::span<const ExpertId> masked_;
  std::size_t top_k_;
  std::size_t rows_ = 0;
};

}  // namespace gatefold::detail
