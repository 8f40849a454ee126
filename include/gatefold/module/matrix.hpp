// A weight matrix, stored for the kernels.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "../core/error.hpp"
#include "../core/format.hpp"
#include "../core/move_detector.hpp"
#include "../kernels/gemm/packing.hpp"
#include "row_span.hpp"
#include "sizes.hpp"

namespace gatefold {

class Adapter;

namespace detail {

/// Its memory never changes, so copies share it.
struct MatrixData {
  std::size_t rows;
  std::size_t columns;
  bool precise;  ///< it keeps its own format when a model is loaded as, or converted to, another
  Format format = Format::f32;
  KernelFinder finder = nullptr;            ///< as in `PackedMatrix`
  std::shared_ptr<const std::byte> memory;  ///< null until the weights are set
  bool offloaded = false;                   ///< a bank of ours runs its own copy, so no pass touches `memory`
  /// If set, `memory` lies in a file and has not been compared with its checksum. This does so, there
  /// or wherever the matrix was read to, and throws `FileError`.
  std::function<void(const std::byte* bytes)> verify{};
  MoveDetector moves{};

  [[nodiscard]] PackedMatrix packed(const float* bias = nullptr) const {
    if (!memory)
      fail<InputError>("a matrix of ", rows, " by ", columns,
                       " is used before its weights are set; does its owner show it in visit()?");
    return {.data = memory.get(),
            .format = format,
            .rows = rows,
            .columns = columns,
            .bias = bias,
            .precise = precise,
            .finder = finder};
  }
};

}  // namespace detail

/// Refers to y = W x + b, for `linear` and `feed_forward`. `Linear::ref` and `Matrix::ref` make one.
struct LinearRef {
  const detail::MatrixData* matrix = nullptr;  ///< @private
  RowSpan<const float> bias{};                 ///< b, or no rows
  const Adapter* adapter = nullptr;            ///< adds to y, or null

  /// The width of x.
  [[nodiscard]] std::size_t inputs() const { return matrix->columns; }

  /// The width of y.
  [[nodiscard]] std::size_t outputs() const { return matrix->rows; }

  /// @private
  [[nodiscard]] detail::PackedMatrix packed() const {
    if (bias.rows != 0) detail::check_rows_are("a bias", bias, 1, outputs());
    return matrix->packed(bias.data);
  }
};

/// A parameter of the shape (Rows, Columns) that can be quantised and streamed, and that `linear` multiplies by on all
/// threads. It has no values until they are loaded, seeded or set. Copies share them.
template <std::size_t Rows, std::size_t Columns, Precision P = Precision::any>
class Matrix {
  static_assert(Rows > 0 && Columns > 0, "gatefold: a layer's widths must be at least 1");

 public:
  /// Dynamic sizes are left for loading to set.
  Matrix() : Matrix(Size<Rows>(), Size<Columns>()) {}

  /// Throws `MismatchError` if a size differs from a static one.
  Matrix(std::size_t rows, std::size_t columns)
      : data_{.rows = Size<Rows>(rows),
              .columns = Size<Columns>(columns),
              .precise = P == Precision::kept,
              .memory = {}} {}

  /// The outputs.
  [[nodiscard]] std::size_t rows() const { return data_.rows; }

  /// The inputs.
  [[nodiscard]] std::size_t columns() const { return data_.columns; }

  /// The matrix as a linear map, with a bias and an adapter if they are given.
  [[nodiscard]] LinearRef ref(RowSpan<const float> bias = {}, const Adapter* adapter = nullptr) const {
    return {&data_, bias, adapter};
  }

  /// @private
  [[nodiscard]] detail::MatrixData& storage() { return data_; }

 private:
  detail::MatrixData data_;
};

}  // namespace gatefold
