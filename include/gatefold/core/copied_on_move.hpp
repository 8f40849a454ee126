// A member that keeps its value when its owner is moved from.
#pragma once

#include <utility>

namespace gatefold::detail {

/// For a `T` that is cheap to copy and useless once empty, such as a shared pointer to immutable data.
template <class T>
struct CopiedOnMove : T {
  explicit CopiedOnMove(T value) : T(std::move(value)) {}
  CopiedOnMove(const CopiedOnMove&) = default;
  CopiedOnMove& operator=(const CopiedOnMove&) = default;
  ~CopiedOnMove() = default;
};

}  // namespace gatefold::detail
