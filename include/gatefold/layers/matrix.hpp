// A weight matrix, stored for the kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "../core/error.hpp"
#include "../core/format.hpp"
#include "../core/move_detector.hpp"
#include "../kernels/packing.hpp"

namespace gatefold::detail {

/// Its memory never changes, so copies share it.
struct MatrixData {
  std::size_t rows;
  std::size_t columns;
  bool precise;  ///< it keeps its own format when a model is loaded as, or converted to, another
  Format format = Format::f32;
  std::shared_ptr<const std::byte> memory;  ///< null until the weights are set
  bool placed = false;                      ///< a bank of ours runs its own copy, so no pass touches `memory`

  /// If set, `memory` lies in a file and has not been compared with its checksum. This does so, there
  /// or wherever the matrix was read to, and throws `FileError`.
  std::function<void(const std::byte* bytes)> verify{};

  MoveDetector moves{};

  [[nodiscard]] PackedMatrix packed(const float* bias = nullptr) const {
    if (!memory)
      fail<InputError>("a matrix of ", rows, " by ", columns,
                       " is used before its weights are set; does its owner show it in visit()?");
    return {.data = memory.get(), .format = format, .rows = rows, .columns = columns, .bias = bias, .precise = precise};
  }
};

template <std::size_t Rows, std::size_t Columns, Precision P = Precision::any>
struct Matrix : MatrixData {
  static_assert(Rows > 0 && Columns > 0, "gatefold: a layer's widths must be at least 1");
  static constexpr std::array<std::size_t, 2> extents{Rows, Columns};

  Matrix() : MatrixData{.rows = Rows, .columns = Columns, .precise = P == Precision::kept, .memory = {}} {}
};

}  // namespace gatefold::detail
