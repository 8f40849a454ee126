// The range that gives a layer the rows and the state of each sequence in a pass.
#pragma once

#include <cstddef>
#include <span>

#include "../tensor/shape.hpp"
#include "sequence.hpp"

namespace gatefold {

/// One sequence of a pass.
template <class State>
struct SequenceRows {
  RowRange rows;  ///< which of the layer's input rows continue it
  State& state;   ///< what the layer left after the row before them
};

namespace detail {

/// A range that is its own iterator.
template <class State>
class SequenceRange {
 public:
  SequenceRange(std::span<const Segment> segments, std::size_t state) : left_(segments), state_(state) {}

  [[nodiscard]] SequenceRange begin() const { return *this; }
  [[nodiscard]] static std::nullptr_t end() { return nullptr; }
  bool operator==(std::nullptr_t) const { return left_.empty(); }

  SequenceRows<State> operator*() const {
    return {{first_, left_.front().rows}, *static_cast<State*>(left_.front().sequence->states[state_]->object())};
  }

  SequenceRange& operator++() {
    first_ += left_.front().rows;
    left_ = left_.subspan(1);
    return *this;
  }

 private:
  std::span<const Segment> left_;
  std::size_t state_;
  std::size_t first_ = 0;
};

}  // namespace detail
}  // namespace gatefold
