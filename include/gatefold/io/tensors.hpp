// Loads and saves tensors in safetensors files, such as inputs and expected outputs.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "../core/function_ref.hpp"
#include "../core/inline.hpp"
#include "../tensor/strided_view.hpp"
#include "../tensor/tensor.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "safetensors_writer.hpp"
#include "tensor_files.hpp"
#endif

namespace gatefold {
namespace detail {

/// The name that safetensors has for a type.
template <Numeric T>
consteval std::string_view dtype_of() {
  static_assert(sizeof(T) <= 8, "gatefold: safetensors has no type of more than 64 bits");
  if (std::same_as<T, bool>) return "BOOL";
  if (std::same_as<T, BFloat16>) return "BF16";
  constexpr std::string_view names[3][4] = {
      {"U8", "U16", "U32", "U64"}, {"I8", "I16", "I32", "I64"}, {"", "F16", "F32", "F64"}};
  return names[Real<T> ? 2 : int{std::is_signed_v<T>}][sizeof(T) == 8 ? 3 : sizeof(T) / 2];
}

/// Puts the tensor's own extents in the place of the dynamic ones of `shape`, and then asks `room` where its values go,
/// which it converts to `dtype`.
void read_tensor(const std::filesystem::path& path, std::string_view name, std::string_view dtype,
                 std::span<std::size_t> shape, FunctionRef<void*()> room);

}  // namespace detail

/// A name and a tensor, for `save_tensors`. It refers to values that are row-major and without gaps, and holds a copy
/// of any others.
class NamedTensor {
 public:
  /// Takes anything that an operation does.
  template <detail::ops::Argument X>
  NamedTensor(std::string_view tensor_name, X&& tensor)
      : name(tensor_name),
        dtype(detail::dtype_of<detail::ops::ValueOf<std::remove_cvref_t<X>>>()),
        values(detail::ops::hold(std::forward<X>(tensor))) {
    using namespace detail::ops;
    using V = ValueOf<std::remove_cvref_t<X>>;
    if (values.is_row_major()) return;
    Call call("save_tensors", workspace_on(nullptr), true);
    const Region copy = call.take(values.shape, sizeof(V));
    copy_values(call, values_at<V>(values), values_at<V>(copy));
    values = {copy, call.release()};
  }

  std::string name;  ///< in the file

  /// @cond
  std::string_view dtype;
  detail::ops::Held values;
  /// @endcond
};

/// Writes tensors to a safetensors file, atomically and each in its own type: `save_tensors(path, {{"x", x}, {"y",
/// y}})`. Throws `FileError`, or `InputError` if a name occurs twice.
void save_tensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors);

/// The same for one.
template <detail::ops::Argument X>
void save_tensor(const X& tensor, const std::filesystem::path& path, std::string_view name) {
  save_tensors(path, {NamedTensor(name, tensor)});
}

/// Reads one tensor as values of `T`. Floats in the file are rounded to a `T` of floats, and whole numbers must fit `T`
/// exactly. Throws `FileError`, or `MismatchError` if the tensor is missing, has another shape, or holds floats where
/// `T` does not.
template <detail::Numeric T, std::size_t... Extents>
Tensor<T, Extents...> load_tensor(const std::filesystem::path& path, std::string_view name) {
  std::array shape{Extents...};
  Tensor<T, Extents...> tensor;
  detail::read_tensor(path, name, detail::dtype_of<T>(), shape,
                      [&] { return (tensor = Tensor<T, Extents...>(shape)).data(); });
  return tensor;
}

/// The same as `float`, which holds whole numbers up to 2²⁴, such as token ids.
template <std::size_t... Extents>
Tensor<float, Extents...> load_tensor(const std::filesystem::path& path, std::string_view name) {
  return load_tensor<float, Extents...>(path, name);
}

#ifndef GATEFOLD_COMPILED_IO
namespace detail {

/// One number of a safetensors type, on its way to another.
class StoredNumber {
 public:
  /// What a type can hold.
  struct Type {
    char kind;  ///< the first letter of its name; 'B' is BOOL, and 'b' is BF16
    std::size_t bytes;

    explicit Type(std::string_view dtype)
        : kind(dtype == "BF16" ? 'b' : dtype[0]), bytes(safetensors::find_dtype(dtype)->bits / 8) {}

    [[nodiscard]] bool real() const { return kind == 'F' || kind == 'b'; }

    /// It holds every whole number up to this.
    [[nodiscard]] std::uint64_t largest() const {
      if (kind == 'b' || kind == 'B') return kind == 'b' ? 256 : 1;
      if (kind == 'F' && bytes == 2) return 2048;
      if (kind == 'F') return std::uint64_t{1} << (bytes == 4 ? 24U : 53U);
      return std::numeric_limits<std::uint64_t>::max() >> (64 - 8 * bytes + (kind == 'I' ? 1 : 0));
    }
  };

  /// From any type but the 16-bit floats.
  StoredNumber(const Type& type, const std::byte* at) : whole_(!type.real()) {
    std::memcpy(&bits_, at, type.bytes);
    negative_ = type.kind == 'I' && bits_ > type.largest();
    if (negative_) bits_ |= ~type.largest();
    if (type.kind == 'B') bits_ = bits_ != 0 ? 1 : 0;
    if (whole_) {
      value_ = negative_ ? -static_cast<double>(0 - bits_) : static_cast<double>(bits_);
    } else {
      value_ = type.bytes == 8 ? std::bit_cast<double>(bits_) : std::bit_cast<float>(static_cast<std::uint32_t>(bits_));
    }
  }

  [[nodiscard]] bool fits(const Type& type) const {
    if (!whole_ || !negative_) return !whole_ || bits_ <= type.largest();
    return type.kind == 'I' ? ~bits_ <= type.largest() : type.real() && 0 - bits_ <= type.largest();
  }

  [[nodiscard]] std::string text() const { return negative_ ? concat("-", 0 - bits_) : concat(bits_); }

  void write(const Type& type, std::byte* at) const {
    std::uint64_t bits = bits_;
    const auto narrow = static_cast<float>(value_);
    if (type.kind == 'b') bits = Bf16::from(narrow).bits;
    if (type.kind == 'F' && type.bytes == 2) bits = F16::from(narrow).bits;
    if (type.kind == 'F' && type.bytes == 4) bits = std::bit_cast<std::uint32_t>(narrow);
    if (type.kind == 'F' && type.bytes == 8) bits = std::bit_cast<std::uint64_t>(value_);
    std::memcpy(at, &bits, type.bytes);
  }

 private:
  bool whole_;
  bool negative_;
  std::uint64_t bits_ = 0;
  double value_;
};

GATEFOLD_INLINE void read_tensor(const std::filesystem::path& path, std::string_view name, std::string_view dtype,
                                 std::span<std::size_t> shape, FunctionRef<void*()> room) {
  const TensorFiles files(path);
  const StoredTensor* stored = files.find(name);
  if (stored == nullptr) fail<MismatchError>(shown(path), ": the tensor ", name, " is missing");
  check_shape(concat(shown(path), ": tensor ", name), shape, stored->shape);
  const std::string_view found = stored->element_name;
  const bool plain = found == "F64" || found == "BOOL" || found.starts_with('I') || found.starts_with('U');
  if (!plain) TensorFiles::check_type(*stored);
  const StoredNumber::Type from(plain ? found : "F32");
  const StoredNumber::Type to(dtype);
  if (from.real() && !to.real())
    fail<MismatchError>(shown(path), ": tensor ", name, " holds floats, and is asked for as ", dtype);
  std::copy(stored->shape.begin(), stored->shape.end(), shape.begin());
  auto* out = static_cast<std::byte*>(room());
  if (found == dtype && to.kind != 'B') return files.read_as_stored(*stored, 0, {out, stored->elements * to.bytes});
  if (!plain && dtype == "F32") return files.read(*stored, 0, {reinterpret_cast<float*>(out), stored->elements});
  constexpr std::size_t block = 8192;
  std::vector<float> floats(2 * block);  // room for any type
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(floats));
  for (std::size_t first = 0; first < stored->elements; first += block) {
    const std::size_t count = std::min(block, stored->elements - first);
    if (plain) files.read_as_stored(*stored, first * from.bytes, bytes.first(count * from.bytes));
    if (!plain) files.read(*stored, first, std::span(floats).first(count));
    for (std::size_t at = 0; at < count; ++at) {
      const StoredNumber number(from, &bytes[at * from.bytes]);
      if (!number.fits(to))
        stored->refuse("holds ", number.text(), ", which is ",
                       to.real() ? "too large for a float of the type " : "outside the range of ", dtype);
      number.write(to, out + (first + at) * to.bytes);
    }
  }
}

}  // namespace detail

GATEFOLD_INLINE void save_tensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors) {
  // The widest types come first, so that a reader that maps the file finds each tensor aligned.
  std::vector<const NamedTensor*> ordered;
  std::vector<detail::TensorSpec> specs;
  for (std::ptrdiff_t bytes = 8; bytes > 0; bytes /= 2) {
    for (const NamedTensor& tensor : tensors) {
      if (tensor.values.value_bytes != bytes) continue;
      const std::span<const std::size_t> shape = tensor.values.shape.span();
      ordered.push_back(&tensor);
      specs.push_back({.name = tensor.name, .shape = {shape.begin(), shape.end()}, .dtype = tensor.dtype});
    }
  }
  detail::SafetensorsWriter writer(path, std::move(specs));
  for (std::size_t index = 0; index < ordered.size(); ++index) {
    const detail::ops::Region& values = ordered[index]->values;
    writer.append_bytes(index, {values.data, values.shape.count() * static_cast<std::size_t>(values.value_bytes)});
  }
  writer.commit();
}
#endif

}  // namespace gatefold
