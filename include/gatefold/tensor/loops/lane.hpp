// Reads and writes the values along one axis as `T`, however they are stored. So a loop is compiled once for each type
// that it computes in, and not for each shape, layout or stored type.
#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "region.hpp"

namespace gatefold::detail::ops {

/// The values that a loop converts at a time, on the stack. They stay in the L1 cache.
inline constexpr std::size_t run_size = 1024;

constexpr std::size_t smaller(std::size_t a, std::size_t b) { return a < b ? a : b; }

template <class T>
struct Codec {
  void (*load)(const std::byte* from, std::ptrdiff_t stride, std::size_t count, T* to);
  void (*store)(const T* from, std::size_t count, std::byte* to, std::ptrdiff_t stride);
  bool native;  ///< the values are stored as `T`
};

template <class T, class Stored>
struct CodecOf {
  static void load(const std::byte* from, std::ptrdiff_t stride, std::size_t count, T* to) {
    for (std::size_t at = 0; at < count; ++at) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8_t is a number
      to[at] = static_cast<T>(*reinterpret_cast<const Stored*>(from + to_signed(at) * stride));
    }
  }

  static void store(const T* from, std::size_t count, std::byte* to, std::ptrdiff_t stride) {
    for (std::size_t at = 0; at < count; ++at)
      *reinterpret_cast<Stored*>(to + to_signed(at) * stride) = static_cast<Stored>(from[at]);
  }

  static constexpr Codec<T> get() { return {load, store, std::is_same_v<T, Stored>}; }
};

template <class T>
struct Lane {
  std::byte* data;
  std::ptrdiff_t stride;
  std::size_t size;
  const Codec<T>* codec;

  /// Whether it is a plain array of `T`.
  [[nodiscard]] bool direct() const { return codec->native && (stride == to_signed(sizeof(T)) || size == 1); }

  [[nodiscard]] Lane shifted(std::ptrdiff_t bytes) const { return {data + bytes, stride, size, codec}; }

  /// Where to compute values from `first` on: in their own place, or else in `buffer`.
  T* room(std::size_t first, T* buffer) const { return direct() ? reinterpret_cast<T*>(data) + first : buffer; }

  [[gnu::noinline]] void copy_to(std::size_t first, std::size_t count, T* to) const {
    if (count == 0) return;
    const std::byte* from = data + to_signed(first) * stride;
    if (!direct()) return codec->load(from, stride, count, to);
    if (from != reinterpret_cast<const std::byte*>(to)) std::memcpy(to, from, count * sizeof(T));
  }

  const T* read(std::size_t first, std::size_t count, T* buffer) const {
    if (!direct()) copy_to(first, count, buffer);
    return room(first, buffer);
  }

  [[gnu::noinline]] void write(std::size_t first, std::size_t count, const T* from) const {
    if (count == 0) return;
    std::byte* to = data + to_signed(first) * stride;
    if (!direct()) return codec->store(from, count, to, stride);
    if (to != reinterpret_cast<const std::byte*>(from)) std::memcpy(to, from, count * sizeof(T));
  }

  [[nodiscard]] T get(std::size_t at) const {
    const std::byte* from = data + to_signed(at) * stride;
    if (codec->native) return *reinterpret_cast<const T*>(from);
    T value;
    codec->load(from, 0, 1, &value);
    return value;
  }

  void set(std::size_t at, T value) const { codec->store(&value, 1, data + to_signed(at) * stride, 0); }

  /// Calls `body(values, first, count)` for one run after another.
  template <class Body>
  void for_runs(const Body& body) const {
    T buffer[run_size];
    for (std::size_t first = 0; first < size; first += run_size) {
      const std::size_t count = smaller(run_size, size - first);
      body(read(first, count, buffer), first, count);
    }
  }

  /// Calls `body(from, to, first, count)` to write each run of `out`. `to` may be `from`.
  template <class Body>
  void map(const Lane& out, const Body& body) const {
    T buffer[run_size];
    for_runs([&](const T* from, std::size_t first, std::size_t count) {
      T* to = out.room(first, buffer);
      body(from, to, first, count);
      out.write(first, count, to);
    });
  }
};

/// A tensor as a loop takes it.
template <class T>
struct Values : Region {
  Codec<T> codec{};

  /// How many lanes run along an axis.
  [[nodiscard, gnu::noinline]] std::size_t lanes(std::size_t axis) const { return shape.with(axis, 1).count(); }

  /// One of those, counted in row-major order. It refers to this object.
  [[nodiscard]] Lane<T> lane(std::size_t index, std::size_t axis) const {
    return {shape.of[axis] == 0 ? data : address(index, shape.rank, axis), strides[axis], shape.of[axis], &codec};
  }

  /// The same values, row-major and of one axis.
  [[nodiscard, gnu::noinline]] Values flat() const {
    return {row_major(data, static_cast<std::size_t>(value_bytes), Shape::from({shape.count()})), codec};
  }
};

template <class T, class Stored = T>
Values<T> values_at(const Region& region) {
  return {region, CodecOf<T, Stored>::get()};
}

}  // namespace gatefold::detail::ops
