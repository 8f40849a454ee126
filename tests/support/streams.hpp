// A small model in a packed file, for the tests of streaming.
#pragma once

#include <gatefold/offload.hpp>
#include <memory>
#include <vector>

#include "numbers.hpp"
#include "scratch.hpp"

namespace gatefold::test {

/// A doubtful guess of one of its experts is read in two pieces.
struct PackedMixture : ScratchFolder {
  using Model = Repeat<3, MoE<TopKRouter<64, 6, 2>, SwiGLU<64, 1280>>>;
  static constexpr std::size_t expert_bytes = std::size_t{3} * 64 * 1280 * sizeof(float);

  Model resident;
  std::filesystem::path file = path() / "model.packed";

  PackedMixture() {
    seed(resident, 1);
    save_packed(resident, file);
  }

  [[nodiscard]] Model open(const StreamOptions& options, const detail::ReaderWrapper& wrap_reader = {}) const {
    return load<Model>(file, {.experts = detail::Streaming::place(options, wrap_reader)});
  }

  /// Whether the model gives the resident one's bits for so many rows.
  [[nodiscard]] bool agrees(const Model& model, std::size_t rows, std::uint64_t seed = 1) const {
    const std::vector<float> in = noise(rows * 64, seed, 4);
    return same_bits(Session(model, {.threads = 2}).forward_all(in), run(resident, in));
  }
};

/// Names all experts of the next layer that it will not use, or all that it will.
class Seer final : public Predictor {
 public:
  Seer(const PackedMixture::Model& model, bool right) : model_(&model), right_(right) {}

  void on_rows(std::size_t layer, View<const float, dynamic, dynamic> rows, Forecast forecast, Pass) const override {
    if (layer == 2) return;
    RoutingTrace trace;
    run((*model_)[layer + 1], run((*model_)[layer], std::span(rows.data(), rows.size())), {.observer = &trace});
    std::vector<float> chances(6, right_ ? 0 : 0.8F);
    for (const std::uint32_t expert : trace.experts()) chances[expert] = right_ ? 1 : 0;
    forecast(layer + 1, chances);
  }

 private:
  const PackedMixture::Model* model_;
  bool right_;
};

}  // namespace gatefold::test
