// A model without its type: what a session needs in order to plan and run it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "../core/token.hpp"
#include "layer.hpp"
#include "walk.hpp"

namespace gatefold::detail {

/// Tokens, or rows of floats.
struct InputKind {
  std::size_t width = 0;       ///< 0 for tokens
  std::size_t vocabulary = 0;  ///< 0 for rows

  [[nodiscard]] std::size_t bytes() const { return vocabulary != 0 ? sizeof(Token) : width * sizeof(float); }
};

template <class Model>
constexpr InputKind input_kind_of() {
  if constexpr (Layer<Model>) {
    return {.width = Model::input_width};
  } else {
    return {.vocabulary = Model::vocabulary};
  }
}

template <class Model>
concept HasEncoder = requires { typename Model::EncoderPart; };

template <class Model>
concept GivesLogits = requires { typename Model::IsDecoder; } || requires { typename Model::DecoderPart::IsDecoder; };

struct Program {
  const void* model;
  InputKind input;
  std::size_t output_width;
  bool gives_last_rows;  ///< `forward` can be asked for fewer rows than it is given
  Inventory (*inventory)(const void* model, PlanState* plan);
  void (*forward)(const void* model, const void* in, std::size_t rows, float* out, std::size_t wanted, Pass pass);

  // Of an encoder-decoder.
  InputKind source;
  std::size_t encoded_width;
  void (*encode)(const void* model, const void* source, std::size_t rows, float* out, Pass pass);

  std::size_t trained_length;  ///< as in `ModelInfo`
  const MoveDetector* handle;  ///< of an `AnyModel` through which the model was reached, or null
};

template <class Model>
  requires Layer<Model> || TokenLayer<Model>
Program program_of(const Model& model) {
  Program program{};
  program.model = &model;
  program.output_width = Model::output_width;
  program.gives_last_rows = GivesLogits<Model>;
  program.input = input_kind_of<Model>();
  if constexpr (requires { model.info.trained_length; }) program.trained_length = model.info.trained_length;
  if constexpr (HasEncoder<Model>) {
    using Part = typename Model::EncoderPart;
    program.source = Layer<Part> || TokenLayer<Part> ? input_kind_of<Part>() : program.input;
    program.encoded_width = Part::output_width;
    // NOLINTNEXTLINE(readability-non-const-parameter): it misses the write through a view
    program.encode = [](const void* erased, const void* source, std::size_t rows, float* out, Pass pass) {
      static_cast<const Model*>(erased)->encode(source, Output<Part::output_width>(out, rows), pass);
    };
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

/// For reading alone, as copies of an erased model share their weights.
template <class L>
Inventory inventory_to_read(const L& layer) {
  if constexpr (Erased<L>) {
    const Program program = layer.program();
    return program.inventory(program.model, nullptr);
  } else {
    return inventory_of(layer);
  }
}

}  // namespace gatefold::detail
