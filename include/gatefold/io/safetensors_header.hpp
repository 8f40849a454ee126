// Parses the header of a safetensors file, and checks it against the file's size.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "../core/error.hpp"
#include "element.hpp"
#include "file.hpp"
#include "file_kind.hpp"
#include "json.hpp"
#include "stored_tensor.hpp"

namespace gatefold::detail::safetensors {

inline constexpr std::string_view metadata_key = "__metadata__";

struct Dtype {
  std::string_view name;
  std::uint64_t bits;
  Element element = Element::other;
};

inline constexpr auto dtypes = std::to_array<Dtype>({
    {"F32", 32, Element::f32},
    {"F16", 16, Element::f16},
    {"BF16", 16, Element::bf16},
    {"F64", 64},
    {"C64", 64},
    {"I64", 64},
    {"U64", 64},
    {"I32", 32},
    {"U32", 32},
    {"I16", 16},
    {"U16", 16},
    {"I8", 8},
    {"U8", 8},
    {"BOOL", 8},
    {"F8_E4M3", 8},
    {"F8_E5M2", 8},
    {"F8_E8M0", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F4", 4},
});

inline const Dtype* find_dtype(std::string_view name) {
  for (const Dtype& dtype : dtypes) {
    if (dtype.name == name) return &dtype;
  }
  return nullptr;
}

inline const Json& field(const StoredTensor& tensor, const Json& entry, std::string_view key) {
  const auto found = entry.find(key);
  if (found == entry.end()) tensor.refuse("has no ", key);
  return *found;
}

inline std::vector<std::size_t> sizes(const StoredTensor& tensor, const Json& entry, std::string_view key) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && std::in_range<std::size_t>(value.get<std::uint64_t>());
  };
  const Json& list = field(tensor, entry, key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size)) {
    tensor.refuse("has ", key, " ", excerpt(list.dump()), "; expected a list of sizes");
  }
  return list.get<std::vector<std::size_t>>();
}

/// Fills in `tensor`, which has its name and file, from its entry in a header that ends at byte `data_start`.
inline void describe(StoredTensor& tensor, const Json& entry, std::uint64_t data_start) {
  const Json& dtype = field(tensor, entry, "dtype");
  if (!dtype.is_string()) tensor.refuse("has dtype ", excerpt(dtype.dump()), "; expected a name");
  tensor.element_name = dtype.get<std::string>();

  tensor.shape = sizes(tensor, entry, "shape");
  const auto elements = count_elements(tensor.shape);
  if (!elements) tensor.refuse("has shape ", excerpt(entry.at("shape").dump()), ", whose size overflows");
  tensor.elements = *elements;

  const std::vector<std::size_t> range = sizes(tensor, entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1] || range[1] > std::numeric_limits<std::uint64_t>::max() - data_start) {
    tensor.refuse("has data_offsets ", excerpt(entry.at("data_offsets").dump()), "; expected a start and an end");
  }
  tensor.offset = data_start + range[0];
  tensor.bytes = range[1] - range[0];

  // A type newer than this table is listed all the same: it only matters to whoever reads it.
  const Dtype* const known = find_dtype(tensor.element_name);
  if (!known && tensor.elements / 8 > tensor.bytes) tensor.refuse("has more values than bits");
  if (!known) return;
  tensor.element = known->element;
  const std::uint64_t bits = tensor.elements * known->bits;
  if (bits % 8 != 0) tensor.refuse("has ", bits, " bits; expected whole bytes");
  if (bits / 8 != tensor.bytes) {
    tensor.refuse("has ", tensor.bytes, " bytes; expected ", bits / 8, " for ", known->name, " of shape ",
                  excerpt(entry.at("shape").dump()));
  }
}

/// The format demands that the tensors cover the rest of the file exactly once.
inline void check_layout(const std::filesystem::path& path, const StoredTensors& tensors, std::uint64_t data_start,
                         std::uint64_t file_bytes) {
  std::vector<const StoredTensor*> order;
  order.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) order.push_back(&tensor);
  std::ranges::sort(order, {}, [](const StoredTensor* tensor) { return std::tie(tensor->offset, tensor->bytes); });

  std::uint64_t end = data_start;
  std::string_view previous;
  for (const StoredTensor* tensor : order) {
    if (tensor->offset < end) tensor->refuse("overlaps tensor ", excerpt(previous));
    if (tensor->offset > end) tensor->refuse("starts at byte ", tensor->offset, "; expected ", end, ", with no gap");
    end += tensor->bytes;
    if (end > file_bytes) tensor->refuse("ends at byte ", end, ", but the file is cut short at ", file_bytes);
    previous = tensor->name;
  }
  if (end != file_bytes) fail<FileError>(shown(path), ": has ", file_bytes, " bytes, but its tensors end at ", end);
}

inline std::string read_header_text(const std::filesystem::path& path, std::istream& stream, std::uint64_t file_bytes) {
  const auto bytes_at = [&](std::uint64_t from, std::uint64_t count) {
    std::string text(count, '\0');
    stream.seekg(static_cast<std::streamoff>(from));
    if (!stream.read(text.data(), std::ssize(text))) fail<FileError>(shown(path), ": its header cannot be read");
    return text;
  };
  std::uint64_t size = 0;
  if (file_bytes < sizeof size) fail<FileError>(shown(path), ": is cut short at ", file_bytes, " bytes");
  const std::string start = bytes_at(0, std::min<std::uint64_t>(file_bytes, 64));
  refuse_lfs_pointer(path, start);
  refuse_pickle(path, start);
  if (start.starts_with(gguf_magic) || start.starts_with(packed_magic)) {
    fail<FileError>(shown(path), ": is a GGUF or packed file, not safetensors; `load` opens it");
  }
  std::memcpy(&size, start.data(), sizeof size);
  if (size > max_header_bytes) {
    fail<FileError>(shown(path), ": is not a safetensors file: its header would have ", size, " bytes; the limit is ",
                    max_header_bytes);
  }
  if (size > file_bytes - sizeof size) {
    fail<FileError>(shown(path), ": its header ends at byte ", sizeof size + size, ", but the file is cut short at ",
                    file_bytes);
  }
  return bytes_at(sizeof size, size);
}

/// The tensors of a file. Throws `FileError`.
inline StoredTensors read_header(const std::filesystem::path& path, Json* metadata = nullptr) {
  std::ifstream stream = open_file(path);
  const std::uint64_t file_bytes = size_of(path);
  const std::string text = read_header_text(path, stream, file_bytes);
  const std::uint64_t data_start = sizeof(std::uint64_t) + text.size();
  const std::string subject = shown(path) + ": its header";
  const std::size_t entries =
      check_json_limits(text, subject, {{1, max_tensors, "tensors"}, {3, max_rank, "axes in a shape"}});
  const Json header = parse_checked_json(text, subject, Json::value_t::object);

  StoredTensors tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == metadata_key && metadata != nullptr) *metadata = entry;
    if (name == metadata_key) continue;
    StoredTensor& tensor = tensors[name];
    tensor.name = name;
    tensor.file = path;
    describe(tensor, entry, data_start);
  }
  check_layout(path, tensors, data_start, file_bytes);
  if (!header.empty() && header.size() != entries) fail<FileError>(subject, " has a name twice");
  return tensors;
}

}  // namespace gatefold::detail::safetensors
