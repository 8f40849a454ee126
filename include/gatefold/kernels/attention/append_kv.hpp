// Writing keys and values to the KV cache, and widening those of a q8 cache again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../layout.hpp"
#include "../quant/quantize.hpp"

namespace gatefold::detail::simd {

template <class A>
std::byte* block_at(const HeadCache& cache, std::uint64_t position) {
  return cache.pages[static_cast<std::size_t>(position / cache_block % cache.blocks)] + cache.offset;
}

template <class A, class Element>
void append_kv_as(const HeadCache& cache, std::uint64_t position, const float* key, const float* value) {
  const auto put = [](Floats<A> x, Element* at) {
    if constexpr (std::is_same_v<Element, F16>) {
      Isa<A>::store_f16(x, at);
    } else {
      x.store_unaligned(at);
    }
  };
  std::byte* block = block_at<A>(cache, position);
  const std::size_t slot = position % cache_block;
  Element* keys = reinterpret_cast<Element*>(block) + slot / panel_rows * panel_rows * cache.width + slot % panel_rows;
  Element* values = reinterpret_cast<Element*>(block + cache.values_offset) + slot * panel_rows;
  for (std::size_t at = 0; at < cache.width; at += lanes<A>) {
    const std::size_t left = cache.width - at;
    if (cache.values_offset != 0) {
      put(load<A>(value + at, left), values + at / panel_rows * panel_rows * cache_block + at % panel_rows);
    }
    Element part[lanes<A>];
    put(load<A>(key + at, left), part);
    for (std::size_t lane = 0; lane < lanes<A> && lane < left; ++lane) keys[(at + lane) * panel_rows] = part[lane];
  }
}

/// Rounds up to 32 channels, and returns their scale. An infinity or a NaN goes into that.
template <class A>
float round_channels(const float* channels, std::size_t count, std::int8_t* out) {
  Ints<A> largest = bits_of<A>(1e-30F);  // keeps the inverse finite
  for (std::size_t at = 0; at < count; at += lanes<A>) {
    largest = xsimd::max(largest, size_bits<A>(load<A>(channels + at, count - at)));
  }
  const std::int32_t bits = xsimd::reduce_max(largest);
  float bound = 0;
  std::memcpy(&bound, &bits, sizeof bound);
  for (std::size_t at = 0; at < count; at += lanes<A>) {
    Isa<A>::store_bytes(xsimd::nearbyint_as_int(load<A>(channels + at, count - at) * (127 / bound)), out + at);
  }
  return bound / 127;
}

template <class A>
void append_kv_q8(const HeadCache& cache, std::uint64_t position, const float* key, const float* value) {
  auto* keys = reinterpret_cast<std::int8_t*>(block_at<A>(cache, position));
  std::int8_t* values = keys + cache.values_offset;
  const std::size_t slot = position % cache_block;
  const std::size_t groups = (cache.width + panel_rows - 1) / panel_rows;
  float* key_scales = reinterpret_cast<float*>(keys + cache_block * cache.width) + slot;
  float* value_scales = reinterpret_cast<float*>(values + cache_block * groups * panel_rows) + slot;
  keys += slot / panel_rows * panel_rows * cache.width + slot % panel_rows;
  for (std::size_t group = 0; group < groups; ++group) {
    const std::size_t at = group * panel_rows;
    const std::size_t count = cache.width - at < panel_rows ? cache.width - at : panel_rows;
    if (cache.values_offset != 0) {
      value_scales[group * cache_block] =
          round_channels<A>(value + at, count, values + at * cache_block + slot * panel_rows);
    }
    std::int8_t part[panel_rows];
    key_scales[group * cache_block] = round_channels<A>(key + at, count, part);
    for (std::size_t channel = 0; channel < count; ++channel) keys[(at + channel) * panel_rows] = part[channel];
  }
}

template <class A>
void append_kv(const HeadCache& cache, std::uint64_t position, const float* key, const float* value) {
  if (cache.format == Format::q8) return append_kv_q8<A>(cache, position, key, value);
  (cache.format == Format::f16 ? append_kv_as<A, F16> : append_kv_as<A, float>)(cache, position, key, value);
}

/// Writes the keys or the values of a q8 block as an f32 cache would hold them. It prefetches what lies `lead` bytes
/// on.
template <class A, bool Keys>
void widen_block(const std::byte* part, std::size_t channels, std::ptrdiff_t lead, float* out) {
  const auto* bytes = reinterpret_cast<const std::int8_t*>(part);
  const auto* scales = reinterpret_cast<const float*>(part + cache_block * channels);
  const std::size_t panels = (Keys ? cache_block : channels) / panel_rows;
  const std::size_t columns = Keys ? channels : cache_block;
  Prefetcher<A> prefetcher{reinterpret_cast<std::uintptr_t>(part) + static_cast<std::size_t>(lead),
                           panel_rows + sizeof(float)};
  for (std::size_t panel = 0; panel < panels; ++panel) {
    for (std::size_t column = 0; column < columns; ++column, bytes += panel_rows, out += panel_rows) {
      prefetcher.next();
#pragma GCC unroll 4
      for (std::size_t row = 0; row < panel_rows; row += lanes<A>) {
        const Floats<A> scale =
            Keys ? Floats<A>::load_unaligned(scales + column / panel_rows * cache_block + panel * panel_rows + row)
                 : Floats<A>(scales[panel * cache_block + column]);
        (xsimd::to_float(Isa<A>::load_bytes(bytes + row)) * scale).store_unaligned(out + row);
      }
    }
  }
}

/// Lays some slots of a block's keys out as values are.
template <class A, class Element>
void keys_as_values(const std::byte* keys, std::size_t width, std::size_t begin, std::size_t end, float* out) {
  for (std::size_t first = 0; first < width; first += panel_rows) {
    for (std::size_t slot = begin; slot < end; ++slot) {
      const Element* key =
          reinterpret_cast<const Element*>(keys) + (slot / panel_rows * width + first) * panel_rows + slot % panel_rows;
      Element value[panel_rows] = {};
      for (std::size_t at = 0; at < panel_rows && first + at < width; ++at) value[at] = key[at * panel_rows];
      std::memcpy(reinterpret_cast<Element*>(out) + first * cache_block + slot * panel_rows, value, sizeof value);
    }
  }
}

}  // namespace gatefold::detail::simd
