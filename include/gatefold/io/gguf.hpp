// Parses the header of a GGUF file, version 2 or 3, and checks it against the file's size.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gguf_types.hpp"
#include "json.hpp"
#include "stored_tensor.hpp"

namespace gatefold::detail {

struct Gguf {
  Json metadata = Json::object();
  StoredTensors tensors;
};

/// Throws `FileError`. A tensor of a type that we cannot read is listed all the same.
class GgufReader {
 public:
  explicit GgufReader(const std::filesystem::path& path)
      : path_(path), stream_(open_file(path)), file_bytes_(size_of(path)) {
    read_header();  // a dry run, so that a file past a limit takes no memory
    keeps_ = true;
    read_header();
    place_tensors();
  }

  Gguf gguf;

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<FileError>(shown(path_), ": ", parts...);
  }

  void read_header() {
    stream_.seekg(0);
    position_ = 0;
    values_left_ = max_values;
    if (number<std::array<char, 4>>() != std::array{'G', 'G', 'U', 'F'}) refuse("is not a GGUF file");
    const auto version = number<std::uint32_t>();
    if (version != 2 && version != 3) {
      fail<UnsupportedError>(shown(path_), ": has the GGUF version ", version, "; expected 2 or 3, little-endian");
    }
    const std::uint64_t tensors = count("tensors", max_tensors);
    for (std::uint64_t left = count("keys", max_entries); left > 0; --left) {
      const std::string key = text();
      if (gguf.metadata.contains(key)) refuse("has the key ", excerpt(key), " twice");
      Json found = value(number<std::uint32_t>(), 0);
      const bool no_token = key.ends_with("_token_id") && found == UINT32_MAX;  // as llama.cpp saves a missing one
      if (keeps_ && !no_token) gguf.metadata[key] = std::move(found);
    }
    for (std::uint64_t left = tensors; left > 0; --left) read_tensor();
  }

  [[gnu::noinline]] void check_room(std::uint64_t size) const {
    if (size > file_bytes_ - position_) refuse("is cut short at ", file_bytes_, " bytes, within its header");
    if (size > max_header_bytes - position_) refuse("has a header beyond the limit of ", max_header_bytes, " bytes");
  }

  [[gnu::noinline]] void read(void* out, std::uint64_t size) {
    check_room(size);
    if (!stream_.read(static_cast<char*>(out), static_cast<std::streamsize>(size))) refuse("its header cannot be read");
    position_ += size;
  }

  template <class T>
  T number() {
    T result{};
    read(&result, sizeof result);
    return result;
  }

  /// The dry run passes over it.
  [[gnu::noinline]] std::string text() {
    const auto size = number<std::uint64_t>();
    check_room(size);
    if (!keeps_) {
      stream_.ignore(static_cast<std::streamsize>(size));
      position_ += size;
      return {};
    }
    std::string result(static_cast<std::size_t>(size), '\0');
    read(result.data(), size);
    return result;
  }

  std::uint64_t count(std::string_view what, std::uint64_t limit) {
    const auto found = number<std::uint64_t>();
    if (found > limit) refuse("has ", found, " ", what, ", where the limit leaves room for ", limit);
    return found;
  }

  Json value(std::uint32_t type, int depth) {
    constexpr std::uint8_t integer_bytes[] = {1, 1, 2, 2, 4, 4, 0, 0, 0, 0, 8, 8};  // odd types are signed
    if (type < std::size(integer_bytes) && integer_bytes[type] != 0) {
      std::uint64_t bits = 0;
      read(&bits, integer_bytes[type]);
      const int spare = 64 - 8 * integer_bytes[type];
      return type % 2 == 0 ? Json(bits) : Json(static_cast<std::int64_t>(bits << spare) >> spare);
    }
    if (type == 6 || type == 12) return type == 6 ? double{number<float>()} : number<double>();
    if (type == 7) return number<std::uint8_t>() != 0;
    if (type == 8) return text();
    if (type != 9) refuse("has a value of the unknown type ", type, " before byte ", position_);
    if (depth == 4) refuse("nests arrays deeper than the limit of 4");
    const auto inner = number<std::uint32_t>();
    std::uint64_t left = count("values in an array", std::min<std::uint64_t>(values_left_, max_entries));
    values_left_ -= left;
    Json::array_t items;
    for (; !keeps_ && inner == 8 && left > 0; --left) text();  // spares a `Json` for each
    while (left-- > 0) {
      Json item = value(inner, depth + 1);
      if (keeps_) items.push_back(std::move(item));
    }
    return items;
  }

  void read_tensor() {
    const std::string name = text();
    const auto rank = number<std::uint32_t>();
    if (rank == 0 || rank > 4) refuse("has a tensor of rank ", rank, " before byte ", position_, "; expected 1 to 4");
    std::vector<std::size_t> shape(rank);
    for (std::size_t axis = rank; axis-- > 0;)
      shape[axis] = static_cast<std::size_t>(count("weights on an axis", INT32_MAX));
    const auto id = number<std::uint32_t>();
    const auto offset = number<std::uint64_t>();
    if (!keeps_) return;

    StoredTensor& tensor = gguf.tensors[name];
    if (!tensor.file.empty()) tensor.refuse("is listed twice");
    tensor.name = name;
    tensor.file = path_;
    tensor.shape = std::move(shape);
    tensor.offset = offset;
    const auto elements = count_elements(tensor.shape);
    if (!elements) tensor.refuse("has a shape whose size overflows");
    tensor.elements = *elements;
    tensor.bytes = tensor.elements / 8;  // the least that any type takes
    const bool named = id < std::size(gguf_type_names) && !gguf_type_names[id].empty();
    tensor.element_name = named ? concat(gguf_type_names[id]) : concat("of the type ", id);
    for (const GgufType& type : gguf_types) {
      if (type.id != id) continue;
      if (tensor.shape.back() % type.weights != 0) {
        tensor.refuse("has rows of ", tensor.shape.back(), " weights, but ", tensor.element_name, " has blocks of ",
                      type.weights);
      }
      tensor.bytes = tensor.elements / type.weights * type.bytes;
      if (is_quantized(type.format)) tensor.blocks = &type;
      if (!is_quantized(type.format)) tensor.element = element_of(type.format);
    }
  }

  void place_tensors() {
    const Json given = gguf.metadata.value("general.alignment", Json(32U));
    const std::uint64_t alignment = given.is_number_unsigned() ? given.get<std::uint64_t>() : 0;
    if (!std::has_single_bit(alignment) || alignment > UINT32_MAX) refuse("its general.alignment is no power of two");
    const std::uint64_t start = (position_ + alignment - 1) / alignment * alignment;
    std::multimap<std::uint64_t, StoredTensor*> order;
    for (auto& [name, tensor] : gguf.tensors) order.emplace(tensor.offset, &tensor);
    std::uint64_t end = 0;
    for (const auto& [offset, tensor] : order) {
      if (offset < end) tensor->refuse("overlaps another");
      if (offset % alignment != 0) tensor->refuse("starts at ", offset, ", which is no multiple of ", alignment);
      if (offset > file_bytes_ || start + offset + tensor->bytes > file_bytes_) {
        tensor->refuse("does not end within the file, which is cut short at ", file_bytes_, " bytes");
      }
      end = offset + tensor->bytes;
      tensor->offset += start;
    }
  }

  std::filesystem::path path_;
  std::ifstream stream_;
  std::uint64_t file_bytes_;
  bool keeps_ = false;
  std::uint64_t position_ = 0;
  std::uint64_t values_left_ = max_values;
};

/// Reads a file or, given any part of a split model, all its parts. Throws `FileError`, or `UnsupportedError` for an
/// adapter.
[[gnu::cold]] inline Gguf read_gguf(const std::filesystem::path& path) {
  Gguf whole = std::move(GgufReader(path).gguf);
  if (whole.metadata.value("general.type", Json()) == "adapter") {
    fail<UnsupportedError>(shown(path), ": is a LoRA adapter (general.type), which gatefold does not apply; ",
                           "merge it into its base model with llama-export-lora");
  }
  const auto number = [](const Gguf& part, const char* key) {
    const auto found = part.metadata.find(key);
    return found != part.metadata.end() && found->is_number_integer() ? found->get<std::int64_t>() : 0;
  };
  const std::int64_t parts = number(whole, "split.count");
  if (parts <= 1) return whole;

  const auto ending = [&](std::int64_t part) {
    const auto digits = [](std::int64_t value) { return concat(100'000 + value % 100'000).substr(1); };
    const std::string text = concat("-", digits(part % 100'000 + 1), "-of-", digits(parts), ".gguf");
    return std::u8string(text.begin(), text.end());
  };
  std::u8string stem = path.u8string();
  if (!stem.ends_with(ending(number(whole, "split.no")))) {
    fail<FileError>(shown(path), ": is one of ", parts, " parts, but its name does not end in ",
                    shown(ending(number(whole, "split.no"))), ", so the others cannot be found");
  }
  stem.resize(stem.size() - ending(0).size());
  for (std::int64_t index = 0; index < parts; ++index) {
    const std::filesystem::path file = stem + ending(index);
    Gguf part = std::move(GgufReader(file).gguf);
    if (number(part, "split.no") != index || number(part, "split.count") != parts) {
      fail<FileError>(shown(file), ": is not the part that its name says");
    }
    if (index == 0) {
      whole = std::move(part);
      continue;
    }
    add_tensors(whole.tensors, std::move(part.tensors));
  }
  if (std::cmp_not_equal(whole.tensors.size(), number(whole, "split.tensors.count"))) {
    fail<FileError>(shown(path), ": its parts have ", whole.tensors.size(), " tensors; expected ",
                    number(whole, "split.tensors.count"));
  }
  return whole;
}

}  // namespace gatefold::detail
