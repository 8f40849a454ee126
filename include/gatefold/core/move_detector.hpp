// Lets a session notice that its model was moved, assigned to or destroyed, without touching the model.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace gatefold::detail {

/// A member that counts the moves, assignments and the destruction of its owner. The count outlives the owner.
class MoveDetector {
  using Count = std::atomic<std::uint64_t>;

 public:
  /// Remembers the count at one moment.
  class Watch {
   public:
    explicit Watch(const MoveDetector& detector) : count_(detector.count_), seen_(count_ ? count_->load() : 0) {}

    /// Whether the owner is still the object that it was then, in the same place.
    [[nodiscard]] bool holds() const { return count_ && count_->load(std::memory_order_relaxed) == seen_; }

   private:
    std::shared_ptr<const Count> count_;
    std::uint64_t seen_;
  };

  MoveDetector() = default;
  MoveDetector(const MoveDetector& other) : count_(other.count_ ? std::make_shared<Count>() : nullptr) {}
  MoveDetector(MoveDetector&& other) noexcept : count_(std::move(other.count_)) { note(); }
  ~MoveDetector() { note(); }

  MoveDetector& operator=(const MoveDetector& other) {
    if (this != &other) *this = MoveDetector(other);
    return *this;
  }

  MoveDetector& operator=(MoveDetector&& other) noexcept {
    note();
    count_ = std::move(other.count_);
    note();
    return *this;
  }

 private:
  void note() noexcept {
    if (count_) ++*count_;
  }

  std::shared_ptr<Count> count_ = std::make_shared<Count>();  // null in an owner that was moved from
};

}  // namespace gatefold::detail
