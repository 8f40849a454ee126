// The routing path predictor: a small transformer that maps tokens to the experts of all layers, before the first runs.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "../nn/attention.hpp"
#include "../nn/block.hpp"
#include "../nn/feed_forward.hpp"
#include "../nn/stack.hpp"
#include "expert_probabilities.hpp"
#include "gates.hpp"
#include "predictor.hpp"

namespace gatefold::detail {

/// logits = exit(body(entry(e / rms(e)))), for the model's own embedding e. The two ends depend on the model's sizes,
/// so they are no part of the type. The caches of its attention belong to the session, and so follow each sequence.
class PathPredictor final : public Predictor {
 public:
  static constexpr std::size_t width = 256;
  static constexpr std::size_t window = 128;
  using Block = PreNormBlock<RMSNorm<width>, Attention<width, Heads{4, 2, 64}>, SwiGLU<width, 512>>;
  using Body = Stack<Repeat<3, Block>, RMSNorm<width>>;

  struct End {
    MatrixData weight;
    std::vector<float> bias;
  };

  PathPredictor(std::vector<Gate> gates, MatrixData embedding, End entry, Body body, End exit)
      : gates_(std::move(gates)),
        embedding_(std::move(embedding)),
        ones_(embedding_.columns, 1),
        entry_(std::move(entry)),
        body_(std::move(body)),
        exit_(std::move(exit)) {}

  void plan(Plan& plan) const override {
    plan.take<float>(plan.rows() * embedding_.columns);
    plan.take_rows<width>();
    plan.take_rows<width>();
    plan.take<float>(ExpertProbabilities::most_rows * exit_.weight.rows);
    plan.take<float>(exit_.weight.rows);
    plan.take<std::byte>(multiply_scratch(plan.rows(), std::max(width, embedding_.columns)));
    plan.take_part(body_);
  }

  void on_tokens(std::span<const Token> tokens, Forecast forecast, Pass pass) const override {
    Output<width> rows = transform(tokens, pass);
    const std::size_t taken = std::min(tokens.size(), ExpertProbabilities::most_rows);
    for (std::size_t row = 1; taken < tokens.size() && row < taken; ++row) {
      std::memmove(rows.data() + row * width, rows.data() + row * tokens.size() / taken * width, width * sizeof(float));
    }
    const std::size_t all = exit_.weight.rows;
    const std::span<float> logits = pass.take<float>(taken * all);
    multiply(state_of(pass).work, rows.data(), taken, {exit_.weight.packed(exit_.bias.data()), logits.data()});

    const std::span<float> chances = pass.take<float>(all);
    std::fill(chances.begin(), chances.end(), 0.0F);
    for (std::size_t at = 0; at < logits.size(); ++at) chances[at % all] += 1 / (1 + std::exp(-logits[at]));
    for_any_row(chances, taken, tokens.size());
    for (std::size_t layer = 0, first = 0; layer < gates_.size(); first += gates_[layer++].experts) {
      for (const ExpertId& id : experts_of_layer(state_of(pass).masked, gates_[layer].layer))
        chances[first + id.expert] = 0;
      forecast(layer, chances.subspan(first, gates_[layer].experts));
    }
  }

 private:
  Output<width> transform(std::span<const Token> tokens, Pass& pass) const {
    const Workspace& work = state_of(pass).work;
    const std::size_t columns = embedding_.columns;
    float* embedded = pass.take<float>(tokens.size() * columns).data();
    work.for_rows(tokens.size(), columns, [&](std::size_t index) {
      float* row = embedded + index * columns;
      unpack_row(embedding_.packed(), static_cast<std::size_t>(tokens[index]), row);
      work.kernels->rms_norm(row, ones_.data(), 1e-12F, row, columns);
    });
    Output<width> in = pass.take_rows<width>(tokens.size());
    Output<width> out = pass.take_rows<width>(tokens.size());
    multiply(work, embedded, tokens.size(), {entry_.weight.packed(entry_.bias.data()), in.data()});
    body_.forward(in, out, pass);
    return out;
  }

  std::vector<Gate> gates_;
  MatrixData embedding_;
  std::vector<float> ones_;
  End entry_;
  Body body_;
  End exit_;
};

}  // namespace gatefold::detail
