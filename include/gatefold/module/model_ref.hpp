// A model without its type: all that sessions, loading and saving need of it.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>

#include "../core/token.hpp"
#include "layer.hpp"
#include "model_info.hpp"
#include "walk.hpp"

namespace gatefold::detail {

/// Tokens, or rows of floats.
struct InputKind {
  std::size_t width = 0;       ///< 0 for tokens
  std::size_t vocabulary = 0;  ///< 0 for rows

  [[nodiscard]] std::size_t bytes() const { return vocabulary != 0 ? sizeof(Token) : width * sizeof(float); }
};

/// Enough to list a model's parts, whose dynamic sizes need not be set yet.
struct PartsRef {
  const void* model;
  Inventory (*list)(const void* model, PlanState* plan, const KnownSizes* sizes);

  [[nodiscard]] Inventory inventory(PlanState* plan = nullptr) const { return list(model, plan, nullptr); }
};

template <class Model>
Inventory list_erased(const void* model, PlanState* plan, const KnownSizes* sizes) {
  return inventory_of(*static_cast<const Model*>(model), plan, sizes);
}

template <class Model>
PartsRef parts_of(const Model& model) {
  return {&model, &list_erased<Model>};
}

struct ModelRef : PartsRef {
  using Run = void (*)(const void* model, const void* in, std::size_t rows, InputKind kind, RowSpan<float> out,
                       Pass pass);

  InputKind input{};
  std::size_t output_width = 0;
  bool gives_logits = false;  ///< and so `forward` can be asked for fewer rows than it is given
  bool fixed_size = false;    ///< see `is_fixed_size`
  Run forward = nullptr;

  // Of an encoder-decoder.
  InputKind source{};
  std::size_t encoded_width = 0;
  Run encode = nullptr;

  std::size_t trained_length = 0;        ///< as in `ModelInfo`
  const MoveDetector* handle = nullptr;  ///< of an `AnyModel` through which the model was reached, or null
};

template <class Model>
concept HasInfo = std::same_as<decltype(Model::info), ModelInfo>;

/// The input of a model or an encoder, as its `forward` takes it.
template <class L>
auto typed_input(const void* in, std::size_t rows, InputKind kind) {
  if constexpr (Layer<L>) {
    return Input<L::input_width>(static_cast<const float*>(in), {rows, kind.width});
  } else {
    return std::span(static_cast<const Token*>(in), rows);
  }
}

template <class Model>
void forward_erased(const void* erased, const void* in, std::size_t rows, InputKind kind, RowSpan<float> out,
                    Pass pass) {
  const Model& model = *static_cast<const Model*>(erased);
  Output<Model::output_width> result(out.data, {out.rows, out.width});
  const PartScope scope(model, pass.observer());
  model.forward(typed_input<Model>(in, rows, kind), result, pass);
}

template <class Model>
void encode_erased(const void* erased, const void* in, std::size_t rows, InputKind kind, RowSpan<float> out,
                   Pass pass) {
  using Encoder = decltype(Model::encoder);
  const Model& model = *static_cast<const Model*>(erased);
  Output<Encoder::output_width> result(out.data, {out.rows, out.width});
  const PartScope scope(model.encoder, pass.observer());
  model.encode(typed_input<Encoder>(in, rows, kind), result, pass);
}

template <class Model>
  requires Layer<Model> || TokenLayer<Model>
ModelRef ref_to(const Model& model) {
  const Sizes sizes = sizes_of(model);
  ModelRef ref{parts_of(model)};
  ref.input = Layer<Model> ? InputKind{.width = sizes.input_width} : InputKind{.vocabulary = sizes.vocabulary};
  ref.output_width = sizes.output_width;
  ref.gives_logits = traits_of<Model>.language_model;
  ref.fixed_size = is_fixed_size<Model>;
  ref.forward = &forward_erased<Model>;
  if constexpr (HasInfo<Model>) ref.trained_length = model.info.trained_length;
  if constexpr (traits_of<Model>.encoder_decoder) {
    using Encoder = decltype(Model::encoder);
    const Sizes encoder = sizes_of(model.encoder);
    ref.source = Layer<Encoder> ? InputKind{.width = encoder.input_width} : InputKind{.vocabulary = encoder.vocabulary};
    if (!Layer<Encoder> && !TokenLayer<Encoder>) ref.source = ref.input;  // it shares the decoder's embedding
    ref.encoded_width = encoder.output_width;
    ref.encode = &encode_erased<Model>;
  }
  return ref;
}

}  // namespace gatefold::detail
