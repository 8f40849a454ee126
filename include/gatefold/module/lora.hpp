// A LoRA: a low-rank addition to some of a model's matrices, which a session may run with.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>

#include "../core/memory.hpp"
#include "inventory.hpp"

namespace gatefold {
namespace detail {

/// Adds `up` · `down` · x to what one matrix gives. Both are f32 in panels, and `up` holds the scale.
struct LoraTerm {
  static constexpr std::size_t max_rank = 512;

  std::shared_ptr<const std::byte> base;  ///< that matrix's memory, held so that no other matrix gets its address
  std::string parameter;                  ///< its name
  std::size_t rank;
  Buffer down;
  Buffer up;
};

struct LoraWeights {
  std::map<const std::byte*, LoraTerm> terms;  ///< by the memory of their matrices, which copies of a model share
  std::string digest;                          ///< of all their values, for saved sessions

  [[nodiscard]] const LoraTerm* term_for(const MatrixData* matrix) const {
    const auto found = matrix != nullptr ? terms.find(matrix->memory.get()) : terms.end();
    return found != terms.end() ? &found->second : nullptr;
  }

  /// Throws `MismatchError` unless the model has all the matrices that it adds to.
  void check_fits(const Inventory& model) const {
    std::map<const std::byte*, const LoraTerm*> missing;
    for (const auto& [memory, term] : terms) missing[memory] = &term;
    for (const Parameter& parameter : model.parameters) {
      if (parameter.matrix != nullptr) missing.erase(parameter.matrix->memory.get());
    }
    if (missing.empty()) return;
    fail<MismatchError>("the LoRA was loaded for another model, or ", missing.begin()->second->parameter,
                        " has changed since");
  }
};

}  // namespace detail

/// An adapter from `load_lora`, for `SessionOptions::lora` or `Request::lora`. It is immutable, and copies share it. By
/// default it is empty, and changes nothing.
struct Lora {
  std::shared_ptr<const detail::LoraWeights> weights{};  ///< @private
};

}  // namespace gatefold
