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

  /// How the values can be kept exactly. Quantised blocks survive only in whole rows.
  [[nodiscard]] Format stored_format() const {
    if (tensor_->blocks == nullptr) return format_of(tensor_->element);
    const bool whole_rows = !slice_.transpose && tensor_->shape.back() == slice_.parameter->columns();
    return whole_rows ? tensor_->blocks->format : Format::f32;
  }

  [[nodiscard]] Fill fill(Format format) const {
    const auto self = std::make_shared<const SliceReader>(*this);
    Fill result{slice_.parameter, format,
                [self](std::size_t first, std::size_t count, float* out) { self->read(first, count, out); }};
    result.at_once = slice_.transpose;
    if (format == stored_format() && is_quantized(format)) {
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
    const std::size_t rows = count * run / columns;
    std::vector<float> stored(((rows - 1) * slice_.row_step + 1) * row_size_);
    files_->read(*tensor_, base_ + slice_.offset(first * run / columns, 0, row_size_) - slice_.first_column, stored);
    for (std::size_t row = 0; row < rows; ++row)
      std::copy_n(&stored[row * slice_.row_step * row_size_ + slice_.first_column], columns, out + row * columns);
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
          out[row * columns + first + at] = stored[at * row_size_ + slice_.first_row + row * slice_.row_step];
      }
    }
  }

  void copy_blocks(std::size_t first, std::size_t count, std::byte* panel) const {
    const Coding& coding = coding_of(tensor_->blocks->format);
    const std::size_t step = slice_.row_step;
    files_->read_blocks(*tensor_, (base_ + slice_.offset(first, 0, row_size_)) / row_size_, (count - 1) * step + 1,
                        [&](std::size_t row, std::size_t index, const RowBlock& block) {
                          if (row % step == 0) put_block(coding, panel, row / step, index, block);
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
