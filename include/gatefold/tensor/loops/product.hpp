// Products of matrices with any strides. They pack one panel at a time on the stack, and so need no scratch.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstring>

#include "../../kernels/layout.hpp"
#include "../../kernels/table.hpp"
#include "kernels.hpp"
#include "lane.hpp"

namespace gatefold::detail::ops {

/// The depth of a panel, which then fills an L1 cache of 32 KiB.
template <class T>
inline constexpr std::size_t panel_depth = 1024 / sizeof(T);

/// The last two axes of some `Values`, to which it refers.
template <class T>
struct Plane {
  std::byte* data;
  std::size_t rows;
  std::size_t columns;
  std::ptrdiff_t row_stride;
  std::ptrdiff_t column_stride;
  const Codec<T>* codec;

  /// Matrix number `index`, counted in row-major order.
  [[gnu::noinline]] static Plane of(const Values<T>& values, std::size_t index) {
    const std::size_t axis = values.shape.rank - 2;
    return {values.shape.count() == 0 ? values.data : values.address(index, axis),
            values.shape.of[axis],
            values.shape.of[axis + 1],
            values.strides[axis],
            values.strides[axis + 1],
            &values.codec};
  }

  /// At most so many rows and columns, from that corner on.
  [[nodiscard]] Plane part(std::size_t row, std::size_t height, std::size_t column, std::size_t width) const {
    Plane result = *this;
    result.rows = smaller(height, rows - row);
    result.columns = smaller(width, columns - column);
    if (result.rows * result.columns != 0)
      result.data += to_signed(row) * row_stride + to_signed(column) * column_stride;
    return result;
  }

  [[nodiscard]] Plane transposed() const { return {data, columns, rows, column_stride, row_stride, codec}; }
  [[nodiscard]] Lane<T> row(std::size_t at) const {
    return {data + to_signed(at) * row_stride, column_stride, columns, codec};
  }
};

/// Where sums are kept: rows of plain values.
template <class T>
struct SumTile {
  T* data;
  std::size_t stride;
};

/// Writes up to `panel_depth` rows of up to `panel_rows` columns as the kernels read them, with zeros to the right.
template <class T>
[[gnu::noinline]] void pack(const Plane<T>& b, T* panel) {
  if (b.columns < panel_rows) {
    for (std::size_t at = 0; at < b.rows * panel_rows; ++at) panel[at] = 0;
  }
  if (b.columns > 1 && magnitude(b.column_stride) <= magnitude(b.row_stride)) {
    for (std::size_t k = 0; k < b.rows; ++k) b.row(k).copy_to(0, b.columns, panel + k * panel_rows);
    return;
  }
  // Four columns at a time, so that compilers turn the stores into those of vectors.
  T buffers[4][panel_depth<T>];
  const Plane<T> columns = b.transposed();
  std::size_t column = 0;
  for (; column + 4 <= b.columns; column += 4) {
    const T* from[4];
    for (std::size_t i = 0; i < 4; ++i) from[i] = columns.row(column + i).read(0, b.rows, buffers[i]);
    for (std::size_t k = 0; k < b.rows; ++k) {
      const T four[4] = {from[0][k], from[1][k], from[2][k], from[3][k]};
      std::memcpy(panel + k * panel_rows + column, four, sizeof four);
    }
  }
  for (; column < b.columns; ++column) {
    const T* from = columns.row(column).read(0, b.rows, buffers[0]);
    for (std::size_t k = 0; k < b.rows; ++k) panel[k * panel_rows + column] = from[k];
  }
}

/// sums (+)= a · panel, for `width` columns. A row's sums do not depend on the other rows, nor on the strides.
template <class T>
[[gnu::noinline]] void multiply_panel([[maybe_unused]] const Kernels* kernels, const Plane<T>& a, const T* panel,
                                      std::size_t width, SumTile<T> sums, bool accumulate) {
  constexpr std::size_t converted_rows = 12;  // which the kernels' tiles divide
  T buffer[converted_rows * panel_depth<T>];
  const bool direct = a.row(0).direct() && a.row_stride >= 0;
  const std::size_t stride = direct ? static_cast<std::size_t>(a.row_stride) / sizeof(T) : a.columns;
  const std::size_t step = direct ? a.rows : converted_rows;
  for (std::size_t first = 0; first < a.rows; first += step) {
    const std::size_t rows = smaller(step, a.rows - first);
    for (std::size_t row = 0; !direct && row < rows; ++row)
      a.row(first + row).copy_to(0, a.columns, buffer + row * stride);
    const T* inputs = direct ? reinterpret_cast<const T*>(a.data) : buffer;
    T* out = sums.data + first * sums.stride;
    if constexpr (std::same_as<T, float>) {
      Product product{};
      product.panels = reinterpret_cast<const std::byte*>(panel);
      product.panel_stride = panel_bytes(Format::f32, a.columns);
      product.rows = width;
      product.columns = a.columns;
      product.inputs = reinterpret_cast<const std::byte*>(inputs);
      product.input_stride = stride * sizeof(T);
      product.tokens = rows;
      product.out = out;
      product.out_stride = sums.stride;
      product.accumulate = accumulate;
      kernels->product[static_cast<std::size_t>(Format::f32)](product);
    } else {
      for (std::size_t row = 0; row < rows; ++row, inputs += stride, out += sums.stride) {
        T own[panel_rows] = {};
        for (std::size_t k = 0; k < a.columns; ++k) {
          for (std::size_t at = 0; at < panel_rows; ++at) own[at] += inputs[k] * panel[k * panel_rows + at];
        }
        for (std::size_t at = 0; at < width; ++at) out[at] = accumulate ? out[at] + own[at] : own[at];
      }
    }
  }
}

/// sums (+)= a · b, on one thread.
template <class T>
[[gnu::noinline]] void multiply_planes(const Kernels* kernels, const Plane<T>& a, const Plane<T>& b, SumTile<T> sums,
                                       bool accumulate) {
  alignas(cache_line) T panel[panel_depth<T> * panel_rows];
  for (std::size_t at = 0; a.columns == 0 && !accumulate && at < a.rows * b.columns; ++at)
    sums.data[at / b.columns * sums.stride + at % b.columns] = 0;
  for (std::size_t column = 0; column < b.columns; column += panel_rows) {
    for (std::size_t k = 0; k < a.columns; k += panel_depth<T>) {
      const Plane<T> part = b.part(k, panel_depth<T>, column, panel_rows);
      pack(part, panel);
      multiply_panel(kernels, a.part(0, a.rows, k, part.rows), panel, part.columns, {sums.data + column, sums.stride},
                     accumulate || k > 0);
    }
  }
}

/// The rows of a task's sums, which take 24 KiB. So many rows share the packing of a panel.
template <class T>
inline constexpr std::size_t tile_rows = 768 / sizeof(T);

/// A multiply-add costs about so many times less than a value of `Call::for_each`.
inline constexpr std::size_t products_per_value = 8;

/// out = a · b + bias, where all three have two axes or more, and the bias has at most one.
template <class T>
void multiply_batches(const Call& call, Values<T> a, Values<T> b, Values<T> bias, const Values<T>& out) {
  const Kernels* kernels = kernels_for<T>(call);
  a.broadcast(out.shape, 2);
  b.broadcast(out.shape, 2);
  bias.broadcast(Shape::from({out.shape.back()}));
  const std::size_t down = divide_up(out.shape.back(1), tile_rows<T>);
  const std::size_t across = divide_up(out.shape.back(), panel_rows);
  const std::size_t cost = smaller(out.shape.back(1) + 8, tile_rows<T>) * panel_rows * a.shape.back();
  call.for_each(out.shape.count(0, out.shape.rank - 2) * down * across, cost / products_per_value,
                [&](std::size_t task) {
                  const std::size_t matrix = task / across / down;
                  const std::size_t row = task / across % down * tile_rows<T>;
                  const std::size_t column = task % across * panel_rows;
                  const Plane<T> to = Plane<T>::of(out, matrix).part(row, tile_rows<T>, column, panel_rows);
                  alignas(cache_line) T sums[tile_rows<T> * panel_rows];
                  for (std::size_t at = 0; bias.present() && at < to.rows; ++at)
                    bias.lane(0, 0).copy_to(column, to.columns, sums + at * panel_rows);
                  multiply_planes<T>(kernels, Plane<T>::of(a, matrix).part(row, to.rows, 0, dynamic),
                                     Plane<T>::of(b, matrix).part(0, dynamic, column, to.columns), {sums, panel_rows},
                                     bias.present());
                  for (std::size_t at = 0; at < to.rows; ++at) to.row(at).write(0, to.columns, sums + at * panel_rows);
                });
}

}  // namespace gatefold::detail::ops
