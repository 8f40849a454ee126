// Adds up comparisons of routings over windows and samples, in memory that does not grow with the text.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "../core/finite.hpp"
#include "divergence.hpp"
#include "probe.hpp"
#include "report.hpp"

namespace gatefold::detail {

/// The 97.5% quantile of Student's t. From five degrees of freedom on, a series in their inverse is within 0.001.
inline double student_t(std::size_t freedom) {
  constexpr double few[] = {12.706, 4.303, 3.182, 2.776};
  if (freedom <= std::size(few)) return few[freedom - 1];
  const double x = 1 / static_cast<double>(freedom);
  return 1.95996 + x * (2.37227 + x * (2.8225 + x * (2.5558 + x * 1.5895)));
}

/// `sums` has, for each sample, the sum over `count` values from 0 to `most`.
inline Estimate estimate_of(std::span<const double> sums, std::size_t count, double most) {
  const auto samples = static_cast<double>(sums.size());
  double mean = 0;
  for (const double sum : sums) mean += sum;
  mean /= samples;
  double squares = 0;
  for (const double sum : sums) squares += (sum - mean) * (sum - mean);
  const auto values = static_cast<double>(count);
  if (sums.size() == 1) return {mean / values, 0, most};
  const double reach = student_t(sums.size() - 1) * std::sqrt(squares / (samples - 1) / samples);
  return {mean / values, std::max((mean - reach) / values, 0.0), std::min((mean + reach) / values, most)};
}

class Tally {
 public:
  Tally(std::vector<double> sigmas, std::size_t samples, std::size_t kept_tokens)
      : sigmas_(std::move(sigmas)), samples_(samples), kept_(kept_tokens) {}

  /// Begins a window, whose layers from `first_layer` on are measured.
  void add_clean(const Recording& clean, std::size_t first_layer, std::size_t rows) {
    end_window();
    first_row_ = std::exchange(tokens_, tokens_ + rows);
    window_sums_.assign(rows, 0);
    for (auto entry = clean.routings.lower_bound(first_layer); entry != clean.routings.end(); ++entry) {
      const LayerRouting& routing = entry->second;
      const std::size_t experts = routing.grid.shape()[1];
      check_shape(concat("the routes of layer ", entry->first), std::array{rows, experts}, routing.grid.shape());
      LayerSums& sums = layers_[entry->first];
      if (sums.cells.empty()) {
        sums.report = {
            entry->first, routing.chance, {}, {}, std::vector<double>(experts), RoutingGrid(kept_, experts), {}};
        for (const double sigma : sigmas_)
          sums.report.results.push_back({sigma, {}, 1, 0, std::vector<double>(kept_), RoutingGrid(kept_, experts)});
        sums.cells.assign(sigmas_.size(), {.by_sample = std::vector<double>(samples_)});
      }
      for (std::size_t at = 0; at < routing.grid.size(); ++at)
        sums.report.load[at % experts] += routing.grid.data()[at];
      keep_rows(routing.grid, sums.report.grid);
      sums.margin.add(routing.margin);
      sums.entropy.add(routing.entropy);
    }
  }

  /// Compares each layer that `other` has.
  void add_run(const Recording& clean, const Recording& other, std::size_t sigma, std::size_t sample) {
    for (const auto& [layer, routing] : other.routings) {
      const LayerRouting& before = clean.routings.at(layer);
      const Jaccard index = jaccard(before.grid, routing.grid);
      LayerSums& sums = layers_.at(layer);
      StabilityResult& result = sums.report.results[sigma];
      Cell& cell = sums.cells[sigma];
      cell.both += index.both;
      cell.either += index.either;
      for (std::size_t row = 0; row < index.per_token.size(); ++row) {
        cell.by_sample[sample] += index.per_token[row];
        cell.flips += before.first[row] != routing.first[row] ? 1U : 0U;
        window_sums_[row] += index.per_token[row];
        if (first_row_ + row < kept_) result.per_token[first_row_ + row] += index.per_token[row];
      }
      if (sample == 0) keep_rows(routing.grid, result.grid);
    }
    if (other.logits.size() == 0 || clean.logits.size() == 0) return;
    divergences_.resize(sigmas_.size(), std::vector<double>(samples_));
    divergences_[sigma][sample] += kl_divergence(clean.logits, other.logits) * static_cast<double>(window_sums_.size());
  }

  [[nodiscard]] StabilityReport finish() {
    end_window();
    StabilityReport report{tokens_, {}, {}, {}, least_stable_};
    for (auto& [index, sums] : layers_) {
      LayerStability& layer = report.layers.emplace_back(std::move(sums.report));
      layer.margin = sums.margin.value();
      layer.entropy = sums.entropy.value();
      for (double& load : layer.load) load /= static_cast<double>(tokens_);
      for (std::size_t sigma = 0; StabilityResult & result : layer.results) {
        const Cell& cell = sums.cells[sigma++];
        result.jaccard = estimate_of(cell.by_sample, tokens_, 1);
        result.pooled = share_or_one(cell.both, cell.either);
        result.top1_flips = share_or_one(cell.flips, tokens_ * samples_);
        for (double& value : result.per_token) value /= static_cast<double>(samples_);
      }
    }
    for (const std::vector<double>& sums : divergences_) {
      report.divergence.push_back(estimate_of(sums, tokens_, infinity<double>));
    }
    return report;
  }

 private:
  struct Cell {
    std::vector<double> by_sample;
    std::size_t both = 0;
    std::size_t either = 0;
    std::size_t flips = 0;
  };

  struct LayerSums {
    LayerStability report;
    Mean margin;
    Mean entropy;
    std::vector<Cell> cells;  // one for each σ
  };

  void keep_rows(const RoutingGrid& window, RoutingGrid& kept) const {
    if (first_row_ >= kept_) return;
    const std::size_t experts = kept.shape()[1];
    std::copy_n(window.data(), std::min(window.size(), (kept_ - first_row_) * experts),
                kept.data() + first_row_ * experts);
  }

  void end_window() {
    constexpr std::size_t listed = 10;
    const auto runs = static_cast<double>(layers_.size() * sigmas_.size() * samples_);
    for (std::size_t row = 0; row < window_sums_.size(); ++row) {
      if (window_sums_[row] < runs) least_stable_.push_back({first_row_ + row, window_sums_[row] / runs});
    }
    std::ranges::sort(least_stable_, {},
                      [](const UnstableToken& token) { return std::pair(token.jaccard, token.position); });
    least_stable_.resize(std::min(listed, least_stable_.size()));
  }

  std::vector<double> sigmas_;
  std::size_t samples_;
  std::size_t kept_;
  std::size_t tokens_ = 0;
  std::size_t first_row_ = 0;        // of the window at hand
  std::vector<double> window_sums_;  // for each of its rows
  std::map<std::size_t, LayerSums> layers_;
  std::vector<std::vector<double>> divergences_;  // [σ][sample]
  std::vector<UnstableToken> least_stable_;
};

}  // namespace gatefold::detail
