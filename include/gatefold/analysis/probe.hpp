// Runs a window through a model, whole or from one layer on, and records how each layer routes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "../core/finite.hpp"
#include "../runtime/runner.hpp"
#include "report.hpp"
#include "window.hpp"

namespace gatefold::detail {

/// The mean of the values that there are.
struct Mean {
  double sum = 0;
  std::size_t count = 0;

  void add(const Mean& more) {
    sum += more.sum;
    count += more.count;
  }
  [[nodiscard]] std::optional<double> value() const {
    return count == 0 ? std::nullopt : std::optional(sum / static_cast<double>(count));
  }
};

struct LayerRouting {
  RoutingGrid grid;
  std::vector<std::uint32_t> first;  ///< each row's first expert, or the largest number if it was dropped
  double chance = 0;
  Mean margin;
  Mean entropy;
};

struct Recording {
  using Rows = Tensor<float, dynamic, dynamic>;

  std::map<std::size_t, Rows> inputs;
  std::map<std::size_t, LayerRouting> routings;
  Rows logits;
};

/// Of softmax(scores), or of the scores' shares if they are no logits.
inline double entropy_of(std::span<const float> scores, bool logits) {
  const double largest = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  double sum = 0;
  for (const double score : scores) {
    const double weight = logits ? std::exp(score - largest) : score;
    if (weight <= 0) continue;
    total += weight;
    sum += weight * std::log(weight);
  }
  return total == 0 ? 0 : std::log(total) - sum / total;
}

class Probe final : Observer {
 public:
  /// Where a perturbed run begins. `write` gives that layer its input.
  struct Entry {
    std::size_t layer;
    bool to_the_end;  ///< otherwise the run ends at that layer's router
    FunctionRef<void(View<float, dynamic, dynamic>)> write;
  };

  Probe(const ModelRef& model, const StabilityOptions& options, std::size_t rows)
      : runner_(model, session_options(options, rows)) {
    if (runner_.plan().needs.routers.empty()) fail<InputError>("the model has no router: it has no MoE layer");
  }

  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() override = default;

  [[nodiscard]] const Runner& runner() const { return runner_; }

  /// With the scores' statistics. A block on its own has the window as the input of its layer 0.
  Recording clean(Window window, bool with_inputs, bool with_logits) {
    keeps_inputs_ = with_inputs;
    has_source_ = false;
    Recording recording = run(window, nullptr, with_logits);
    const std::size_t width = runner_.model().input.width;
    lone_ = with_inputs && recording.inputs.empty() && width != 0;
    if (lone_)
      recording.inputs[0] =
          View<const float, dynamic, dynamic>(reinterpret_cast<const float*>(window.data), window.rows, width);
    keeps_inputs_ = false;
    return recording;
  }

  /// For the window of the last clean run.
  Recording perturbed(Window window, const Entry& entry) {
    if (!lone_) return run(window, &entry, entry.to_the_end);
    Recording::Rows rows(window.rows, runner_.model().input.width);
    entry.write(rows);
    return run({reinterpret_cast<const std::byte*>(rows.data()), window.rows}, &entry, entry.to_the_end);
  }

 private:
  /// Leaves a pass once the router has run, through whatever layers enclose it.
  struct Routed {};

  SessionOptions session_options(const StabilityOptions& options, std::size_t rows) {
    if (rows == 0) fail<InputError>("the text is empty");
    const std::size_t window = tokens_in_window(options.session);
    if (window > SessionPlan::max_chunk)
      fail<InputError>("the context must be at most ", SessionPlan::max_chunk, " tokens here, not ", window);
    SessionOptions session = options.session;
    session.context = session.chunk = std::min(window, rows);
    session.observer = this;
    return session;
  }

  /// An encoder-decoder gets the window both as its source and in its decoder.
  Recording run(Window window, const Entry* entry, bool with_logits) {
    const ModelRef& model = runner_.model();
    Recording recording;
    recording_ = &recording;
    entry_ = entry;
    const bool in_encoder = entry != nullptr && entry->layer < runner_.plan().needs.first_layer;
    if (with_logits && model.gives_logits) recording.logits = Recording::Rows(window.rows, model.output_width);
    try {
      runner_.rewind(runner_.position());
      if (model.encode != nullptr && (in_encoder || !has_source_)) {
        has_source_ = false;
        runner_.enter_at(in_encoder ? std::optional(entry->layer) : std::nullopt);
        runner_.set_source(model.input, window.data, window.rows, {});
        has_source_ = !in_encoder;
      }
      runner_.enter_at(entry != nullptr && !in_encoder ? std::optional(entry->layer) : std::nullopt);
      runner_.forward(window.data, window.rows, recording.logits.data(), recording.logits.shape()[0], {});
    } catch (const Routed&) {
      return recording;
    }
    return recording;
  }

  void on_input(std::size_t layer, View<float, dynamic, dynamic> rows) override {
    if (keeps_inputs_) recording_->inputs[layer] = rows;
    if (entry_ != nullptr && entry_->layer == layer) entry_->write(rows);
  }

  void on_scores(std::size_t layer, const RouterScores& given) override {
    if (entry_ != nullptr) return;
    const SessionPlan& plan = runner_.plan();
    LayerRouting& routing = recording_->routings[layer];
    const auto [rows, experts] = given.scores.shape();
    for (std::size_t row = 0; row < rows; ++row) {
      std::vector<float> scores(given.scores.data() + row * experts, given.scores.data() + (row + 1) * experts);
      if (std::any_of(scores.begin(), scores.end(), is_nan<float>)) {
        fail<InputError>("the router of layer ", layer, " has a score that is NaN");
      }
      for (const ExpertId& id : experts_of_layer(plan.masked, layer)) scores.at(id.expert) = hidden_score;
      routing.entropy.add({entropy_of(scores, given.kind == ScoreKind::logits), 1});
      std::sort(scores.begin(), scores.end(), std::greater<>());
      if (given.top_k >= experts || !is_finite(scores[given.top_k])) continue;
      routing.margin.add({scores[given.top_k - 1] - scores[given.top_k], 1});
    }
  }

  void on_routes(std::size_t layer, Routes routes) override {
    if (entry_ != nullptr && layer < entry_->layer) return;
    LayerRouting& routing = recording_->routings[layer];
    if (!routing.first.empty()) fail<InputError>("layer ", layer, " has more than one router");
    const auto [rows, k] = routes.experts.shape();
    routing.grid = RoutingGrid(rows, routes.expert_count);
    routing.chance = chance_jaccard(routes.expert_count - experts_of_layer(runner_.plan().masked, layer).size(), k);
    for (std::size_t use = 0; use < rows * k; ++use) {
      const std::uint32_t expert = routes.experts.data()[use];
      const float weight = routes.weights.data()[use];
      if (expert >= routes.expert_count)
        fail<InputError>("layer ", layer, " routes to expert ", expert, ", which it lacks");
      if (is_nan(weight))
        fail<InputError>("the router of layer ", layer, " gives a weight that is NaN; σ may be too large for f32");
      if (use % k == 0) routing.first.push_back(weight != 0 ? expert : std::numeric_limits<std::uint32_t>::max());
      routing.grid.data()[use / k * routes.expert_count + expert] = weight != 0 ? 1 : 0;
    }
    if (entry_ != nullptr && !entry_->to_the_end) throw Routed();
  }

  Runner runner_;
  Recording* recording_ = nullptr;
  const Entry* entry_ = nullptr;
  bool keeps_inputs_ = false;
  bool has_source_ = false;  // the session holds the clean one of this window
  bool lone_ = false;
};

}  // namespace gatefold::detail
