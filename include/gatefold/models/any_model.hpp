// A handle to whichever of several model types fits a checkpoint.
#pragma once

#include <any>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "../layers/program.hpp"
#include "load.hpp"

namespace gatefold {

/// A model that takes tokens, and whose type is known only at run time. `Session`, `generate`, `memory_needed` and
/// `save` take it as they take any other. Copies share the model.
class AnyModel {
 public:
  static constexpr std::size_t output_width = dynamic;

  ModelInfo info;  ///< a copy of the model's

  /// Takes a model over.
  template <TokenLayer Model>
  explicit AnyModel(Model model) : info(model.info) {
    auto owned = std::make_shared<const Model>(std::move(model));
    program_ = detail::program_of(*owned);
    model_ = std::move(owned);
  }

  /// The number of tokens.
  [[nodiscard]] std::size_t vocabulary() const { return program_.input.vocabulary; }

  /// Whether it is a `Decoder` or an `EncoderDecoder`, and not an `Encoder`.
  [[nodiscard]] bool generates() const { return program_.gives_last_rows; }

  /// The model if it has that type, and otherwise null.
  template <class Model>
  [[nodiscard]] const Model* as() const {
    const auto* owned = std::any_cast<std::shared_ptr<const Model>>(&model_);
    return owned != nullptr ? owned->get() : nullptr;
  }

  /// @private
  [[nodiscard]] detail::Program program() const {
    if (!detail::MoveDetector::Watch(moves_).holds()) detail::fail<InputError>("the model was moved from");
    detail::Program program = program_;
    program.trained_length = info.trained_length;
    program.handle = &moves_;
    return program;
  }

 private:
  std::any model_;
  detail::Program program_{};
  detail::MoveDetector moves_;
};

/// Loads a checkpoint into the first of `Models` that fits it. Throws as `load` does.
template <class... Models>
  requires(sizeof...(Models) > 0)
AnyModel load_any(const std::filesystem::path& path, const LoadOptions& options = {}) {
  std::optional<AnyModel> loaded;
  [&](Models... models) {
    const detail::Candidate candidates[] = {detail::candidate(models)...};
    std::size_t left = detail::load_checkpoint(path, candidates, options).index;
    ((left-- == 0 ? static_cast<void>(loaded.emplace(std::move(models))) : void()), ...);
  }(Models()...);
  return std::move(loaded).value();  // NOLINT(bugprone-unchecked-optional-access): one of them was loaded
}

}  // namespace gatefold
