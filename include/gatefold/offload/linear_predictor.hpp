// Predicts later layers' experts from an earlier layer's rows: by their own gates, with or without a fitted correction.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "../kernels/gemm/gemm.hpp"
#include "expert_probabilities.hpp"
#include "gates.hpp"
#include "predictor.hpp"

namespace gatefold::detail {

class LinearPredictor final : public Predictor {
 public:
  static constexpr std::size_t max_reach = 4;

  /// Gives the logits of one later layer.
  struct Map {
    MatrixData weight;
    std::vector<float> bias;
    std::vector<float> rescale;  ///< multiplies the rows first, unless it is empty
  };

  /// `maps[layer][ahead - 1]`.
  LinearPredictor(std::vector<Gate> gates, std::vector<std::vector<Map>> maps, float blur)
      : gates_(std::move(gates)), maps_(std::move(maps)), blur_(blur) {}

  /// Each gate is given the rows as its own norm would have weighted them.
  static std::vector<std::vector<Map>> own_gates(std::span<const Gate> gates) {
    constexpr std::size_t reach = 2;  // on Granite a third layer's guesses cost more than they gain
    std::vector<std::vector<Map>> maps(gates.size());
    for (std::size_t layer = 0; layer < gates.size(); ++layer) {
      const Gate& from = gates[layer];
      for (const Gate& to : gates.subspan(layer + 1, std::min(reach, gates.size() - layer - 1))) {
        if (!from.weight.memory || !to.weight.memory || to.width() != from.width()) break;
        Map& map = maps[layer].emplace_back(Map{to.weight, to.bias, to.gain});
        for (std::size_t at = 0; at < from.width(); ++at) {
          map.rescale[at] = from.gain[at] != 0 ? to.gain[at] / from.gain[at] : 0;
        }
      }
    }
    return maps;
  }

  void plan(Plan& plan) const override {
    std::size_t width = 0;
    std::size_t experts = 0;
    for (const Gate& gate : gates_) {
      width = std::max(width, gate.width());
      experts = std::max(experts, gate.experts);
    }
    plan.take<std::byte>(max_reach * scratch_bytes(width, experts));
  }

  /// Each map is too small to share among threads, so each is a task.
  void on_rows(std::size_t layer, View<const float, dynamic, dynamic> rows, Forecast forecast,
               Pass pass) const override {
    const std::size_t reach = maps_[layer].size();
    std::array<Arena, max_reach> arenas;
    std::array<std::span<const float>, max_reach> results;
    for (std::size_t at = 0; at < reach; ++at) {
      arenas.at(at) = state_of(pass).work.arena;
      pass.take<std::byte>(scratch_bytes(rows.shape()[1], gates_[layer + 1 + at].experts));
    }
    state_of(pass).work.run(reach, [&](std::size_t at, std::size_t) {
      Pass own = pass;
      state_of(own).work = state_of(pass).work.for_worker(0);
      state_of(own).work.arena = arenas.at(at);
      const float blur = blur_ * std::sqrt(static_cast<float>(at + 1));
      results.at(at) = chances(maps_[layer][at], gates_[layer + 1 + at], rows, blur, own);
    });
    for (std::size_t at = 0; at < reach; ++at) forecast(layer + 1 + at, results.at(at));
  }

 private:
  static std::size_t scratch_bytes(std::size_t width, std::size_t experts) {
    return arena_bytes<float>(ExpertProbabilities::most_rows * width) +
           arena_bytes<float>(ExpertProbabilities::most_rows * experts) +
           multiply_scratch(ExpertProbabilities::most_rows, width) + ExpertProbabilities::scratch_bytes(experts);
  }

  static std::span<const float> chances(const Map& map, const Gate& gate, View<const float, dynamic, dynamic> rows,
                                        float blur, Pass& pass) {
    const auto [count, width] = rows.shape();
    const std::size_t taken = std::min(count, ExpertProbabilities::most_rows);
    float* in = pass.take<float>(taken * width).data();
    for (std::size_t row = 0; row < taken; ++row) {
      const float* from = rows.data() + row * count / taken * width;
      if (map.rescale.empty()) {
        std::copy_n(from, width, in + row * width);
      } else {
        std::transform(from, from + width, map.rescale.data(), in + row * width, std::multiplies<>());
      }
    }
    const std::span<float> scores = pass.take<float>(taken * gate.experts);
    multiply(state_of(pass).work, in, taken,
             {map.weight.packed(map.bias.empty() ? nullptr : map.bias.data()), scores.data()});
    for (std::size_t at = 0; !gate.selection_bias.empty() && at < scores.size(); ++at) {
      scores[at] = 1 / (1 + std::exp(-scores[at])) + gate.selection_bias[at % gate.experts];
    }
    ExpertProbabilities all(gate, pass);
    for (std::size_t row = 0; row < taken; ++row) all.add(scores.subspan(row * gate.experts, gate.experts), blur);
    return all.result(count);
  }

  std::vector<Gate> gates_;
  std::vector<std::vector<Map>> maps_;
  float blur_;
};

}  // namespace gatefold::detail
