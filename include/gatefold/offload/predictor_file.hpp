// Loads a trained predictor, for the model that it was made for.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../core/finite.hpp"
#include "../io/versioned_tensors.hpp"
#include "../module/fill.hpp"
#include "../module/walk.hpp"
#include "linear_predictor.hpp"
#include "path_predictor.hpp"

namespace gatefold::detail {

inline constexpr TensorFormat predictor_format{"gatefold_predictor", "predictor", 2};

class PredictorFile {
 public:
  explicit PredictorFile(const std::filesystem::path& path) : file_(path, predictor_format) {}

  /// Throws `MismatchError` if it was made for another model.
  [[nodiscard]] std::shared_ptr<const Predictor> load(const Inventory& model) const {
    std::vector<Gate> gates = gates_of(model);
    if (file_.text("routers") != routers_digest(gates)) {
      fail<MismatchError>(file_.subject(), ": was made for another model: its routers have the digest ",
                          excerpt(file_.text("routers")), ", and this model's ", routers_digest(gates));
    }
    if (file_.text("kind") == "linear") return linear(std::move(gates));
    if (file_.text("kind") == "path") return path(std::move(gates), embedding_of(model));
    fail<UnsupportedError>(file_.subject(), ": is a predictor of the unknown kind \"", excerpt(file_.text("kind")),
                           "\"");
  }

 private:
  void fill(const Parameter& target, Format format = Format::q8_32) const {
    const StoredTensor& stored = file_.tensor(target.name, target.shape);
    const Fill values{&target, format, [&](std::size_t first, std::size_t count, float* out) {
                        const std::span rows(out, count * target.columns());
                        file_.files().read(stored, first * target.columns(), rows);
                        if (!std::ranges::all_of(rows, [](float value) { return is_finite(value); }))
                          fail<InputError>("the parameter ", target.name, " has a value that is not finite");
                      }};
    InlineExecutor executor;
    try {
      fill_parameters({&values, 1}, find_kernels<true>, executor);
    } catch (const InputError& error) {
      fail<FileError>(file_.subject(), ": ", error.what());
    }
  }

  [[nodiscard]] PathPredictor::End affine(const std::string& name, std::size_t rows, std::size_t columns,
                                          Format format = Format::q8_32) const {
    MatrixData weight{.rows = rows, .columns = columns, .precise = false, .memory = {}};
    fill({.name = name + ".weight", .shape = {rows, columns}, .matrix = &weight}, format);
    return {std::move(weight), file_.values<float>(file_.tensor(name + ".bias", std::array{rows}))};
  }

  [[nodiscard]] std::shared_ptr<const Predictor> linear(std::vector<Gate> gates) const {
    std::vector<std::vector<LinearPredictor::Map>> maps(gates.size());
    for (std::size_t from = 0; from < gates.size(); ++from) {
      for (std::size_t to = from + 1;
           to < std::min(gates.size(), from + 1 + LinearPredictor::max_reach) && gates[from].weight.memory; ++to) {
        const std::string name = concat("from.", from, ".to.", to);
        if (file_.files().find(name + ".weight") == nullptr) break;
        // In the file's own format: 8 bits would lose all the recall that the fit has gained.
        auto [weight, bias] = affine(name, gates[to].experts, gates[from].width(), Format::bf16);
        maps[from].push_back({std::move(weight), std::move(bias), {}});
      }
    }
    return std::make_shared<LinearPredictor>(std::move(gates), std::move(maps), 0.1F);
  }

  [[nodiscard]] std::shared_ptr<const Predictor> path(std::vector<Gate> gates, const Parameter* embedding) const {
    if (embedding == nullptr) fail<MismatchError>(file_.subject(), ": predicts from tokens, so it needs a Decoder");
    PathPredictor::Body body;
    for (PathPredictor::Block& block : body.get<0>()) block.attention.mask.window = PathPredictor::window;
    Inventory parts = inventory_of(body);
    for (Parameter& parameter : parts.parameters) {
      parameter.name.insert(0, "body.");
      if (!parameter.optional) fill(parameter);
    }
    std::size_t experts = 0;
    for (const Gate& gate : gates) experts += gate.experts;
    auto entry = affine("entry", PathPredictor::width, embedding->columns());
    auto exit = affine("exit", experts, PathPredictor::width);
    return std::make_shared<PathPredictor>(std::move(gates), *embedding->matrix, std::move(entry), std::move(body),
                                           std::move(exit));
  }

  VersionedTensors file_;
};

}  // namespace gatefold::detail
