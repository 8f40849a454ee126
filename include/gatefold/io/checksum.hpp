// The checksum of stored files: xxHash's XXH3, of 64 bits and with the seed 0.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../core/error.hpp"
#include "../core/function_ref.hpp"
#include "../core/system_file.hpp"

// The header then holds all of xxHash, so there is no library to link.
#pragma push_macro("XXH_INLINE_ALL")
#undef XXH_INLINE_ALL
#define XXH_INLINE_ALL
#include <xxhash.h>
#undef XXH_INLINE_ALL
#pragma pop_macro("XXH_INLINE_ALL")

static_assert(XXH_VERSION_NUMBER >= 800, "gatefold: before xxHash 0.8, XXH3 gave other values");

namespace gatefold::detail {

/// A file of ours is cut short, malformed or differs from its checksum.
class DamagedFile : public FileError {
 public:
  using FileError::FileError;
};

[[gnu::noinline]] inline std::uint64_t checksum_of(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

/// The same of bytes that come in pieces.
class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }

  [[gnu::noinline]] void add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(&state_, bytes.data(), bytes.size());
  }
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }

  /// Adds a part of a file, or what there is of that, and tells `on_read` each piece's size. Throws
  /// `std::system_error`.
  void add(
      const SystemFile& file, std::uint64_t offset, std::uint64_t size,
      FunctionRef<void(std::size_t)> on_read = [](std::size_t /*bytes*/) {}) {
    constexpr std::uint64_t most = 256 << 10U;  // it stays in a core's cache
    std::vector<std::byte> piece(static_cast<std::size_t>(std::min(size, most)));
    for (std::uint64_t done = 0; done < size;) {
      const std::size_t found =
          file.read(offset + done, {piece.data(), static_cast<std::size_t>(std::min(size - done, most))});
      if (found == 0) return;
      add({piece.data(), found});
      on_read(found);
      done += found;
    }
  }

  [[nodiscard]] std::uint64_t value() const { return XXH3_64bits_digest(&state_); }

  /// As 16 hexadecimal digits.
  [[nodiscard]] std::string text() const {
    std::string digits;
    const std::uint64_t bits = value();
    for (unsigned shift = 64; shift > 0; shift -= 4) digits += "0123456789abcdef"[bits >> (shift - 4) & 15U];
    return digits;
  }

 private:
  XXH3_state_t state_{};
};

}  // namespace gatefold::detail
