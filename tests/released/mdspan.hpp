// A stand-in for `std::mdspan`, which g++ 12 lacks.
#pragma once

#include <array>
#include <cstddef>
#include <span>

namespace released {

/// Any number of rows and two columns, as with `layout_stride` or else `layout_right`.
template <bool Strided>
struct Mdspan {
  using element_type = float;
  using reference = float&;
  using index_type = int;
  using extents_type = std::array<int, 2>;

  struct Mapping {
    extents_type extents;
    extents_type strides{2, 1};

    explicit Mapping(extents_type sizes) : extents(sizes) {}
    Mapping(extents_type sizes, extents_type steps)
      requires Strided
        : extents(sizes), strides(steps) {}
  };
  using mapping_type = Mapping;

  float* values;
  Mapping mapping;

  Mdspan(float* data, Mapping layout) : values(data), mapping(layout) {}
  static constexpr std::size_t rank() { return 2; }
  static constexpr bool is_always_strided() { return true; }
  static constexpr std::size_t static_extent(std::size_t axis) { return axis == 0 ? std::dynamic_extent : 2; }
  [[nodiscard]] float* data_handle() const { return values; }
  [[nodiscard]] int extent(std::size_t axis) const { return mapping.extents[axis]; }
  [[nodiscard]] int stride(std::size_t axis) const { return mapping.strides[axis]; }
};

}  // namespace released
