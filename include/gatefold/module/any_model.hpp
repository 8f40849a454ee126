// A model whose type is known only at run time.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <utility>

#include "../core/erased.hpp"
#include "../core/move_detector.hpp"
#include "model_info.hpp"
#include "model_ref.hpp"

namespace gatefold {

/// Holds any model that takes tokens; `open` and `load_any` return one. Sessions, batches, generation, saving and the
/// stability study take it as they take a typed model. Copies share the model.
class AnyModel {
 public:
  static constexpr std::size_t output_width = dynamic;

  ModelInfo info;  ///< a copy of the model's

  /// Takes a model over.
  template <TokenLayer Model>
  explicit AnyModel(Model model)
      : info(model.info), type_(&type_tag<Model>), model_(detail::make_erased<Model>(std::move(model))) {
    Model& owned = *static_cast<Model*>(model_.get());
    ref_ = detail::ref_to(owned);
    own_info_ = &owned.info;
  }

  /// The number of tokens.
  [[nodiscard]] std::size_t vocabulary() const { return ref_.input.vocabulary; }

  /// Whether it is a `Decoder` or an `EncoderDecoder`, and not an `Encoder`.
  [[nodiscard]] bool generates() const { return ref_.gives_logits; }

  /// The model if it has that type, and otherwise null.
  template <class Model>
  [[nodiscard]] const Model* as() const {
    return type_ == &type_tag<Model> ? static_cast<const Model*>(model_.get()) : nullptr;
  }

  /// @private
  [[nodiscard]] detail::ModelRef ref() const {
    if (!detail::MoveDetector::Watch(moves_).holds()) fail<InputError>("the model was moved from");
    detail::ModelRef ref = ref_;
    ref.trained_length = info.trained_length;
    ref.handle = &moves_;
    return ref;
  }

  /// @private
  void set_info(const ModelInfo& loaded) { info = *own_info_ = loaded; }

 private:
  // Its address stands for the type. `std::any` would do, but g++ exports its functions from a plugin.
  template <class Model>
  static inline char type_tag = 0;

  const char* type_;
  std::shared_ptr<void> model_;
  ModelInfo* own_info_;
  detail::ModelRef ref_{};
  detail::MoveDetector moves_;
};

namespace detail {

inline ModelRef ref_to(const AnyModel& model) { return model.ref(); }

/// For reading alone, as copies of an `AnyModel` share their weights.
template <class L>
Inventory inventory_to_read(const L& layer) {
  if constexpr (std::derived_from<L, AnyModel>) {
    return layer.ref().inventory();
  } else {
    return inventory_of(layer);
  }
}

}  // namespace detail
}  // namespace gatefold
