// What a predictor of experts is.
#pragma once

#include <cstddef>
#include <span>

#include "../core/function_ref.hpp"
#include "../module/pass.hpp"
#include "../module/plan.hpp"

namespace gatefold {

/// `forecast(moe_layer, chances)` says how likely the running pass is to need each expert of a layer, from 0 to 1. It
/// takes the place of what was said of that layer before. Throws `MismatchError` for a layer or a size that the model
/// lacks.
using Forecast = FunctionRef<void(std::size_t moe_layer, std::span<const float> chances)>;

/// Guesses which experts a pass will need. A wrong guess costs time, and changes no result. A `moe_layer` counts from 0
/// through the MoE layers alone, unlike `Pass::layer`. Sessions on several threads may call it at once.
class Predictor {
 public:
  Predictor() = default;
  Predictor(const Predictor&) = delete;
  Predictor& operator=(const Predictor&) = delete;
  virtual ~Predictor() = default;

  /// Declares the scratch that the other two take, as a layer does.
  virtual void plan(Plan& /*plan*/) const {}

  /// A pass over these tokens is about to begin. A `Batch` that groups its sequences also shows each one's next token
  /// beforehand, alone.
  virtual void on_tokens(std::span<const Token> /*tokens*/, Forecast /*forecast*/, Pass /*pass*/) const {}

  /// A layer has routed these rows, and its experts are about to run on them.
  virtual void on_rows(std::size_t /*moe_layer*/, View<const float, dynamic, dynamic> /*rows*/, Forecast /*forecast*/,
                       Pass /*pass*/) const {}
};

}  // namespace gatefold
