// Writing a safetensors file from a stream of f32 values.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/error.hpp"
#include "../core/half.hpp"
#include "atomic_file.hpp"
#include "element.hpp"
#include "file.hpp"
#include "json.hpp"
#include "safetensors_checksum.hpp"
#include "safetensors_header.hpp"

namespace gatefold::detail {

/// A tensor that is yet to be written.
struct TensorSpec {
  std::string name;
  Element element = Element::f32;
  std::vector<std::size_t> shape;
  bool integers = false;     ///< I32, in the room of `Element::f32`
  std::string_view dtype{};  ///< unless empty, the type of values that `append_bytes` is given
};

/// Where tensors lie in a file that has them in this order, and the bytes that come before them.
struct SafetensorsLayout {
  struct Part {
    std::string name;
    Element element;
    std::size_t value_bytes;
    std::size_t elements;
    std::uint64_t offset;  ///< after `header`
    std::size_t written = 0;
  };

  std::string header;
  std::vector<Part> parts;

  /// `metadata` gains `format: pt`, which transformers looks for. Throws `InputError`.
  SafetensorsLayout(const std::filesystem::path& path, std::vector<TensorSpec> specs,
                    std::map<std::string, std::string> metadata = {}) {
    metadata["format"] = "pt";
    Json entries = Json::object();
    entries[safetensors::metadata_key] = metadata;
    std::uint64_t offset = 0;
    for (TensorSpec& spec : specs) {
      const auto refuse = [&](std::string_view why) {
        fail<InputError>(shown(path), ": tensor ", excerpt(spec.name), " ", why);
      };
      const auto elements = count_elements(spec.shape);
      if (!elements || spec.shape.size() > max_rank) refuse("has too large a shape");
      if (spec.element == Element::other) refuse("has an element type other than F32, F16 and BF16");
      if (entries.contains(spec.name)) refuse("has a name that is already taken");
      const std::size_t value_bytes =
          spec.dtype.empty() ? element_bytes(spec.element) : safetensors::find_dtype(spec.dtype)->bits / 8;
      const std::size_t count = elements.value_or(0);
      const std::uint64_t end = offset + count * value_bytes;
      Json& entry = entries[spec.name];
      entry["dtype"] = std::ranges::find(safetensors::dtypes, spec.element, &safetensors::Dtype::element)->name;
      if (spec.integers) entry["dtype"] = "I32";
      if (!spec.dtype.empty()) entry["dtype"] = spec.dtype;
      entry["shape"] = spec.shape;
      entry["data_offsets"] = std::array{offset, end};
      parts.push_back({std::move(spec.name), spec.element, value_bytes, count, std::exchange(offset, end)});
    }
    try {
      header = entries.dump();
    } catch (const Json::exception&) {
      fail<InputError>(shown(path), ": a tensor's name or the metadata is not valid UTF-8");
    }
    // Readers that map the file want its data aligned.
    header.resize((header.size() + 7) / 8 * 8, ' ');
    check_json_limits(header, shown(path) + ": its header", {{1, max_tensors, "tensors"}});
    const std::uint64_t size = header.size();
    header.insert(0, reinterpret_cast<const char*>(&size), sizeof size);
  }
};

/// Takes the values of its tensors in order, in pieces of any size, so that no tensor need be in memory whole.
/// The file appears at `commit`. Every member throws `FileError` if writing fails, and `InputError` if it is misused.
class SafetensorsWriter {
 public:
  /// If `metadata` has a blank checksum, `commit` fills that in.
  SafetensorsWriter(const std::filesystem::path& path, std::vector<TensorSpec> specs,
                    std::map<std::string, std::string> metadata = {}, const NewFileAccess& access = {})
      : path_(path), file_(path, access), has_checksum_(metadata.contains(std::string(safetensors::checksum_key))) {
    SafetensorsLayout layout(path, std::move(specs), std::move(metadata));
    file_.write(layout.header);
    data_start_ = layout.header.size();
    parts_ = std::move(layout.parts);
  }

  /// Adds the next values, rounded to their tensors' types. They may span several tensors.
  void append(std::span<const float> values) {
    while (!values.empty()) {
      if (next_ == parts_.size()) fail<InputError>(shown(path_), ": got ", values.size(), " values too many");
      const Part& part = parts_[next_];
      const auto piece = values.first(std::min(values.size(), part.elements - part.written));
      append_to(next_, piece);
      values = values.subspan(piece.size());
      if (part.written == part.elements) ++next_;
    }
  }

  /// Adds the next values of the tensor at that index, so that several can grow side by side.
  void append_to(std::size_t tensor, std::span<const float> values) {
    const Element element = make_room(parts_.at(tensor), values.size());
    if (element == Element::f32) file_.write(std::as_bytes(values));
    if (element == Element::f16) write_as<F16>(values);
    if (element == Element::bf16) write_as<Bf16>(values);
  }

  void append_to(std::size_t tensor, std::span<const std::int32_t> values) {
    make_room(parts_.at(tensor), values.size());
    file_.write(std::as_bytes(values));
  }

  /// The same for values as they are stored.
  void append_bytes(std::size_t tensor, std::span<const std::byte> bytes) {
    make_room(parts_.at(tensor), bytes.size() / parts_.at(tensor).value_bytes);
    file_.write(bytes);
  }

  /// Puts the file in place, if every tensor has all its values.
  void commit() {
    for (const Part& part : parts_) {
      if (part.written < part.elements) refuse(part.name, "got ", part.written, " values; expected ", part.elements);
    }
    if (has_checksum_) {
      const auto [offset, digits] = safetensors::compute_checksum(file_.written());
      file_.seek(offset);
      file_.write(digits);
    }
    file_.commit();
  }

 private:
  using Part = SafetensorsLayout::Part;

  Element make_room(Part& part, std::size_t count) {
    if (count > part.elements - part.written) refuse(part.name, "got more than its ", part.elements, " values");
    file_.seek(data_start_ + part.offset + part.written * part.value_bytes);
    part.written += count;
    return part.element;
  }

  template <class... Parts>
  [[noreturn]] void refuse(const std::string& tensor, const Parts&... parts) const {
    fail<InputError>(shown(path_), ": tensor ", excerpt(tensor), " ", parts...);
  }

  template <class Half>
  void write_as(std::span<const float> values) {
    // A stream hands pieces of this size straight to the system, one call each.
    std::vector<Half> block(std::min<std::size_t>(values.size(), 65536));
    while (!values.empty()) {
      block.resize(std::min(values.size(), block.size()));
      for (std::size_t i = 0; i < block.size(); ++i) block[i] = Half::from(values[i]);
      file_.write(std::as_bytes(std::span(block)));
      values = values.subspan(block.size());
    }
  }

  std::filesystem::path path_;
  AtomicFile file_;
  bool has_checksum_;
  std::vector<Part> parts_;
  std::size_t next_ = 0;
  std::uint64_t data_start_ = 0;
};

}  // namespace gatefold::detail
