// The few operations that xsimd lacks, written with those it has.
//
// Everything in this folder is a template on the architecture, and calls no inline function that is not. A portable
// program compiles it once for each path, and the linker could keep the AVX-512 copy of a function that they share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <xsimd/xsimd.hpp>

#include "../../core/half.hpp"

namespace gatefold::detail::simd {

/// `A` is an architecture of xsimd or, for what xsimd has no tag for, a class of ours that names one as its `Base`.
template <class A>
struct ArchOf {
  using type = A;
};

template <class A>
  requires requires { typename A::Base; }
struct ArchOf<A> {
  using type = typename A::Base;
};

template <class T, class A>
using Batch = xsimd::batch<T, typename ArchOf<A>::type>;

template <class A>
using Floats = Batch<float, A>;

template <class A>
using Ints = Batch<std::int32_t, A>;

template <class A>
inline constexpr std::size_t lanes = Floats<A>::size;

template <class A>
Ints<A> bits_of(Floats<A> values) {
  return xsimd::bitwise_cast<std::int32_t>(values);
}

template <class A>
Floats<A> from_bits(Ints<A> bits) {
  return xsimd::bitwise_cast<float>(bits);
}

template <class A>
Ints<A> load_bits(const void* at) {
  return xsimd::bitwise_cast<std::int32_t>(
      Batch<std::uint8_t, A>::load_unaligned(static_cast<const std::uint8_t*>(at)));
}

template <class A>
void store_bits(Ints<A> bits, void* at) {
  xsimd::bitwise_cast<std::uint8_t>(bits).store_unaligned(static_cast<std::uint8_t*>(at));
}

template <class A>
struct Portable {
  /// Vector registers.
  static constexpr std::size_t registers = 16;

  /// Whether `dot_bytes` takes its weights as signed.
  static constexpr bool signed_weights = false;

  /// Whether it has `add_pairs`, which is `dot_bytes` with each lane kept as two 16-bit sums and is faster, and
  /// `join_pairs`, which adds the two, each times a multiplier if those are given.
  static constexpr bool short_sums = false;

  /// Whether `dot_bytes` needs each two neighbouring inputs to add up to at most 128 in size.
  static constexpr bool limits_pairs = true;

  /// a · b + c, fused if the CPU can.
  static Floats<A> multiply_add(Floats<A> a, Floats<A> b, Floats<A> c) { return xsimd::fma(a, b, c); }

  /// The largest value, in every lane.
  static Floats<A> largest(Floats<A> x) { return xsimd::reduce_max(x); }

  /// Adds to each lane of `sums` the four products of its unsigned bytes in `weights` and its signed bytes in `inputs`.
  /// Each half of such a sum must fit 16 bits.
  static Ints<A> dot_bytes(Ints<A> sums, Ints<A> weights, Ints<A> inputs) {
    using Shorts = Batch<std::int16_t, A>;
    const auto w = xsimd::bitwise_cast<std::int16_t>(weights);
    const auto x = xsimd::bitwise_cast<std::int16_t>(inputs);
    const Shorts low_byte(0xff);
    const auto halves =
        xsimd::bitwise_cast<std::int32_t>((w & low_byte) * (x << 8 >> 8) + (w >> 8 & low_byte) * (x >> 8));
    return sums + (halves << 16 >> 16) + (halves >> 16);
  }

  /// The first `count` lanes, and `fill` in the others.
  static Floats<A> load_part(const float* at, std::size_t count, float fill) {
    float part[lanes<A>];
    Floats<A>(fill).store_unaligned(part);
    std::memcpy(part, at, count * sizeof(float));
    return Floats<A>::load_unaligned(part);
  }

  static void store_part(Floats<A> values, float* at, std::size_t count) {
    float part[lanes<A>];
    values.store_unaligned(part);
    std::memcpy(at, part, count * sizeof(float));
  }

  static Floats<A> load_f16(const F16* at) {
    std::int32_t wide[lanes<A>];
    for (std::size_t lane = 0; lane < lanes<A>; ++lane) wide[lane] = at[lane].bits;
    const auto bits = Ints<A>::load_unaligned(wide);
    const Ints<A> size = bits & 0x7fff;
    const Ints<A> normal = (size << 13) + xsimd::select(size >= 0x7c00, Ints<A>(224 << 23), Ints<A>(112 << 23));
    const Ints<A> subnormal = bits_of<A>(xsimd::to_float(size) * 0x1p-24F);
    return from_bits<A>(xsimd::select(size < 0x400, subnormal, normal) | (bits ^ size) << 16);
  }

  static void store_f16(Floats<A> values, F16* at) {
    const Ints<A> size = bits_of<A>(values) & 0x7fffffff;
    const Ints<A> normal = (size - ((112 << 23) - 0xfff) + (size >> 13 & 1)) >> 13;
    const Ints<A> subnormal = bits_of<A>(from_bits<A>(size) + 0.5F) - 0x3f000000;
    const Ints<A> beyond = xsimd::select(size > 0x7f800000, Ints<A>(0x7e00), Ints<A>(0x7c00));
    const Ints<A> narrow =
        xsimd::select(size >= 0x47800000, beyond, xsimd::select(size < 0x38800000, subnormal, normal));
    std::int32_t wide[lanes<A>];
    (narrow | (bits_of<A>(values) >> 16 & 0x8000)).store_unaligned(wide);
    for (std::size_t lane = 0; lane < lanes<A>; ++lane) at[lane].bits = static_cast<std::uint16_t>(wide[lane]);
  }

  /// Four bytes, in every lane.
  static Ints<A> broadcast_bits(const void* at) {
    std::int32_t bits = 0;
    std::memcpy(&bits, at, sizeof bits);
    return bits;
  }

  /// Replaces each byte, which is below 16, by its entry in the table. Inlining these two would add half to the time
  /// that the kernels take to compile.
  [[gnu::noinline]] static Ints<A> look_up(const std::uint8_t* table, Ints<A> indices) {
    std::uint8_t bytes[4 * lanes<A>];
    store_bits<A>(indices, bytes);
    for (std::uint8_t& byte : bytes) byte = table[byte];
    return load_bits<A>(bytes);
  }

  /// Replaces each half of each lane, which is below `Size`, by its entry in the table.
  template <std::size_t Size>
  [[gnu::noinline]] static Ints<A> look_up_pairs(const std::uint16_t* table, Ints<A> indices) {
    std::uint16_t halves[2 * lanes<A>];
    store_bits<A>(indices, halves);
    for (std::uint16_t& half : halves) half = table[half];
    return load_bits<A>(halves);
  }

  static Ints<A> load_bytes(const std::int8_t* at) {
    std::int32_t wide[lanes<A>];
    for (std::size_t lane = 0; lane < lanes<A>; ++lane) wide[lane] = at[lane];  // NOLINT(bugprone-signed-char-misuse)
    return Ints<A>::load_unaligned(wide);
  }

  /// Stores lanes that fit a signed byte.
  static void store_bytes(Ints<A> values, std::int8_t* at) {
    std::int32_t wide[lanes<A>];
    values.store_unaligned(wide);
    for (std::size_t lane = 0; lane < lanes<A>; ++lane) at[lane] = static_cast<std::int8_t>(wide[lane]);
  }
};

/// The primitives of an instruction set. Its file specialises this, and hides those that it can do better.
template <class A>
struct Isa : Portable<A> {};

template <class A>
Floats<A> multiply_add(Floats<A> a, Floats<A> b, Floats<A> c) {
  return Isa<A>::multiply_add(a, b, c);
}

/// The same value, at this point of the program. Compilers otherwise regroup a chain of integer sums, and spill its
/// terms.
template <class A>
Ints<A> pinned(Ints<A> values) {
#if defined(__GNUC__) && defined(__x86_64__)
  if constexpr (!requires { values.data.size(); }) __asm__("" : "+v"(values.data));  // unless it is emulated
#endif
  return values;
}

/// The same pointer. g++ would otherwise keep one for each offset from it in an unrolled loop, and spill them.
template <class A, class T>
[[gnu::always_inline]] inline T* in_register(T* pointer) {
#ifdef __GNUC__
  __asm__("" : "+r"(pointer));
#endif
  return pointer;
}

/// Makes the compiler hold the object in memory here, so that it does not spill others for it.
template <class A, class T>
[[gnu::always_inline]] inline void keep_in_memory([[maybe_unused]] T& object) {
#ifdef __GNUC__
  __asm__("" : "+m"(object));
#endif
}

/// Starts loading one cache line after another. The address is a number, since it may lie beyond every object.
template <class A>
struct Prefetcher {
  std::uintptr_t address;
  std::size_t step;

  /// With `Once`, the line will not be read a second time, and displaces little in the caches.
  template <bool Once = false>
  [[gnu::always_inline]] void next() {
#ifdef __GNUC__
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, Once ? 0 : 2);  // NOLINT(performance-no-int-to-ptr)
    __asm__("" : "+r"(address));  // g++ would keep one address for each call in an unrolled loop, and spill them
#endif
    address += step;
  }
};

}  // namespace gatefold::detail::simd
