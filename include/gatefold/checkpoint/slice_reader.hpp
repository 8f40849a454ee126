// Reads one parameter's values out of the tensor that holds them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "../io/tensor_files.hpp"
#include "../module/fill.hpp"
#include "slices.hpp"

namespace gatefold::detail {

class SliceReader {
 public:
  /// `shape` is the tensor's, without the axes that are squeezed.
  SliceReader(const TensorFiles& files, const Slice& slice, const Shape& shape)
      : files_(&files),
        tensor_(files.find(slice.tensor)),
        slice_(slice),
        base_(slice.base(shape)),
        row_size_(slice.row_size(shape)),
        contiguous_(slice.is_contiguous(shape)) {
    TensorFiles::check_type(*tensor_);
  }

  /// How the values can be kept exactly. Quantised blocks survive only in whole rows. FP8 has no kernels, and goes to
  /// the format of its size, whose rounding is a sixth of its own.
  [[nodiscard]] Format stored_format() const {
    if (slice_.convert.load != nullptr) return Format::f32;
    if (tensor_->blocks == nullptr && tensor_->scales)
      return slice_.parameter->keeps_format() ? Format::f32 : Format::q8_32;
    if (tensor_->blocks == nullptr) return format_of(tensor_->element);
    const bool whole_rows = !slice_.transpose && tensor_->shape.back() == slice_.parameter->columns();
    return whole_rows ? tensor_->blocks->format : Format::f32;
  }

  [[nodiscard]] Fill fill(Format format) const {
    const auto self = std::make_shared<const SliceReader>(*this);
    Fill result{slice_.parameter, format, [self](std::size_t first, std::size_t count, float* out) {
                  self->read(first, count, out);
                  if (const auto convert = self->slice_.convert.load)
                    std::transform(out, out + count * self->slice_.parameter->columns(), out, convert);
                }};
    result.at_once = slice_.transpose;
    if (format == stored_format() && is_quantized(format) && tensor_->blocks != nullptr) {
      result.panel_source = [self](std::size_t first, std::size_t count, std::byte* panel) {
        self->copy_blocks(first, count, panel);
      };
    }
    return result;
  }

 private:
  /// `first` and `count` are in runs of the parameter's last axis, and the slice's rows are along its first.
  void read(std::size_t first, std::size_t count, float* out) const {
    const std::size_t run = slice_.parameter->columns();
    const std::size_t columns = slice_.columns();
    if (contiguous_)
      return files_->read(*tensor_, base_ + slice_.first_row * columns + first * run, {out, count * run});
    if (slice_.transpose) return read_transposed(out);
    std::vector<float> stored;
    for_runs(first * run / columns, count * run / columns, [&](std::size_t row, std::size_t rows, std::size_t done) {
      stored.resize(rows * row_size_);
      files_->read(*tensor_, base_ + row * row_size_, stored);
      for (std::size_t at = 0; at < rows; ++at)
        std::copy_n(&stored[at * row_size_ + slice_.first_column], columns, out + (done + at) * columns);
    });
  }

  /// Calls `take(stored_row, rows, done)` for each run of these rows that lies in one piece.
  void for_runs(std::size_t first, std::size_t count,
                FunctionRef<void(std::size_t, std::size_t, std::size_t)> take) const {
    for (std::size_t done = 0, rows = 0; done < count; done += rows) {
      rows = slice_.row_step == 1 ? count : std::min(count - done, slice_.row_run - (first + done) % slice_.row_run);
      take(slice_.stored_row(first + done), rows, done);
    }
  }

  /// All of the matrix, since each of its rows needs every stored one.
  void read_transposed(float* out) const {
    const std::size_t columns = slice_.columns();
    const std::size_t rows = slice_.rows();
    std::vector<float> stored;
    for (std::size_t first = 0; first < columns; first += panel_rows) {
      const std::size_t count = std::min(panel_rows, columns - first);
      stored.resize(count * row_size_);
      files_->read(*tensor_, base_ + (slice_.first_column + first) * row_size_, stored);
      for (std::size_t row = 0; row < rows; ++row) {
        for (std::size_t at = 0; at < count; ++at)
          out[row * columns + first + at] = stored[at * row_size_ + slice_.stored_row(row)];
      }
    }
  }

  void copy_blocks(std::size_t first, std::size_t count, std::byte* panel) const {
    const Coding& coding = coding_of(tensor_->blocks->format);
    for_runs(first, count, [&](std::size_t stored, std::size_t rows, std::size_t done) {
      files_->read_blocks(*tensor_, base_ / row_size_ + stored, rows,
                          [&](std::size_t row, std::size_t index, const RowBlock& block) {
                            put_block(coding, panel, done + row, index, block);
                          });
    });
  }

  const TensorFiles* files_;
  const StoredTensor* tensor_;
  Slice slice_;
  std::size_t base_;
  std::size_t row_size_;
  bool contiguous_;
};

}  // namespace gatefold::detail
