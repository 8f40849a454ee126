// The observer that gathers what each matrix of a model is given, and how much each expert matters.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../../module/inventory.hpp"
#include "../../module/observer.hpp"
#include "moments.hpp"

namespace gatefold::detail {

struct MatrixRecord {
  std::size_t rows;
  std::size_t columns;
  std::shared_ptr<Moments> moments{};  ///< null if it never ran; matrices that take the same rows share them
  double importance = 0;               ///< for an expert's: Σ |weight · result|² / |hidden state|² over the tokens
};

/// By the parameters' names.
using MatrixRecords = std::map<std::string, MatrixRecord>;

class CalibrationRecorder final : public Observer, InputWatcher {
 public:
  explicit CalibrationRecorder(const Inventory& model) {
    for (const Parameter& parameter : model.parameters) {
      if (parameter.keeps_format() || !parameter.present()) continue;
      MatrixRecord& record = records_[parameter.name] = {parameter.rows(), parameter.columns()};
      watched_[parameter.matrix->memory.get()].record = &record;
    }
    for (const MoeLayer& moe : model.moe_layers) {
      std::vector<Expert>& experts = experts_[moe.layer];
      if (!experts.empty()) continue;  // routes would not say which of a layer's two MoEs they belong to
      experts.resize(moe.experts);
      for (std::size_t index = 0; Expert & expert : experts) {
        for (const Parameter& parameter : model.parameters_of(moe, index++)) {
          if (parameter.keeps_format() || !parameter.present()) continue;
          expert.records.push_back(&records_.at(parameter.name));
          watched_.at(parameter.matrix->memory.get()).weights = &expert.weights;
        }
      }
    }
  }

  [[nodiscard]] MatrixRecords take_records() { return std::move(records_); }

  InputWatcher* input_watcher() override { return this; }

  void on_input(std::size_t /*layer*/, View<float, dynamic, dynamic> rows) override {
    const auto [count, width] = rows.shape();
    energies_.resize(count);
    for (std::size_t row = 0; row < count; ++row) energies_[row] = sum_of_squares({rows.data() + row * width, width});
  }

  void on_routes(std::size_t layer, Routes routes) override {
    const auto found = experts_.find(layer);
    if (found == experts_.end()) return;
    for (Expert& expert : found->second) expert.weights.clear();
    for (std::size_t use = 0; use < routes.experts.size(); ++use) {
      const std::size_t expert = routes.experts.data()[use];
      const float weight = routes.weights.data()[use];
      if (expert < found->second.size() && !is_zero(weight)) found->second[expert].weights.push_back(weight);
    }
  }

  void on_expert_output(std::size_t layer, const ExpertOutput& output) override {
    const auto found = experts_.find(layer);
    if (found == experts_.end() || output.expert >= found->second.size() || output.row >= energies_.size()) return;
    // Where a layer makes a hidden state many times larger, its errors count against the new size.
    const double ratio = output.weight * output.weight * sum_of_squares(output.values) / energies_[output.row];
    if (!is_finite(ratio)) return;
    for (MatrixRecord* record : found->second[output.expert].records) record->importance += std::min(ratio, 4.0);
  }

 private:
  struct Expert {
    std::vector<float> weights;  // of its rows in this pass
    std::vector<MatrixRecord*> records;
  };

  struct Watched {
    MatrixRecord* record = nullptr;
    const std::vector<float>* weights = nullptr;
  };

  void see(const Workspace& work, std::span<const std::byte* const> matrices, const InputRows& rows) override {
    const std::scoped_lock lock(mutex_);
    std::vector<const Watched*> known;
    std::size_t new_rows = 0;
    for (const std::byte* matrix : matrices) {
      const auto found = watched_.find(matrix);
      if (found == watched_.end() || rows.count == 0) continue;
      known.push_back(&found->second);
      new_rows += known.back()->record->moments ? 0 : known.back()->record->rows;
    }
    const auto fresh = new_rows != 0 ? std::make_shared<Moments>(new_rows, known.front()->record->columns) : nullptr;
    std::vector<const Moments*> done;
    for (const Watched* each : known) {
      std::shared_ptr<Moments>& moments = each->record->moments;
      if (!moments) moments = fresh;
      if (std::find(done.begin(), done.end(), moments.get()) != done.end()) continue;
      done.push_back(moments.get());
      const bool routed = each->weights != nullptr && each->weights->size() == rows.count;
      moments->add(work, rows, routed ? std::span(*each->weights) : std::span<const float>());
    }
  }

  MatrixRecords records_;
  std::map<const std::byte*, Watched> watched_;
  std::map<std::size_t, std::vector<Expert>> experts_;  // by layer
  std::vector<double> energies_;                        // of the rows that entered the layer
  std::mutex mutex_;                                    // a user's experts run side by side
};

}  // namespace gatefold::detail
