// Lists and reads the tensors of a safetensors file, a Hugging Face folder or a GGUF file.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "../core/error.hpp"
#include "../core/finite.hpp"
#include "../core/half.hpp"
#include "../core/memory.hpp"
#include "../core/system_file.hpp"
#include "element.hpp"
#include "file.hpp"
#include "file_kind.hpp"
#include "gguf_types.hpp"
#include "json.hpp"
#include "safetensors_header.hpp"
#include "scaled_tensors.hpp"

namespace gatefold::detail {

/// Lists tensors by name and reads parts of them. The files stay open, and are not mapped: mapped pages would count
/// as the program's memory, beside the converted weights.
class TensorFiles {
 public:
  /// Opens a safetensors file, or a folder with `model.safetensors` or else `model.safetensors.index.json`.
  /// Throws `FileError`, or `UnsupportedError` if the folder has an adapter, or PyTorch's own files only.
  explicit TensorFiles(const std::filesystem::path& path) {
    if (!path.empty()) refuse_adapter(path);
    std::error_code ignored;
    if (!is_directory(path, ignored)) {
      tensors_ = open(path);
    } else if (const auto whole = path / "model.safetensors"; is_present(whole)) {
      tensors_ = open(whole);
    } else if (const auto index = path / "model.safetensors.index.json"; is_present(index)) {
      open_shards(index);
    } else if (is_present(path / "pytorch_model.bin") || is_present(path / "pytorch_model.bin.index.json")) {
      fail<UnsupportedError>(shown(path), ": has weights only as pytorch_model.bin, a Python pickle; load the model ",
                             "in transformers and call save_pretrained to get model.safetensors");
    } else {
      fail<FileError>(shown(path), ": holds neither model.safetensors nor model.safetensors.index.json");
    }
  }

  /// Opens the files of tensors that are listed already.
  explicit TensorFiles(StoredTensors tensors) : tensors_(std::move(tensors)) {
    for (const auto& [name, tensor] : tensors_) keep_open(tensor.file);
  }

  /// Every tensor, by name, whatever its element type.
  const StoredTensors& tensors() const { return tensors_; }

  /// The tensor of that name, or null.
  const StoredTensor* find(std::string_view name) const {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? nullptr : &found->second;
  }

  /// Fills `out` from one of `tensors()`, in row-major order from `first_element` on. Threads may call it at once.
  /// A quantised or interleaved tensor is read in whole rows.
  /// Throws `UnsupportedError` for an unknown type, `InputError` for a range outside the tensor, and `FileError`.
  void read(const StoredTensor& tensor, std::size_t first_element, std::span<float> out) const {
    check_type(tensor);
    if (first_element > tensor.elements || out.size() > tensor.elements - first_element) {
      fail<InputError>(shown(tensor.file), ": tensor ", excerpt(tensor.name), " has ", tensor.elements,
                       " elements; asked for ", out.size(), " from ", first_element, " on");
    }
    if (tensor.blocks != nullptr) {
      const std::size_t columns = tensor.shape.back();
      return read_blocks(tensor, first_element / columns, out.size() / columns,
                         [&](std::size_t row, std::size_t index, const RowBlock& block) {
                           float values[block_columns];
                           block_values(coding_of(tensor.blocks->format), block, values);
                           std::copy_n(values, block_columns, &out[row * columns + index * block_columns]);
                         });
    }
    if (tensor.scales) return read_fp8(tensor, first_element, out);
    const std::size_t width = element_bytes(tensor.element);
    read_bytes(tensor, first_element * width, std::as_writable_bytes(out).last(out.size() * width));
    if (tensor.element == Element::bf16) widen_in_place<Bf16>(out);
    if (tensor.element == Element::f16) widen_in_place<F16>(out);
  }

  /// Like `read`, for a tensor of I32.
  void read(const StoredTensor& tensor, std::size_t first_element, std::span<std::int32_t> out) const {
    if (tensor.element_name != "I32") tensor.refuse("is ", excerpt(tensor.element_name), "; expected I32");
    read_as_stored(tensor, first_element * sizeof(std::int32_t), std::as_writable_bytes(out));
  }

  /// Bytes of a tensor as the file holds them.
  void read_as_stored(const StoredTensor& tensor, std::size_t first_byte, std::span<std::byte> out) const {
    const std::uint64_t offset = tensor.offset + first_byte;
    std::size_t found = 0;
    reporting(tensor.file, [&] { found = files_.at(tensor.file).read(offset, out); });
    if (found != out.size()) {
      tensor.refuse("cannot be read: expected ", out.size(), " bytes at ", offset, ", found ", found);
    }
  }

  /// All of a tensor of I32 or I64.
  [[nodiscard]] std::vector<std::int64_t> integers(const StoredTensor& tensor) const {
    std::vector<std::int64_t> wide(tensor.elements);
    if (tensor.element_name == "I64") {
      read_as_stored(tensor, 0, std::as_writable_bytes(std::span(wide)));
      return wide;
    }
    std::vector<std::int32_t> narrow(tensor.elements);
    read(tensor, 0, narrow);
    std::ranges::copy(narrow, wide.begin());
    return wide;
  }

  /// Calls `take(row, index, block)` for the blocks of some rows of a quantised tensor.
  void read_blocks(const StoredTensor& tensor, std::size_t first_row, std::size_t rows,
                   FunctionRef<void(std::size_t, std::size_t, const RowBlock&)> take) const {
    std::vector<float> wide_steps(rows, 0.5F);  // our levels of FP4 are twice its values
    for (std::size_t row = 0; tensor.scales && row < rows; ++row)
      wide_steps[row] *= scales_of_row(tensor, first_row + row).front();
    const auto with_step = [&](std::size_t row, std::size_t index, RowBlock block) {
      block.wide_step = wide_steps[row];
      take(row, index, block);
    };
    if (tensor.block_scales) return read_fp4(tensor, first_row, rows, with_step);
    const std::size_t row_bytes = tensor.shape.back() / tensor.blocks->weights * tensor.blocks->bytes;
    std::vector<std::byte> bytes(rows * row_bytes);
    read_bytes(tensor, first_row * row_bytes, bytes);
    for (std::size_t index = 0; index < tensor.shape.back() / block_columns; ++index) {
      for (std::size_t row = 0; row < rows; ++row)
        with_step(row, index, GgufBlockReader(*tensor.blocks, &bytes[row * row_bytes], index).block);
    }
  }

  /// See `join_quantized`.
  void join_scales(std::array<std::size_t, 2> fp8_tile) { join_quantized(tensors_, fp8_tile); }

  static void check_type(const StoredTensor& tensor) {
    if (tensor.element != Element::other || tensor.blocks != nullptr || tensor.scales) return;
    if (tensor.element_name == "F8_E4M3")
      fail<UnsupportedError>(shown(tensor.file), ": tensor ", excerpt(tensor.name),
                             " is F8_E4M3, but has neither a _scale_inv nor a _scale beside it");
    std::string known;
    for (const GgufType& type : gguf_types)
      known += is_quantized(type.format) ? concat(", ", gguf_type_names[type.id]) : "";
    fail<UnsupportedError>(shown(tensor.file), ": tensor ", excerpt(tensor.name), " is ", excerpt(tensor.element_name),
                           "; expected F32, F16 or BF16, F8_E4M3 with its scales, or in GGUF ", known.substr(2));
  }

 private:
  void keep_open(const std::filesystem::path& path) {
    reporting(path, [&] { files_.try_emplace(path, path); });
  }

  StoredTensors open(const std::filesystem::path& path) {
    StoredTensors listed = safetensors::read_header(path);
    keep_open(path);
    return listed;
  }

  // The name alone is judged, not where it leads: in the Hugging Face cache every shard is a link out of the folder.
  static std::filesystem::path shard_path(const std::filesystem::path& index, std::string_view tensor,
                                          const Json& shard) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    const std::filesystem::path path = std::u8string(name.begin(), name.end());
    const bool climbs = std::ranges::any_of(path, [](const std::filesystem::path& part) { return part == ".."; });
    if (name.empty() || climbs || path.has_root_path() || name.find('\0') != std::string::npos) {
      fail<FileError>(shown(index), ": puts tensor ", excerpt(tensor), " in ", excerpt(shard.dump()),
                      "; expected the name of a file inside the folder");
    }
    return index.parent_path() / path.lexically_normal();
  }

  void open_shards(const std::filesystem::path& index) {
    const Json json = read_json(index, Json::value_t::object, {{2, max_tensors, "tensors"}});
    const auto places = json.find("weight_map");
    if (places == json.end() || !places->is_object() || places->empty()) {
      fail<FileError>(shown(index), ": has no weight_map from tensors to files");
    }
    // As in transformers, the index only lists the files.
    std::set<std::string> shards;
    for (const auto& [name, shard] : places->get_ref<const Json::object_t&>()) {
      if (shard.is_string() && !shards.insert(shard.get<std::string>()).second) continue;
      const std::filesystem::path path = shard_path(index, name, shard);
      if (!files_.contains(path)) add_tensors(tensors_, open(path));
    }
  }

  /// One for each tile that the row crosses.
  [[nodiscard]] std::vector<float> scales_of_row(const StoredTensor& tensor, std::size_t row) const {
    const StoredTensor& scales = *tensor.scales;
    const auto [tile_rows, tile_columns] = tensor.scale_tile;
    const std::size_t rows = tensor.shape[tensor.shape.size() - 2];
    std::vector<float> values(divide_up(tensor.shape.back(), tile_columns));
    const std::size_t first =
        scales.elements == 1 ? 0 : (row / rows * divide_up(rows, tile_rows) + row % rows / tile_rows) * values.size();
    if (scales.element != Element::other) {
      read(scales, first, values);
    } else {
      std::vector<std::uint8_t> exponents(values.size());
      read_as_stored(scales, first, std::as_writable_bytes(std::span(exponents)));
      for (std::size_t at = 0; at < values.size(); ++at) values[at] = std::ldexp(1.0F, exponents[at] - 127);
    }
    for (float& value : values) {
      if (tensor.scales_divide) value = 1 / value;
      if (!is_finite(value)) scales.refuse("gives a scale that is not finite");
    }
    return values;
  }

  void read_fp8(const StoredTensor& tensor, std::size_t first_element, std::span<float> out) const {
    std::vector<std::uint8_t> bytes(out.size());
    read_as_stored(tensor, first_element, std::as_writable_bytes(std::span(bytes)));
    std::array<float, 256> values{};
    for (std::size_t bits = 0; bits < values.size(); ++bits) values[bits] = from_e4m3(static_cast<std::uint8_t>(bits));
    const std::size_t columns = tensor.shape.back();
    const std::size_t tile = tensor.scale_tile[1];
    for (std::size_t done = 0; done < out.size();) {
      const std::vector<float> scales = scales_of_row(tensor, (first_element + done) / columns);
      for (std::size_t column = (first_element + done) % columns; column < columns && done < out.size();) {
        const float scale = scales[column / tile];
        const std::size_t count = std::min({tile - column % tile, columns - column, out.size() - done});
        for (const std::size_t end = done + count; done < end; ++done) out[done] = values[bytes[done]] * scale;
        column += count;
      }
    }
  }

  /// A byte holds two neighbours, the first in its low bits.
  void read_fp4(const StoredTensor& tensor, std::size_t first_row, std::size_t rows,
                FunctionRef<void(std::size_t, std::size_t, const RowBlock&)> take) const {
    const std::size_t blocks = tensor.shape.back() / block_columns;
    const std::size_t groups = block_columns / coding_of(tensor.blocks->format).group;
    std::vector<std::uint8_t> scales(rows * blocks * groups);
    std::vector<std::uint16_t> quads(rows * blocks * block_quads);
    read_as_stored(*tensor.block_scales, first_row * blocks * groups, std::as_writable_bytes(std::span(scales)));
    read_as_stored(tensor, first_row * blocks * block_columns / 2, std::as_writable_bytes(std::span(quads)));
    for (std::size_t at = 0; at < rows * blocks; ++at) {
      RowBlock block{};
      for (std::size_t group = 0; group < groups; ++group) {
        block.factors[group][0] = scales[at * groups + group];
        if (groups > 1 && block.factors[group][0] >= 0x7f)
          tensor.block_scales->refuse("has a scale that is negative, or no number");
      }
      for (std::size_t quad = 0; quad < block_quads; ++quad) {
        const std::uint32_t four = quads[at * block_quads + quad];
        const std::uint32_t pairs = (four | four << 8U) & 0x00ff00ffU;
        block.quads[quad] = (pairs | pairs << 4U) & byte_mask(4);
      }
      take(at / blocks, at % blocks, block);
    }
  }

  void read_bytes(const StoredTensor& tensor, std::size_t first_byte, std::span<std::byte> out) const {
    const std::size_t run = tensor.interleaved_rows;
    if (run == 0) return read_as_stored(tensor, first_byte, out);
    const auto row_bytes = static_cast<std::size_t>(tensor.bytes / tensor.shape.front());
    for (std::size_t at = 0; at < out.size(); at += row_bytes) {
      const std::size_t row = (first_byte + at) / row_bytes;
      const std::size_t stored = row / run * run + row % (run / 2) * 2 + row % run / (run / 2);
      read_as_stored(tensor, stored * row_bytes, out.subspan(at, row_bytes));
    }
  }

  std::map<std::filesystem::path, SystemFile> files_;
  StoredTensors tensors_;
};

}  // namespace gatefold::detail
