// The observer that writes a trace's file, a window at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../core/token.hpp"
#include "../io/safetensors_writer.hpp"
#include "../module/observer.hpp"
#include "gates.hpp"
#include "trace_routes.hpp"

namespace gatefold::detail {

class TraceWriter final : public Observer {
 public:
  /// `kept` of the windows' tokens, evenly spread, keep their routers' inputs.
  [[gnu::cold]] TraceWriter(const Inventory& model, std::span<const std::span<const Token>> windows, std::size_t kept,
                            std::optional<std::size_t> top_k, const std::filesystem::path& path)
      : gates_(checked(gates_of(model))),
        experts_(gates_[0].experts),
        top_k_(top_k.value_or(gates_[0].top_k)),
        width_(gates_[0].width()),
        index_(windows, kept),
        embedding_(embedding_of(model)),
        file_(path, specs(), trace_format.metadata({{"routers", routers_digest(gates_)}})) {
    file_.append_to(tokens, index_.tokens);
    file_.append_to(lengths, index_.lengths);
    file_.append_to(state_rows, index_.state_rows);
    std::vector<float> row;
    const auto append_row = [&](Part part, const MatrixData& matrix, std::size_t at) {
      row.resize(matrix.columns);
      unpack_row(matrix.packed(), at, row.data());
      file_.append_to(part, row);
    };
    for (const Gate& gate : gates_) {
      for (std::size_t expert = 0; width_ != 0 && expert < experts_; ++expert) append_row(gates, gate.weight, expert);
      file_.append_to(gate_biases, gate.bias.empty() ? std::vector<float>(experts_) : gate.bias);
      file_.append_to(selection_biases, gate.selection_bias);
      file_.append_to(gains, gate.gain);
    }
    for (const Token token : index_.distinct) {
      if (embedding_ != nullptr) append_row(embeddings, *embedding_->matrix, static_cast<std::size_t>(token));
    }
    file_.append_to(embedded_tokens, index_.distinct);
  }

  void on_router_input(std::size_t /*layer*/, View<const float, dynamic, dynamic> rows) override {
    const std::size_t count = rows.shape()[0];
    if (layer_ == 0) {
      const auto& kept = index_.state_rows;
      const auto at = [&](std::size_t row) {
        return std::lower_bound(kept.begin(), kept.end(), static_cast<std::int32_t>(row));
      };
      kept_ = {at(done_), at(done_ + count)};
      chosen_.resize(count * gates_.size() * top_k_);
      scores_.assign(count * gates_.size() * experts_, 0);
      states_.resize(kept_.size() * gates_.size() * width_);
    }
    if (count * gates_.size() * top_k_ != chosen_.size()) {
      fail<UnsupportedError>("a trace needs every MoE layer to route each token once");
    }
    scored_ = false;
    for (std::size_t at = 0; const std::int32_t row : kept_) {
      std::copy_n(rows.data() + (static_cast<std::size_t>(row) - done_) * width_, width_, place(states_, at++, width_));
    }
  }

  void on_scores(std::size_t /*layer*/, const RouterScores& given) override {
    const auto [rows, count] = given.scores.shape();
    scored_ = count == experts_;
    for (std::size_t row = 0; scored_ && row < rows; ++row) {
      std::copy_n(given.scores.data() + row * count, count, place(scores_, row, count));
    }
  }

  void on_routes(std::size_t /*layer*/, Routes routes) override {
    const std::size_t rows = routes.experts.shape()[0];
    for (std::size_t use = 0; use < rows * top_k_; ++use) {
      const std::uint32_t expert = routes.experts.data()[use];
      place(chosen_, use / top_k_, top_k_)[use % top_k_] = static_cast<std::int32_t>(expert);
      if (!scored_ && expert < experts_) place(scores_, use / top_k_, experts_)[expert] = 1;
    }
    if (++layer_ < gates_.size()) return;
    layer_ = 0;
    done_ += rows;
    file_.append_to(experts, chosen_);
    file_.append_to(scores, scores_);
    file_.append_to(states, states_);
  }

  void commit() { file_.commit(); }

 private:
  // In the order of `specs`.
  enum Part : std::uint8_t {
    tokens,
    lengths,
    experts,
    scores,
    state_rows,
    states,
    gates,
    gate_biases,
    selection_biases,
    gains,
    embedded_tokens,
    embeddings
  };

  struct Index {
    std::vector<Token> tokens;
    std::vector<std::int32_t> lengths;
    std::vector<std::int32_t> state_rows;
    std::vector<Token> distinct;

    Index(std::span<const std::span<const Token>> windows, std::size_t kept) {
      for (const std::span<const Token> window : windows) {
        tokens.insert(tokens.end(), window.begin(), window.end());
        lengths.push_back(static_cast<std::int32_t>(window.size()));
      }
      kept = std::min(kept, tokens.size());
      for (std::size_t at = 0; at < kept; ++at)
        state_rows.push_back(static_cast<std::int32_t>(at * tokens.size() / kept));
      const std::set<Token> seen(tokens.begin(), tokens.end());
      distinct.assign(seen.begin(), seen.end());
    }
  };

  static std::vector<Gate> checked(std::vector<Gate> all) {
    if (all.empty()) fail<InputError>("the model has no router to trace");
    for (const Gate& gate : all) {
      if (gate.experts == all[0].experts && gate.top_k == all[0].top_k && gate.width() == all[0].width() &&
          gate.selection_bias.size() == all[0].selection_bias.size()) {
        continue;
      }
      fail<UnsupportedError>("a trace needs routers of one kind and size, but those of the layers ", all[0].layer,
                             " and ", gate.layer, " differ");
    }
    return all;
  }

  [[nodiscard]] std::vector<TensorSpec> specs() const {
    const std::size_t rows = index_.tokens.size();
    const std::size_t layers = gates_.size();
    const std::size_t kept = index_.state_rows.size();
    const std::size_t known = index_.distinct.size();
    return {{"tokens", Element::f32, {rows}, true},
            {"lengths", Element::f32, {index_.lengths.size()}, true},
            {"experts", Element::f32, {rows, layers, top_k_}, true},
            {"scores", Element::f16, {rows, layers, experts_}},
            {"state_rows", Element::f32, {kept}, true},
            {"states", Element::bf16, {kept, layers, width_}},
            {"gates", Element::f32, {layers, experts_, width_}},
            {"gate_biases", Element::f32, {layers, experts_}},
            {"selection_biases", Element::f32, {layers, gates_[0].selection_bias.size()}},
            {"gains", Element::f32, {layers, width_}},
            {"embedded_tokens", Element::f32, {known}, true},
            {"embeddings", Element::bf16, {known, embedding_ != nullptr ? embedding_->columns() : 0}}};
  }

  /// Of the running layer, in a list that is [row][layer][size].
  template <class T>
  T* place(std::vector<T>& list, std::size_t row, std::size_t size) const {
    return list.data() + (row * gates_.size() + layer_) * size;
  }

  std::vector<Gate> gates_;
  std::size_t experts_;
  std::size_t top_k_;
  std::size_t width_;
  Index index_;
  const Parameter* embedding_;
  SafetensorsWriter file_;
  std::size_t done_ = 0;
  std::size_t layer_ = 0;
  bool scored_ = false;
  std::span<const std::int32_t> kept_;
  std::vector<std::int32_t> chosen_;
  std::vector<float> scores_;
  std::vector<float> states_;
};

}  // namespace gatefold::detail
