// Tells a session whether its model is still the one that it was planned for.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "../core/error.hpp"
#include "../core/move_detector.hpp"

namespace gatefold::detail {

/// A plan points into the model, and cached keys belong to its weights. Neither survives a move or an assignment.
class ModelWatch {
 public:
  void watch(const MoveDetector& part) { watches_.emplace_back(part); }

  /// For a model that has only tensors, and so no detector. A tensor that was moved from is empty.
  template <class T>
  void watch_tensor(const T& tensor) {
    tensor_ = &tensor;
    is_empty_ = [](const void* erased) { return static_cast<const T*>(erased)->size() == 0; };
  }

  /// Keeps alive a part that the plan points to and that the user may replace, such as a bank.
  void keep(std::shared_ptr<const void> part) {
    if (part) kept_.push_back(std::move(part));
  }

  /// Whether `check` would pass. It calls nothing, and so is false for a model that has only tensors.
  [[nodiscard]] bool surely_holds() const {
    if (watches_.empty()) [[unlikely]]
      return tensor_ == nullptr;
    // NOLINTNEXTLINE(readability-use-anyofallof): a plain loop is inlined into every step
    for (const MoveDetector::Watch& one : watches_) {
      if (!one.holds()) [[unlikely]]
        return false;
    }
    return true;
  }

  /// Throws `InputError`.
  void check() const {
    if (!surely_holds() && (!watches_.empty() || is_empty_(tensor_))) refuse();
  }

 private:
  [[noreturn]] static void refuse() {
    fail<InputError>("the model was moved, assigned to or destroyed; make a new session where it is now");
  }

  std::vector<MoveDetector::Watch> watches_;
  std::vector<std::shared_ptr<const void>> kept_;
  const void* tensor_ = nullptr;
  bool (*is_empty_)(const void* tensor) = nullptr;
};

}  // namespace gatefold::detail
