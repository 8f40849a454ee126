// A model without its type: what a session needs in order to plan and run it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "../core/token.hpp"
#include "inventory.hpp"
#include "layer.hpp"

namespace gatefold::detail {

struct Program {
  const void* model;
  std::size_t input_bytes;  ///< of one token or row
  std::size_t vocabulary;   ///< 0 if it takes rows
  std::size_t output_width;
  bool gives_last_rows;  ///< `forward` can be asked for fewer rows than it is given
  Inventory (*inventory)(const void* model, PlanState* plan);
  void (*forward)(const void* model, const void* in, std::size_t rows, float* out, std::size_t wanted, Pass pass);
};

template <class Model>
  requires Layer<Model> || TokenLayer<Model>
Program program_of(const Model& model) {
  Program program{};
  program.model = &model;
  program.output_width = Model::output_width;
  program.gives_last_rows = requires { typename Model::IsDecoder; };
  if constexpr (TokenLayer<Model>) {
    program.input_bytes = sizeof(Token);
    program.vocabulary = Model::vocabulary;
  } else {
    program.input_bytes = Model::input_width * sizeof(float);
  }
  program.inventory = [](const void* erased, PlanState* plan) {
    return inventory_of(*static_cast<const Model*>(erased), plan);
  };
  // NOLINTNEXTLINE(readability-non-const-parameter): it misses the write through a view
  program.forward = [](const void* erased, const void* in, std::size_t rows, float* out, std::size_t wanted,
                       Pass pass) {
    const auto& self = *static_cast<const Model*>(erased);
    Output<Model::output_width> result(out, wanted);
    if constexpr (TokenLayer<Model>) {
      self.forward(std::span(static_cast<const Token*>(in), rows), result, pass);
    } else {
      self.forward(Input<Model::input_width>(static_cast<const float*>(in), rows), result, pass);
    }
  };
  return program;
}

/// A model that has lost its type already.
template <class Model>
concept Erased = requires(const Model& model) {
  { model.program() } -> std::same_as<Program>;
};

template <Erased Model>
Program program_of(const Model& model) {
  return model.program();
}

}  // namespace gatefold::detail
