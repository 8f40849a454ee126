// Where a tensor's values lie in memory, without its type, and whether two tensors share any.
#pragma once

#include <cstddef>
#include <cstdint>

#include "fit.hpp"

namespace gatefold::detail::ops {

constexpr std::ptrdiff_t to_signed(std::size_t value) { return static_cast<std::ptrdiff_t>(value); }
constexpr std::ptrdiff_t magnitude(std::ptrdiff_t value) { return value < 0 ? -value : value; }

struct Region {
  std::byte* data = nullptr;  ///< the first value; only a destination's is written
  std::ptrdiff_t value_bytes = 0;
  Shape shape{0};
  std::ptrdiff_t strides[max_axes]{};  ///< in bytes

  [[gnu::noinline]] static Region row_major(const void* data, std::size_t value_bytes, const Shape& shape) {
    Region region{static_cast<std::byte*>(const_cast<void*>(data)), to_signed(value_bytes), shape};
    for (std::size_t axis = shape.rank, stride = value_bytes; axis-- > 0; stride *= shape.of[axis])
      region.strides[axis] = to_signed(stride);
    return region;
  }

  /// False for an optional argument that was left out.
  [[nodiscard]] bool present() const { return value_bytes != 0; }

  [[nodiscard, gnu::noinline]] bool is_row_major() const {
    std::ptrdiff_t stride = value_bytes;
    for (std::size_t axis = shape.rank; axis-- > 0; stride *= to_signed(shape.of[axis])) {
      if (shape.of[axis] > 1 && strides[axis] != stride) return shape.count() == 0;
    }
    return true;
  }

  /// The place of value number `index` of the first `axes` axes, counted in row-major order without the axis `skipped`.
  [[nodiscard, gnu::noinline]] std::byte* address(std::size_t index, std::size_t axes,
                                                  std::size_t skipped = dynamic) const {
    std::ptrdiff_t offset = 0;
    for (std::size_t axis = axes; index != 0 && axis-- > 0;) {
      if (axis == skipped) continue;
      offset += to_signed(index % shape.of[axis]) * strides[axis];
      index /= shape.of[axis];
    }
    return data + offset;
  }

  /// Keeps `count` entries of an axis.
  [[gnu::noinline]] void narrow(std::size_t axis, std::size_t first, std::size_t count) {
    shape.of[axis] = count;
    if (shape.count() != 0) data += to_signed(first) * strides[axis];
  }

  [[gnu::noinline]] void insert_axis(std::size_t axis, std::size_t extent = 1, std::ptrdiff_t stride = 0) {
    if (shape.rank == max_axes) fail<MismatchError>("an operation takes at most ", max_axes, " axes");
    for (std::size_t later = shape.rank++; later > axis; --later) {
      shape.of[later] = shape.of[later - 1];
      strides[later] = strides[later - 1];
    }
    shape.of[axis] = extent;
    strides[axis] = stride;
  }

  [[gnu::noinline]] void remove_axis(std::size_t axis) {
    for (std::size_t later = axis + 1; later < shape.rank; ++later) strides[later - 1] = strides[later];
    shape = shape.without(axis);
  }

  /// Makes the axis two, of which the first has that extent and the second the rest.
  void split_axis(std::size_t axis, std::size_t outer, std::size_t inner) {
    shape.of[axis] = inner;
    insert_axis(axis, outer, strides[axis] * to_signed(inner));
  }

  [[gnu::noinline]] void swap_axes(std::size_t a, std::size_t b) {
    const Region old = *this;
    shape = shape.with(a, old.shape.of[b]).with(b, old.shape.of[a]);
    strides[a] = old.strides[b];
    strides[b] = old.strides[a];
  }

  /// Repeats values to fill `target`, but for the last `kept` axes.
  [[gnu::noinline]] void broadcast(const Shape& target, std::size_t kept = 0) {
    while (shape.rank < target.rank) insert_axis(0);
    for (std::size_t axis = 0; axis + kept < shape.rank; ++axis) {
      if (shape.of[axis] == 1) strides[axis] = 0;
      shape.of[axis] = target.of[axis];
    }
  }
};

/// Whether both have the same values in the same places.
[[gnu::noinline]] inline bool same_places(const Region& a, const Region& b) {
  bool same = a.data == b.data && a.value_bytes == b.value_bytes && a.shape.rank == b.shape.rank;
  for (std::size_t axis = 0; same && axis < a.shape.rank; ++axis)
    same = a.shape.of[axis] == b.shape.of[axis] && (a.shape.of[axis] == 1 || a.strides[axis] == b.strides[axis]);
  return same;
}

/// The bytes from the lowest to the highest of a region, leaving out the axes whose stride `period` divides.
struct Footprint {
  std::uintptr_t first;
  std::uintptr_t size;

  [[gnu::noinline]] Footprint(const Region& region, std::ptrdiff_t period)
      : first(reinterpret_cast<std::uintptr_t>(region.data)), size(static_cast<std::uintptr_t>(region.value_bytes)) {
    for (std::size_t axis = 0; axis < region.shape.rank; ++axis) {
      if (period != 0 && region.strides[axis] % period == 0) continue;
      const auto reach = static_cast<std::uintptr_t>(magnitude(region.strides[axis])) * (region.shape.of[axis] - 1);
      size += reach;
      if (region.strides[axis] < 0) first -= reach;
    }
  }
};

/// False only if they share no byte. It tells apart slices that take turns, such as two ranges of columns.
[[gnu::noinline]] inline bool may_overlap(const Region& a, const Region& b) {
  if (!a.present() || !b.present() || a.shape.count() == 0 || b.shape.count() == 0) return false;
  const Footprint all_a(a, 0);
  const Footprint all_b(b, 0);
  if (all_a.first >= all_b.first + all_b.size || all_b.first >= all_a.first + all_a.size) return false;
  for (std::size_t axis = 0; axis < a.shape.rank + b.shape.rank; ++axis) {
    const std::ptrdiff_t stride = magnitude(axis < a.shape.rank ? a.strides[axis] : b.strides[axis - a.shape.rank]);
    if (stride == 0) continue;
    const Footprint of_a(a, stride);
    const Footprint of_b(b, stride);
    const auto period = static_cast<std::uintptr_t>(stride);
    const std::uintptr_t gap = (of_b.first % period + period - of_a.first % period) % period;
    if (gap >= of_a.size && gap + of_b.size <= period) return false;
  }
  return true;
}

/// Whether two of its own values may lie in one place, as after broadcasting.
[[gnu::noinline]] inline bool may_repeat(const Region& region) {
  for (std::size_t axis = 0; axis < region.shape.rank; ++axis) {
    if (region.shape.of[axis] < 2) continue;
    std::ptrdiff_t inner = region.value_bytes;
    for (std::size_t other = 0; other < region.shape.rank; ++other) {
      if (other != axis && magnitude(region.strides[other]) <= magnitude(region.strides[axis]))
        inner += magnitude(region.strides[other]) * (to_signed(region.shape.of[other]) - 1);
    }
    if (magnitude(region.strides[axis]) < inner) return region.shape.count() != 0;
  }
  return false;
}

}  // namespace gatefold::detail::ops
