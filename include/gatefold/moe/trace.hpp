// Records which experts were chosen, and with which weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "../core/error.hpp"
#include "../module/observer.hpp"
#include "../tensor/tensor.hpp"

namespace gatefold {

/// An observer that keeps every routing decision: for each MoE layer, a row for each row that went through it.
class RoutingTrace : public Observer {
 public:
  /// The layers that have routed, rising.
  [[nodiscard]] std::vector<std::size_t> layers() const {
    std::vector<std::size_t> indices;
    indices.reserve(records_.size());
    for (const auto& record : records_) indices.push_back(record.first);
    return indices;
  }

  /// The chosen experts, (rows, k). Throws `InputError` if that layer has not routed.
  [[nodiscard]] Tensor<std::uint32_t, dynamic, dynamic> experts(std::size_t layer = 0) const {
    return table(record(layer).experts, record(layer).k);
  }

  /// Their weights, (rows, k).
  [[nodiscard]] Tensor<float, dynamic, dynamic> weights(std::size_t layer = 0) const {
    return table(record(layer).weights, record(layer).k);
  }

  /// Forgets all.
  void clear() { records_.clear(); }

  void on_routes(std::size_t layer, Routes routes) override {
    const std::size_t k = routes.experts.shape()[1];
    Record& own = records_.try_emplace(layer, Record{k, {}, {}}).first->second;
    if (own.k != k) fail<MismatchError>("the trace of layer ", layer, " has ", own.k, " experts a row, not ", k);
    own.experts.insert(own.experts.end(), routes.experts.data(), routes.experts.data() + routes.experts.size());
    own.weights.insert(own.weights.end(), routes.weights.data(), routes.weights.data() + routes.weights.size());
  }

 private:
  struct Record {
    std::size_t k;
    std::vector<std::uint32_t> experts;
    std::vector<float> weights;
  };

  [[nodiscard]] const Record& record(std::size_t layer) const {
    const auto found = records_.find(layer);
    if (found == records_.end()) fail<InputError>("the trace has no routes of layer ", layer);
    return found->second;
  }

  template <class T>
  static Tensor<T, dynamic, dynamic> table(const std::vector<T>& values, std::size_t k) {
    Tensor<T, dynamic, dynamic> result(values.size() / k, k);
    std::copy(values.begin(), values.end(), result.data());
    return result;
  }

  std::map<std::size_t, Record> records_;
};

}  // namespace gatefold
